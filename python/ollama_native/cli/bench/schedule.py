"""Fits the trials to the time: each is sized from the speed of the one before, so a slow machine does less."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from statistics import median
from typing import Literal, TypeAlias

from ollama_native.cli.bench.trials import Trial, Trials

Work: TypeAlias = Literal["prefill", "decode", "embed", "rerank"]

SMALLEST_WINDOW_TOKENS = 64
_PROMPT_TOKENS = (128, 512, 2048, 8192)
CLIENTS = (1, 2, 4, 8, 16)
_SHORTEST_PROMPT_TOKENS = 16
_FEWEST_NEW_TOKENS, _MOST_NEW_TOKENS = 4, 128
_OPENING_TOKENS = 4
_BATCHES = ((1, 16), (64, 16), (64, 128), (16, 512))
"""Texts in a call, and tokens in a text."""
_USUAL_RUNS, _MOST_RUNS = 4, 5
_SLOWDOWN = 1.5
"""Expected of a token in a prompt four times as long as the last, and of a step for twice the clients."""


@dataclass(frozen=True)
class Row:
    work: Work
    requests: int
    """At once: clients, or the texts of one call."""
    tokens: int
    """In each prompt, reply or text."""
    trials: tuple[Trial, ...] = ()
    """There are none if the time did not allow one."""

    @property
    def rates(self) -> list[float]:
        return [trial.tokens / trial.seconds for trial in self.trials]

    @property
    def rate(self) -> float:
        return median(self.rates)

    @property
    def seconds(self) -> float:
        return median(trial.seconds for trial in self.trials)


class Schedule:
    def __init__(self, trials: Trials, window_tokens: int, seconds: float, announce: Callable[[Row], None]) -> None:
        self._trials = trials
        self._window_tokens = window_tokens
        self._left_s = seconds
        self._announce = announce

    def for_text(self) -> Iterator[Row]:
        # The first runs page the weights in, and a GPU compiles its kernels in them. They say nothing of speed.
        self._trials.prefill(_SHORTEST_PROMPT_TOKENS)
        step = self._spend(self._trials.decode(1, _FEWEST_NEW_TOKENS))
        read = self._spend(self._trials.prefill(_SHORTEST_PROMPT_TOKENS))
        # Decoding comes first, since it needs little time on a fast machine and leaves the rest to long prompts.
        yield from self._decoding(step.seconds / step.tokens)
        yield from self._reading(read.seconds / read.tokens)

    def for_encoder(self, work: Work) -> Iterator[Row]:
        self._trials.encode(*_BATCHES[0])
        first = self._spend(self._trials.encode(*_BATCHES[0]))
        token_s = first.seconds / first.tokens
        # A reranker's query shares the window with the text.
        batches = dict.fromkeys((texts, min(tokens, self._window_tokens - 8)) for texts, tokens in _BATCHES)
        for index, (most, tokens) in enumerate(batches):
            share_s = self._left_s / (len(batches) - index)
            texts = max(min(2, most), min(most, int(share_s / _USUAL_RUNS / (token_s * tokens))))
            row = Row(work, texts, tokens)
            if not index or texts * tokens * token_s <= self._left_s:
                row = self._measure(row, partial(self._trials.encode, texts, tokens), share_s)
                token_s = 1 / row.rate
            yield row

    def _decoding(self, step_s: float) -> Iterator[Row]:
        kept_s = 0.4 * self._left_s
        crowds = [clients for clients in CLIENTS if self._room(clients) >= _FEWEST_NEW_TOKENS]
        for index, clients in enumerate(crowds):
            share_s = (self._left_s - kept_s) / (len(crowds) - index)
            fitting = int(share_s / _USUAL_RUNS / step_s)
            tokens = min(max(_FEWEST_NEW_TOKENS, fitting), _MOST_NEW_TOKENS, self._room(clients))
            row = Row("decode", clients, tokens)
            if not index or tokens * step_s <= self._left_s - kept_s:
                row = self._measure(row, partial(self._trials.decode, clients, tokens), share_s)
                step_s = _SLOWDOWN * clients / row.rate
            else:
                step_s *= _SLOWDOWN
            yield row

    def _room(self, clients: int) -> int:
        """For each reply, if all are to be in the cache at once."""
        return self._window_tokens // clients - _OPENING_TOKENS

    def _reading(self, token_s: float) -> Iterator[Row]:
        lengths = [tokens for tokens in _PROMPT_TOKENS if tokens < self._window_tokens]
        if not lengths or lengths[0] * token_s > self._left_s:
            lengths.insert(0, 2 * _SHORTEST_PROMPT_TOKENS)
        for index, tokens in enumerate(lengths):
            row = Row("prefill", 1, tokens)
            if not index or tokens * token_s <= self._left_s:
                # What is left must still allow one run of the next, which is four times as long.
                share_s = self._left_s / (1 if tokens == lengths[-1] else 4)
                row = self._measure(row, partial(self._trials.prefill, tokens), share_s)
                token_s = _SLOWDOWN / row.rate
            yield row

    def _measure(self, row: Row, run: Callable[[], Trial], share_s: float) -> Row:
        self._announce(row)
        trials = [self._spend(run())]
        while len(trials) <= _MOST_RUNS and sum(trial.seconds for trial in trials) + trials[-1].seconds <= share_s:
            trials.append(self._spend(run()))
        # A new shape of batch has one-off costs. A run so long that there is time for few hardly shows them.
        return Row(row.work, row.requests, row.tokens, tuple(trials[1:] if len(trials) > 2 else trials))

    def _spend(self, trial: Trial) -> Trial:
        self._left_s -= trial.seconds
        return trial
