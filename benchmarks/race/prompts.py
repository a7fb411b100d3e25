"""Seeded English prose, cut to exact token counts."""

from bisect import bisect_right
from collections.abc import Callable
from itertools import islice
from random import Random
from typing import TypeAlias

from benchmarks.race.errors import RaceError

CountTokens: TypeAlias = Callable[[str], int]
"""The length of a text as a server counts it, special tokens included."""

_NAMES = "Ada Boris Carmen Daniel Elena Farid Greta Hugo Irene Jonas Karin Louis Maria Nadia Oscar Paula Rosa Simon"
_PEOPLE = "baker captain clerk doctor farmer fisherman judge merchant miller painter sailor soldier teacher weaver"
_QUALITIES = "broken bright curious dusty famous forgotten heavy narrow old pale quiet small strange warm wooden"
_THINGS = "basket bell book bottle clock coat coin drum engine key ladder lamp letter map mirror rope wheel"
_PLACES = "bridge castle cellar church forest garden harbour island library market mill river station tower valley"
_ACTS = "bought borrowed carried described dropped examined found hid measured noticed painted repaired sold wanted"
_WHERE = "above behind below beside beyond inside near outside"
_WHEN = "autumn dawn dinner harvest midnight noon spring summer sunset winter"
_LINKS = "although because before until when while"
_PADDING = " and"


def prose(random: Random, words: int) -> list[str]:
    """So many words of a story that never repeats itself for long and gives no sign of ending."""

    def pick(choices: str) -> str:
        return random.choice(choices.split())

    def deed() -> str:
        return f"{pick(_ACTS)} the {pick(_QUALITIES)} {pick(_THINGS)} {pick(_WHERE)} the {pick(_PLACES)}"

    def sentence() -> list[str]:
        opening = f"{pick(_NAMES)} {deed()}"
        endings = ("", f" after {pick(_WHEN)}", f", {pick(_LINKS)} the {pick(_PEOPLE)} {deed()}")
        return f"{opening}{random.choice(endings)}.".split()

    return list(islice((word for _ in range(words) for word in sentence()), words))


def prompt(random: Random, count: CountTokens, tokens: int) -> str:
    """A text of exactly `tokens` tokens."""
    words = prose(random, tokens)
    fitting = bisect_right(range(1, tokens + 1), tokens, key=lambda length: count(" ".join(words[:length])))
    text = " ".join(words[:fitting])
    # The next word may be several tokens long, so the gap is closed with a word that is one.
    text += _PADDING * (tokens - count(text))
    if count(text) != tokens:
        raise RaceError(f"cannot write a prompt of exactly {tokens} tokens with this model's tokenizer")
    return text


def passages(random: Random, number: int) -> list[str]:
    """Texts of 8 to 160 words, mostly short, as in a search index. The lengths are the same for every seed."""
    lengths = [round(8 * 20 ** (index / max(number - 1, 1))) for index in range(number)]
    random.shuffle(lengths)
    return [" ".join(prose(random, length)) for length in lengths]
