"""The layout of a model's own template: what it renders, and the syntax that its samples reveal."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial

from ollama_native.chat.layout import Layout, Piece, Tools, text_of
from ollama_native.errors import InvalidRequestError
from ollama_native.jinja.calls import find_calls
from ollama_native.jinja.framed import Framed
from ollama_native.jinja.frames import find_frame
from ollama_native.jinja.notations import PYTHONIC
from ollama_native.jinja.rendering import Rendering
from ollama_native.jinja.samples import Samples
from ollama_native.jinja.upstream_calls import UpstreamCalls
from ollama_native.native import core
from ollama_native.request import Message, Think


class JinjaTemplate:
    """Parsed at its first use, so that a model whose template is broken can still run raw or with a Go template."""

    def __init__(self, model: core.Model, source: str, tool_source: str = "") -> None:
        """`tool_source` is the template that some files keep for chats with tools."""
        self._model = model
        self._tool_source = tool_source
        self.source = source

    @classmethod
    def of(cls, model: core.Model, metadata: Mapping[str, object]) -> "JinjaTemplate | None":
        texts = (metadata.get(f"tokenizer.chat_template{suffix}") for suffix in ("", ".tool_use"))
        source, tool_source = (text if isinstance(text, str) else "" for text in texts)
        return cls(model, source or tool_source, tool_source) if source or tool_source else None

    def layout(self) -> Layout:
        return self._layout

    @cached_property
    def _layout(self) -> Layout:
        plain = for_tools = Rendering(self._model, self.source)
        if self._tool_source:
            with suppress(InvalidRequestError):
                for_tools = Rendering(self._model, self._tool_source)
        syntax = Framed()
        # A template that refuses the samples may still serve the chats that it was made for.
        with suppress(InvalidRequestError):
            samples = Samples(for_tools)
            syntax = find_frame(samples)
            syntax = replace(syntax, calls=find_calls(samples, syntax))
        render = partial(_render, plain, for_tools, syntax)
        return Layout(render, syntax, takes_tools=syntax.calls is not None, thinks=syntax.thinking is not None)


def _render(
    plain: Rendering, for_tools: Rendering, syntax: Framed, messages: Sequence[Message], tools: Tools, think: Think
) -> list[Piece]:
    rendering = for_tools if tools or any(message.tool_calls for message in messages) else plain
    last = messages[-1] if messages else None
    if isinstance(syntax.calls, UpstreamCalls) and "tool_calls" not in rendering.source:
        messages = list(map(_with_calls_as_content, messages))
    if not last or last.role != "assistant" or last.tool_calls:
        return rendering.pieces(messages, tools, think)
    if not (last.content or last.thinking):
        return rendering.pieces(messages[:-1], tools, think)
    if syntax.thinking and (last.thinking or not syntax.is_framed):
        return rendering.pieces(messages, tools, think, prefill=True)
    # Upstream would give thinking tags to a whole family, and leave out the opening of the content.
    pieces = rendering.pieces(messages[:-1], tools, False)
    return [*pieces, (syntax.before_content(text_of(pieces)) + last.content, False)]


def _with_calls_as_content(message: Message) -> Message:
    """As LFM2's first templates want them."""
    if not message.tool_calls:
        return message
    return replace(message, content=message.content + PYTHONIC.write(message.tool_calls), tool_calls=())
