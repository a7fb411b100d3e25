"""Saving and restoring against a cache without a model, and a disk in memory."""

import random
import threading

import pytest

from ollama_native.engine.saved import restoring, saving
from ollama_native.engine.saved.blocks import Blocks
from ollama_native.engine.scheduler import Scheduler
from ollama_native.engine.sequence import SameBatch
from tests.engine.fakes import BLOCK, Disk, Rig, SavedCells
from tests.processes import PATIENCE_S, wait_until

PROMPT = list(range(1, 44))


class SavingRig(Rig, SavedCells):
    may_wait = True

    def __init__(self, disk, **sizes):
        super().__init__(**sizes)
        blocks = Blocks(self, disk, b"key", BLOCK, self.memory.recurrent)
        self.saver = saving.Saver(blocks, self.cache)
        self.scheduler = Scheduler(self.cache, self.num_batch, restoring.Restorer(blocks, self.cache, self.saver))

    def step(self, **arguments):
        self.saver.advance()
        return super().step(**arguments)

    def settle(self):
        self.finish()
        wait_until(lambda: not self.saver.advance())


@pytest.fixture(autouse=True)
def patience(monkeypatch):
    """So that what is restored does not depend on the machine's load."""
    monkeypatch.setattr(restoring, "PATIENCE_S", PATIENCE_S)


@pytest.fixture
def disk_with_state():
    """It holds the five whole blocks of `PROMPT`, and the state after four."""
    rig = SavingRig(disk := Disk(), recurrent=True)
    rig.add(PROMPT)
    rig.settle()
    assert (disk.offers, disk.states()) == (6, [32])
    yield disk
    disk.flowing.set()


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


def test_a_block_that_the_cache_refuses_is_saved_anew_however_long_its_removal_takes(disk, monkeypatch):
    monkeypatch.setattr(restoring, "TURN_S", 0.01)
    whole, discard, asked, allowed = disk.blocks.copy(), disk.discard, threading.Event(), threading.Event()
    disk.blocks[list(disk.blocks)[2]] = b"foreign"
    disk.discard = lambda *file: asked.set() or (allowed.wait(PATIENCE_S) and discard(*file))
    rig = SavingRig(disk)
    sequence = rig.add(PROMPT)
    wait_until(lambda: rig.step() or asked.is_set())
    assert not rig.step()
    allowed.set()
    rig.settle()
    assert (rig.evaluated(sequence)[0][0], disk.blocks) == (16, whole)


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


@pytest.mark.parametrize(("prompt", "start"), [(PROMPT, 32), (PROMPT[:33], 32), (PROMPT[:32], 0), (PROMPT[:20], 0)])
def test_a_recurrent_model_starts_at_the_last_state_before_its_last_token(disk_with_state, prompt, start):
    assert SavingRig(disk_with_state, recurrent=True).served(prompt)[0][0] == start


def test_a_state_is_saved_where_a_prompt_leaves_a_saved_one(disk_with_state):
    for last, start in ((98, 0), (99, 16)):
        rig = SavingRig(disk_with_state, recurrent=True)
        sequence = rig.add(PROMPT[:20] + [last] * 30)
        rig.settle()
        assert rig.evaluated(sequence)[0][0] == start


def test_a_restored_state_serves_other_prompts_from_memory(disk_with_state):
    rig = SavingRig(disk_with_state, recurrent=True)
    rig.served(PROMPT)
    disk_with_state.blocks = {}
    assert rig.served([*PROMPT[:33], 99])[0][0] == 32


def test_a_state_is_saved_although_the_next_turn_has_taken_the_slot():
    rig = SavingRig(disk := Disk(), recurrent=True)
    disk.flowing.clear()
    rig.served(PROMPT)
    rig.served([*PROMPT, 0, 99])
    disk.flowing.set()
    rig.settle()
    assert disk.states() == [32]


@pytest.mark.parametrize("index", [2, 4])
@pytest.mark.parametrize("content", [None, b"foreign"])
def test_blocks_without_their_state_are_dropped_and_all_is_saved_anew(disk_with_state, index, content):
    disk, whole = disk_with_state, disk_with_state.blocks.copy()
    name, read = list(whole)[index], disk.read
    disk.blocks[name] = b"foreign"
    # As the folder does with a file that fails its check.
    disk.read = lambda *file: disk.discard(*file) if not content and read(*file) == b"foreign" else read(*file)
    rig = SavingRig(disk, recurrent=True)
    sequence = rig.add(PROMPT)
    rig.settle()
    assert rig.evaluated(sequence)[0][0] == 0
    assert disk.blocks.items() >= whole.items()


def test_cells_that_wait_for_their_state_reach_no_other_prompt_and_go_with_a_cancel(disk_with_state, monkeypatch):
    monkeypatch.setattr(restoring, "TURN_S", 0.01)
    rig = SavingRig(disk := disk_with_state, recurrent=True)
    rig.served(PROMPT[:5])
    disk.first_slow = 4
    disk.flowing.clear()
    waiting = rig.add(PROMPT)
    wait_until(lambda: rig.step() or len(rig.memory.cells) == 32)
    other = rig.add([*PROMPT[:5], 99])
    rig.step()
    assert rig.evaluated(other) == [(5, 1)]
    rig.drop(waiting)
    assert len(rig.memory.cells) == 256 - rig.cache.free_cells() == 6


@pytest.mark.parametrize("recurrent", [False, True])
@pytest.mark.parametrize("seed", range(5))
def test_a_crowded_pool_with_shifts_and_cancels_never_mixes_up_cells(seed, recurrent):
    choose, disk = random.Random(seed), Disk()
    for _ in range(3):
        rig = SavingRig(disk, n_ctx=64, n_seq=3, recurrent=recurrent)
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
