"""A grammar in llama.cpp's notation is refused, or compiles."""

from ollama_native.errors import InvalidRequestError
from ollama_native.rules import Gbnf
from tests.grammar.spelling import compiled

_NAMES = ["root", "x", "y-1"]
_ATOMS = ['"a"', '""', r'"\n\x41\u00e9"', '"世"', "[a-c]", r"[^\]\n]", "[]", "[^]", ".", "<end>", "<[97]>", "!<[97]>"]
_SCRAPS = [
    *'()|*+?[]"\\#<>!-',
    "::=",
    "\nroot ::= ",
    "{2,1}",
    "{99999999999}",
    r"\U00110000",
    r"\ud800",
    "<[-1]>",
    "z-a",
]


def draw(chance):
    source = "\n".join(f"{name} ::= {_options(chance, 2)}" for name in _NAMES)
    return chance.mutated(source, _SCRAPS, valid=True) if chance.one_in(2) else source


def check(source):
    try:
        compiled(Gbnf(source))
    except InvalidRequestError:
        return "refused"
    return "compiled"


def _options(chance, depth):
    def item():
        atom = chance.choice(chance.choice([_ATOMS[:6], _ATOMS[:6], _ATOMS, _NAMES]))
        count = chance.choice(["", "", "", "*", "+", "?", "{2}", "{0,3}", "{1,}"])
        return (f"({_options(chance, depth - 1)})" if depth and chance.one_in(5) else atom) + count

    return " | ".join(chance.some(lambda: " ".join(chance.some(item, 3)), 3, 1))
