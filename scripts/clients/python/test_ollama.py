import asyncio
import unittest
from typing import Any

import ollama

from fixtures import QUESTION, SENTENCE_TOKENS, SENTENCES, Capital, ranks_by_meaning, weather

ASK: list[dict[str, Any]] = [{"role": "user", "content": QUESTION}]
GREEDY: dict[str, Any] = {"temperature": 0, "num_predict": 12}


class OllamaPackage(unittest.TestCase):
    def test_chat(self) -> None:
        reply = ollama.chat("smol", ASK, options={**GREEDY, "num_predict": SENTENCE_TOKENS}, logprobs=True, top_logprobs=2)
        self.assertIn("Paris", reply.message.content)
        self.assertEqual((reply.done_reason, reply.eval_count), ("length", SENTENCE_TOKENS))
        self.assertGreater(reply.eval_duration, 0)
        self.assertEqual(len(reply.logprobs[0].top_logprobs), 2)

    def test_stream(self) -> None:
        async def gather() -> list[ollama.ChatResponse]:
            return [part async for part in await ollama.AsyncClient().chat("smol", ASK, options=GREEDY, stream=True)]

        parts = asyncio.run(gather())
        self.assertIn("Paris", "".join(part.message.content for part in parts))
        self.assertGreater(len(parts), 3)
        self.assertEqual([part.done for part in parts], [False] * (len(parts) - 1) + [True])

    def test_format(self) -> None:
        reply = ollama.chat("smol", ASK, options={"temperature": 0, "num_predict": 64}, format=Capital.model_json_schema())
        self.assertEqual(Capital.model_validate_json(reply.message.content).city, "Paris")

    def test_thinking_and_tools(self) -> None:
        for model in ("caller", "caller-go"):
            with self.subTest(model):
                reply = ollama.chat(model, ASK, tools=[weather], think=True, options=GREEDY)
                self.assertEqual(reply.message.thinking.strip(), "Look it up.")
                (call,) = reply.message.tool_calls
                result = {"role": "tool", "tool_name": call.function.name, "content": weather(**call.function.arguments)}
                self.assertEqual(result, {"role": "tool", "tool_name": "weather", "content": "Rain in Oslo"})
                again = ollama.chat(model, [*ASK, reply.message, result], tools=[weather], options=GREEDY)
                self.assertGreater(again.prompt_eval_count, reply.prompt_eval_count)

    def test_generate_remembers_by_context(self) -> None:
        first = ollama.generate("smol", QUESTION, options=GREEDY)
        self.assertIn("Paris", first.response)
        second = ollama.generate("smol", "And of Italy?", context=first.context, options=GREEDY)
        self.assertEqual(second.context[: len(first.context)], first.context)
        self.assertGreater(second.prompt_eval_count, len(first.context))

    def test_raw_with_stop(self) -> None:
        reply = ollama.generate("smol", "Monday, Tuesday, Wednesday,", raw=True, options={**GREEDY, "stop": ["Friday"]})
        self.assertEqual((reply.response.strip(), reply.done_reason), ("Thursday,", "stop"))
        self.assertIsNone(reply.context)

    def test_embed(self) -> None:
        self.assertTrue(ranks_by_meaning(ollama.embed("minilm", SENTENCES).embeddings))
        self.assertEqual(len(ollama.embed("minilm", "word " * 2000, dimensions=32).embeddings[0]), 32)
        self.assertEqual(len(ollama.embeddings("minilm", "A word.").embedding), 384)
        with self.assertRaises(ollama.ResponseError) as caught:
            ollama.embed("minilm", "word " * 2000, truncate=False)
        self.assertEqual(caught.exception.status_code, 400)

    def test_models(self) -> None:
        steps = ollama.create("py", from_="smol", system="Be brief.", parameters={"num_ctx": 512}, stream=True)
        self.assertEqual(list(steps)[-1].status, "success")
        self.assertEqual(ollama.copy("py", "py:twin").status, "success")
        self.assertIn("py:twin", [model.model for model in ollama.list().models])
        shown = ollama.show("py:twin")
        self.assertEqual(shown.modelinfo["general.architecture"], "llama")
        self.assertEqual(shown.parameters.split(), ["num_ctx", "512"])
        self.assertEqual(ollama.generate("smol").done_reason, "load")
        self.assertIn("llama", [model.details.family for model in ollama.ps().models])
        for name in ("py", "py:twin"):
            self.assertEqual(ollama.delete(name).status, "success")
        with self.assertRaises(ollama.ResponseError) as caught:
            ollama.chat("py", ASK)
        self.assertEqual(caught.exception.status_code, 404)
