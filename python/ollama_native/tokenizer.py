"""A model's tokenizer, as the prompt builder needs it."""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from itertools import chain, groupby, takewhile
from os.path import commonprefix

from ollama_native.errors import InvalidRequestError
from ollama_native.native import core
from ollama_native.normalizer import Normalizer
from ollama_native.seams import encode_in_parts

_LOOKS_SPECIAL = re.compile(rb"<\|\w+\|>")
_MANY_TOKENS = 2**17
_FORKS = 16


class Tokenizer:
    def __init__(self, model: core.Model, normalize: Normalizer, more_end_tokens: Iterable[int]) -> None:
        self._native = core.Tokenizer(model)
        self._normalize = normalize
        self._size = model.n_vocab
        self.piece = self._native.piece
        self.end_tokens = frozenset([*self._native.end_tokens(), *more_end_tokens])
        # Which tokens go around a text depends on flags and on the kind of vocabulary. A sample settles it.
        bare = self._native.encode("a", add_special=False, parse_special=False)
        wrapped = self._native.encode("a", add_special=True, parse_special=False)
        start = wrapped.index(bare[0]) if bare else len(wrapped)
        self.prefix, self.suffix = wrapped[:start], wrapped[start + len(bare) :]

    def encode(self, pieces: Sequence[tuple[str, bool]]) -> list[int]:
        return self.wrap(self.encode_bare(pieces))

    def wrap(self, tokens: list[int]) -> list[int]:
        """With the tokens that the model puts around a text. A written BOS is not doubled."""
        prefix = [] if tokens[: len(self.prefix)] == self.prefix else self.prefix
        return [*prefix, *tokens, *self.suffix] if prefix or self.suffix else tokens

    def encode_bare(self, pieces: Sequence[tuple[str, bool]]) -> list[int]:
        """Tokens for `(text, literal)` pieces. A control token that starts in a literal piece stays plain text."""
        text = "".join(text for text, _ in pieces)
        if any(literal for _, literal in pieces):
            is_literal = b"".join(bytes([literal]) * len(text) for text, literal in pieces)
            if any(is_literal[match.start()] for match in self.special_pattern.finditer(text)):
                return self._encode_apart(text, is_literal)
        return self._encode(text, parse_special=True)

    def unwrap(self, tokens: list[int]) -> list[int]:
        """Without those that `wrap` puts around a text."""
        start = len(self.prefix) if tokens[: len(self.prefix)] == self.prefix else 0
        return tokens[start : len(tokens) - len(self.suffix)]

    def encode_exactly(self, text: bytes) -> list[int]:
        """Tokens whose pieces spell just this text, as it would be cut in the middle of a reply."""
        # SentencePiece puts a space before a text. A line break takes that space, and merges with nothing after it.
        for lead in (b"", b"\n"):
            tokens = list(chain.from_iterable(encode_in_parts((lead + text).decode(), self._encode_as_it_is)))
            start, spelled = len(tokens), 0
            while start and spelled < len(text):
                start -= 1
                spelled += len(self.piece(tokens[start]))
            rest = tokens[start:]
            if b"".join(map(self.piece, rest)) == text and self.end_tokens.isdisjoint(rest):
                return rest
        return [self._byte_tokens[byte] for byte in takewhile(self._byte_tokens.__contains__, text)]

    def pieces(self) -> list[bytes]:
        return [self.piece(token) for token in range(self._size)]

    def special_tokens(self) -> set[int]:
        """Those that stand for no text."""
        return {*self._native.special_tokens(), *self.end_tokens}

    def added_tokens(self) -> set[int]:
        """Those that are text, but never merge with their neighbours."""
        return set(self._native.added_tokens())

    def decode(self, tokens: Sequence[int]) -> str:
        self.check(tokens, "token id")
        return self._native.decode(tokens).decode(errors="ignore")

    def check(self, tokens: Sequence[int], name: str) -> None:
        for token in tokens:
            if not 0 <= token < self._size:
                raise InvalidRequestError(f"{name} {token} is not in this model's vocabulary of {self._size} tokens")

    def _encode(self, text: str, *, parse_special: bool) -> list[int]:
        tokens: list[int] = []
        for part in encode_in_parts(text, partial(self._encode_part, parse_special=parse_special)):
            tokens += part if len(tokens) < _MANY_TOKENS else map(self._ids.__getitem__, part)
        return tokens

    def _encode_as_it_is(self, text: str) -> list[int]:
        return self._native.encode(text, add_special=False, parse_special=False)

    def _encode_part(self, text: str, *, parse_special: bool) -> list[int]:
        try:
            return self._native.encode(self._normalize(_utf8(text)), add_special=False, parse_special=parse_special)
        except (RuntimeError, ValueError) as error:
            raise InvalidRequestError(f"the text cannot be tokenised: {error}") from None

    def _encode_apart(self, text: str, is_literal: bytes) -> list[int]:
        """Cuts only at the template's own control tokens, since a cut anywhere else could change the tokens."""
        tokens: list[int] = []
        done = 0
        for match in self.special_pattern.finditer(text):
            token = self._control_tokens[match.group()]
            # A template may build one around a role's name, which counts as literal.
            if not is_literal[match.start()]:
                tokens += [*self._encode(text[done : match.start()], parse_special=False), token]
                done = match.end()
            elif token in self._added_markers:
                # llama.cpp would find it whatever it is told, so it never sees it whole.
                tokens += self._encode(text[done : match.start() + 1], parse_special=False)
                done = match.start() + 1
        return tokens + self._encode(text[done:], parse_special=False)

    @cached_property
    def _ids(self) -> list[int]:
        """A list that shares these objects takes 8 bytes a token, and not 40."""
        return list(range(self._size))

    @cached_property
    def _byte_tokens(self) -> dict[int, int]:
        return {piece[0]: token for token, piece in enumerate(self.pieces()) if len(piece) == 1}

    @cached_property
    def _control_tokens(self) -> dict[str, int]:
        tokens = [*self._native.control_tokens(), *self._added_markers]
        pieces = ((self.piece(token).decode(errors="ignore"), token) for token in tokens)
        return {text: token for text, token in pieces if text}

    @cached_property
    def _added_markers(self) -> set[int]:
        """Control tokens that llama.cpp files as ordinary added ones, as it does with Harmony's."""
        return {token for token in self._native.added_tokens() if _LOOKS_SPECIAL.fullmatch(self.piece(token))}

    @cached_property
    def special_pattern(self) -> re.Pattern[str]:
        """Finds the texts of the tokens that a user's words must not turn into."""
        return re.compile(longest_of(sorted(self._control_tokens)) or "(?!)")


def longest_of(texts: list[str], forks: int = _FORKS) -> str:
    """A pattern for the longest of these sorted texts.

    It is a tree, since a plain choice would try each of a thousand reserved tokens at every `<|` of a prompt.
    """
    if len(texts) < 2 or not forks:
        return f"(?:{'|'.join(map(re.escape, sorted(texts, key=len, reverse=True)))})" if texts else ""
    stem = commonprefix(texts)  # noqa: RUF071, since these are no paths
    groups = groupby((text[len(stem) :] for text in texts), key=lambda rest: rest[:1])
    # The text that ends here sorts first, and is to be tried last.
    branches = [longest_of(list(group), forks - 1) for _, group in groups][::-1]
    return f"{re.escape(stem)}(?:{'|'.join(branches)})"


def _utf8(text: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise InvalidRequestError(f"the text is not valid Unicode: it holds {text[error.start]!a}") from None
    return text
