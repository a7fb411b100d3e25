"""One point of the sweep: its requests, and the figures that their replies give."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random
from statistics import median
from typing import NamedTuple

from benchmarks.race import judges, scores
from benchmarks.race.clients import Reply
from benchmarks.race.errors import RaceError
from benchmarks.race.results import Row
from benchmarks.race.workloads import Job, Workload

SHORT_PROMPT_TOKENS = 128
NEW_TOKENS = 128
_CELLS_STEP = 256
"""llama.cpp rounds a slot's cache up to a multiple of this."""
_TITLE = re.compile(r"(\d+) clients?, prompts? of (\d+): (.+)")


class Figure(NamedTuple):
    title: str
    unit: str
    higher_is_better: bool


THROUGHPUT = Figure("throughput", "tokens/s", True)
DECODING = Figure("decoding", "tokens/s", True)
FIRST_TOKEN = Figure("time to the first token", "ms", False)
GPU_MEMORY = Figure("GPU memory", "MB", False)
HOST_MEMORY = Figure("host memory", "MB", False)
FIGURES = (THROUGHPUT, DECODING, FIRST_TOKEN, GPU_MEMORY, HOST_MEMORY)


@dataclass(frozen=True)
class Point:
    clients: int
    prompt_tokens: int

    @property
    def title(self) -> str:
        plural = "s" * (self.clients > 1)
        return f"{self.clients} client{plural}, prompt{plural} of {self.prompt_tokens}"

    @property
    def cells(self) -> int:
        """For all clients, with a token to spare for each."""
        return self.clients * -(-(self.prompt_tokens + NEW_TOKENS + 1) // _CELLS_STEP) * _CELLS_STEP

    def row(self, figure: Figure, model: str) -> Row:
        return Row(f"{self.title}: {figure.title}", model, figure.unit, figure.higher_is_better)

    @classmethod
    def of(cls, row: Row) -> tuple["Point", str]:
        """With the title of the row's figure."""
        if not (parts := _TITLE.fullmatch(row.work)):
            raise ValueError(f"{row.work!r} is no row of a sweep")
        return cls(int(parts[1]), int(parts[2])), parts[3]

    def workload(self) -> Workload:
        return Workload(
            self.title,
            self.title,
            THROUGHPUT.unit,
            models=(),
            write=lambda _: (),
            score=scores.total_rate,
            new_tokens=NEW_TOKENS,
            clients=self.clients,
            stream=True,
            judge=judges.free_prose,
        )

    def jobs(self, words: Sequence[str], number: int) -> list[Job]:
        """No two prompts have the same first word, so only the start-of-text token can come from a cache."""
        random = Random(self.title)
        if number * self.clients > len(words):
            raise RaceError("the model has too few words for so many rounds")
        prompts = [
            " ".join([first, *random.choices(words, k=self.prompt_tokens - 2)])
            for first in random.sample(words, number * self.clients)
        ]
        return [Job(tuple(prompts[run::number]), (self.prompt_tokens,) * self.clients) for run in range(number)]


def timings(replies: Sequence[Reply]) -> dict[Figure, float]:
    """Decoding is what the median client sees after its first token."""
    return {
        THROUGHPUT: scores.total_rate(replies),
        DECODING: median(scores.stream_rate([reply]) for reply in replies),
        FIRST_TOKEN: 1000 * median(reply.text_at[0] - reply.sent_at for reply in replies),
    }
