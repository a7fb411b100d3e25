"""What a model's templates have a place for, and which of them builds its prompts. The rules are Ollama's."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache

from ollama_native import settings
from ollama_native.chat.gotemplate import Template
from ollama_native.chat.gotemplate.nodes import Block, Body, Dot, Fields, Operand, Pipeline, Text, walk
from ollama_native.errors import InvalidRequestError
from ollama_native.request import Preset

BARE_TEMPLATE = "{{ .Prompt }}"
_GO_TOOL_RESULTS = re.compile(r'eq \.Role "tool"|tool_response|TOOL_RESULTS')
_JINJA_TOOL_CALLS = re.compile(r"tool_calls|assistant_tool_call")
_JINJA_TOOL_RESULTS = re.compile(r"""tool_response|tool_results|ipython|(role['"]\]|message\.role) == ['"]tool['"]""")
_JINJA_THINKING = re.compile(
    r"\w[:|]think[>']|</think[:{]|\[/THINK]|END_THINKING|marker \[BEGIN FINAL|content_thinking"
    r"|channel>thought|channel\|>analysis|to=self|close_tag\('think'\)"
)
"""The other ways in which vendors mark thinking. Only rendering can tell for sure, and that needs the native code."""

parsed = lru_cache(maxsize=32)(Template)


@dataclass(frozen=True)
class _Features:
    capabilities: tuple[str, ...] = ()
    shows_tool_results: bool = False


def template_capabilities(preset: Preset, jinja: str) -> tuple[str, ...]:
    """Which of "tools", "insert" and "thinking" the chosen template grants. `jinja` is the weights' own, or empty."""
    if not uses_jinja(preset, jinja):
        return _go_features(preset.template).capabilities
    # Ollama knows only <think>, so the other tags have no part in the choice of a template.
    more = ["thinking"] if _JINJA_THINKING.search(jinja) else []
    return tuple(dict.fromkeys([*_jinja_features(jinja).capabilities, *more]))


def uses_jinja(preset: Preset, jinja: str) -> bool:
    """Whether the template in the weights file builds the prompts, rather than the preset's Go template."""
    if not jinja:
        return False
    # Ollama's renderers follow the Jinja templates that come with their models.
    if preset.renderer or not preset.template:
        return True
    # A parser expects the replies that its own template draws from the model.
    if preset.parser or ("<|start|>" in preset.template and "<|end|>" in preset.template):
        return False
    if settings.text("OLLAMA_GO_TEMPLATE"):
        return not settings.flag("OLLAMA_GO_TEMPLATE")
    return _beats(_jinja_features(jinja), _go_features(preset.template))


def _beats(jinja: _Features, go: _Features) -> bool:
    if len(jinja.capabilities) > len(go.capabilities):
        return jinja.shows_tool_results or not go.shows_tool_results
    return jinja.capabilities == go.capabilities and jinja.shows_tool_results and not go.shows_tool_results


@lru_cache(maxsize=32)
def _jinja_features(source: str) -> _Features:
    granted = {
        "tools": "tools" in source or "tool_call" in source,
        "thinking": "<think>" in source and "</think>" in source,
    }
    shows_results = bool(_JINJA_TOOL_CALLS.search(source) and _JINJA_TOOL_RESULTS.search(source))
    return _Features(tuple(filter(granted.get, granted)), shows_results)


@lru_cache(maxsize=32)
def _go_features(source: str) -> _Features:
    try:
        template = parsed(source)
    except InvalidRequestError:
        return _Features()
    granted = {
        "tools": template.mentions("Tools"),
        "insert": template.mentions("Suffix"),
        "thinking": bool(thinking_tags(template)),
    }
    shows_results = granted["tools"] and template.mentions("ToolCalls") and bool(_GO_TOOL_RESULTS.search(source))
    return _Features(tuple(filter(granted.get, granted)), shows_results)


def thinking_tags(template: Template) -> tuple[str, str] | None:
    """The texts that open and close the block that prints a message's `.Thinking`, if it has both."""
    edges = [(body[0], body[-1]) for body in _thinking_blocks(template.body, in_messages=False)]
    opening = [first.text.strip() for first, _ in edges if isinstance(first, Text)]
    closing = [last.text.strip() for _, last in edges if isinstance(last, Text)]
    return (opening[-1], closing[-1]) if opening and closing and opening[-1] and closing[-1] else None


def _thinking_blocks(body: Body, *, in_messages: bool) -> Iterator[Body]:
    for statement in body:
        if isinstance(statement, Block):
            inside = _reads([statement.pipeline], "Messages") if statement.keyword == "range" else in_messages
            yield from _thinking_blocks(statement.body, in_messages=inside)
            yield from _thinking_blocks(statement.otherwise, in_messages=inside)
        elif in_messages and isinstance(statement, Pipeline) and _reads([statement], "Thinking"):
            yield body


def _reads(operands: Iterable[Operand], field: str) -> bool:
    return any(
        isinstance(node, Fields) and isinstance(node.base, Dot) and node.names[0] == field for node in walk(operands)
    )
