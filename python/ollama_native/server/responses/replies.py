"""Events as a response and its stream."""

import secrets
import time
from collections.abc import Mapping, Sequence
from itertools import count

from ollama_native.events import Done, Text
from ollama_native.request import ToolCall
from ollama_native.server.block_format import BlockFormat, Kind
from ollama_native.server.openai.values import arguments_text, logprob_entry
from ollama_native.server.responses.tools import CUSTOM_INPUT, Origin
from ollama_native.wire.calls import Call
from ollama_native.wire.lists import listed
from ollama_native.wire.replies import Json


class ResponseFormat(BlockFormat):
    def __init__(self, call: Call, settings: Json, origins: Mapping[str, Origin], warnings: Sequence[str]) -> None:
        super().__init__(call, warnings)
        self._head = {"id": _id("resp"), "object": "response", "created_at": int(time.time()), **settings}
        self._origins = origins
        self._numbers = count()
        self._output: list[Json] = []
        self._item: Json = {}

    def failed(self, body: Json) -> list[Json]:
        """The official clients raise only at an event with an `error` object, and Codex reads only the second event."""
        error = body["error"]
        cause = {"code": "server_error", "message": error["message"]}
        self._send("error", **cause, param=error["param"], error=error)
        self._send("response.failed", response=self._response("failed", error=cause))
        return self._sent()

    def _send(self, name: str, /, **fields: object) -> None:
        super()._send(name, sequence_number=next(self._numbers), **fields)

    def _start(self) -> None:
        self._send("response.created", response=self._response("in_progress"))
        self._send("response.in_progress", response=self._response("in_progress"))

    def _open(self, kind: Kind) -> None:
        if kind == "thinking":
            self._begin_item("rs", type="reasoning", summary=[])
            self._in_item("reasoning_summary_part.added", summary_index=0, part=_summary(""))
        else:
            self._begin_item("msg", type="message", role="assistant", content=[])
            self._in_item("content_part.added", content_index=0, part=_output_text(Text()))

    def _extend(self, kind: Kind, piece: Text) -> None:
        if kind == "thinking":
            self._in_item("reasoning_summary_text.delta", summary_index=0, delta=piece.text)
        else:
            self._in_item("output_text.delta", content_index=0, delta=piece.text, logprobs=_logprobs(piece))

    def _close(self, kind: Kind, block: Text, *, cut: bool) -> None:
        status = "incomplete" if cut else "completed"
        if kind == "thinking":
            part = _summary(block.text)
            self._in_item("reasoning_summary_text.done", summary_index=0, text=block.text)
            self._in_item("reasoning_summary_part.done", summary_index=0, part=part)
            self._end_item(status=status, summary=[part], encrypted_content=block.text)
        else:
            part = _output_text(block)
            self._in_item("output_text.done", content_index=0, text=block.text, logprobs=part["logprobs"])
            self._in_item("content_part.done", content_index=0, part=part)
            self._end_item(status=status, content=[part])

    def _add_call(self, call: ToolCall) -> None:
        origin = self._origins.get(call.name, Origin(call.name))
        if origin.is_custom:
            prefix, kind, key, text = "ctc", "custom_tool_call", "input", _free_text(call)
        else:
            prefix, kind, key, text = "fc", "function_call", "arguments", arguments_text(call)
        namespace = {"namespace": origin.namespace} if origin.namespace else {}
        self._begin_item(prefix, type=kind, call_id=call.id, name=origin.name, **namespace, **{key: ""})
        self._in_item(f"{kind}_{key}.delta", delta=text)
        # Releases of the official client differ on whether this event must have the name.
        self._in_item(f"{kind}_{key}.done", name=origin.name, **{key: text})
        self._end_item(status="completed", **{key: text})

    def _finish(self, done: Done) -> None:
        answered = self._kind == "text" or any(item["type"] != "reasoning" for item in self._output)
        # Clients read the last item as the answer, unless the reply was cut while it was thinking.
        if not answered and (done.reason == "stop" or self._kind is None):
            self._write("text", "")
        self._end_block(cut=done.reason != "stop")
        response = self._reply(done)
        self._send(f"response.{response['status']}", response=response)

    def _reply(self, done: Done) -> Json:
        counts = {"usage": _usage(done), **self._warned(done)}
        if done.reason == "stop":
            return self._response("completed", completed_at=int(time.time()), **counts)
        return self._response("incomplete", incomplete_details={"reason": "max_output_tokens"}, **counts)

    def _response(self, status: str, **fields: object) -> Json:
        unknown = dict.fromkeys(("completed_at", "error", "incomplete_details", "usage"))
        return {**self._head, "status": status, "output": list(self._output), **unknown, **fields}

    def _begin_item(self, prefix: str, **fields: object) -> None:
        self._item = {"id": _id(prefix), "status": "in_progress", **fields}
        self._send("response.output_item.added", output_index=len(self._output), item=self._item)

    def _in_item(self, name: str, /, **fields: object) -> None:
        self._send(f"response.{name}", item_id=self._item["id"], output_index=len(self._output), **fields)

    def _end_item(self, **fields: object) -> None:
        item = {**self._item, **fields}
        self._send("response.output_item.done", output_index=len(self._output), item=item)
        self._output.append(item)


def _id(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(12)}"


def _free_text(call: ToolCall) -> str:
    """Where the schema was not enforced, the model may have written other arguments, and they must not be lost."""
    text = call.arguments.get(CUSTOM_INPUT)
    return text if isinstance(text, str) and len(call.arguments) == 1 else arguments_text(call)


def _summary(text: str) -> Json:
    return {"type": "summary_text", "text": text}


def _output_text(block: Text) -> Json:
    return {"type": "output_text", "text": block.text, "annotations": [], "logprobs": _logprobs(block)}


def _logprobs(text: Text) -> object:
    return listed(logprob_entry, text.logprobs)


def _usage(done: Done) -> Json:
    cut = {"truncated_tokens": done.truncated_tokens} if done.truncated_tokens else {}
    return {
        "input_tokens": done.prompt_tokens,
        "input_tokens_details": {"cached_tokens": done.cached_tokens, "cache_write_tokens": 0, **cut},
        "output_tokens": done.generated_tokens,
        "output_tokens_details": {"reasoning_tokens": done.thinking_tokens},
        "total_tokens": done.prompt_tokens + done.generated_tokens,
    }
