"""Tokenises a long text in parts, which are cut where that changes no token.

Given a text whole, llama.cpp takes some tens of bytes of memory for each byte, and time that grows with the square of
the number of special tokens. For many vocabularies it also recurses once for each character of a word, so that a long
one overflows the stack.
"""

import re
from collections.abc import Callable, Iterator
from itertools import chain, islice

PART_CHARACTERS = 4096

# Longer than a special token, and than the longest word that WordPiece reads.
_AROUND = 128
_TRIES = 4
# Backwards: a letter, and then what is no part of a word.
_WORD_END = re.compile(r"\W[^\W\d_]")

Encode = Callable[[str], list[int]]


def encode_in_parts(text: str, encode: Encode) -> Iterator[list[int]]:
    """Joined, they are `encode(text)`, unless thousands of characters pass without the end of a word.

    Such a run may be spelled with other tokens than if it were read whole.
    """
    start, lead, lead_tokens = 0, "", 0
    while len(text) - start > PART_CHARACTERS:
        cut, next_lead, next_tokens = _seam(text, start + PART_CHARACTERS, encode)
        yield encode(lead + text[start:cut])[lead_tokens:]
        start, lead, lead_tokens = cut, next_lead, next_tokens
    yield encode(lead + text[start:])[lead_tokens:]


def _seam(text: str, end: int, encode: Encode) -> tuple[int, str, int]:
    """A place to cut that is not after `end`, a text to put before the next part, and the number of its tokens.

    That lead makes the next part the middle of a text, where SentencePiece would put a space before a start.
    """
    backwards = text[end : end - PART_CHARACTERS + _AROUND : -1]
    word_ends = islice((end - match.start() for match in _WORD_END.finditer(backwards)), _TRIES)
    for cut in chain(word_ends, range(end, end - _TRIES, -1)):
        if (count := _kept(lead := text[cut - _AROUND : cut], text[cut : cut + _AROUND], encode)) is not None:
            return cut, lead, count
    for lead in ("\n", "."):
        if (count := _kept(lead, text[end : end + _AROUND], encode)) is not None:
            return end, lead, count
    return end, "", 0


def _kept(lead: str, following: str, encode: Encode) -> int | None:
    """How many tokens `lead` has, if what follows leaves them as they are."""
    alone = encode(lead)
    return len(alone) if encode(lead + following)[: len(alone)] == alone else None
