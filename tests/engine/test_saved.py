"""Saving and restoring against a cache without a model, and a disk in memory."""

import random
import threading

import pytest

from ollama_native.engine.cache import PrefixCache
from ollama_native.engine.saved import restoring, saving
from ollama_native.engine.saved.blocks import Blocks
from ollama_native.engine.scheduler import Scheduler
from ollama_native.engine.sequence import SameBatch
from tests.engine.fakes import Cell, Rig
from tests.processes import wait_until

BLOCK = 8
PROMPT = list(range(1, 44))


class Disk:
    def __init__(self):
        self.blocks, self.offers, self.full = {}, 0, False
        self.flowing = threading.Event()
        self.flowing.set()

    def read(self, chain, index):
        self.flowing.wait()
        return self.blocks.get(chain[index])

    def discard(self, chain, index):
        del self.blocks[chain[index]]

    def use(self, chain):
        self.flowing.wait()
        return [index for index, name in enumerate(chain) if name not in self.blocks]

    def write(self, chain, index, state):
        self.offers += 1
        if not self.full:
            self.blocks[chain[index]] = state
        return not self.full


class SavingRig(Rig):
    """A block's state is every token up to its end, so that one restored after another prefix is noticed."""

    may_wait = True

    def __init__(self, disk, **sizes):
        super().__init__(**sizes)
        blocks, cache = Blocks(self, disk, b"key", BLOCK), PrefixCache(self.memory)
        self.saver = saving.Saver(blocks)
        self.scheduler = Scheduler(cache, self.num_batch, restoring.Restorer(blocks, cache, self.saver))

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
        return True

    def step(self, **arguments):
        self.saver.advance()
        return super().step(**arguments)

    def settle(self):
        self.finish()
        wait_until(lambda: not self.saver.advance())


@pytest.fixture
def disk():
    """It holds the five whole blocks of `PROMPT`."""
    rig = SavingRig(disk := Disk())
    rig.add(PROMPT, new_tokens=20)
    rig.settle()
    assert disk.offers == len(disk.blocks) == 5
    yield disk
    disk.flowing.set()


@pytest.mark.parametrize(
    ("prompt", "start"), [(PROMPT, 40), (PROMPT[:40], 39), (PROMPT[:20] + [99] * 30, 16), ([99, *PROMPT[1:]], 0)]
)
def test_a_prompt_starts_after_the_last_block_that_it_shares(disk, prompt, start):
    assert SavingRig(disk).served(prompt)[0][0] == start


def test_blocks_continue_what_memory_holds(disk):
    rig = SavingRig(disk)
    rig.served([*PROMPT[:11], 99])
    assert rig.served(PROMPT) == [(40, 3)]


def test_a_growing_conversation_writes_each_block_once(disk):
    rig = SavingRig(disk)
    for turn in range(1, 9):
        rig.add(PROMPT + [99] * 10 * turn)
        rig.settle()
    assert disk.offers == len(disk.blocks) == 123 // BLOCK


def test_prompts_that_arrive_together_save_and_restore_what_they_share_once():
    disk = Disk()
    for evaluated in (43 + 3, 3 + 3):
        rig = SavingRig(disk)
        for last in (97, 98, 99):
            rig.add([*PROMPT, last])
        rig.settle()
        assert (disk.offers, rig.evaluated_tokens()) == (5, evaluated)


def test_nothing_is_saved_or_restored_from_a_span_on(disk):
    rig = SavingRig(disk)
    sequence = rig.add(PROMPT + [99] * 20, spans=[SameBatch(20, 30)])
    rig.settle()
    assert (rig.evaluated(sequence)[0][0], disk.offers) == (16, 5)


def test_idle_prefixes_make_room_for_a_restore(disk):
    rig = SavingRig(disk, n_ctx=48)
    rig.served([99] * 47)
    assert rig.served(PROMPT) == [(40, 3)]


def test_a_block_that_the_pool_has_no_room_for_is_computed_and_kept(disk):
    rig = SavingRig(disk, n_ctx=41)
    rig.served(PROMPT[:37])
    assert rig.served(PROMPT[:41]) == [(37, 4)]
    assert len(disk.blocks) == 5


def test_a_block_that_the_cache_refuses_is_removed(disk):
    disk.blocks[name := list(disk.blocks)[2]] = b"foreign"
    assert SavingRig(disk).served(PROMPT)[0][0] == 16
    wait_until(lambda: disk.blocks.get(name) != b"foreign")


def test_a_disk_that_hangs_holds_up_no_stream_and_in_the_end_no_prompt(disk, monkeypatch):
    monkeypatch.setattr(restoring, "TURN_S", 0.001)
    monkeypatch.setattr(restoring, "PATIENCE_S", 1000)
    disk.flowing.clear()
    rig = SavingRig(disk)
    waiting, cancelled, stream = rig.add(PROMPT), rig.add([99] * 20), rig.add([7], new_tokens=5)
    assert [run.sequence for _ in range(5) for run in rig.step()] == [stream] * 5
    rig.drop(cancelled)
    monkeypatch.setattr(restoring, "PATIENCE_S", 0)
    rig.finish()
    assert rig.evaluated(waiting) == [(0, 32), (32, 11)]


def test_a_full_disk_is_offered_one_block_of_a_prompt():
    rig = SavingRig(disk := Disk())
    disk.full = True
    rig.add(PROMPT)
    rig.settle()
    assert disk.offers == 1


@pytest.mark.parametrize("method", ["export_cells", "import_cells"])
def test_a_lack_of_memory_costs_only_the_saving(disk, monkeypatch, method):
    def fail(*_):
        raise MemoryError

    monkeypatch.setattr(SavingRig, method, fail)
    rig = SavingRig(disk)
    sequence = rig.add(PROMPT + [99] * 20)
    rig.settle()
    assert sequence.tokens[-1] == 0


def test_a_step_exports_a_bounded_amount(monkeypatch):
    monkeypatch.setattr(saving, "BATCH_BYTES", 1)
    rig = SavingRig(disk := Disk())
    rig.add(PROMPT)
    rig.finish()
    exports, export = [], rig.export_cells
    rig.export_cells = lambda *arguments: exports.append(arguments) or export(*arguments)

    def is_done():
        exports.clear()
        busy = rig.saver.advance()
        assert len(exports) <= 1
        return not busy

    wait_until(is_done)
    assert len(disk.blocks) == 5


@pytest.mark.parametrize("seed", range(10))
def test_a_crowded_pool_with_shifts_and_cancels_never_mixes_up_cells(seed):
    choose, disk = random.Random(seed), Disk()
    for _ in range(3):
        rig = SavingRig(disk, n_ctx=64, n_seq=3)
        for _ in range(60):
            if not rig.wanted or choose.random() < 0.3:
                tail = [choose.choice([98, 99])] * choose.randrange(20)
                rig.add(PROMPT[: choose.choice([3, 20, 43])] + tail, new_tokens=choose.randint(1, 30))
            elif choose.random() < 0.1:
                rig.drop(choose.choice(list(rig.wanted)))
            else:
                rig.step()
        rig.settle()
    assert disk.blocks
