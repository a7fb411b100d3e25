"""Where one reply stands in its grammar."""

from __future__ import annotations

import copy
import re
from collections import deque
from itertools import islice
from typing import TYPE_CHECKING

from ollama_native import limits
from ollama_native.engine.grammar.faults import DEAD_END, GrammarError, plain_reason
from ollama_native.engine.grammar.vocabulary import Vocabulary

if TYPE_CHECKING:
    from llguidance import LLMatcher

__all__ = ["MOST_FORCED_TOKENS", "GrammarError", "Matcher"]

MOST_FORCED_TOKENS = 256
"""How far ahead `forced` looks. A schema can force far more than a step can hold."""
_OUT_OF_FUEL = re.compile("too big|fuel|[Tt]oo many (items|expressions)")


class Matcher:
    """Only `accept` and `take` change it. After a `GrammarError` it is of no further use."""

    def __init__(self, native: LLMatcher, vocabulary: Vocabulary) -> None:
        self.forces_the_rest = False
        """Whether `forced` completes the text."""
        self._native = native
        self._vocabulary = vocabulary
        self._forced: deque[int] = deque()
        self._ended = False
        self._look_ahead()

    @property
    def complete(self) -> bool:
        """The text is valid and nothing can be added to it."""
        return self._ended or _is_complete(self._native)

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
        return self._valid_prefix(tokens)

    def accept(self, token: int) -> None:
        if self._forced and self._forced.popleft() != token:
            self._forced.clear()
        self._consume([token])

    def take(self, text: bytes) -> bool:
        """Goes past text that has been written, in whatever tokens. If the rule refuses it, nothing changes."""
        tokens = self._tokens(text)
        if tokens is None or self._valid_prefix(tokens) < len(tokens):
            return False
        if tokens:
            self._forced.clear()
            self._consume(tokens)
        return True

    def fork(self) -> Matcher:
        twin = copy.copy(self)
        twin._native, twin._forced = self._native.deep_copy(), self._forced.copy()
        return twin

    def _tokens(self, text: bytes) -> list[int] | None:
        """A special token's name is that token where the rule allows it, and otherwise text."""
        special, native = self._vocabulary.special, self._vocabulary.native
        tokens: list[int] = []
        for part in filter(None, special.split(text)):
            if part in special.tokens and self._valid_prefix([*tokens, special.tokens[part]]) > len(tokens):
                tokens.append(special.tokens[part])
                continue
            # llguidance marks its special tokens with a byte that is in no UTF-8.
            if b"\xff" in part or native.decode_bytes(plain := native.tokenize_bytes(part)) != part:
                return None
            tokens += plain
        return tokens

    def _valid_prefix(self, tokens: list[int]) -> int:
        if self._ended or self._native.is_stopped():
            return 0
        count = self._native.validate_tokens(tokens)
        ends = self._vocabulary.ends
        if count == len(tokens) or tokens[count] not in ends or (count and tokens[count - 1] in ends):
            return count
        # Only its masks know that a rule can name an end token.
        ahead = self._after(tokens[:count])
        return count + (ahead.compute_logit_bias()[tokens[count]] > 0 and not ahead.is_error())

    def _after(self, tokens: list[int]) -> LLMatcher:
        """llguidance's own way back miscounts the bytes of some tokens that a rule names."""
        ahead = self._native.deep_copy()
        ahead.consume_tokens(tokens)
        return ahead

    def _consume(self, tokens: list[int]) -> None:
        if tokens[-1] in self._vocabulary.ends:
            self._ended = True
            self._forced.clear()
        else:
            self._native.consume_tokens(tokens)
            self._look_ahead()

    def _look_ahead(self) -> None:
        # Once for a whole run: llguidance would tokenise the rest of it again for each token.
        if not self._forced and not self._native.is_stopped():
            run = self._run()
            self._forced.extend(run)
            self.forces_the_rest = 0 < len(run) <= MOST_FORCED_TOKENS and self._completes(run)
        self._check()

    def _run(self) -> list[int]:
        run = self._native.compute_ff_tokens()
        for index, token in enumerate(run):
            if token in self._vocabulary.ends:
                return run[: index + 1]
        return run or self._up_to_added_token()

    def _up_to_added_token(self) -> list[int]:
        """llguidance holds back `<tool_call>` as if its `>` could merge with a line break."""
        added = self._vocabulary.added
        parts = added.split(self._native.compute_ff_bytes()) if added.tokens else []
        return self._vocabulary.native.tokenize_bytes(parts[0] + parts[1]) if len(parts) > 1 else []

    def _completes(self, run: list[int]) -> bool:
        ends = self._vocabulary.ends[:1]
        if run[-1] in self._vocabulary.ends:
            return True
        return self._native.validate_tokens(run + ends) == len(run + ends) and _is_complete(self._after(run))

    def _check(self) -> None:
        if self._native.is_error():
            reason = plain_reason(self._native.get_error())
            raise GrammarError(f"{reason}; {limits.GRAMMAR_FUEL.advice}" if _OUT_OF_FUEL.search(reason) else reason)
        if self._native.is_stopped() and not self._native.is_accepting():
            raise GrammarError(DEAD_END)


def _is_complete(native: LLMatcher) -> bool:
    return native.is_stopped() and native.is_accepting()
