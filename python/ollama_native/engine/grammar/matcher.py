"""Where one reply stands in its grammar."""

from __future__ import annotations

import re
from collections import deque
from itertools import islice
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from llguidance import LLMatcher

MOST_FORCED_TOKENS = 256
"""How far ahead `forced` looks. A schema can force far more than a step can hold."""


class GrammarError(RuntimeError):
    """llguidance met one of its limits, or the vocabulary cannot spell what must come next."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"the format cannot be followed any further ({reason}); simplify the schema")
        self.reason = reason


class Matcher:
    """Only `accept` changes it. After a `GrammarError` it is of no further use."""

    def __init__(self, native: LLMatcher) -> None:
        self.forces_the_rest = False
        """Whether `forced` completes the text."""
        self._native = native
        self._forced: deque[int] = deque()
        self._look_ahead()

    @property
    def complete(self) -> bool:
        """The text is valid and nothing can be added to it."""
        return self._native.is_stopped() and self._native.is_accepting()

    @property
    def next_forced(self) -> int | None:
        return self._forced[0] if self._forced else None

    def forced(self) -> list[int]:
        """The tokens that must come next, as the tokenizer would write their text.

        A last token that could merge with what follows is left out, and `mask` offers the choice.
        """
        return list(islice(self._forced, MOST_FORCED_TOKENS))

    def mask(self) -> bytes:
        """A bit for each token, lowest first, set if it may come next."""
        mask = self._native.compute_bitmask()
        # A matcher that has failed allows the end tokens, which would pass off half a reply as a whole one.
        self._check()
        return mask

    def allowed_prefix(self, tokens: list[int]) -> int:
        # llguidance would also allow forced text that is cut into tokens differently.
        for index, (token, forced) in enumerate(zip(tokens, self._forced, strict=False)):
            if token != forced:
                return index
        return 0 if self._native.is_stopped() else self._native.validate_tokens(tokens)

    def accept(self, token: int) -> None:
        self._native.consume_token(token)
        if self._forced:
            self._forced.popleft()
        self._look_ahead()

    def _look_ahead(self) -> None:
        # Once for a whole run: llguidance would tokenise the rest of it again for each token.
        if not self._forced and not self._native.is_stopped():
            self._forced.extend(self._native.compute_ff_tokens())
            if 0 < len(self._forced) <= MOST_FORCED_TOKENS:
                count = self._native.try_consume_tokens(self.forced())
                self.forces_the_rest = self.complete
                self._native.rollback(count)
        self._check()

    def _check(self) -> None:
        if self._native.is_error():
            raise GrammarError(_reason(self._native.get_error()))
        if self._native.is_stopped() and not self._native.is_accepting():
            raise GrammarError(_DEAD_END)


_DEAD_END = "no token of this model can continue the reply"
# Positions in the grammar and quotations from it, which the user did not write.
_NOISE = re.compile(r"^at \d+\(\d+\): (failed to compile JSON schema: )?|\n +\d+ \| .*|<non-verbose/>", re.DOTALL)


def _reason(message: str) -> str:
    """llguidance's message on one line, without what it adds for its own developers."""
    if message.startswith("NoExtension"):
        return _DEAD_END
    words = _NOISE.sub("", message).split()
    return f"{' '.join(f'{word:.100}' for word in words if word.strip('^')):.400}"
