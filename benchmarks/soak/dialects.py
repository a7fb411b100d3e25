"""How each API asks a case, and how its replies and errors are read. A chunk of the wrong shape raises."""

import base64
import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator

from benchmarks.soak.record import Case, Json, Reply

TOOL = "look_up"
_DONE = b"[DONE]"


class Dialect(ABC):
    path: str
    streams = True

    def request(self, case: Case, *, stream: bool) -> bytes:
        body = {"model": case.model, **self._body(case, stream), **({"stream": stream} if self.streams else {})}
        return json.dumps(body | case.extra).encode()[: -1 if case.mangled else None]

    def chunks(self, lines: Iterable[bytes]) -> Iterator[Json]:
        """Of a stream. By default it is server-sent events."""
        for line in lines:
            name, _, value = line.strip().partition(b": ")
            if name == b"data":
                yield {"done": True} if value == _DONE else json.loads(value)
            elif name not in (b"", b"event"):
                raise ValueError(f"not a line of an event: {line!r:.80}")

    def error(self, body: Json) -> str:
        """By default in OpenAI's shape."""
        _require(body["error"].keys() == {"message", "type", "param", "code"}, body)
        return _text(body["error"]["message"])

    @abstractmethod
    def _body(self, case: Case, stream: bool) -> Json: ...

    @abstractmethod
    def read_whole(self, body: Json, reply: Reply) -> None: ...

    def read_chunk(self, chunk: Json, reply: Reply) -> None:
        """By default a chunk is like a whole reply."""
        self.read_whole(chunk, reply)


class _Ollama(Dialect):
    def chunks(self, lines: Iterable[bytes]) -> Iterator[Json]:
        return map(json.loads, lines)

    def error(self, body: Json) -> str:
        _require(body.keys() == {"error"}, body)
        return _text(body["error"])

    def read_whole(self, body: Json, reply: Reply) -> None:
        if "error" in body:
            reply.error = self.error(body)
            return
        message = body.get("message") or {"content": body["response"]}
        reply.text += message["content"]
        reply.calls += [_call(**call["function"]) for call in message.get("tool_calls", [])]
        if body["done"]:
            reply.finished, reply.cut_short = True, body["done_reason"] != "stop"
            reply.prompt_tokens, reply.generated_tokens = body["prompt_eval_count"], body["eval_count"]


class _Generate(_Ollama):
    path = "/api/generate"

    def _body(self, case: Case, stream: bool) -> Json:
        return {"prompt": case.prompt, "raw": True, "options": {"num_predict": case.limit, **_sampling(case)}}


class _Chat(_Ollama):
    path = "/api/chat"

    def _body(self, case: Case, stream: bool) -> Json:
        asked = {"role": "user", "content": case.prompt, "images": [_base64(case)] if case.image else []}
        options = {"num_predict": case.limit, **_sampling(case)}
        return {"messages": [*_system(case), asked], "options": options, "format": case.schema, **_tools(case)}


class _Embed(_Ollama):
    path, streams = "/api/embed", False

    def _body(self, case: Case, stream: bool) -> Json:
        return {"input": case.texts}

    def read_whole(self, body: Json, reply: Reply) -> None:
        reply.vectors, reply.prompt_tokens, reply.finished = body["embeddings"], body["prompt_eval_count"], True


class _OpenAIEmbed(Dialect):
    path, streams = "/v1/embeddings", False

    def _body(self, case: Case, stream: bool) -> Json:
        return {"input": case.texts}

    def read_whole(self, body: Json, reply: Reply) -> None:
        reply.vectors = [row["embedding"] for row in body["data"]]
        reply.prompt_tokens, reply.finished = body["usage"]["prompt_tokens"], True


class _OpenAI(Dialect):
    path = "/v1/chat/completions"

    def _body(self, case: Case, stream: bool) -> Json:
        shown = [{"type": "image_url", "image_url": {"url": _data_url(case)}}] if case.image else []
        asked = {"role": "user", "content": [*shown, {"type": "text", "text": case.prompt}]}
        body = {"messages": [*_system(case), asked], "max_tokens": case.limit, **_sampling(case), **_tools(case)}
        if case.schema:
            body["response_format"] = {"type": "json_schema", "json_schema": {"name": "reply", "schema": case.schema}}
        return body | ({"stream_options": {"include_usage": True}} if stream else {})

    def read_whole(self, body: Json, reply: Reply) -> None:
        self._read(body, "message", reply)
        reply.finished = True

    def read_chunk(self, chunk: Json, reply: Reply) -> None:
        if "error" in chunk:
            reply.error = self.error(chunk)
        elif "done" in chunk:
            reply.finished = True
        else:
            self._read(chunk, "delta", reply)

    def _read(self, body: Json, key: str, reply: Reply) -> None:
        for choice in body["choices"]:
            reply.text += choice[key].get("content") or ""
            reply.calls += [_call(**call["function"]) for call in choice[key].get("tool_calls") or []]
            reply.cut_short |= choice["finish_reason"] == "length"
        if usage := body.get("usage"):
            reply.prompt_tokens, reply.generated_tokens = usage["prompt_tokens"], usage["completion_tokens"]


class _Anthropic(Dialect):
    path = "/v1/messages"

    def _body(self, case: Case, stream: bool) -> Json:
        source = {"type": "base64", "media_type": "image/png", "data": _base64(case)}
        shown = [{"type": "image", "source": source}] if case.image else []
        asked = {"role": "user", "content": [*shown, {"type": "text", "text": case.prompt}]}
        body = {"system": case.system, "messages": [asked], "max_tokens": case.limit, **_sampling(case)}
        if case.schema:
            body["output_config"] = {"format": {"type": "json_schema", "schema": case.schema}}
        if case.tool:
            body["tools"] = [_function(case, "input_schema")]
            body["tool_choice"] = {"type": "any", "disable_parallel_tool_use": True}
        return body

    def error(self, body: Json) -> str:
        _require(body["type"] == "error" and body["error"].keys() == {"type", "message"}, body)
        return _text(body["error"]["message"])

    def read_whole(self, body: Json, reply: Reply) -> None:
        reply.text = "".join(block["text"] for block in body["content"] if block["type"] == "text")
        reply.calls = [_call(block["name"], block["input"]) for block in body["content"] if block["type"] == "tool_use"]
        self._read_end(body["stop_reason"], body["usage"], reply)
        reply.finished = True

    def read_chunk(self, chunk: Json, reply: Reply) -> None:
        _require("type" in chunk, chunk)
        match chunk:
            case {"type": "error"}:
                reply.error = self.error(chunk)
            case {"content_block": {"type": "tool_use", "name": name}}:
                reply.calls.append(_call(name, {}))
            case {"delta": {"type": "input_json_delta", "partial_json": arguments}}:
                reply.calls[-1]["arguments"] = json.loads(arguments)
            case {"delta": {"type": "text_delta", "text": text}}:
                reply.text += text
            case {"type": "message_delta"}:
                self._read_end(chunk["delta"]["stop_reason"], chunk["usage"], reply)
            case {"type": "message_stop"}:
                reply.finished = True

    def _read_end(self, reason: str, usage: Json, reply: Reply) -> None:
        reply.cut_short, reply.generated_tokens = reason == "max_tokens", usage["output_tokens"]
        reply.prompt_tokens = usage["input_tokens"] + usage["cache_read_input_tokens"]


class _Responses(Dialect):
    path = "/v1/responses"

    def _body(self, case: Case, stream: bool) -> Json:
        shown = [{"type": "input_image", "image_url": _data_url(case)}] if case.image else []
        asked = {"role": "user", "content": [*shown, {"type": "input_text", "text": case.prompt}]}
        body = {"instructions": case.system, "input": [asked], "max_output_tokens": case.limit, **_sampling(case)}
        if case.schema:
            body["text"] = {"format": {"type": "json_schema", "name": "reply", "schema": case.schema}}
        if case.tool:
            body |= _tools(case) | {"tools": [{"type": "function", **_function(case, "parameters")}]}
        return body

    def read_whole(self, body: Json, reply: Reply) -> None:
        messages = [item for item in body["output"] if item["type"] == "message"]
        reply.text = "".join(part["text"] for message in messages for part in message["content"])
        reply.calls = [_call(**item) for item in body["output"] if item["type"] == "function_call"]
        reply.prompt_tokens, reply.generated_tokens = body["usage"]["input_tokens"], body["usage"]["output_tokens"]
        reply.finished, reply.cut_short = True, body["status"] != "completed"

    def read_chunk(self, chunk: Json, reply: Reply) -> None:
        match chunk["type"]:
            case "response.output_text.delta":
                reply.text += chunk["delta"]
            case "response.completed" | "response.incomplete":
                streamed = reply.text
                self.read_whole(chunk["response"], reply)
                _require(reply.text == streamed, chunk)
            case "error":
                self.error(chunk)
            case "response.failed":
                reply.error = _text(chunk["response"]["error"]["message"])


DIALECTS: dict[str, Dialect] = {
    "generate": _Generate(),
    "chat": _Chat(),
    "embed": _Embed(),
    "openai": _OpenAI(),
    "openai-embed": _OpenAIEmbed(),
    "anthropic": _Anthropic(),
    "responses": _Responses(),
}


def _sampling(case: Case) -> Json:
    """In full, since each dialect has its own defaults."""
    return {"temperature": 0} if case.seed is None else {"temperature": 0.8, "top_p": 0.9, "seed": case.seed}


def _system(case: Case) -> list[Json]:
    return [{"role": "system", "content": case.system}] if case.system else []


def _function(case: Case, key: str) -> Json:
    return {"name": TOOL, "description": "Look a thing up.", key: case.tool}


def _tools(case: Case) -> Json:
    tools = [{"type": "function", "function": _function(case, "parameters")}]
    return {"tools": tools, "tool_choice": "required", "parallel_tool_calls": False} if case.tool else {}


def _base64(case: Case) -> str:
    return base64.b64encode(case.image).decode()


def _data_url(case: Case) -> str:
    return f"data:image/png;base64,{_base64(case)}"


def _call(name: str, arguments: str | Json, **_: object) -> Json:
    return {"name": name, "arguments": json.loads(arguments) if isinstance(arguments, str) else arguments}


def _text(message: object) -> str:
    _require(isinstance(message, str) and bool(message.strip()), message)
    return str(message)


def _require(condition: bool, found: object) -> None:
    if not condition:
        raise ValueError(f"unexpected {found!r:.200}")
