import unittest
from typing import Any

import anthropic

from fixtures import CITY, QUESTION, SENTENCE_TOKENS, URL, Capital

client = anthropic.Anthropic(base_url=URL, api_key="unused", max_retries=0)
ASK: list[Any] = [{"role": "user", "content": QUESTION}]
GREEDY: dict[str, Any] = {"max_tokens": 64, "extra_body": {"temperature": 0}}


def prompt_tokens(usage: anthropic.types.Usage) -> int:
    return usage.input_tokens + usage.cache_read_input_tokens


class AnthropicSDK(unittest.TestCase):
    def test_message_and_count(self) -> None:
        reply = client.messages.create(model="smol", messages=ASK, **{**GREEDY, "max_tokens": SENTENCE_TOKENS})
        anthropic.types.Message.model_validate(reply.to_dict())  # the SDK itself builds its objects unchecked
        self.assertIn("Paris", reply.content[0].text)
        self.assertEqual(reply.stop_reason, "max_tokens")
        self.assertEqual(client.messages.count_tokens(model="smol", messages=ASK).input_tokens, prompt_tokens(reply.usage))

    def test_billing_line_leaves_the_cache_alone(self) -> None:
        for nonce in ("a1b2c", "9f8e7"):
            system: list[Any] = [
                {"type": "text", "text": f"x-anthropic-billing-header: cc_version=2.1; cch={nonce};"},
                {"type": "text", "text": "You know every capital city. " * 20, "cache_control": {"type": "ephemeral"}},
            ]
            usage = client.beta.messages.create(model="smol", system=system, messages=ASK, max_tokens=1).usage
        self.assertGreater(usage.cache_read_input_tokens, usage.input_tokens)

    def test_stream_with_stop_sequence(self) -> None:
        with client.messages.stream(model="smol", messages=ASK, stop_sequences=["Paris"], **GREEDY) as stream:
            text = "".join(stream.text_stream)
            reply = stream.get_final_message()
        self.assertEqual(text.strip(), "The capital of France is")
        self.assertEqual((reply.stop_reason, reply.stop_sequence), ("stop_sequence", "Paris"))
        self.assertGreater(prompt_tokens(reply.usage), 10)

    def test_structured_output(self) -> None:
        reply = client.messages.parse(model="smol", messages=ASK, output_format=Capital, **GREEDY)
        self.assertEqual(reply.parsed_output, Capital(city="Paris"))
        self.assertEqual(reply.stop_reason, "end_turn")

    def test_tool_loop(self) -> None:
        agent: dict[str, Any] = {"model": "caller", "tools": [{"name": "weather", "input_schema": CITY}], "thinking": {"type": "adaptive"}, **GREEDY}
        with client.messages.stream(messages=ASK, tool_choice={"type": "tool", "name": "weather"}, **agent) as stream:
            first = stream.get_final_message()
        thought, call = first.content
        self.assertEqual((thought.thinking.strip(), call.input, first.stop_reason), ("Look it up.", {"city": "Oslo"}, "tool_use"))
        result = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call.id, "content": "Rain"}]}
        second = client.messages.create(messages=[*ASK, {"role": "assistant", "content": first.content}, result], **agent)
        self.assertGreater(prompt_tokens(second.usage), prompt_tokens(first.usage))

    def test_models_and_errors(self) -> None:
        self.assertIn("smol:latest", [model.id for model in client.models.list()])
        with self.assertRaisesRegex(anthropic.BadRequestError, "prompt is too long"):
            client.messages.create(model="smol", messages=[{"role": "user", "content": "word " * 9000}], max_tokens=1)
