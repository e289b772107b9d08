"""Streams each kind of answer of the tests' reasoning model through the official clients.

Reads one line, a JSON list of jobs, and runs them side by side: each once, and again for as
long as the input stays open. Writes, for each job, the distinct answers that it got.
internal/testkit/sdks.go defines the jobs and judges the answers.
"""

import json
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypedDict

import anthropic
import ollama
import openai

TOOL, TOKENS = "get_weather", 200
THINK: dict[str, object] = {"chat_template_kwargs": {"enable_thinking": True}}
CITY: dict[str, object] = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"], "additionalProperties": False}
ANSWER: dict[str, object] = {"type": "object", "properties": {"answer": {"type": "string"}}, "required": ["answer"], "additionalProperties": False}
PROMPTS = {"call": "WEATHER", "calls": "TWICE", "forced": "WEATHER"}


class Job(TypedDict):
    url: str
    protocol: str
    kind: str
    cut: int


@cache
def openai_at(url: str) -> openai.OpenAI:
    return openai.OpenAI(base_url=url + "/v1", api_key="none", max_retries=0)


@cache
def anthropic_at(url: str) -> anthropic.Anthropic:
    return anthropic.Anthropic(base_url=url, api_key="none", max_retries=0)


def choices(url: str, prompt: str, headers: dict[str, str]) -> list[object]:
    """Does without the SDK's helper, which fails if llama.cpp begins the second choice first."""
    said = ["", ""]
    # vLLM refuses several choices at temperature 0, and this model's text is the same at any.
    for chunk in openai_at(url).chat.completions.create(
        model="thinker", messages=[{"role": "user", "content": prompt}], max_tokens=TOKENS, n=2, temperature=1, stream=True, extra_body=THINK, extra_headers=headers
    ):
        for choice in chunk.choices:
            delta = choice.delta
            said[choice.index] += (getattr(delta, "reasoning", "") or getattr(delta, "reasoning_content", "")) + (delta.content or "") + (choice.finish_reason or "")
    return [*said]


def chat(url: str, kind: str, prompt: str, headers: dict[str, str]) -> list[object]:
    if kind == "choices":
        return choices(url, prompt, headers)
    tools = [{"type": "function", "function": {"name": TOOL, "parameters": CITY}}]
    members: dict[str, dict[str, object]] = {
        "hidden": {"include_reasoning": False},
        "calls": {"tools": tools},
        "forced": {"tools": tools, "tool_choice": "required"},
        "object": {"response_format": {"type": "json_schema", "json_schema": {"name": "n", "schema": ANSWER}}},
    }
    with openai_at(url).chat.completions.stream(
        model="thinker",
        messages=[{"role": "user", "content": prompt}],
        max_tokens=TOKENS,
        temperature=0,
        stream_options={"include_usage": True},
        extra_body=THINK | members.get(kind, {}),
        extra_headers=headers,
    ) as stream:
        reply = stream.get_final_completion()
    message = reply.choices[0].message
    seen: list[object] = [getattr(message, "reasoning", "") or getattr(message, "reasoning_content", ""), message.content or "", reply.choices[0].finish_reason]
    seen += [call.function.name + call.function.arguments for call in message.tool_calls or [] if call.type == "function"]
    assert reply.usage
    details = reply.usage.completion_tokens_details
    return [*seen, reply.usage.prompt_tokens, reply.usage.completion_tokens, details and details.reasoning_tokens]


def responses(url: str, kind: str, prompt: str, headers: dict[str, str]) -> list[object]:
    tools = [{"type": "function", "name": TOOL, "parameters": CITY}]
    members: dict[str, dict[str, object]] = {
        "calls": {"tools": tools},
        "forced": {"tools": tools, "tool_choice": "required"},
        "object": {"text": {"format": {"type": "json_schema", "name": "n", "schema": ANSWER}}},
    }
    with openai_at(url).responses.stream(model="thinker", input=prompt, max_output_tokens=TOKENS, temperature=0, extra_body=THINK | members.get(kind, {}), extra_headers=headers) as stream:
        deltas = "".join(getattr(event, "delta", "") for event in stream)
        reply = stream.get_final_response()
    assert reply.usage
    seen: list[object] = [deltas, reply.output_text, *(item.type for item in reply.output)]
    return [*seen, *(item.name + item.arguments for item in reply.output if item.type == "function_call"), reply.status, reply.usage.input_tokens, reply.usage.output_tokens]


def messages(url: str, kind: str, prompt: str, headers: dict[str, str]) -> list[object]:
    tools = [{"name": TOOL, "input_schema": CITY}]
    members: dict[str, dict[str, object]] = {
        "calls": {"tools": tools},
        "forced": {"tools": tools, "tool_choice": {"type": "any"}},
        "object": {"output_config": {"format": {"type": "json_schema", "schema": ANSWER}}},
    }
    body = THINK | {"temperature": 0} | members.get(kind, {})
    with anthropic_at(url).messages.stream(model="thinker", messages=[{"role": "user", "content": prompt}], max_tokens=TOKENS, extra_body=body, extra_headers=headers) as stream:
        message = stream.get_final_message()
    usage = message.usage
    blocks = [block.model_dump(include={"type", "thinking", "text", "name", "input"}) for block in message.content]
    return [*blocks, message.stop_reason, usage.input_tokens + (usage.cache_read_input_tokens or 0) + (usage.cache_creation_input_tokens or 0), usage.output_tokens]


def ollama_chat(url: str, kind: str, prompt: str, headers: dict[str, str]) -> list[object]:
    # Without verify=False, each client would load the system's certificates for a plain connection.
    lines = list(
        ollama.Client(url, headers=headers, verify=False).chat(
            "thinker",
            [{"role": "user", "content": prompt}],
            tools=[{"type": "function", "function": {"name": TOOL, "parameters": CITY}}] if kind == "call" else None,
            format=ANSWER if kind == "object" else None,
            options={"temperature": 0, "num_predict": TOKENS},
            stream=True,
        )
    )
    calls = [call.function.model_dump() for line in lines for call in line.message.tool_calls or []]
    return ["".join(line.message.thinking or "" for line in lines), "".join(line.message.content or "" for line in lines), *calls, lines[-1].done_reason, lines[-1].prompt_eval_count]


PROTOCOLS: dict[str, Callable[[str, str, str, dict[str, str]], list[object]]] = {call.__name__: call for call in (chat, responses, messages, ollama_chat)}
closed = threading.Event()


def run(job: Job) -> list[str]:
    answers: set[str] = set()
    while not answers or not closed.is_set():
        try:
            answers.add(json.dumps(PROTOCOLS[job["protocol"]](job["url"], job["kind"], PROMPTS.get(job["kind"], "hi"), {"X-Cut": str(job["cut"])})))
        except (openai.APIError, anthropic.APIError, ollama.ResponseError) as error:
            answers.add(f"raised {error}")
    return sorted(answers)


if __name__ == "__main__":
    with ThreadPoolExecutor(int(sys.argv[1])) as pool:
        results = pool.map(run, json.loads(sys.stdin.readline()))
        sys.stdin.read()
        closed.set()
        json.dump(list(results), sys.stdout)
