"""What the checks share. The models are those that setup.go creates."""

import os
from typing import Literal

from pydantic import BaseModel

URL: str = os.environ["OLLAMA_HOST"]
QUESTION: str = "What is the capital of France?"
# The tokens of "The capital of France is Paris." Whether the model goes on after that differs from CPU to CPU.
SENTENCE_TOKENS: int = 7
# The first two mean the same.
SENTENCES: list[str] = ["A cat sits on the mat.", "A kitten rests on the rug.", "Interest rates rose in March."]
CITY: dict[str, object] = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}


class Capital(BaseModel):
    """An answer that is short whatever the model thinks."""

    city: Literal["Paris", "Rome"]


def weather(city: str) -> str:
    """Look up the weather.

    Args:
        city: Where.
    """
    return f"Rain in {city}"


def similarity(a: list[float], b: list[float]) -> float:
    return sum(x * y for x, y in zip(a, b, strict=True))


def ranks_by_meaning(vectors: list[list[float]]) -> bool:
    """Whether these are unit vectors that put the first two SENTENCES together."""
    cat, kitten, rates = vectors
    return abs(similarity(cat, cat) - 1) < 1e-3 and similarity(cat, kitten) > similarity(cat, rates) + 0.3
