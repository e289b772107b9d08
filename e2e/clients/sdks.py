"""Makes calls with OpenAI's, Anthropic's and Ollama's clients as an application would.

Reads a JSON list of jobs, and writes a list of what each returned or raised.
e2e/clients_test.go defines both, and it and e2e/vllm judge them.
"""

import json
import sys
from collections.abc import Callable
from functools import cache
from typing import TypedDict

import anthropic
import ollama
import openai

PROMPT = "tell me about the river"
# The word that makes the tests' reasoning model call this tool twice.
TOOL_PROMPT, TOOL = "TWICE", "get_weather"
THINK = {"chat_template_kwargs": {"enable_thinking": True}}
TOOL_SCHEMA: dict[str, object] = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"], "additionalProperties": False}


class Job(TypedDict):
    call: str
    url: str
    key: str
    model: str
    stream: bool
    tokens: int
    cut: str


class Result(TypedDict, total=False):
    text: str
    finish: str
    input_tokens: int
    output_tokens: int
    status: int
    error: str


def answer(text: str | None, finish: str | None, input_tokens: int | None = 0, output_tokens: int | None = 0) -> Result:
    return Result(text=text or "", finish=finish or "", input_tokens=input_tokens or 0, output_tokens=output_tokens or 0)


@cache
def openai_at(url: str, key: str) -> openai.OpenAI:
    return openai.OpenAI(base_url=url + "/v1", api_key=key, max_retries=0)


@cache
def anthropic_at(url: str, key: str) -> anthropic.Anthropic:
    return anthropic.Anthropic(base_url=url, api_key=key, max_retries=0)


def openai_for(job: Job) -> openai.OpenAI:
    return openai_at(job["url"], job["key"]).with_options(default_headers={"X-Cut": job["cut"]})


def anthropic_for(job: Job) -> anthropic.Anthropic:
    return anthropic_at(job["url"], job["key"]).with_options(default_headers={"X-Cut": job["cut"]})


def ollama_for(job: Job) -> ollama.Client:
    # Without verify=False, each client would load the system's certificates for a plain connection.
    return ollama.Client(job["url"], headers={"Authorization": "Bearer " + job["key"], "X-Cut": job["cut"]}, verify=False)


def chat(job: Job) -> Result:
    create = openai_for(job).chat.completions.create
    messages: list[openai.types.chat.ChatCompletionMessageParam] = [{"role": "user", "content": PROMPT}]
    if not job["stream"]:
        reply = create(model=job["model"], messages=messages, max_tokens=job["tokens"], temperature=0)
        assert reply.usage
        return answer(reply.choices[0].message.content, reply.choices[0].finish_reason, reply.usage.prompt_tokens, reply.usage.completion_tokens)
    result = answer("", "")
    for chunk in create(model=job["model"], messages=messages, max_tokens=job["tokens"], temperature=0, stream=True, stream_options={"include_usage": True}):
        for choice in chunk.choices:
            result["text"] += choice.delta.content or ""
            result["finish"] += choice.finish_reason or ""
        if chunk.usage:
            result["input_tokens"], result["output_tokens"] = chunk.usage.prompt_tokens, chunk.usage.completion_tokens
    return result


def completions(job: Job) -> Result:
    create = openai_for(job).completions.create
    if job["stream"]:
        chunks = list(create(model=job["model"], prompt=PROMPT, max_tokens=job["tokens"], temperature=0, stream=True))
    else:
        chunks = [create(model=job["model"], prompt=PROMPT, max_tokens=job["tokens"], temperature=0)]
    choices = [choice for chunk in chunks for choice in chunk.choices]
    return answer("".join(choice.text for choice in choices), choices[-1].finish_reason)


def responses(job: Job) -> Result:
    api = openai_for(job).responses
    if not job["stream"]:
        return answer(api.create(model=job["model"], input=PROMPT, max_output_tokens=job["tokens"], temperature=0).output_text, "")
    text, final = "", None
    for event in api.create(model=job["model"], input=PROMPT, max_output_tokens=job["tokens"], temperature=0, stream=True):
        if event.type == "response.output_text.delta":
            text += event.delta
        elif event.type == "response.completed" or event.type == "response.incomplete":
            final = event.response.output_text
    return answer(text, "" if final == text else f"the response holds {final!r}")


def second_turn(job: Job) -> Result:
    """Goes on by previous_response_id if the job streams, and else by sending the history."""
    api = openai_for(job).responses
    first = api.create(model=job["model"], input=PROMPT, max_output_tokens=job["tokens"], temperature=0)
    if job["stream"]:
        with api.stream(model=job["model"], input="go on", previous_response_id=first.id, max_output_tokens=job["tokens"], temperature=0) as stream:
            return answer("".join(event.delta for event in stream if event.type == "response.output_text.delta"), "")
    history: openai.types.responses.ResponseInputParam = [
        {"type": "message", "role": "user", "content": PROMPT},
        {"type": "message", "role": "assistant", "content": first.output_text},
        {"type": "message", "role": "user", "content": "go on"},
    ]
    return answer(api.create(model=job["model"], input=history, max_output_tokens=job["tokens"], temperature=0).output_text, "")


def embeddings(job: Job) -> Result:
    return answer(str(openai_for(job).embeddings.create(model=job["model"], input=PROMPT).data[0].embedding[:4]), "")


def post(job: Job, path: str, body: dict[str, object]) -> Result:
    """Calls a route that the SDK has no method for, in the way that it offers for those."""
    reply = openai_for(job).post(job["url"] + path, cast_to=object, body={"model": job["model"], **body})
    return answer(json.dumps(reply, sort_keys=True), "")


def tokenize(job: Job) -> Result:
    return post(job, "/tokenize", {"prompt": PROMPT})


def score(job: Job) -> Result:
    return post(job, "/v1/score", {"text_1": PROMPT, "text_2": "a river"})


def rerank(job: Job) -> Result:
    return post(job, "/v1/rerank", {"query": PROMPT, "documents": ["a river"]})


def models(job: Job) -> Result:
    return answer(str(job["model"] in [model.id for model in openai_for(job).models.list()] or ""), "")


def transcription(job: Job) -> Result:
    # Ollama labels its reply as a stream, so the SDK would hand it over as text in any case.
    reply = openai_for(job).audio.transcriptions.with_raw_response.create(model=job["model"], file=("a.wav", b"RIFF....WAVE"))
    return answer(reply.http_response.json()["text"], "")


def messages(job: Job) -> Result:
    api, greedy = anthropic_for(job).messages, {"temperature": 0}
    history: list[anthropic.types.MessageParam] = [{"role": "user", "content": PROMPT}]
    message: anthropic.types.Message
    if job["stream"]:
        with api.stream(model=job["model"], messages=history, max_tokens=job["tokens"], extra_body=greedy) as stream:
            message = stream.get_final_message()
    else:
        message = api.create(model=job["model"], messages=history, max_tokens=job["tokens"], extra_body=greedy)
    usage, text = message.usage, "|".join(block.text for block in message.content if block.type == "text")
    return answer(text, message.stop_reason, usage.input_tokens + (usage.cache_read_input_tokens or 0), usage.output_tokens)


def count_tokens(job: Job) -> Result:
    counted = anthropic_for(job).messages.count_tokens(model=job["model"], messages=[{"role": "user", "content": PROMPT}])
    return answer(str(counted.input_tokens), "")


def chat_tools(job: Job) -> Result:
    """Like the two after it, runs a tool turn, and returns the reasoning, calls and text of both answers."""
    api, seen = openai_for(job).chat.completions, []
    history: list[openai.types.chat.ChatCompletionMessageParam] = [{"role": "user", "content": TOOL_PROMPT}]
    tools: list[openai.types.chat.ChatCompletionFunctionToolParam] = [{"type": "function", "function": {"name": TOOL, "parameters": TOOL_SCHEMA}}]
    for _ in range(2):
        reply: openai.types.chat.ChatCompletion
        if job["stream"]:
            with api.stream(model=job["model"], messages=history, tools=tools, extra_body=THINK, stream_options={"include_usage": True}) as stream:
                reply = stream.get_final_completion()
        else:
            reply = api.create(model=job["model"], messages=history, tools=tools, extra_body=THINK)
        message = reply.choices[0].message
        calls = [call for call in message.tool_calls or [] if call.type == "function"]
        seen += [getattr(message, "reasoning", ""), message.content or "", *(call.function.name + call.function.arguments for call in calls)]
        history.append({"role": "assistant", "tool_calls": [{"id": c.id, "type": "function", "function": {"name": c.function.name, "arguments": c.function.arguments}} for c in calls]})
        history += [{"role": "tool", "tool_call_id": call.id, "content": "mild"} for call in calls]
    assert reply.usage
    return answer("|".join(seen), reply.choices[0].finish_reason, reply.usage.prompt_tokens, reply.usage.completion_tokens)


def responses_tools(job: Job) -> Result:
    api, seen = openai_for(job).responses, []
    history: openai.types.responses.ResponseInputParam = [{"type": "message", "role": "user", "content": TOOL_PROMPT}]
    tools: list[openai.types.responses.ToolParam] = [{"type": "function", "name": TOOL, "parameters": TOOL_SCHEMA, "strict": False}]
    for _ in range(2):
        reply: openai.types.responses.Response
        if job["stream"]:
            with api.stream(model=job["model"], input=history, tools=tools, extra_body=THINK) as stream:
                reply = stream.get_final_response()
        else:
            reply = api.create(model=job["model"], input=history, tools=tools, extra_body=THINK)
        calls = [item for item in reply.output if item.type == "function_call"]
        seen += [part.text for item in reply.output if item.type == "reasoning" for part in item.content or []]
        seen += [reply.output_text, *(call.name + call.arguments for call in calls)]
        history += [{"type": "function_call", "call_id": call.call_id, "name": call.name, "arguments": call.arguments} for call in calls]
        history += [{"type": "function_call_output", "call_id": call.call_id, "output": "mild"} for call in calls]
    assert reply.usage
    return answer("|".join(seen), reply.status, reply.usage.input_tokens, reply.usage.output_tokens)


def messages_tools(job: Job) -> Result:
    api, seen = anthropic_for(job).messages, []
    history: list[anthropic.types.MessageParam] = [{"role": "user", "content": TOOL_PROMPT}]
    tools: list[anthropic.types.ToolParam] = [{"name": TOOL, "input_schema": TOOL_SCHEMA}]
    for _ in range(2):
        message: anthropic.types.Message
        if job["stream"]:
            with api.stream(model=job["model"], messages=history, tools=tools, extra_body=THINK, max_tokens=job["tokens"]) as stream:
                message = stream.get_final_message()
        else:
            message = api.create(model=job["model"], messages=history, tools=tools, extra_body=THINK, max_tokens=job["tokens"])
        calls = [block for block in message.content if block.type == "tool_use"]
        seen += [block.thinking for block in message.content if block.type == "thinking"]
        seen += [block.text for block in message.content if block.type == "text"] + [call.name + json.dumps(call.input) for call in calls]
        history.append({"role": "assistant", "content": message.content})
        history.append({"role": "user", "content": [{"type": "tool_result", "tool_use_id": call.id, "content": "mild"} for call in calls]})
    usage = message.usage
    return answer("|".join(seen), message.stop_reason, usage.input_tokens + (usage.cache_read_input_tokens or 0), usage.output_tokens)


def ollama_chat(job: Job) -> Result:
    client, history, options = ollama_for(job), [{"role": "user", "content": PROMPT}], {"temperature": 0, "num_predict": job["tokens"]}
    parts = list(client.chat(job["model"], history, options=options, stream=True)) if job["stream"] else [client.chat(job["model"], history, options=options)]
    return answer("".join(part.message.content or "" for part in parts), parts[-1].done_reason, parts[-1].prompt_eval_count, parts[-1].eval_count)


def ollama_generate(job: Job) -> Result:
    client, options = ollama_for(job), {"temperature": 0, "num_predict": job["tokens"]}
    parts = list(client.generate(job["model"], PROMPT, options=options, stream=True)) if job["stream"] else [client.generate(job["model"], PROMPT, options=options)]
    return answer("".join(part.response or "" for part in parts), parts[-1].done_reason, parts[-1].prompt_eval_count, parts[-1].eval_count)


def ollama_embed(job: Job) -> Result:
    return answer(str(ollama_for(job).embed(job["model"], PROMPT).embeddings[0][:4]), "")


def ollama_listings(job: Job) -> Result:
    client = ollama_for(job)
    return answer(f"{sorted(str(model.model) for model in client.list().models)} {len(client.ps().models)} {client.show(job['model']).template}", "")


CALLS: dict[str, Callable[[Job], Result]] = {
    call.__name__: call
    for call in (
        *(chat, completions, responses, second_turn, embeddings, models, transcription, messages, count_tokens, tokenize, score, rerank),
        *(chat_tools, responses_tools, messages_tools, ollama_chat, ollama_generate, ollama_embed, ollama_listings),
    )
}


def run(job: Job) -> Result:
    """Catches only the clients' own errors, as an application would. Any other ends the script."""
    try:
        return CALLS[job["call"]](job)
    except openai.APIError as error:
        return Result(status=getattr(error, "status_code", 0), error=error.body.get("message", "") if isinstance(error.body, dict) else "")
    except anthropic.APIStatusError as error:
        return Result(status=error.status_code, error=error.body["error"]["message"] if isinstance(error.body, dict) else "")
    except ollama.ResponseError as error:
        return Result(status=error.status_code, error=error.error)


if __name__ == "__main__":
    json.dump([run(job) for job in json.load(sys.stdin)], sys.stdout)
