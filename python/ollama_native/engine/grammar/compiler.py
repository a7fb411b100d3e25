"""Turns a rule into a `Matcher` for one model's vocabulary."""

from __future__ import annotations

import threading
from collections import OrderedDict

from ollama_native import limits
from ollama_native.engine.grammar.faults import GrammarError, RefusalError
from ollama_native.engine.grammar.matcher import Matcher
from ollama_native.engine.grammar.source import grammar_source
from ollama_native.engine.grammar.vocabulary import Lexicon, Vocabulary
from ollama_native.rules import Rule

REMEMBERED = 16
"""An agent sends the same tools at every turn."""


class Grammars:
    """Threads may share it. A model that is never given a rule pays for neither llguidance nor its tables."""

    def __init__(self, lexicon: Lexicon) -> None:
        self._lexicon = lexicon
        self._built: Vocabulary | None = None
        self._remembered: OrderedDict[str, Matcher] = OrderedDict()
        self._building, self._remembering = threading.Lock(), threading.Lock()

    def compile(self, rule: Rule) -> Matcher:
        """A matcher of the caller's own. Raises `RefusalError` if the rule cannot be enforced."""
        try:
            # Unlike equality, this tells the order of keys, and 1 from true.
            key = repr(rule)
        except RecursionError:
            return self._matcher(rule)
        with self._remembering:
            if key in self._remembered:
                self._remembered.move_to_end(key)
                return self._remembered[key].fork()
        matcher = self._matcher(rule)
        with self._remembering:
            self._remembered[key] = matcher.fork()
            if len(self._remembered) > REMEMBERED:
                self._remembered.popitem(last=False)
        return matcher

    def check(self, rule: Rule) -> None:
        """Raises as `compile` does, and pushes out nothing that is remembered."""
        self._matcher(rule)

    def _matcher(self, rule: Rule, *, finite: bool = True) -> Matcher:
        from llguidance import LLMatcher, LLParserLimits

        vocabulary = self._vocabulary()
        source = grammar_source(rule, vocabulary, finite)
        # llguidance's defaults suit one schema, and not a hundred whose names are matched by character.
        fuel = limits.GRAMMAR_FUEL.value()
        allowed = LLParserLimits(
            initial_lexer_fuel=fuel, step_lexer_fuel=fuel // 5, step_max_items=fuel // 5, verbose_errors=False
        )
        try:
            matcher = Matcher(LLMatcher(vocabulary.native, source, log_level=0, limits=allowed), vocabulary)
            # Some faults only show here.
            matcher.mask()
        except GrammarError as error:
            # llguidance leaves out an optional part that no value fits, but only if it is given the schema whole.
            if finite and error.reason.startswith("Unsatisfiable"):
                return self._matcher(rule, finite=False)
            raise RefusalError(error.reason) from None
        return matcher

    def _vocabulary(self) -> Vocabulary:
        with self._building:
            if self._built is None:
                self._built = Vocabulary(self._lexicon)
            return self._built
