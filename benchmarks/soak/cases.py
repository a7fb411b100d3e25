"""The questions that clients ask. They are short, so that two cores answer thousands in half an hour."""

import random
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from benchmarks.corpus import paragraphs
from benchmarks.images import picture
from benchmarks.soak.models import EMBEDDER, GLANCES, NARROW, NARROW_WINDOW_TOKENS, STEADY, STEADY_WINDOW_TOKENS
from benchmarks.soak.record import Case, Json, Refusal

_CHATS = ("chat", "openai", "anthropic", "responses")
_EMBEDS = ("embed", "openai-embed")
_THINGS = "rivers bread engines winter gardens music bridges salt clocks bees maps glass".split()  # noqa: SIM905
_QUESTIONS = ("Tell me about {}.", "Write a poem on {}.", "Why do people like {}?", "List three facts about {}.")
_SYSTEMS = ("Be brief.", "You answer questions for a museum, in plain words and in one sentence.")


def _question(dice: random.Random) -> str:
    return dice.choice(_QUESTIONS).format(dice.choice(_THINGS))


def _prose(dice: random.Random, words: int) -> str:
    """A word is about 1.25 tokens."""
    text = " ".join(paragraphs(plain=True)).split()
    start = dice.randrange(len(text) - words)
    return " ".join(text[start : start + words])


def _object(**properties: Json) -> Json:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def chat(dice: random.Random, model: str) -> Case:
    return Case("chat", model, _CHATS, _question(dice), dice.choice(_SYSTEMS), dice.randint(2, 12))


def _sampled(dice: random.Random, model: str) -> Case:
    return replace(chat(dice, model), kind="sampled", dialects=("chat", "openai"), seed=dice.randrange(2**31))


def _raw(dice: random.Random, model: str) -> Case:
    return Case("raw", model, ("generate",), _prose(dice, dice.randint(2, 12)), limit=dice.randint(1, 10))


def _schema(dice: random.Random, model: str) -> Case:
    """Every value is bounded, so the reply always ends within its limit."""
    schema = _object(
        thing={"enum": dice.sample(_THINGS, 3)}, n={"type": "integer", "minimum": 0, "maximum": dice.randint(1, 10**6)}
    )
    return replace(chat(dice, model), kind="schema", schema=schema, limit=96)


def _tool(dice: random.Random, model: str) -> Case:
    tool = _object(thing={"enum": _THINGS[: dice.randint(2, 3)]})
    return Case("tool", model, _CHATS, _question(dice), _SYSTEMS[0], 96, tool=tool)


def _long(dice: random.Random, model: str) -> Case:
    """It takes up to most of the cache, or is cut to fit."""
    words = int(STEADY_WINDOW_TOKENS * dice.choice([0.25, 0.6, 1.2]))
    return Case("long", model, _CHATS, f"{_prose(dice, words)}\n\nWhat is this about?", _SYSTEMS[0], 6)


def _shifting(dice: random.Random, model: str) -> Case:
    """Nearly every digit and comma is a token, so the prompt ends just short of the window."""
    start = dice.randint(100, 800)
    numbers = range(start, start + NARROW_WINDOW_TOKENS // 5 - dice.randint(1, 3))
    return Case("shifting", model, ("generate",), ", ".join(map(str, numbers)), limit=24)


def wordy(dice: random.Random, model: str) -> Case:
    """Its stream is larger than what a stalled client's socket takes."""
    start = dice.randint(1, 80)
    prompt = ", ".join(map(str, range(start, start + 6)))
    return Case("wordy", model, ("generate",), prompt, limit=40, extra={"logprobs": True, "top_logprobs": 20})


def _embedding(dice: random.Random, model: str) -> Case:
    lengths = dice.choices([4, 12, 40, 600], [10, 10, 4, 0.3], k=dice.choice([1, 1, 2, 6]))
    return Case("embedding", model, _EMBEDS, texts=tuple(_prose(dice, words) for words in lengths))


def _image(dice: random.Random, model: str) -> Case:
    question = dice.choice(["What is this?", "Which colours does it have?"])
    return Case("image", model, _CHATS, question, limit=5, image=picture(dice.randrange(2), 96))


def _glancing(dice: random.Random, model: str) -> Case:
    return replace(chat(dice, model), system="")


def _bad_chats(model: str) -> Iterator[Case]:
    good = Case("bad", model, _CHATS, "Hello")
    yield replace(good, mangled=True, refusal=Refusal(400, ""))
    yield replace(good, model="absent", refusal=Refusal(404, "not found"))
    yield replace(good, extra={"stream": "perhaps"}, refusal=Refusal(400, "stream"))
    yield replace(good, image=b"not a picture", refusal=Refusal(400, "image"))
    yield replace(good, schema={"type": "string", "pattern": "("}, refusal=Refusal(400, "unclosed group"))
    too_long = replace(good, dialects=("generate",), prompt="word " * 3000, extra={"truncate": False})
    yield replace(too_long, refusal=Refusal(400, "context length"))


def _bad_embeddings(model: str) -> Iterator[Case]:
    good = Case("bad", model, _EMBEDS, texts=("word " * 600,))
    yield replace(good, dialects=("embed",), extra={"truncate": False}, refusal=Refusal(400, "context length"))
    yield replace(good, extra={"input": 7}, refusal=Refusal(400, "input"))
    yield Case("bad", model, _CHATS, "Hello", refusal=Refusal(400, "does not support"))


class _Kind(NamedTuple):
    make: Callable[[random.Random, str], Case]
    weight: float
    """How often it is asked, beside the model's other kinds."""
    variants: int
    """At the full size. Each is answered alone before the run."""


_SIGHT = [_Kind(_image, 1, 2), _Kind(_glancing, 1, 2)]
_KINDS = {
    STEADY: [
        _Kind(chat, 40, 48),
        _Kind(_sampled, 15, 24),
        _Kind(_raw, 25, 24),
        _Kind(_schema, 4, 8),
        _Kind(_tool, 2, 4),
        _Kind(wordy, 1, 2),
        _Kind(_long, 0.3, 5),
    ],
    NARROW: [_Kind(chat, 10, 8), _Kind(_raw, 10, 8), _Kind(_schema, 1, 2), _Kind(_shifting, 1, 3)],
    EMBEDDER: [_Kind(_embedding, 1, 32)],
    **dict.fromkeys(GLANCES, _SIGHT),
}
_BAD_SHARE = 0.07
_NOVEL_SHARE = 0.04


class Catalogue:
    def __init__(self, seed: int, size: float) -> None:
        """`size` is the share of the variants that is made, from 0 to 1."""
        dice = random.Random(seed)
        self._cases = {
            model: [[kind.make(dice, model) for _ in range(max(1, round(kind.variants * size)))] for kind in kinds]
            for model, kinds in _KINDS.items()
        }
        self._bad = {model: list((_bad_embeddings if model == EMBEDDER else _bad_chats)(model)) for model in _KINDS}

    def __iter__(self) -> Iterator[Case]:
        """Those that have one right answer, model by model."""
        return (case for kinds in self._cases.values() for cases in kinds for case in cases)

    def first(self, model: str) -> Case:
        return self._cases[model][0][0]

    def draw(self, dice: random.Random, model: str) -> Case:
        chance = dice.random()
        if chance < _BAD_SHARE:
            return dice.choice(self._bad[model])
        if chance < _BAD_SHARE + _NOVEL_SHARE and model == STEADY:
            # Whatever keeps something for each prompt or schema that it has seen would grow on these.
            return replace(_schema(dice, model), kind="novel", prompt=f"Order {dice.getrandbits(24)}.")
        (cases,) = dice.choices(self._cases[model], [kind.weight for kind in _KINDS[model]])
        return dice.choice(cases)
