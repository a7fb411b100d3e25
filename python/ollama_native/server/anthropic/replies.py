"""Events as Anthropic's messages and their streams."""

import json
import secrets
from collections.abc import Sequence

from ollama_native.events import Done, Text
from ollama_native.request import Request, ToolCall
from ollama_native.server.anthropic.blocks import SIGNATURE
from ollama_native.server.anthropic.bodies import MessagesBody
from ollama_native.server.block_format import BlockFormat, Kind
from ollama_native.server.logs import request_id
from ollama_native.server.openai.values import arguments_text
from ollama_native.wire.calls import Call
from ollama_native.wire.replies import Json

_ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    503: "overloaded_error",
}
_CHARACTERS_PER_TOKEN = 4


def error(message: str, status: int) -> Json:
    cause = {"type": _ERROR_TYPES.get(status, "api_error"), "message": message}
    return {"type": "error", "error": cause, "request_id": request_id()}


class MessageFormat(BlockFormat):
    def __init__(self, call: Call, body: MessagesBody, warnings: Sequence[str]) -> None:
        super().__init__(call, warnings)
        self._stop_sequences = body.stop_sequences
        self._hidden = "thinking" if body.thinking and body.thinking.display == "omitted" else None
        self._head = {"id": f"msg_{secrets.token_hex(12)}", "type": "message", "role": "assistant", "model": call.model}
        self._content: list[Json] = []

    def _start(self) -> None:
        assert isinstance(self._call.request, Request)
        usage = {"input_tokens": _estimate(self._call.request), "output_tokens": 0}
        ending = {"stop_reason": None, "stop_sequence": None}
        self._send("message_start", message={**self._head, "content": [], **ending, "usage": usage})

    def _open(self, kind: Kind) -> None:
        unsigned = {"signature": ""} if kind == "thinking" else {}
        self._in_block("start", content_block={"type": kind, kind: "", **unsigned})

    def _extend(self, kind: Kind, piece: Text) -> None:
        # Hidden thinking still sends its deltas, empty, or a client would take a long thought for a dead stream.
        self._in_block("delta", delta={"type": f"{kind}_delta", kind: "" if kind == self._hidden else piece.text})

    def _close(self, kind: Kind, block: Text, *, cut: bool) -> None:
        shown, omitted = ("", block.text) if kind == self._hidden else (block.text, "")
        signed = {"signature": SIGNATURE + omitted} if kind == "thinking" else {}
        if signed:
            self._in_block("delta", delta={"type": "signature_delta", **signed})
        self._stop({"type": kind, kind: shown, **signed})

    def _add_call(self, call: ToolCall) -> None:
        block = {"type": "tool_use", "id": call.id, "name": call.name}
        self._in_block("start", content_block={**block, "input": {}})
        self._in_block("delta", delta={"type": "input_json_delta", "partial_json": arguments_text(call)})
        self._stop({**block, "input": call.arguments})

    def _finish(self, done: Done) -> None:
        self._end_block()
        self._send("message_delta", delta=self._ending(done), usage=_usage(done), **self._warned(done))
        self._send("message_stop")

    def _reply(self, done: Done) -> Json:
        return {
            **self._head,
            "content": self._content,
            **self._ending(done),
            "usage": _usage(done),
            **self._warned(done),
        }

    def _in_block(self, step: str, **fields: object) -> None:
        self._send(f"content_block_{step}", index=len(self._content), **fields)

    def _stop(self, block: Json) -> None:
        self._in_block("stop")
        self._content.append(block)

    def _ending(self, done: Done) -> Json:
        if done.reason != "stop":
            reason = "max_tokens"
        elif any(block["type"] == "tool_use" for block in self._content):
            reason = "tool_use"
        else:
            # A Modelfile's stop strings mark the end of a turn.
            reason = "stop_sequence" if done.stop_string and done.stop_string in self._stop_sequences else "end_turn"
        return {"stop_reason": reason, "stop_sequence": done.stop_string if reason == "stop_sequence" else None}


def _estimate(request: Request) -> int:
    """For clients that read only a stream's first event. The true count is known at its end."""
    texts = [json.dumps(request.tools), *(message.content for message in request.messages or ())]
    return sum(map(len, texts)) // _CHARACTERS_PER_TOKEN + 1


def _usage(done: Done) -> Json:
    return {
        "input_tokens": done.prompt_tokens - done.cached_tokens,
        "cache_creation_input_tokens": 0,
        "cache_read_input_tokens": done.cached_tokens,
        "output_tokens": done.generated_tokens,
        "output_tokens_details": {"thinking_tokens": done.thinking_tokens},
        **({"truncated_tokens": done.truncated_tokens} if done.truncated_tokens else {}),
    }
