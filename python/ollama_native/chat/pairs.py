"""A query and a document as the one sequence that a reranker reads."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

_SLOT = re.compile(r"(\{query\}|\{document\})")


class Tokenizer(Protocol):
    prefix: list[int]
    suffix: list[int]

    def encode_bare(self, pieces: Sequence[tuple[str, bool]]) -> list[int]: ...

    def decode(self, tokens: Sequence[int]) -> str: ...


class Pair(NamedTuple):
    tokens: list[int]
    """They exceed the limit only if the layout alone leaves no room for both texts."""
    second_text: int
    """Where the tokens of type 1 start, or 0 if there are none."""
    truncated_tokens: int


class SeparatedPairs:
    """An encoder's layout: BERT's `[CLS] query [SEP] document [SEP]`, or RoBERTa's, which doubles its `</s>`."""

    def __init__(self, tokenizer: Tokenizer, *, typed: bool) -> None:
        self._tokenizer = tokenizer
        self._typed = typed
        self._separator = tokenizer.suffix * (2 if tokenizer.decode(tokenizer.suffix).strip() == "</s>" else 1)

    def lay_out(self, query: str, documents: Sequence[str], max_tokens: int) -> Iterator[Pair]:
        asked = self._encode(query)
        return (self._pair(asked, self._encode(document), max_tokens) for document in documents)

    def _pair(self, query: list[int], document: list[int], max_tokens: int) -> Pair:
        prefix, suffix = self._tokenizer.prefix, self._tokenizer.suffix
        fixed = len(prefix) + len(self._separator) + len(suffix)
        first, second = _cut(query, document, max_tokens - fixed)
        head, cut = [*prefix, *first, *self._separator], len(query) + len(document) - len(first) - len(second)
        return Pair([*head, *second, *suffix], len(head) if self._typed else 0, cut)

    def _encode(self, text: str) -> list[int]:
        return self._tokenizer.encode_bare([(text, False)])


class TemplatedPairs:
    """A decoder's layout: a prompt with `{query}` and `{document}` in it, whose end asks for the verdict."""

    def __init__(self, tokenizer: Tokenizer, template: str) -> None:
        self._encode = tokenizer.encode_bare
        self._parts = _SLOT.split(template)

    def lay_out(self, query: str, documents: Sequence[str], max_tokens: int) -> Iterator[Pair]:
        return (self._pair({"{query}": query, "{document}": document}, max_tokens) for document in documents)

    def _pair(self, texts: dict[str, str], max_tokens: int) -> Pair:
        whole = self._encode([(texts.get(part, part), part in texts) for part in self._parts])
        tokens = whole if len(whole) <= max_tokens else self._shortened(texts, max_tokens)
        return Pair(tokens, 0, max(len(whole) - len(tokens), 0))

    def _shortened(self, texts: dict[str, str], max_tokens: int) -> list[int]:
        fixed = {part: self._encode([(part, False)]) for part in self._parts if part not in texts}
        room = max_tokens - sum(len(fixed.get(part, ())) for part in self._parts)
        query, document = (self._encode([(text, True)]) for text in texts.values())
        tokens = fixed | dict(zip(texts, _cut(query, document, room), strict=True))
        return [token for part in self._parts for token in tokens[part]]


def _cut(query: list[int], document: list[int], room: int) -> tuple[list[int], list[int]]:
    """As transformers truncates a pair: the longer text loses its end first, and keeps the odd token."""
    room = max(room, 2)
    shorter = min(len(query), len(document), room // 2)
    kept = room - shorter if len(query) > len(document) else shorter
    return query[:kept], document[: room - kept]
