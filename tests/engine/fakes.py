"""A cache with real cells and no model, which objects to what would corrupt the native one."""

import threading
import weakref
from dataclasses import dataclass

from ollama_native.engine.cache import PrefixCache
from ollama_native.engine.checkpoints import Checkpoints
from ollama_native.engine.images import STILL, Image, Tile, row_tokens
from ollama_native.engine.scheduler import Scheduler
from ollama_native.engine.sequence import Sequence

BLOCK = 8
OPEN, BETWEEN, CLOSE = 101, 102, 103


@dataclass(eq=False)
class Cell:
    token: int
    position: int
    owners: set[int]


@dataclass(frozen=True, eq=False)
class Checkpoint:
    tokens: list[int]
    size_bytes = 1

    @property
    def length(self):
        return len(self.tokens)

    def __bytes__(self):
        return b"state" + bytes(self.tokens)


def positions(tokens):
    """As under M-RoPE: all rows of a tile have the position of its first."""
    places, position = [], 0
    for index, token in enumerate(tokens):
        goes_on = index > 0 and token < 0 and token in (STILL, tokens[index - 1])
        places.append(places[-1] if goes_on else position)
        position += token != STILL
    return places


def image(key, rows=12, tiles=1, *, both_ways=False):
    tokens, placed = [OPEN], []
    for number in range(tiles):
        placed.append(Tile(len(tokens), len(tokens) + rows, both_ways))
        tokens += [*row_tokens(100 * key + number + 1, rows, positions=1 + rows // 4), BETWEEN]
    return Image([*tokens[:-1], CLOSE], placed, list)


class FakeMemory:
    def __init__(self, n_ctx, n_seq, *, recurrent=False):
        self.n_ctx, self.n_seq = n_ctx, n_seq
        self.recurrent = recurrent
        self.cells = []
        self.staged = {}
        """By sequence, the length at which its recurrent state stands, if it has cells beyond that."""
        self.checkpoints = weakref.WeakSet()

    def held(self, sequence):
        cells = sorted((cell for cell in self.cells if sequence in cell.owners), key=lambda cell: cell.position)
        tokens = [cell.token for cell in cells]
        assert [cell.position for cell in cells] == positions(tokens)
        return tokens

    def process(self, runs):
        if len(self.cells) + sum(len(run.tokens + run.draft) for run in runs) > self.n_ctx:
            return False
        for run in runs:
            held = self.held(run.slot.id)
            assert len(held) == run.position
            assert run.slot.id not in self.staged
            tokens = run.tokens + run.draft
            places, first = positions(held + tokens), run.tile.start if run.tile else run.position
            assert run.slot.position(first) == places[first]
            self.cells += [Cell(*each, {run.slot.id}) for each in zip(tokens, places[run.position :], strict=True)]
        return True

    def remove(self, sequence, start=0):
        return (not self.recurrent or start in (0, self.staged.get(sequence))) and self._cut(sequence, start)

    def checkpoint(self, sequence):
        assert self.recurrent
        checkpoint = Checkpoint(self.held(sequence))
        self.checkpoints.add(checkpoint)
        return checkpoint

    def restore(self, sequence, checkpoint):
        assert self.held(sequence)[: checkpoint.length] == checkpoint.tokens
        return self._cut(sequence, positions([*checkpoint.tokens, 0])[-1])

    def _cut(self, sequence, start):
        self.staged.pop(sequence, None)
        for cell in self.cells:
            if cell.position >= start:
                cell.owners.discard(sequence)
        self.cells = [cell for cell in self.cells if cell.owners]
        return True

    def copy(self, source, target):
        self.remove(target)
        if source in self.staged:
            self.staged[target] = self.staged[source]
        for cell in self.cells:
            if source in cell.owners:
                cell.owners.add(target)


class Disk:
    def __init__(self):
        self.blocks, self.offers, self.full = {}, 0, False
        self.first_slow = 0
        self.flowing = threading.Event()
        self.flowing.set()

    def has(self, chain, index):
        return chain[index] in self.blocks

    def states(self):
        """Their lengths."""
        return sorted(len(state) - 5 for state in self.blocks.values() if state.startswith(b"state"))

    def read(self, chain, index):
        if index >= self.first_slow:
            self.flowing.wait()
        return self.blocks.get(chain[index])

    def discard(self, chain, index):
        self.blocks.pop(chain[index], None)

    def use(self, chain):
        if not self.first_slow:
            self.flowing.wait()
        return [index for index, name in enumerate(chain) if name not in self.blocks]

    def write(self, chain, index, state):
        self.offers += 1
        if not self.full:
            self.blocks[chain[index]] = state
        return not self.full


class SavedCells:
    """A block's state is every token up to its end, so that one restored after another prefix is noticed."""

    memory: FakeMemory

    def export_cells(self, sequence, start, stop):
        assert stop - start == BLOCK
        return bytes(self.memory.held(sequence)[:stop])

    def import_cells(self, sequence, state, stop):
        held = self.memory.held(sequence)
        if state == b"foreign" or len(self.memory.cells) + BLOCK > self.memory.n_ctx:
            return False
        assert len(state) - BLOCK <= len(held) < stop <= len(state)
        assert list(state[: len(held)]) == held
        self.memory.cells += [Cell(state[position], position, {sequence}) for position in range(len(held), stop)]
        if self.memory.recurrent:
            self.memory.staged.setdefault(sequence, len(held))
        return True

    def import_state(self, sequence, state, length):
        if state == b"foreign":
            self.memory.remove(sequence)
            return False
        assert (state, length) == (b"state" + bytes(self.memory.held(sequence)), len(state) - 5)
        del self.memory.staged[sequence]
        return True


class Rig:
    """Steps a scheduler as the generator does. Each sequence that catches up gets the token 0."""

    may_wait = False
    """Whether a step may be empty, as it is while a disk is read."""

    def __init__(self, n_ctx=256, n_seq=4, num_batch=32, checkpoints=8, **kind):
        self.memory = FakeMemory(n_ctx, n_seq, **kind)
        self.cache = PrefixCache(self.memory, Checkpoints(checkpoints) if self.memory.recurrent else None)
        self.scheduler = Scheduler(self.cache, num_batch)
        self.num_batch = num_batch
        self.wanted = {}
        self.history = []

    def add(self, tokens, new_tokens=1, spans=(), images=()):
        sequence = Sequence.showing(list(tokens), images) if images else Sequence(list(tokens), list(spans))
        self.wanted[sequence] = new_tokens
        self.scheduler.add(sequence)
        return sequence

    def drop(self, sequence):
        del self.wanted[sequence]
        self.scheduler.remove(sequence)

    def step(self, prefill_tokens=1000, wrong_guesses=0):
        runs = self.scheduler.plan(lambda _: prefill_tokens)
        if not runs and self.may_wait:
            return []
        assert 0 < sum(len(run.tokens) for run in runs) <= self.num_batch
        for run in runs:
            for edge in (run.position, run.position + len(run.tokens)):
                assert not any(span.start < edge < span.stop for span in run.sequence.spans)
            assert {token < 0 for token in run.tokens} == {run.tile is not None}
            assert not run.tile or len(runs) == 1
            run.draft = [10**6] * (not run.tile) * wrong_guesses * run.catches_up
        if not self.memory.process(runs):
            assert wrong_guesses or self.scheduler.make_room()
            return []
        self.scheduler.commit(runs)
        self.history.append(runs)
        for run in (run for run in runs if run.catches_up):
            if run.draft:
                self.scheduler.reject(run, len(run.draft))
            assert self.memory.held(run.slot.id) == run.sequence.tokens
            run.sequence.tokens.append(0)
            self.wanted[run.sequence] -= 1
            if not self.wanted[run.sequence]:
                self.drop(run.sequence)
            elif len(run.sequence.tokens) > self.memory.n_ctx:
                self.scheduler.shift(run.sequence, self.memory.n_ctx, keep=4)
        return runs

    def finish(self):
        for _ in range(20_000):
            if not self.wanted:
                return
            self.step()
        raise AssertionError("the scheduler makes no progress")

    def evaluated(self, sequence):
        """The first position and the length of each of its runs."""
        runs = (run for step in self.history for run in step if run.sequence is sequence)
        return [(run.position, len(run.tokens)) for run in runs]

    def evaluated_tokens(self):
        return sum(len(run.tokens) for step in self.history for run in step)

    def served(self, tokens, new_tokens=1, spans=()):
        sequence = self.add(tokens, new_tokens, spans)
        self.finish()
        return self.evaluated(sequence)
