import json
import unittest
from typing import Any

import openai
from openai.types.chat import ChatCompletion
from openai.types.responses import Response

from fixtures import CITY, QUESTION, SENTENCES, URL, Capital, ranks_by_meaning

client = openai.OpenAI(base_url=URL + "/v1", api_key="unused", max_retries=0)
ASK: list[Any] = [{"role": "user", "content": QUESTION}]


class OpenAISDK(unittest.TestCase):
    def test_chat_reports_cached_tokens(self) -> None:
        first = client.chat.completions.create(model="smol", messages=ASK, temperature=0, max_tokens=12)
        ChatCompletion.model_validate(first.to_dict())  # the SDK itself builds its objects unchecked
        self.assertIn("Paris", first.choices[0].message.content)
        self.assertIn(first._request_id, first.id)
        more = [*ASK, first.choices[0].message, {"role": "user", "content": "And of Italy?"}]
        second = client.chat.completions.create(model="smol", messages=more, temperature=0, max_tokens=12)
        self.assertIn("Rome", second.choices[0].message.content)
        self.assertGreater(second.usage.prompt_tokens_details.cached_tokens, 0)

    def test_structured_output(self) -> None:
        reply = client.chat.completions.parse(model="smol", messages=ASK, temperature=0, max_tokens=64, response_format=Capital)
        self.assertEqual(reply.choices[0].message.parsed, Capital(city="Paris"))

    def test_streamed_tool_call(self) -> None:
        tools: list[Any] = [{"type": "function", "function": {"name": "weather", "parameters": CITY, "strict": True}}]
        with client.chat.completions.stream(model="caller", messages=ASK, tools=tools, tool_choice="required", temperature=0, max_tokens=64) as stream:
            (choice,) = stream.get_final_completion().choices
        self.assertEqual((choice.finish_reason, choice.message.role), ("tool_calls", "assistant"))
        self.assertEqual(choice.message.tool_calls[0].function.parsed_arguments, {"city": "Oslo"})

    def test_completion(self) -> None:
        (choice,) = client.completions.create(model="smol", prompt="Monday, Tuesday, Wednesday,", temperature=0, max_tokens=2, logprobs=2).choices
        self.assertEqual((choice.text, choice.finish_reason), (" Thursday,", "length"))
        self.assertEqual("".join(choice.logprobs.tokens), choice.text)

    def test_responses(self) -> None:
        reply = client.responses.parse(model="smol", input=QUESTION, temperature=0, max_output_tokens=64, text_format=Capital)
        self.assertEqual(reply.output_parsed, Capital(city="Paris"))
        with client.responses.stream(model="smol", input=QUESTION, temperature=0, extra_body={"stop": "."}) as stream:
            text = "".join(event.delta for event in stream if event.type == "response.output_text.delta")
            self.assertEqual(stream.get_final_response().output_text, text)
        self.assertIn("Paris", text)

    def test_responses_tool_loop(self) -> None:
        tools: list[Any] = [{"type": "function", "name": "weather", "parameters": CITY, "strict": False}]
        first = client.responses.create(model="caller", input=ASK, tools=tools, temperature=0, max_output_tokens=64)
        Response.model_validate(first.to_dict())
        thought, call = first.output
        self.assertEqual((thought.summary[0].text.strip(), json.loads(call.arguments)), ("Look it up.", {"city": "Oslo"}))
        result = {"type": "function_call_output", "call_id": call.call_id, "output": "Rain"}
        second = client.responses.create(model="caller", input=[*ASK, *first.output, result], tools=tools, temperature=0, max_output_tokens=64)
        self.assertGreater(second.usage.input_tokens, first.usage.input_tokens)

    def test_embeddings(self) -> None:
        self.assertTrue(ranks_by_meaning([item.embedding for item in client.embeddings.create(model="minilm", input=SENTENCES).data]))

    def test_embeddings_are_never_of_other_text(self) -> None:
        with self.assertRaisesRegex(openai.BadRequestError, "check_embedding_ctx_length"):
            client.embeddings.create(model="minilm", input=[[9906, 1917]])
        with self.assertRaisesRegex(openai.BadRequestError, "context length"):
            client.embeddings.create(model="minilm", input="word " * 600)

    def test_a_choice_is_enforced(self) -> None:
        reply = client.chat.completions.create(model="smol", messages=ASK, max_tokens=12, extra_body={"guided_choice": ['"Oslo"', "Tromsø"]})
        self.assertIn(reply.choices[0].message.content, ['"Oslo"', "Tromsø"])

    def test_models_and_errors(self) -> None:
        self.assertIn("smol:latest", [model.id for model in client.models.list()])
        with self.assertRaises(openai.NotFoundError):
            client.models.retrieve("missing")
        with self.assertRaises(openai.BadRequestError) as caught:
            client.chat.completions.create(model="smol", messages=[{"role": "user", "content": "word " * 9000}])
        self.assertEqual(caught.exception.code, "context_length_exceeded")
