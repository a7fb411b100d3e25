"""Grammars over a vocabulary of single bytes, which needs no model."""

import numpy as np

from ollama_native.engine.grammar import Grammars

END = 256


class Bytes:
    end_tokens = frozenset([END])

    def pieces(self):
        return [*(bytes([byte]) for byte in range(256)), b"<end>"]

    def special_tokens(self):
        return self.end_tokens

    def encode_exactly(self, text):
        return list(text)


compiled = Grammars(Bytes()).compile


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
