"""Conversations that share a system prompt."""

import random

from benchmarks.corpus import paragraphs

TURNS = 10
_QUESTION_WORDS = 24


def system_prompt(number: int) -> str:
    return " ".join(random.Random(f"system {number}").sample(paragraphs(plain=True), 3))


def question(conversation: int, turn: int) -> str:
    words = random.Random(f"{conversation} {turn}").choice(paragraphs(plain=True)).split()
    return f"Case {conversation}. Explain this: {' '.join(words[:_QUESTION_WORDS])}"
