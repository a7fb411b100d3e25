"""Regular expressions in Lark, whose lexemes can be intersected and negated. Each function raises `PatternError`."""

import re
from collections.abc import Callable, Sequence

from ollama_native.engine.grammar.lark import ANY_TEXT, EMPTY, Lark, joined, repeated
from ollama_native.engine.grammar.regex import Assertion, Character, Group, Node, PatternError, Repeated, parse, walk

_MOST_ASSERTIONS = 64
"""Each nests the lexeme deeper, and llguidance recurses on the native stack."""
_NOTHING = '("a" & "b")'
_BLANK = re.compile(r"\[?(?:\s|\\[nrts])+\]?")


def looks_ahead(pattern: str) -> bool:
    if "(?=" not in pattern and "(?!" not in pattern:
        return False
    return any(isinstance(node, Assertion) and node.kind in "=!" for node in walk(parse(pattern)))


def is_blank(pattern: str) -> bool:
    return all(_BLANK.fullmatch(node.source) for node in walk(parse(pattern)) if isinstance(node, Character))


def whole_match(pattern: str, name: Callable[[str], str]) -> str:
    """`name` is `Lark.lexeme`, or `Lark.rule` for a match by character."""
    return _plain(parse(pattern), name, starts=True, ends=True)


def search(pattern: str, lark: Lark) -> str:
    """A lexeme for the texts in which the pattern is found. It may look ahead."""
    tree = parse(pattern)
    if sum(isinstance(node, Assertion) for node in walk(tree)) > _MOST_ASSERTIONS:
        raise PatternError(f"a pattern may have {_MOST_ASSERTIONS} anchors and look-aheads")
    options = [_before(option, ANY_TEXT, lark, at_start=True) for option in tree.options]
    later = [option for option in tree.options if option[:1] != (Assertion("^"),)]
    options += [f"/(?s:.+)/ {_before(option, ANY_TEXT, lark, at_start=False)}" for option in later]
    return lark.lexeme(" | ".join(options))


def _plain(node: Node, name: Callable[[str], str], *, starts: bool = False, ends: bool = False) -> str:
    """`starts` and `ends` tell whether the node is at that edge of the text, where an anchor changes nothing."""
    from llguidance import regex_to_lark

    if isinstance(node, Character):
        return f"/{regex_to_lark(node.source, 'dw')}/"
    if isinstance(node, Repeated):
        once = node.most == 1
        item = _plain(node.item, name, starts=starts and once, ends=ends and once)
        return repeated(item, node.least, node.most)
    if isinstance(node, Group):
        options = (
            joined(
                _plain(part, name, starts=starts and not at, ends=ends and at == len(parts) - 1)
                for at, part in enumerate(parts)
            )
            for parts in node.options
        )
        return name(" | ".join(options))
    if node.kind in "=!":
        raise PatternError("look-around cannot be enforced here")
    if not (starts if node.kind == "^" else ends):
        raise PatternError(f'"{node.kind}" can only stand at the {"start" if node.kind == "^" else "end"} of a pattern')
    return EMPTY


def _before(parts: Sequence[Node], rest: str, lark: Lark, *, at_start: bool | None) -> str:
    """The parts and then `rest`, which reaches to the end of the text. `at_start` is `None` if it cannot be told."""
    run: list[str] = []
    for index, part in enumerate(parts):
        if not any(isinstance(node, Assertion) for node in walk(part)):
            run.append(_plain(part, lark.lexeme))
            continue
        at_start = None if run and at_start else at_start
        stays = isinstance(part, Assertion) or not at_start
        rest = _before(parts[index + 1 :], rest, lark, at_start=at_start if stays else None)
        rest = _asserting(part, rest, lark, at_start)
        break
    return lark.lexeme(joined([*run, rest]))


def _asserting(node: Node, rest: str, lark: Lark, at_start: bool | None) -> str:
    if isinstance(node, Group):
        return lark.lexeme(" | ".join(_before(option, rest, lark, at_start=at_start) for option in node.options))
    if isinstance(node, Repeated) and (node.least, node.most) == (0, 1):
        return lark.lexeme(f"{_asserting(node.item, rest, lark, at_start)} | {rest}")
    if not isinstance(node, Assertion):
        raise PatternError("an anchor or a look-ahead cannot be enforced inside a repetition")
    if node.kind == "$":
        return lark.lexeme(f"{rest} & {EMPTY}")
    if node.kind == "^":
        if at_start is None:
            raise PatternError('"^" can only stand at the start of a pattern')
        return rest if at_start else _NOTHING
    ahead = _asserting(node.inner, ANY_TEXT, lark, at_start)
    return lark.lexeme(f"{rest} & {'~' if node.kind == '!' else ''}{ahead}")
