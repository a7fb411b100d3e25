"""A small model that guesses the tokens of a large one."""

import math
import time
from collections.abc import Collection, Mapping

from ollama_native.engine.cache import PrefixCache, Slot
from ollama_native.engine.drafting.cost import StepCost
from ollama_native.engine.pace import Pace
from ollama_native.engine.sequence import Sequence, common_length
from ollama_native.native import core


class DraftModel:
    """It reads a sequence only when asked about it, so a draft model that does not pay costs no time."""

    def __init__(self, model: core.Model, context: core.Context, target_vocabulary: int) -> None:
        """The large model has `target_vocabulary` tokens. Those that only one of the two has are padding."""
        self._context = context
        self._last_token = model.n_vocab - 1
        self._window = min(context.n_ctx, model.n_ctx_train or context.n_ctx)
        padding = range(target_vocabulary, model.n_vocab)
        self._greedy = core.Sampler(model, temperature=0, repeat_last_n=0, logit_bias=dict.fromkeys(padding, -math.inf))
        self._cache = PrefixCache(context)
        self._slots: dict[Sequence, Slot] = {}
        self._cost = StepCost()
        self._pace = Pace()

    def step_s(self, sequences: int) -> float:
        """The time that `guess` takes once it has caught up, or 0 before it is known."""
        return self._cost.unit_s * self._cost.relative(sequences)

    def keep_only(self, sequences: Collection[Sequence]) -> None:
        for sequence in [sequence for sequence in self._slots if sequence not in sequences]:
            self._cache.release(self._slots.pop(sequence))

    def guess(self, drafts: Mapping[Sequence, list[int]]) -> dict[Sequence, tuple[int, float]]:
        """The likeliest token after each sequence and its draft so far, and its probability.

        A sequence is left out if it holds an image, if there is no room for it, or if it takes more than this one step
        to read.
        """
        started_s = time.perf_counter()
        depth = max(len(sequence.tokens) for sequence in drafts)
        room = min(self._context.n_batch, self._pace.prefill_tokens(depth, streaming=True))
        batch, runs, rows = core.Batch(), [], {}
        for sequence, draft in drafts.items():
            tokens = sequence.tokens + draft
            can_read = not sequence.images and len(tokens) <= self._window
            if len(batch) < room and can_read and (slot := self._slot(sequence, tokens)):
                position = len(slot.tokens)
                run = tokens[position : position + room - len(batch)]
                catches_up = position + len(run) == len(tokens)
                row = batch.add(slot.id, [min(token, self._last_token) for token in run], position, catches_up)
                runs.append((slot, run))
                if catches_up:
                    rows[sequence] = row
        if not runs or not self._process(batch):
            return {}
        self._context.wait()
        for slot, run in runs:
            self._cache.extend(slot, run)
        guesses = {sequence: self._likeliest(row) for sequence, row in rows.items()}
        elapsed_s = time.perf_counter() - started_s
        self._pace.record(len(batch), depth, elapsed_s)
        if len(batch) <= 2 * len(runs):
            self._cost.record(len(runs), len(batch), elapsed_s)
        return guesses

    def _slot(self, sequence: Sequence, tokens: list[int]) -> Slot | None:
        """One that holds nothing but a part of `tokens`, short of the last."""
        if slot := self._slots.get(sequence):
            self._cache.truncate(slot, common_length(slot.tokens, tokens, len(tokens) - 1))
        elif slot := self._cache.acquire(sequence, 0):
            self._slots[sequence] = slot
        return slot

    def _process(self, batch: core.Batch) -> bool:
        while not self._context.process(batch):
            if not self._cache.evict():
                self._cache.release(self._slots.popitem()[1])
                return False
        return True

    def _likeliest(self, row: int) -> tuple[int, float]:
        token, logprobs = self._greedy.sample(self._context, row, 0)
        return token, math.exp(logprobs[0][1])
