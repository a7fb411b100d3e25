"""Writes the texts that are sent, from a seed."""

from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from random import Random
from typing import Protocol, TypeAlias

from benchmarks import corpus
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
_CITIES = "Athens Bergen Cairo Dublin Geneva Havana Kyoto Lima Lisbon Nairobi Oslo Prague Quebec Seville Vienna"
_PADDING = " and"
_WORDS_PER_TYPO = 30

RECORD_SCHEMA = {
    "type": "object",
    "properties": {
        "name": {"type": "string"},
        "age": {"type": "integer"},
        "city": {"type": "string"},
        "occupation": {"type": "string"},
        "married": {"type": "boolean"},
    },
    "required": ["name", "age", "city", "occupation", "married"],
    "additionalProperties": False,
}


class Language(Protocol):
    """How one model reads."""

    def count(self, text: str) -> int:
        """As `CountTokens`."""

    def chat(self, request: str, system: str = "") -> str:
        """A raw prompt in the model's chat template."""


@dataclass(frozen=True)
class Writer:
    """Writes the texts of one run."""

    language: Language
    random: Random
    serial: int
    """Differs for every run of a workload."""

    def filler(self, tokens: int) -> str:
        return prompt(self.random, self.language.count, tokens)

    def stories(self, number: int, system: str = "") -> list[str]:
        """Requests that leave the model free, and that it answers at length."""
        requests = [
            f"Write a long story about {name}, a {self._pick(_PEOPLE)} who found a {self._pick(_THINGS)}."
            for name in self.random.sample(_NAMES.split(), number)
        ]
        return [self.language.chat(request, system) for request in requests]

    def correction(self, tokens: int) -> str:
        """A request to correct real paragraphs of at least `tokens` tokens that no other run gets."""
        texts = [""]
        for paragraph in corpus.paragraphs(plain=True):
            texts[-1] = f"{texts[-1]} {paragraph}".strip()
            if self.language.count(texts[-1]) >= tokens:
                texts.append("")
        if self.serial >= len(texts) - 1:
            raise RaceError(f"there are only {len(texts) - 1} passages to correct; ask for fewer rounds")
        passage = with_typos(self.random, texts[self.serial])
        return self.language.chat(
            f"Correct the spelling of this text. Reply with the corrected text only.\n\n{passage}"
        )

    def records(self, number: int) -> list[str]:
        """Requests to fill in `RECORD_SCHEMA` from a sentence."""
        task = "Reply with a JSON record of this person's name, age, city, occupation and whether they are married."
        return [
            self.language.chat(
                f"{task}\n\n{name} {self._pick(_PLACES).title()}, {self.random.randint(19, 88)}, is a "
                f"{self._pick('married single widowed')} {self._pick(_PEOPLE)} from {self._pick(_CITIES)}."
            )
            for name in self.random.sample(_NAMES.split(), number)
        ]

    def _pick(self, choices: str) -> str:
        return self.random.choice(choices.split())


def with_typos(random: Random, text: str) -> str:
    """The text with two neighbouring letters swapped in a few of its longer words."""
    words = text.split()
    swaps = {
        index: places
        for index, word in enumerate(words)
        if word.isalpha() and (places := [at for at in range(2, len(word) - 2) if word[at] != word[at + 1]])
    }
    for index in random.sample(list(swaps), min(len(swaps), len(words) // _WORDS_PER_TYPO)):
        word, at = words[index], random.choice(swaps[index])
        words[index] = word[:at] + word[at + 1] + word[at] + word[at + 2 :]
    return " ".join(words)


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
