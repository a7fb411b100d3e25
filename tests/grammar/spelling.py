"""Grammars over a vocabulary of single bytes, which needs no model."""

import re

import numpy as np

from ollama_native.engine.grammar import Grammars
from ollama_native.rules import Json

END = 256


class Bytes:
    end_tokens = frozenset([END])

    def __init__(self, special=(), added=(), words=()):
        """These follow the end token, in this order. `words` are ordinary tokens."""
        self.ids = {name: token for token, name in enumerate(["<end>", *special, *added, *words], END)}
        self._special, self._added = {END, *map(self.ids.get, special)}, set(map(self.ids.get, added))
        longest_first = sorted((name.encode() for name in (*added, *words)), key=len, reverse=True)
        self._token = re.compile(b"|".join([*map(re.escape, longest_first), b"(?s:.)"]))

    def pieces(self):
        return [*(bytes([byte]) for byte in range(256)), *map(str.encode, self.ids)]

    def special_tokens(self):
        return self._special

    def added_tokens(self):
        return self._added

    def encode_exactly(self, text):
        return [piece[0] if len(piece) == 1 else self.ids[piece.decode()] for piece in self._token.findall(text)]


_GRAMMARS = Grammars(Bytes())


def compiled(rule):
    """Also takes "json", or a schema."""
    return _GRAMMARS.compile(Json() if rule == "json" else Json(rule) if isinstance(rule, dict) else rule)


def allowed(matcher):
    return np.flatnonzero(np.unpackbits(np.frombuffer(matcher.mask(), np.uint8), bitorder="little")).tolist()


def spells(matcher, text):
    """Whether this is a whole text of the grammar. The matcher stays where it is."""
    tokens = [*text.encode(), END]
    return matcher.allowed_prefix(tokens) == len(tokens)


def accepts(schema, text):
    matcher = compiled(schema)
    for byte in text.encode():
        if matcher.complete or byte not in allowed(matcher):
            return False
        matcher.accept(byte)
    return END in allowed(matcher)


def babble(schema, random):
    """A whole text of random choices, which lean to those that close something."""
    matcher, text = compiled(schema), bytearray()
    while not matcher.complete:
        choices = allowed(matcher)
        closing = [token for token in choices if token == END or token in b'"]},']
        token = random.choice(closing if closing and random.random() < 0.4 else choices)
        if token == END:
            break
        matcher.accept(token)
        text.append(token)
    return text.decode()
