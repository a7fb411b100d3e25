"""Upstream's grammar for a model's calls, and what it leaves out of a schema, of which it says nothing itself."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache

from ollama_native.chat.reply.syntax import Tool
from ollama_native.jinja.outline import LISTS, Outline, outline_of, refuse
from ollama_native.jinja.rendering import Rendering
from ollama_native.rules import Gbnf, Rule

_RULE = re.compile(r"^([\w-]+) ::= (.*)$", re.MULTILINE)
_FIRST = re.compile(r'[( ]*(?:"((?:\\.|[^"\\])+)"|([\w-]+))')


class UpstreamGrammar:
    def __init__(self, rendering: Rendering, opening: str) -> None:
        self._rendering = rendering
        self._opening = json.dumps(opening, ensure_ascii=False)[1:-1]
        self._ignored = lru_cache(maxsize=256)(self._first_ignored)

    def rule(self, tools: Sequence[Tool], *, parallel: bool) -> Rule:
        return Gbnf(self.source({tool.name: self._outline(tool) for tool in tools}, parallel=parallel))

    def source(self, schemas: Mapping[str, Outline], *, parallel: bool = True) -> str:
        """Empty unless it can be made to start at the opening."""
        rules = dict(_RULE.findall(self._rendering.format(schemas, parallel=parallel).grammar))
        roots = [name for name in rules.get("root", "").split(" | ") if self._opens(name, rules)]
        rules["root"] = " | ".join(roots)
        return "".join(f"{name} ::= {body}\n" for name, body in rules.items()) if roots else ""

    def _opens(self, name: str, rules: Mapping[str, str]) -> bool:
        if not (first := _FIRST.match(rules.get(name, ""))):
            return False
        if first[2]:
            return self._opens(first[2], rules)
        return first[1].startswith(self._opening) or self._opening.startswith(first[1])

    def _outline(self, tool: Tool) -> Outline:
        outline = outline_of(tool, LISTS)
        if not tool.loose and (keyword := self._ignored(json.dumps(outline))):
            refuse(keyword)
        return outline

    def _first_ignored(self, document: str) -> str:
        """A keyword that can be changed without changing the grammar. Each is tried once in each kind of place."""
        outline = json.loads(document)
        grammar = self.source({"tool": outline})
        places = {(depth, part.get("type"), keyword): part for depth, part in _parts(outline) for keyword in part}
        for (depth, _, keyword), part in places.items():
            if changed := _changed(part, keyword, depth):
                original = dict(part)
                _become(part, changed)
                if self.source({"tool": outline}) == grammar:
                    return keyword
                _become(part, original)
        return ""


def _parts(part: Outline, depth: int = 0) -> Iterator[tuple[int, Outline]]:
    """With 0 for the arguments, 1 for one of them, and 2 for all that lies deeper."""
    # An argument that may be any string is read as one, whatever is written.
    if depth == 1 and {"type": "string"} in part.get("anyOf", ()):
        return
    yield depth, part
    for option in part.get("anyOf", ()):
        yield from _parts(option, depth)
    for inner in [*part.get("properties", {}).values(), part.get("items"), part.get("additionalProperties")]:
        if inner:
            yield from _parts(inner, min(depth + 1, 2))


def _changed(part: Outline, keyword: str, depth: int) -> Outline | None:
    if keyword == "type" and depth:
        return {"type": "integer" if part["type"] == "boolean" else "boolean"}
    if keyword in LISTS or (keyword == "required" and part["required"]):
        return {key: value for key, value in part.items() if key != keyword}
    return None


def _become(part: Outline, other: Outline) -> None:
    part.clear()
    part.update(other)
