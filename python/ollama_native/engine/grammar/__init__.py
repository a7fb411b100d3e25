"""Structured output: a request's format becomes a grammar, which says what tokens may come next."""

from ollama_native.engine.grammar.compiler import Grammars

__all__ = ["Grammars"]
