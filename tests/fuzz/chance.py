"""Random values that lean to the awkward ones, and small changes to valid inputs."""

import random
import struct
from itertools import pairwise

INTEGERS = [0, 1, -1, 2, -2, 3, 7, 20, 21, 64, 129, 255, 256, 513, 65536, 10**6, 10**30, -(10**30), 10**400]
INTEGERS += [sign * 2**bits + step for bits in (31, 32, 53, 63, 64) for sign in (1, -1) for step in (-1, 0, 1)]
FLOATS = [0.0, -0.0, 0.5, 1.0, -1.0, 1.5, 2.0, 1e-7, 1e-38, 1e-45, 5e-324, 1e6, 1e21, 3.4e38, -3.4e38, 3.5e38, 1e308]
NOT_FINITE = [float("nan"), float("inf"), -float("inf")]
CHARACTERS = [*"ab zé世🦙0٣²_-.:,;/\\\"'`{}[]()<>|$%#*=&?\t\r\n\x0b\x1b\x1c\x7f\x85\xa0\u0130\u0301\u2028\ufeff\uffff"]
NOT_TEXT = ["\0", "\ud800", "\udc80", "\udfff"]
WORDS = ["", " ", "\n", "a", "name", "type", "null", "true", "0", "-1", "Hello there.", "{{", "{}", "{0}", "%s", ".."]


class Chance(random.Random):
    def one_in(self, count):
        return self.randrange(count) == count - 1

    def some(self, draw, most, least=0):
        return [draw() for _ in range(self.randint(least, most))]

    def text(self, scraps=(), *, valid=False):
        """If `valid`, without NUL and lone surrogates."""
        if self.one_in(3):
            return self.choice([*WORDS, *scraps])
        pools = [CHARACTERS, WORDS, scraps or WORDS, scraps or CHARACTERS]
        pools += [NOT_TEXT] * (not valid and self.one_in(6))
        return "".join(self.some(lambda: self.choice(self.choice(pools)), 6))

    def number(self, *, valid=False):
        """If `valid`, one that JSON can hold."""
        return self.choice(self.choice([INTEGERS, range(-2, 12), FLOATS if valid else FLOATS + NOT_FINITE]))

    def json(self, depth=2, scraps=(), *, valid=False):
        kind = self.randrange(7 if depth > 0 else 5)
        if kind == 5:
            return self.some(lambda: self.json(depth - 1, scraps, valid=valid), 3)
        if kind == 6:
            return self.object(depth - 1, scraps, valid=valid)
        if kind == 4:
            return self.choice([None, True, False, [], {}])
        return self.text(scraps, valid=valid) if kind < 2 else self.number(valid=valid)

    def object(self, depth=1, scraps=(), *, valid=False):
        return dict(self.some(lambda: (self.text(scraps, valid=valid), self.json(depth, scraps, valid=valid)), 3))

    def spoiled(self, value, scraps=(), *, valid=False):
        """A copy of JSON-like data in which one part is replaced, left out, repeated or wrapped."""
        if value and isinstance(value, dict | list) and not self.one_in(8):
            copy = value.copy()
            place = self.choice(list(copy) if isinstance(copy, dict) else range(len(copy)))
            if self.one_in(8):
                del copy[place]
            else:
                copy[place] = self.spoiled(copy[place], scraps, valid=valid)
            return copy
        if self.one_in(30):
            return self.nested(value)
        way = self.randrange(6)
        if way == 0:
            return value * 2 if isinstance(value, list) else self.choice([[value], {"type": value}])
        if way < 4 and isinstance(value, str):
            return self.mutated(value, scraps, valid=valid)
        if way < 4 and type(value) in (int, float):
            return self.number(valid=valid)
        return self.json(1, scraps, valid=valid)

    def nested(self, value):
        """About as deep as a limit allows, or deeper."""
        key, is_listed = self.choice(["items", "anyOf", "content", "a"]), self.one_in(2)
        for _ in range(self.choice([30, 45, 90, 110])):
            value = {key: [value] if is_listed else value}
        return value

    def mutated(self, text, scraps=(), *, valid=False):
        """With a few spans cut, repeated, moved or replaced."""
        return self._edited(text, lambda: self.text(scraps, valid=valid))

    def damaged(self, data):
        """Mostly in place, since most offsets in a binary file mean something."""
        if len(data) < 8 or self.one_in(4):
            return self._edited(data, lambda: self.randbytes(self.randint(0, 4)))
        changed = bytearray(data)
        for _ in range(self.randint(1, 3)):
            word = struct.pack("<Q", self.choice(INTEGERS) % 2**64)[: self.choice([1, 1, 2, 4, 8])]
            at = self.randint(0, len(data) - len(word))
            changed[at : at + len(word)] = self.randbytes(1) * len(word) if self.one_in(4) else word
        return bytes(changed)

    def pieces(self, text):
        cuts = sorted(self.some(lambda: self.randint(0, len(text)), 6, 1))
        return [text[start:end] for start, end in pairwise([0, *cuts, len(text)])]

    def _edited(self, text, novelty):
        for _ in range(self.choice([1, 1, 2, 4])):
            start = self.randint(0, len(text))
            end = start + self.choice([0, 1, 1, 2, 5, 12, 40])
            way = self.randrange(8)
            if way == 7:
                return text[:start]
            if way == 6:
                middle = text[start:end] * (self.choice([120, 1100]) if self.one_in(8) else 2)
            elif way == 5:
                middle = text[self.randint(0, len(text)) :][:30]
            else:
                middle = text[:0] if way == 4 else novelty()
            text = text[:start] + middle + text[end:]
        return text
