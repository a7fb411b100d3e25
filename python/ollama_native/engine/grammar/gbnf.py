"""llama.cpp's grammars. They are matched by character, as there, so that the lexer cannot change their language."""

import re
import sys
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ollama_native.engine.grammar.faults import RefusalError
from ollama_native.engine.grammar.lark import EMPTY, Lark, joined, repeated
from ollama_native.engine.grammar.vocabulary import Vocabulary

_WORD = re.compile(
    r"""(?P<blank>\s+|\#.*)
    | (?P<head>[\w-]+)[ \t]*::=
    | (?P<name>[\w-]+)
    | "(?P<text>(?:\\.|[^"\\])*)"
    | \[(?P<characters>(?:\\.|[^\]\\])*)\]
    | (?P<tokens>!?<[^>]+>)
    | (?P<count>[*+?]|\{\s*\d{1,20}\s*(?:,\s*\d{0,20}\s*)?\})
    | (?P<sign>[().|])""",
    re.VERBOSE,
)
_CHARACTER = r"\\x[0-9a-fA-F]{2}|\\u[0-9a-fA-F]{4}|\\U[0-9a-fA-F]{8}|\\.|(?s:.)"
_RANGE = re.compile(f"({_CHARACTER})(?:-({_CHARACTER}))?")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}
_COUNTS = {"*": (0, None), "+": (1, None), "?": (0, 1)}


class _Word(NamedTuple):
    kind: str
    text: str


class _Option(NamedTuple):
    body: str
    tail: str | None
    """The rule that it ends with, which `body` leaves out."""


def gbnf_rule(source: str, lark: Lark, vocabulary: Vocabulary, text: Callable[[str], str]) -> str:
    """`text` writes a literal."""
    return _Translator(source, lark, vocabulary, text).translate()


class _Translator:
    def __init__(self, source: str, lark: Lark, vocabulary: Vocabulary, text: Callable[[str], str]) -> None:
        self._lark, self._vocabulary, self._text = lark, vocabulary, text
        rules: dict[str, list[_Word]] = {}
        words: list[_Word] = []
        for word in _words(source):
            if word.kind == "head":
                words = rules[word.text] = []
            else:
                words.append(word)
        used = {word.text for words in rules.values() for word in words if word.kind == "name"}
        for name in sorted({"root", *used} - rules.keys()):
            raise _refusal(f"there is no rule {name}")
        self._names: dict[str, str] = {}
        self._split = {name: list(map(_with_tail, _alternatives(words))) for name, words in rules.items()}
        self._endings: dict[str, list[str]] = {}
        self._pending: list[str] = []

    def translate(self) -> str:
        """In a loop, since an object's optional keys come as a chain of rules."""
        root = self.rule("root")
        while self._pending:
            name = self._pending.pop()
            self._lark.define(self._names[name], self._left_recursive(name))
        return root

    def rule(self, name: str) -> str:
        if name not in self._names:
            self._names[name] = self._lark.reserve()
            self._pending.append(name)
        return self._names[name]

    def _left_recursive(self, entry: str) -> str:
        """Text up to a marker comes as rules that end in each other, which cost an Earley parser more with each
        character. So each of them gets a rule for the texts that lead to it instead."""
        states = [name for name in self._tails(entry) if entry in self._tails(name)]
        if not states:
            return " | ".join(map(self._whole, self._options(entry)))
        leading = {state: self._lark.reserve() for state in states}
        ways: dict[str | None, list[str]] = {state: [EMPTY] * (state == entry) for state in (*states, None)}
        for state in states:
            for option in (*self._options(state), *self._jumps(state, b"")):
                if option.tail in leading:
                    ways[option.tail].append(joined([leading[state], option.body]))
                else:
                    ways[None].append(joined([leading[state], self._whole(option)]))
        for state in states:
            self._lark.define(leading[state], " | ".join(ways[state]))
        if not ways[None]:
            raise _refusal(f"the rule {entry} never ends")
        return " | ".join(ways[None])

    def _jumps(self, state: str, spelled: bytes) -> Iterator[_Option]:
        """Where such rules spell a special token's name letter by letter, the token leads to the same place."""
        special = self._vocabulary.special
        for words, tail in self._split[state]:
            if len(words) == 1 and words[0].kind == "characters" and re.fullmatch(_CHARACTER, words[0].text):
                name = spelled + _unescaped(words[0].text).encode()
                if name in special.tokens:
                    yield _Option(f"<[{special.tokens[name]}]>", tail)
                if tail and special.may_start(name):
                    yield from self._jumps(tail, name)

    def _whole(self, option: _Option) -> str:
        return joined([option.body, self.rule(option.tail)]) if option.tail else option.body

    def _tails(self, name: str) -> list[str]:
        """The rules that this one can end in."""
        if name not in self._endings:
            found, pending = dict[str, None](), [name]
            while pending:
                for _, tail in self._split[pending.pop()]:
                    if tail and tail not in found:
                        found[tail] = None
                        pending.append(tail)
            self._endings[name] = list(found)
        return self._endings[name]

    def _options(self, name: str) -> list[_Option]:
        return [_Option(self._sequence(words), tail) for words, tail in self._split[name]]

    def _sequence(self, words: list[_Word]) -> str:
        parts: list[str] = []
        rest = iter(words)
        for word in rest:
            if word.kind == "count" and parts:
                parts.append(repeated(self._lark.rule(parts.pop()), *_count(word.text)))
            elif word == ("sign", "("):
                parts.append(self._lark.rule(" | ".join(map(self._sequence, _alternatives(_enclosed(rest))))))
            else:
                parts.append(self._atom(word))
        return joined(parts)

    def _atom(self, word: _Word) -> str:
        if word.kind == "name":
            return self.rule(word.text)
        if word.kind == "text":
            return self._text("".join(map(_unescaped, re.findall(_CHARACTER, word.text))))
        if word.kind == "characters":
            return _class(word.text)
        if word.kind == "tokens":
            # llguidance follows only the first set that holds a token, so each is a set of its own.
            return self._lark.rule(" | ".join(f"<[{token}]>" for token in sorted(self._tokens(word.text))))
        if word.text != ".":
            raise _refusal(f"{word.text} is out of place")
        return "/(?s:.)/"

    def _tokens(self, word: str) -> set[int]:
        vocabulary = self._vocabulary
        if word.startswith("!"):
            # Where a token fits both a set and some text, llguidance forgets the text.
            raise _refusal("a set of all tokens but some cannot be enforced")
        if re.fullmatch(r"<\[\d{1,9}(-\d{1,9})?(,\d{1,9}(-\d{1,9})?)*\]>", word):
            spans = [[*map(int, span.split("-"))] for span in word[2:-2].split(",")]
            if all(span[0] <= span[-1] < vocabulary.size for span in spans):
                return {token for span in spans for token in range(span[0], span[-1] + 1)}
        for names in (vocabulary.special, vocabulary.added):
            if word.encode() in names.tokens:
                return {names.tokens[word.encode()]}
        raise _refusal(f"the model has no token {word:.60}")


def _words(source: str) -> Iterator[_Word]:
    position = 0
    while position < len(source):
        if not (match := _WORD.match(source, position)) or not match.lastgroup:
            raise _refusal(f"cannot read {source[position : position + 40]!r}")
        position = match.end()
        if match.lastgroup != "blank":
            yield _Word(match.lastgroup, match[match.lastgroup])


def _alternatives(words: list[_Word]) -> list[list[_Word]]:
    options: list[list[_Word]] = [[]]
    rest = iter(words)
    for word in rest:
        if word == ("sign", "|"):
            options.append([])
        else:
            options[-1] += [word, *_enclosed(rest), _Word("sign", ")")] if word == ("sign", "(") else [word]
    return options


def _with_tail(words: list[_Word]) -> tuple[list[_Word], str | None]:
    return (words[:-1], words[-1].text) if words and words[-1].kind == "name" else (words, None)


def _enclosed(rest: Iterator[_Word]) -> list[_Word]:
    """Takes the words up to the bracket that closes the open one."""
    words, depth = list[_Word](), 1
    for word in rest:
        depth += (word == ("sign", "(")) - (word == ("sign", ")"))
        if not depth:
            return words
        words.append(word)
    raise _refusal("a bracket is not closed")


def _count(text: str) -> tuple[int, int | None]:
    if text in _COUNTS:
        return _COUNTS[text]
    bounds = [bound.strip() for bound in text[1:-1].split(",")]
    return int(bounds[0]), int(bounds[-1]) if bounds[-1] else None


def _class(text: str) -> str:
    negated = text.startswith("^")
    spans = ([_unescaped(end) for end in span if end] for span in _RANGE.findall(text[negated:]))
    listed = "".join("-".join(f"\\x{{{ord(end):x}}}" for end in span) for span in spans)
    return f"/[{'^' * negated}{listed}]/" if listed or not negated else "/(?s:.)/"


def _unescaped(character: str) -> str:
    if len(character) > 2:
        if (code := int(character[2:], 16)) > sys.maxunicode:
            raise _refusal(f"{character} is no character")
        return chr(code)
    return _ESCAPES.get(character[1], character[1]) if len(character) == 2 else character


def _refusal(reason: str) -> RefusalError:
    return RefusalError(reason, subject="grammar")
