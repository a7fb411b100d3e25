"""One Jinja template in upstream's hands: our messages go in as OpenAI's JSON, and failures come out as refusals."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

from ollama_native.chat.budgeted import budgeted, check_output, explained
from ollama_native.chat.layout import Piece, Tools, text_of
from ollama_native.errors import InvalidRequestError
from ollama_native.jinja.history import linked, one_call_a_turn
from ollama_native.jinja.image_parts import ImageParts, Parts
from ollama_native.jinja.numbers import Numbers
from ollama_native.jinja.schemas import spelled_out
from ollama_native.native import core
from ollama_native.request import Message, Think

QUESTION = Message("user", "A sample question?")
_CHECKS_ID_LENGTH = re.compile(r"id\s*\|\s*length\s*(!=|<)\s*9")


class Rendering:
    """Threads may share it. Whatever the template refuses raises `InvalidRequestError`."""

    def __init__(self, model: core.Model, source: str) -> None:
        self.source = source
        with explained():
            # Command R's templates take a method for a key here, which only Python's Jinja lets pass.
            self._native = budgeted(model, source.replace("json_spec.items)", "json_spec['items'])"))
        capabilities = json.loads(self._native.capabilities())
        self._levels: list[str] = capabilities["reasoning_effort_levels"]
        self.shows_parallel_calls: bool = capabilities["supports_parallel_tool_calls"]
        self._short_ids = bool(_CHECKS_ID_LENGTH.search(source))

    def pieces(
        self, messages: Sequence[Message], tools: Tools, think: Think, *, prefill: bool = False, opens_turn: bool = True
    ) -> list[Piece]:
        messages = linked(messages, short_ids=self._short_ids)
        if not self.shows_parallel_calls:
            messages = list(one_call_a_turn(messages))
        variables = {name: json.dumps(value) for name, value in self._variables(think).items()}
        images = self._image_parts if any(message.images for message in messages) else None
        with explained():
            others = [(m.role, m.tool_calls, m.tool_name, m.tool_call_id) for m in messages]
            numbers = Numbers(self.source, repr((tools, others)), *(m.content + m.thinking for m in messages))
            chat = _document([_as_openai(message, numbers, images) for message in messages])
            functions = [_declared(numbers.hidden(tool["function"])) for tool in tools]
            render = partial(
                self._native.render, prefill=prefill, thinking=bool(think), opens_turn=opens_turn, variables=variables
            )
            try:
                pieces = render(chat, _tools(functions))
            except (RuntimeError, ValueError) as error:
                if not functions or isinstance(error, core.TemplateStepsError | core.TemplateMemoryError):
                    raise
                pieces = render(chat, _tools(f | {"parameters": spelled_out(f["parameters"])} for f in functions))
        check_output(sum(len(text) for text, _ in pieces))
        pieces = [(numbers.restored(text), literal) for text, literal in pieces]
        return images.with_marks(pieces) if images else pieces

    def text(self, messages: Sequence[Message], tools: Tools, think: Think, *, opens_turn: bool = True) -> str:
        return text_of(self.pieces(messages, tools, think, opens_turn=opens_turn))

    def format(self, schemas: Mapping[str, Mapping[str, Any]], *, parallel: bool = True) -> core.ChatFormat:
        """Upstream's parser and grammar for the reply to `QUESTION`, with thinking on. Tools go by their names."""
        functions = ({"name": name, "parameters": schema} for name, schema in schemas.items())
        with explained():
            messages = _document([{"role": QUESTION.role, "content": QUESTION.content}])
            return self._native.format(messages, _tools(functions), thinking=True, parallel=parallel)

    def _variables(self, think: Think) -> dict[str, object]:
        """Beside `enable_thinking`, the switches that other vendors have chosen."""
        if not think:
            # A template that prints any word as its level may not know this one.
            knows_none = "none" in self._levels and re.search("['\"]none['\"]", self.source)
            return {"thinking": False, "thinking_budget": 0} | ({"reasoning_effort": "none"} if knows_none else {})
        wanted = ("max", "xhigh", "high") if think == "max" else (think,)
        level = next((level for level in wanted if level in self._levels), self._default_level)
        return {"thinking": True} | ({"reasoning_effort": level} if level else {})

    @cached_property
    def _image_parts(self) -> ImageParts | None:
        def render(parts: Parts) -> str:
            with explained():
                return text_of(self._native.render(_document([{"role": "user", "content": parts}])))

        return ImageParts.of(render)

    @cached_property
    def _default_level(self) -> str:
        """Empty, unless the template closes the thinking when it is given no level."""
        if "high" not in self._levels:
            return ""
        format = self.format({})
        return "high" if format.opening.rstrip().endswith(tuple(format.thinking_closings)) else ""


def _document(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False)
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise InvalidRequestError(f"the text is not valid Unicode: it holds {text[error.start]!a}") from None
    return text


def _declared(function: dict[str, Any]) -> dict[str, Any]:
    return function | {"parameters": function.get("parameters") or {"type": "object", "properties": {}}}


def _tools(functions: Iterable[object]) -> str:
    return _document([{"type": "function", "function": function} for function in functions])


def _as_openai(message: Message, numbers: Numbers, images: ImageParts | None) -> dict[str, object]:
    calls = [
        {
            "id": call.id,
            "type": "function",
            "function": {"name": call.name, "arguments": _document(numbers.hidden(call.arguments))},
        }
        for call in message.tool_calls
    ]
    optional = {
        "reasoning_content": message.thinking,
        "tool_calls": calls,
        "name": message.tool_name,
        "tool_call_id": message.tool_call_id,
    }
    # Few templates expect parts from another role.
    content = images.parts(message.content) if images and message.images and message.role == "user" else message.content
    return {"role": message.role, "content": content} | {key: value for key, value in optional.items() if value}
