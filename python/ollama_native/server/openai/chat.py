"""`/v1/chat/completions`."""

from collections.abc import Sequence
from typing import Any

from ollama_native.errors import InvalidRequestError
from ollama_native.events import Done, Text
from ollama_native.request import ToolCall, ToolChoice
from ollama_native.server.endpoint import Stream, read
from ollama_native.server.openai.choices import Choices, Reply, finish_reason
from ollama_native.server.openai.generation import GenerationBody
from ollama_native.server.openai.messages import MessageBody
from ollama_native.server.openai.values import arguments_text, logprob_entry, plain_choice
from ollama_native.server.service import Service
from ollama_native.tools import check_choice, check_tools
from ollama_native.wire.bodies import alternatives
from ollama_native.wire.calls import Call
from ollama_native.wire.decoding import TextOrObject, items
from ollama_native.wire.lists import listed
from ollama_native.wire.replies import Json

_Offer = tuple[tuple[dict[str, Any], ...], ToolChoice]


async def chat_completions(service: Service, body: bytes) -> Json | Stream:
    choices = await read(body, lambda data: _ChatChoices(ChatCompletionBody.parse(data)))
    return await choices.answer(service)


class ChatCompletionBody(GenerationBody):
    messages: list[MessageBody] = items(min_length=1)
    logprobs: bool | None = None
    top_logprobs: int = 0
    tools: list[dict[str, Any]] = items()
    tool_choice: TextOrObject = None
    parallel_tool_calls: bool = True
    functions: list[dict[str, Any]] = items()
    function_call: TextOrObject = None

    def calls(self) -> list[Call]:
        tools, tool_choice = self._functions() if self.functions else self._tools()
        request = self._request(
            messages=tuple(message.translate(f"messages[{i}]") for i, message in enumerate(self.messages)),
            tools=tools,
            tool_choice=tool_choice,
            top_logprobs=alternatives(self.logprobs, self.top_logprobs),
        )
        return self._calls(request, self.n)

    def _tools(self) -> _Offer:
        for index, tool in enumerate(self.tools):
            if (kind := tool.get("type") or "function") != "function":
                raise InvalidRequestError(f"tools[{index}].type: {kind!r:.60} tools are not supported; use a function")
        tools = check_tools(self.tools)
        wanted = plain_choice(self.function_call if self.tool_choice in (None, "") else self.tool_choice)
        return tools, check_choice(wanted, tools, parallel=self.parallel_tool_calls)

    def _functions(self) -> _Offer:
        """The older spelling, whose reply has room for one call."""
        if self.tools:
            raise InvalidRequestError("functions: these cannot be sent together with tools; make tools of them")
        wanted = plain_choice(self.tool_choice if self.function_call in (None, "") else self.function_call)
        try:
            tools = check_tools({"function": function} for function in self.functions)
            return tools, check_choice(wanted, tools, parallel=False)
        except InvalidRequestError as error:
            message = str(error).replace("tools[", "functions[", 1).replace("].function", "]", 1)
            raise InvalidRequestError(message.replace("tool_choice", "function_call", 1)) from None


class _ChatChoices(Choices):
    id_prefix = "chatcmpl"
    whole_object = "chat.completion"
    chunk_object = "chat.completion.chunk"

    def __init__(self, body: ChatCompletionBody) -> None:
        super().__init__(body, body.calls())
        self._calls_field = "function_call" if body.functions else "tool_calls"
        self._calling: set[int] = set()
        self._begun = False

    def _whole(self, replies: Sequence[Reply]) -> list[Json]:
        return [
            {
                "index": index,
                "message": {"role": "assistant", **self._said(text)},
                "finish_reason": self._reason(done, called=bool(text.tool_calls)),
                **_logprobs(text),
            }
            for index, (text, done) in enumerate(replies)
        ]

    def _parts(self, index: int, event: Text | Done) -> list[Json]:
        if isinstance(event, Done):
            part = _part(index, {}, self._reason(event, called=index in self._calling))
        else:
            part = _part(index, self._said(event)) | _logprobs(event)
            if event.tool_calls:
                self._calling.add(index)
        if self._begun:
            return [part]
        self._begun = True
        if len(self._calls) == 1:
            return [part | {"delta": {"role": "assistant", **part["delta"]}}]
        # The official clients file the choices in the order in which they first appear.
        return [*(_part(i, {"role": "assistant", "content": ""}) for i in range(len(self._calls))), part]

    def _said(self, text: Text) -> Json:
        said: Json = {"content": text.text}
        if text.thinking:
            said["reasoning"] = text.thinking
        if text.tool_calls:
            calls = list(map(_call_json, text.tool_calls))
            said[self._calls_field] = calls if self._calls_field == "tool_calls" else calls[0]["function"]
        return said

    def _reason(self, done: Done, *, called: bool) -> str:
        return self._calls_field if called and done.reason == "stop" else finish_reason(done)


def _part(index: int, delta: Json, reason: str | None = None) -> Json:
    return {"index": index, "delta": delta, "finish_reason": reason}


def _call_json(call: ToolCall) -> Json:
    function = {"name": call.name, "arguments": arguments_text(call)}
    return {"id": call.id, "index": call.index, "type": "function", "function": function}


def _logprobs(text: Text) -> Json:
    return {"logprobs": {"content": listed(logprob_entry, text.logprobs)}} if text.logprobs else {}
