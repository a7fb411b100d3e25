"""Tokenises a long text in parts that overlap, and joins them at a token on which they agree.

Given a text whole, llama.cpp takes some tens of bytes of memory for each byte, and time that grows with the square of
the number of special tokens. For many vocabularies it also recurses once for each character of a word, so that one of
30,000 overflows a stack of 8 MiB.
"""

from collections.abc import Callable, Iterable, Iterator

PART_CHARACTERS = 8192

_OVERLAP = 256
"""Over twice as long as any special token."""
_WIDE_OVERLAP = 2048

Encode = Callable[[str], list[int]]


def encode_in_parts(text: str, encode: Encode) -> Iterator[list[int]]:
    """Joined, they are `encode(text)`, but a run of one character that is longer than any overlap may be cut apart."""
    tokens, end = encode(text[:PART_CHARACTERS]), PART_CHARACTERS
    while end < len(text):
        settled, tokens, end = _seam(text, end, tokens, encode)
        yield settled
    yield tokens


def _seam(text: str, end: int, before: list[int], encode: Encode) -> tuple[list[int], list[int], int]:
    """Takes tokens that reach to `end`. Returns those of them that stay, the next ones, and where those end.

    Read alone, the overlap ends as the part before it does and starts as the next one does. A token that lies in both
    of those stretches is untouched by either cut.
    """
    # Many vocabularies read a number in groups of three digits, counted from its start.
    shifts = range(3 if text[end - _OVERLAP : end].isdigit() else 1)
    for size in (*(_OVERLAP + shift for shift in shifts), _WIDE_OVERLAP):
        start = end - size
        overlap = encode(text[start:end])
        if shared := _equal_count(reversed(before), reversed(overlap)):
            after = encode(text[start : start + PART_CHARACTERS])
            if (first := len(overlap) - shared) < _equal_count(overlap, after):
                return before[:-shared], after[first:], start + PART_CHARACTERS
    return before, _continued(text[end : end + PART_CHARACTERS], encode), end + PART_CHARACTERS


def _continued(text: str, encode: Encode) -> list[int]:
    """Without the space that SentencePiece puts before a text. A lead that merges with nothing takes it."""
    for lead in ("\n", "."):
        alone, led = encode(lead), encode(lead + text)
        if led[: len(alone)] == alone:
            return led[len(alone) :]
    return encode(text)


def _equal_count(some: Iterable[int], others: Iterable[int]) -> int:
    """Of the tokens with which both start."""
    count = 0
    for one, other in zip(some, others, strict=False):
        if one != other:
            break
        count += 1
    return count
