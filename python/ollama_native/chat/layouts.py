"""Which layout a request gets: a named renderer's, a Go template's, or that of the Jinja template in the weights."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from typing import Protocol

from ollama_native.chat import harmony
from ollama_native.chat.capabilities import BARE_TEMPLATE, parsed, uses_jinja
from ollama_native.chat.fallback import with_tools
from ollama_native.chat.goprompt import render_chat
from ollama_native.chat.gosyntax import go_syntax
from ollama_native.chat.layout import Layout, Renderer, Tools
from ollama_native.chat.marking import as_written, keeping_literal
from ollama_native.chat.named import PARSERS, RENDERERS
from ollama_native.chat.reply.tagged import Tagged
from ollama_native.errors import InvalidRequestError
from ollama_native.request import Message, Request, Think

_PAST_THINKING = re.compile(r"\A\s*<think>.*?(</think>\s*|\Z)", re.DOTALL)
# What a vendor's processor, and not its template, writes on both sides of an image.
_IMAGE_MARGINS = {"gemma3": "\n\n", "gemma3n": "\n\n"}


class Jinja(Protocol):
    """The model's own template."""

    source: str

    def layout(self) -> Layout: ...


class Layouts:
    """Threads may share it."""

    def __init__(self, jinja: Jinja | None, special: re.Pattern[str], architecture: str) -> None:
        """`special` finds the texts of the model's special tokens."""
        self._jinja = jinja
        self._special = special
        self._architecture = architecture
        self.image_margin = _IMAGE_MARGINS.get(architecture, "")

    def of(self, request: Request) -> Layout:
        preset = request.preset
        # Only a Go template has a place for a suffix.
        if request.template or request.suffix:
            return self._go(request)
        if renderer := RENDERERS.get(preset.renderer):
            syntax = PARSERS.get(preset.parser) or PARSERS[preset.renderer]
            return self._guarded(_parsed_by(syntax, renderer), request)
        if self._jinja and uses_jinja(preset, self._jinja.source):
            return self._own(self._jinja, request)
        if preset.renderer and preset.template.strip() in ("", BARE_TEMPLATE):
            raise _lacking("renderer", preset.renderer, "give it a TEMPLATE, or send a raw prompt")
        layout = self._go(request)
        if preset.parser in ("", "harmony", *PARSERS) or _serves(layout, request):
            return layout
        if self._jinja:
            return self._own(self._jinja, request)
        raise _lacking("parser", preset.parser, 'leave out "tools" and "think", or use a GGUF file from the Hub')

    def _own(self, jinja: Jinja, request: Request) -> Layout:
        if _is_harmony(jinja.source, request.preset.parser, self._architecture):
            return self._guarded(self._own_harmony, request)
        layout = jinja.layout()
        uses_tools = request.tools or any(message.tool_calls for message in request.messages or ())
        return self._guarded(with_tools(layout) if uses_tools and not layout.takes_tools else layout, request)

    @cached_property
    def _own_harmony(self) -> Layout:
        assert self._jinja
        return harmony.layout(self._jinja.layout().render)

    def _go(self, request: Request) -> Layout:
        source = request.template or request.preset.template or BARE_TEMPLATE
        layout = _go_layout(source, request.preset.parser, self._architecture)
        # With no turns to protect, whoever writes the messages also writes the tokens between them.
        return layout if source.strip() == BARE_TEMPLATE else self._guarded(layout, request)

    def _guarded(self, layout: Layout, request: Request) -> Layout:
        """As in Ollama, the prompt of a completion may hold special tokens."""
        if request.messages is None:
            return layout
        return replace(layout, render=keeping_literal(layout.render, self._special))


@lru_cache(maxsize=32)
def _go_layout(source: str, parser: str, architecture: str) -> Layout:
    template = parsed(source)
    renderer: Renderer = partial(render_chat, template)
    if architecture == "qwen3" or "<｜Assistant｜>" in source:
        renderer = partial(_without_past_thinking, renderer)
    if _is_harmony(source, parser, architecture):
        return harmony.layout(as_written(renderer))
    layout = _parsed_by(PARSERS.get(parser) or go_syntax(template), renderer)
    return replace(layout, takes_tools=template.mentions("Tools") and template.mentions("Messages"))


def _is_harmony(source: str, parser: str, architecture: str) -> bool:
    has_headers = architecture in ("gptoss", "gpt-oss") and "<|start|>" in source and "<|end|>" in source
    return has_headers or parser == "harmony"


def _parsed_by(syntax: Tagged, render: Renderer) -> Layout:
    return Layout(as_written(render), syntax, takes_tools=syntax.calls is not None, thinks=syntax.thinking is not None)


def _serves(layout: Layout, request: Request) -> bool:
    """Whether the template alone tells how to read what the request asks for. A parser is named for the calls."""
    return not request.tools and (layout.thinks or not request.think or request.think_if_able)


def _without_past_thinking(render: Renderer, messages: Sequence[Message], tools: Tools, think: Think) -> str:
    """Qwen3 and DeepSeek-R1 were trained without the thinking of earlier turns, which old clients leave in content."""
    last = max((index for index, message in enumerate(messages) if message.role == "user"), default=0)
    past = [
        replace(m, content=_PAST_THINKING.sub("", m.content)) if m.role == "assistant" else m for m in messages[:last]
    ]
    return render([*past, *messages[last:]], tools, think)


def _lacking(kind: str, name: str, way_out: str) -> InvalidRequestError:
    return InvalidRequestError(
        f'this model needs the {kind} "{name}", which this version of ollama-native lacks, and its weights hold no '
        f"chat template; {way_out}"
    )
