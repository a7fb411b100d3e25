"""A model's tokens, as llguidance and the rules need them."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Mapping, Set
from typing import Protocol


class Lexicon(Protocol):
    """What a grammar needs of a tokenizer."""

    @property
    def end_tokens(self) -> Set[int]: ...

    def pieces(self) -> list[bytes]: ...

    def special_tokens(self) -> Set[int]:
        """Those that no text may hold, the end tokens among them."""

    def added_tokens(self) -> Set[int]:
        """Those that are text, but never merge with their neighbours."""

    def encode_exactly(self, text: bytes) -> list[int]: ...


class Names:
    """Some tokens, by their text."""

    def __init__(self, pieces: list[bytes], tokens: Iterable[int]) -> None:
        known = sorted((token for token in tokens if token in range(len(pieces))), reverse=True)
        self.tokens: Mapping[bytes, int] = {pieces[token]: token for token in known if _is_text(pieces[token])}
        self._sorted = sorted(self.tokens)
        longest_first = sorted(self.tokens, key=len, reverse=True)
        self._pattern = re.compile(b"(%s)" % (b"|".join(map(re.escape, longest_first)) or b"(?!)"))

    def may_start(self, text: bytes) -> bool:
        """Whether a longer name starts so."""
        index = bisect_right(self._sorted, text)
        return index < len(self._sorted) and self._sorted[index].startswith(text)

    def split(self, text: bytes) -> list[bytes]:
        """Plain text and names in turn, starting and ending with plain text, which may be empty."""
        return self._pattern.split(text)


class Vocabulary:
    def __init__(self, lexicon: Lexicon) -> None:
        from llguidance import LLTokenizer, TokenizerWrapper

        table = _Table(lexicon)
        self.size = len(table.tokens)
        self.ends = table.ends
        self.special = Names(table.tokens, lexicon.special_tokens())
        self.added = Names(table.tokens, lexicon.added_tokens() - lexicon.special_tokens())
        self.native = LLTokenizer(
            TokenizerWrapper(table), eos_token=self.ends or None, slices=LLTokenizer.json_slices()
        )
        # llguidance has made its own copy, and keeps the table only to call it.
        table.tokens.clear()


class _Table:
    """In the shape that `TokenizerWrapper` reads."""

    def __init__(self, lexicon: Lexicon) -> None:
        self.tokens = list(lexicon.pieces())
        self.ends = sorted(token for token in lexicon.end_tokens if token in range(len(self.tokens)))
        self.eos_token_id = min(self.ends, default=None)
        self.bos_token_id = None
        special = lexicon.special_tokens()
        self.special_token_ids = [token for token, piece in enumerate(self.tokens) if token in special or not piece]
        self._encode = lexicon.encode_exactly

    def __call__(self, text: bytes) -> list[int]:
        return self._encode(text)


def _is_text(piece: bytes) -> bool:
    return bool(piece) and piece.decode(errors="ignore").encode() == piece
