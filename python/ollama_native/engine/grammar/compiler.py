"""Turns a request's format into a `Matcher` for one model's vocabulary."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Set
from typing import TYPE_CHECKING, Any, Protocol

from ollama_native.engine.grammar.faults import refusal
from ollama_native.engine.grammar.matcher import GrammarError, Matcher
from ollama_native.engine.grammar.source import grammar_source

if TYPE_CHECKING:
    from llguidance import LLTokenizer


class Lexicon(Protocol):
    """What a grammar needs of a tokenizer."""

    @property
    def end_tokens(self) -> Set[int]: ...

    def pieces(self) -> list[bytes]: ...

    def special_tokens(self) -> Set[int]:
        """Those that no text may hold, the end tokens among them."""

    def encode_exactly(self, text: bytes) -> list[int]: ...


class Grammars:
    """Threads may share it. A model that is never given a format pays for neither llguidance nor its tables."""

    def __init__(self, lexicon: Lexicon) -> None:
        self._lexicon = lexicon
        self._tokenizer: LLTokenizer | None = None
        self._building = threading.Lock()

    def compile(self, format: str | Mapping[str, Any]) -> Matcher:
        """For "json" or a JSON schema. Raises `InvalidRequestError` with the reason if it cannot be enforced."""
        from llguidance import LLMatcher, LLParserLimits

        source = grammar_source(format)
        native = LLMatcher(self._native_tokenizer(), source, log_level=0, limits=LLParserLimits(verbose_errors=False))
        try:
            matcher = Matcher(native)
            # Some faults only show here.
            matcher.mask()
        except GrammarError as error:
            raise refusal(error.reason) from None
        return matcher

    def _native_tokenizer(self) -> LLTokenizer:
        from llguidance import LLTokenizer, TokenizerWrapper

        with self._building:
            if self._tokenizer is None:
                vocabulary = _Vocabulary(self._lexicon)
                wrapper = TokenizerWrapper(vocabulary)
                self._tokenizer = LLTokenizer(
                    wrapper, eos_token=vocabulary.ends or None, slices=LLTokenizer.json_slices()
                )
                # llguidance has made its own copy, and keeps the wrapper only to call it.
                vocabulary.tokens.clear()
            return self._tokenizer


class _Vocabulary:
    """In the shape that `TokenizerWrapper` reads."""

    def __init__(self, lexicon: Lexicon) -> None:
        self.tokens = lexicon.pieces()
        self.ends = sorted(token for token in lexicon.end_tokens if token in range(len(self.tokens)))
        self.eos_token_id = min(self.ends, default=None)
        self.bos_token_id = None
        special = lexicon.special_tokens()
        self.special_token_ids = [token for token, piece in enumerate(self.tokens) if token in special or not piece]
        self._encode = lexicon.encode_exactly

    def __call__(self, text: bytes) -> list[int]:
        return self._encode(text)
