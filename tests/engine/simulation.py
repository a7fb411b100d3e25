"""All that the engine calls outside itself, made up: a model, its projector, the clock and the disk's threads.

The model's next token depends on every token before it, as its cells hold them, so one wrong cell changes a reply.
"""

import zlib
from array import array
from collections import Counter, deque
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from types import SimpleNamespace
from typing import NamedTuple

from ollama_native.engine import cache, encoder, generator, scheduler
from ollama_native.engine.drafting import model as draft_model
from ollama_native.engine.drafting.cost import StepCost
from ollama_native.engine.gpu import generator as gpu_generator
from ollama_native.engine.saved import restoring, saving, transfers
from tests.engine.fakes import Cell, FakeMemory, SavedCells, positions

END = 0
WORDS = 5


def digest(tokens):
    return zlib.crc32(array("i", tokens))


def next_token(tokens):
    """Mostly the successor of the last, so that drafts are often right."""
    mixed = digest(tokens)
    return END if mixed % 151 == 0 else 1 + (mixed if mixed % 4 == 0 else tokens[-1]) % WORDS


class InjectedError(RuntimeError):
    pass


class World:
    """What may go wrong, what has happened, and the time."""

    def __init__(self, dice, mishaps):
        self._dice, self._mishaps = dice, mishaps
        self._disk_speed = dice.choice([1, 0.5, 0.15])
        self.seen = Counter()
        self.prefill_tokens = 1000
        self.during_decode = []
        self.errands = deque()
        self.now_s = 0.0

    def strikes(self, mishap):
        due = self._dice.random() < self._mishaps.get(mishap, 0)
        self.seen[f"failed {mishap}"] += due
        return due

    def fail_if_due(self, mishap):
        if self.strikes(mishap):
            raise InjectedError(mishap)

    def run_errand(self):
        if self.errands and self._dice.random() < self._disk_speed:
            future, task = self.errands.popleft()
            future.set_result(task())

    def install(self, monkeypatch):
        clock = SimpleNamespace(perf_counter=self._tick, monotonic=self._tick)
        pace = SimpleNamespace(prefill_tokens=lambda *_, **__: self.prefill_tokens, record=lambda *_: None)
        core = SimpleNamespace(Batch=Batch, Encoding=Encoding, Sampler=lambda *_, **__: DraftSampler())
        core.sample_rows = sample_rows
        for module in (generator, draft_model):
            monkeypatch.setattr(module, "Pace", lambda: pace)
        monkeypatch.setattr(gpu_generator, "GpuPace", lambda: pace)
        for module in (generator, gpu_generator, draft_model, encoder):
            monkeypatch.setattr(module, "core", core)
        for module in (generator, draft_model, restoring):
            monkeypatch.setattr(module, "time", clock)
        for module in (saving, transfers):
            monkeypatch.setattr(module, "in_background", self._send_on_errand)
        monkeypatch.setattr(restoring, "wait", self._wait)
        # The simulated windows are a hundredth of real ones, so these would otherwise keep most requests apart.
        monkeypatch.setattr(scheduler, "HEADROOM_CELLS", self._dice.choice([0, 2, scheduler.HEADROOM_CELLS]))
        monkeypatch.setattr(cache, "CHECKPOINT_GAP_TOKENS", self._dice.choice([2, cache.CHECKPOINT_GAP_TOKENS]))
        # Drafts that cost nothing are made whenever there is a guess.
        monkeypatch.setattr(StepCost, "relative", lambda *_: 1.0)
        monkeypatch.setattr(StepCost, "change", lambda *_: 0.0)
        monkeypatch.setattr(draft_model.DraftModel, "step_s", lambda *_: 0.0)

    def _tick(self):
        self.now_s += 0.001
        return self.now_s

    def _send_on_errand(self, task):
        self.errands.append((future := Future(), task))
        return future

    def _wait(self, _futures, timeout_s, _until):
        """A transfer takes several turns, so other things happen while it is half done."""
        self.now_s += restoring.PATIENCE_S if self.strikes("disk") else timeout_s / 2 + 0.002
        self.run_errand()


class Entry(NamedTuple):
    sequence: int
    tokens: list[int]
    position: int
    logits: int
    rows_before: int = 0
    """Of its tile, whose position it has."""

    @property
    def is_filler(self):
        return not self.logits and set(self.tokens) == {scheduler.PADDING_TOKEN}


class Batch(list):
    def add(self, sequence, tokens, position, logits):
        assert min(tokens) >= 0, "an image's row was sent as a token"
        assert not self or self[0].tokens[0] >= 0, "an image shares its batch"
        self.append(Entry(sequence, tokens, position, logits))
        return len(self) - 1

    def add_rows(self, sequence, rows, start, stop, position, logits):
        assert not self, "an image shares its batch"
        assert 0 <= start < stop <= len(rows.tokens)
        assert not rows.both_ways or stop - start == len(rows.tokens), "rows that attend to each other were parted"
        self.append(Entry(sequence, rows.tokens[start:stop], position, logits, start))
        return len(self) - 1

    def __len__(self):
        return sum(len(entry.tokens) for entry in self)


class Context(FakeMemory, SavedCells):
    """It refuses what the binding or llama.cpp would."""

    def __init__(self, world, shape, name="model"):
        super().__init__(shape.cells, shape.sequences, recurrent=shape.recurrent)
        self.n_batch, self.n_outputs = shape.num_batch, shape.outputs
        self.memory, self.world, self.name = self, world, name
        self.most_positions = shape.num_ctx
        self.lists_cells, self.is_split = shape.gpu == "lists", shape.gpu == "split"
        self.inputs = {}
        """For each row of the last batch that has logits, all that it attended to."""
        self.batched = set()
        self.decoded, self.failed = 0, False

    def process(self, batch):
        assert 0 < len(batch) <= self.n_batch
        assert sum(entry.logits for entry in batch) <= self.n_outputs
        assert len({entry.sequence for entry in batch}) == list.__len__(batch)
        self.batched = {entry.sequence for entry in batch if not entry.is_filler}
        self.world.seen["filler"] += any(entry.is_filler for entry in batch)
        self.world.seen["padding"] += any(entry.logits > 1 and entry.tokens[-1] == END for entry in batch)
        self.inputs, row = {}, 0
        if len(self.cells) + len(batch) > self.n_ctx:
            self.world.seen[f"full {self.name}"] += 1
            return False
        while self.world.during_decode:
            self.world.during_decode.pop()()
        for entry in batch:
            tokens = self._extend(entry)
            # A part of the batch has reached the cache by now.
            if self.world.strikes(self.name):
                self.failed = True
                raise InjectedError(self.name)
            row += len(entry.tokens)
            self.inputs |= {row - 1 - back: tokens[: len(tokens) - back] for back in range(entry.logits)}
        self.decoded += 1
        return True

    def wait(self):
        """It has finished long ago."""

    def _extend(self, entry):
        assert entry.sequence not in self.staged, "its recurrent state is not at the end of its cells"
        held = self.held(entry.sequence)
        places = positions(tokens := held + entry.tokens)
        assert entry.position == places[len(held) - entry.rows_before], "a run is at the wrong position"
        assert len(tokens) <= self.most_positions, "a sequence has outgrown its window"
        self.cells += [Cell(*each, {entry.sequence}) for each in zip(entry.tokens, places[len(held) :], strict=True)]
        self.world.seen["image"] += entry.tokens[0] < 0
        return tokens

    def checkpoint(self, sequence):
        assert sequence not in self.staged
        self.world.fail_if_due("checkpoint")
        return super().checkpoint(sequence)

    def restore(self, sequence, checkpoint):
        if self.world.strikes("rewind"):
            return not self.remove(sequence)
        self.world.seen["rewind"] += 1
        return super().restore(sequence, checkpoint)

    def export_cells(self, sequence, start, stop):
        self.world.fail_if_due("export")
        return super().export_cells(sequence, start, stop)

    def import_cells(self, sequence, state, stop):
        self.world.fail_if_due("import")
        self.world.seen["import"] += 1
        return super().import_cells(sequence, state, stop)

    def import_state(self, sequence, state, length):
        self.world.seen["import of a state"] += 1
        return super().import_state(sequence, b"foreign" if self.world.strikes("state") else state, length)

    def logits(self, _row):
        return []


class Sampler:
    def __init__(self, sequence):
        self._sequence = sequence

    def sample(self, context, row, *_):
        assert context.inputs[row] == self._sequence.tokens, "a sequence saw other tokens than its own"
        if context.world.strikes("sampler"):
            raise ValueError("injected")
        context.world.seen["right guess"] += context.inputs.get(row - 1) == context.inputs[row][:-1]
        return next_token(context.inputs[row]), []


def sample_rows(context, draws):
    def attempt(sampler, row, *rest):
        with suppress(ValueError):
            return sampler.sample(context, row, *rest)

    return [attempt(*draw) for draw in draws]


class DraftSampler:
    def sample(self, context, row, _alternatives):
        tokens = context.inputs[row]
        context.world.seen["guess of a draft model"] += 1
        token = 1 if digest(tokens) % 7 == 0 else next_token(tokens)
        return token, [(token, -0.1)]


@dataclass
class Rows:
    """Stands for a tile's pixels too."""

    tokens: list[int]
    both_ways: bool
    size_bytes = 1

    def has_same_pixels(self, other):
        return self == other


class Encoding:
    """It takes two turns."""

    def __init__(self, world, rows):
        self._world, self._results = world, [rows, None]

    def advance(self, _turn_s):
        self._world.fail_if_due("encoder")
        return self._results.pop()
