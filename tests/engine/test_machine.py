"""Searches for an order of events under which the engine harms a request or loses a cell.

The generator, scheduler, cache, drafter, encoder and saved prompts are the real ones, on a simulated model. A seed
decides the engine's shape, the events and the mishaps, so `run(seed)` repeats a failure.
"""

import random
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import partial
from types import SimpleNamespace

import pytest

from ollama_native.engine.cache import PrefixCache
from ollama_native.engine.checkpoints import Checkpoints
from ollama_native.engine.drafting.drafter import Drafter
from ollama_native.engine.drafting.model import DraftModel
from ollama_native.engine.encoder import Encoder
from ollama_native.engine.generation import Generation, Task
from ollama_native.engine.generator import Generator
from ollama_native.engine.gpu import passes, widths
from ollama_native.engine.gpu.generator import GpuGenerator
from ollama_native.engine.gpu.widths import EvenDrafter
from ollama_native.engine.guide import Vocabulary
from ollama_native.engine.loop import BatchError
from ollama_native.engine.saved.blocks import Blocks, state_chain
from ollama_native.engine.sequence import Sequence
from ollama_native.errors import Error
from ollama_native.events import Done, Failed, Text
from ollama_native.options import Options
from tests.engine.fakes import BLOCK, Disk, image
from tests.engine.simulation import END, WORDS, Context, InjectedError, Rows, Sampler, World, next_token

VOCABULARY = Vocabulary(lambda token: b"%c" % (ord("a") + token), {END})
MISHAPS = {
    "model": 0.005,
    "draft model": 0.02,
    "encoder": 0.03,
    "sampler": 0.005,
    "checkpoint": 0.2,
    "rewind": 0.1,
    "import": 0.1,
    "export": 0.05,
    "state": 0.3,
    "disk": 0.1,
}
"""The chance that each call fails, in a run that has the mishap at all."""
EVENTS = 40
MOST_STEPS_WITHOUT_A_TOKEN = 1000
"""Reading every prompt in the pool again, a token at a time, takes fewer."""


def prepared(shown):
    tiles = [Rows(shown.tokens[tile.start : tile.stop], tile.both_ways) for tile in shown.tiles]
    return replace(shown, prepare=lambda: tiles)


IMAGES = [
    prepared(image(1, rows=1)),
    prepared(image(2, rows=8, both_ways=True)),
    prepared(image(3, rows=9, tiles=2)),
    prepared(image(4, rows=4, tiles=2, both_ways=True)),
]


@dataclass(frozen=True)
class Shape:
    num_ctx: int
    cells: int
    num_batch: int
    sequences: int
    outputs: int
    recurrent: bool
    gpu: str | None = None
    """What its attention goes by: "lists" of cells, a "mask" over the pool, or a "split" cache."""


@dataclass(eq=False)
class Request:
    prompt: list[int]
    alone: list[int]
    job: Generation | None = None
    events: list = field(default_factory=list)
    events_at_cancel: int | None = None
    lost: bool = False
    """It was in a batch that failed."""


def reply_alone(prompt, num_ctx, keep, limit):
    """With no cache, batch or draft."""
    sequence, reply = Sequence.showing(prompt.copy(), IMAGES), []
    while len(reply) < limit and END not in reply:
        if len(sequence.tokens) > num_ctx:
            sequence.shorten(num_ctx, keep)
        reply.append(next_token(sequence.tokens))
        sequence.tokens.append(reply[-1])
    return reply


def fitting(parts, num_ctx):
    """An image is there whole or not at all."""
    tokens = []
    for part in parts:
        room = num_ctx - len(tokens)
        tokens += part[:room] if min(part, default=0) >= 0 or len(part) <= room else []
    return tokens


class Machine:
    def __init__(self, dice, world, gpu):
        self.dice, self.world, self.seen = dice, world, world.seen
        self.requests, self.prompts = [], [[]]
        self.steps_without_a_token = 0
        self.kind = dice.choice(["lookup", "recurrent", "recurrent", "draft model"])
        num_ctx, num_batch, sequences = (
            dice.choice([32, 64, 96]),
            dice.choice([8, 12, 32]),
            dice.choice([1, 2, 4, 4, 8]),
        )
        recurrent = self.kind == "recurrent"
        outputs = sequences if recurrent else min(sequences + 6, num_batch)
        self.shape = Shape(num_ctx, int(num_ctx * dice.choice([1, 1.25, 3])), num_batch, sequences, outputs, recurrent)
        self.budget = dice.choice([1, 3, 8])
        """Of checkpoints and of encoded tiles."""
        self.disk = Disk() if dice.random() < 0.6 else None
        self.shape = replace(self.shape, gpu="mask" if gpu == "split" and recurrent else gpu)
        if self.shape.gpu == "split":
            self.shape, self.disk = replace(self.shape, cells=num_ctx * sequences), None
        self.image_share = dice.choice([0, 0.2, 0.5])
        self.start()

    def start(self):
        shape, drafter, small = self.shape, None, None
        self.context = Context(self.world, shape)
        checkpoints = Checkpoints(self.budget) if shape.recurrent else None
        self.cache = PrefixCache(self.context, checkpoints, 6 if shape.gpu == "split" else 0)
        if self.kind == "draft model":
            context = self.draft_context = Context(self.world, replace(shape, cells=shape.num_ctx), "draft model")
            small = DraftModel(SimpleNamespace(n_vocab=128, n_ctx_train=shape.num_ctx), context, 128)
        if not shape.recurrent:
            drafter = (EvenDrafter if shape.gpu else Drafter)(shape.num_ctx, shape.outputs, VOCABULARY.piece, small)
        self.saved = Blocks(self.context, self.disk, b"key", BLOCK, shape.recurrent) if self.disk else None
        self.encoder = Encoder(self.world, self.budget)
        kind = GpuGenerator if shape.gpu else Generator
        self.generator = kind(self.context, shape.num_ctx, self.cache, drafter, self.saved, self.encoder)

    def happen(self):
        """One event, and some steps. Few or none let the next event find things half done."""
        events = {self.join: 12, self.cancel: 6, self.change_pace: 3, self.evict: 2, self.reload: 1.5}
        (event,) = self.dice.choices(list(events), list(events.values()))
        event()
        self.advance(self.dice.choice([0, 1, 1, 2, 3, 5, 12, 40]))

    def join(self):
        dice = self.dice
        for _ in range(dice.randint(1, 3) if len(self.requests) < 8 else 0):
            self.submit(self.prompt(dice), dice.choice([1, 1, 3, 12, 50]), dice.choice([0, 4, 20, 1000]))

    def prompt(self, dice):
        """It goes on from an earlier prompt, or parts from it, or follows its reply."""
        parts = dice.choice(self.prompts[-4:] if dice.random() < 0.7 else self.prompts).copy()
        if dice.random() < 0.5:
            del parts[dice.randint(0, len(parts)) :]
        while not parts or dice.random() < 0.55:
            # An image lacks its first token where that has merged with the text before it.
            shown = dice.choice(IMAGES).tokens[dice.random() < 0.2 :]
            words = [dice.randint(1, WORDS) for _ in range(dice.choice([1, 3, 9, 18, 30]))]
            parts.append(shown if dice.random() < self.image_share else words)
        self.prompts.append(parts)
        return parts

    def submit(self, parts, limit, keep):
        prompt = fitting(parts, self.shape.num_ctx)
        request = Request(prompt, reply_alone(prompt, self.shape.num_ctx, keep, limit))
        if len(prompt) + len(request.alone) < self.shape.num_ctx:
            self.prompts.append([*parts, request.alone])
        sequence = Sequence.showing(prompt.copy(), IMAGES)
        task = Task(sequence, Options(num_predict=limit), keep)
        request.job = Generation(task, Sampler(sequence), VOCABULARY, self.shape.num_ctx, request.events.append)
        self.requests.append(request)
        self.generator.add(request.job)

    def change_pace(self):
        self.world.prefill_tokens = self.dice.choice([1000, 1, 5, 16])

    def cancel(self):
        """It comes from another thread, so at any time."""
        if self.requests:
            cancel = partial(self.withdraw, self.dice.choice(self.requests))
            self.world.during_decode.append(cancel) if self.dice.random() < 0.3 else cancel()

    def withdraw(self, request):
        if not request.job.ended:
            self.seen["cancel"] += 1
            request.events_at_cancel = len(request.events)
        request.job.cancel()

    def evict(self):
        while self.dice.random() < 0.8:
            self.seen["eviction"] += self.cache.evict()

    def reload(self):
        """Only the disk is left, and perhaps not all of it."""
        if self.disk and self.disk.blocks:
            self.finish()
            if self.disk.blocks and self.dice.random() < 0.3:
                del self.disk.blocks[self.dice.choice(list(self.disk.blocks))]
            self.start()

    def advance(self, steps):
        for _ in range(steps):
            if self.generator.jobs():
                self.step()
                self.check_queue()
                self.check_cells()
                self.requests = [request for request in self.requests if not self.check_reply(request)]

    def step(self):
        scheduler = self.generator._scheduler
        running, replied = set(scheduler._running), sum(len(request.job.reply) for request in self.requests)
        failed_samples = self.seen["failed sampler"]
        self.context.decoded = 0
        self.world.run_errand()
        try:
            self.generator.step()
        except BatchError as error:
            if not isinstance(error.__cause__, InjectedError):
                raise error.__cause__ from None
            self.lose(error)
        failed = [each for each in self.requests if not each.lost and each.events and type(each.events[-1]) is Failed]
        assert len(failed) <= self.seen["failed sampler"] - failed_samples, "a request failed for no reason"
        self.seen["preemption"] += bool(running.intersection(scheduler._waiting))
        self.seen["second pass"] += self.context.decoded > 1
        self.seen["follower"] += bool(scheduler._following)
        moved = replied < sum(len(request.job.reply) for request in self.requests)
        self.steps_without_a_token = 0 if moved else self.steps_without_a_token + 1
        assert self.steps_without_a_token < MOST_STEPS_WITHOUT_A_TOKEN, "the engine makes no progress"

    def lose(self, error):
        scheduler = self.generator._scheduler
        at_work = {scheduler._running[scheduler._looking].id} if str(error) == "encoder" else self.context.batched
        for request in self.requests:
            slot = scheduler._running.get(request.job.task.sequence)
            request.lost = request.job in error.jobs
            assert request.lost == bool(slot and slot.id in at_work), "a failure spread beyond its batch"
            if request.lost:
                request.job.emit(Failed(Error(str(error))))

    def check_queue(self):
        scheduler = self.generator._scheduler
        running, restoring = scheduler._running, scheduler._restorer._transfers if self.disk else {}
        assert Counter([*running, *scheduler._waiting]) == Counter(job.task.sequence for job in self.generator.jobs())
        assert Counter(running.values()) == Counter(self.cache._busy)
        assert {scheduler._looking, *restoring} <= {None, *running}
        for follower, (leader, length) in scheduler._following.items():
            assert follower in scheduler._waiting
            assert leader.tokens[:length] == follower.tokens[:length], "a follower waits for what will not come"
            assert len(running[leader].tokens) < length or not self.context.decoded, "a follower was forgotten"
        for sequence, slot in running.items():
            assert slot.tokens == sequence.tokens[: len(slot.tokens)]
        staging = {slot for slot in self.cache._idle + self.cache._busy if slot.staged}
        assert staging <= {running[sequence] for sequence in restoring}

    def check_cells(self):
        caches = [(self.cache, self.context)]
        if self.kind == "draft model":
            small = self.generator._drafter._model
            assert (small is None) == self.draft_context.failed
            if small:
                assert Counter(small._slots.values()) == Counter(small._cache._busy)
                caches.append((small._cache, self.draft_context))
        for cache, context in caches:
            slots = cache._idle + cache._busy
            assert sorted(slot.id for slot in slots) == list(range(context.n_seq))
            owners = set().union(*(cell.owners for cell in context.cells))
            for slot in slots:
                held = context.held(slot.id) if slot.id in owners else []
                assert (held[: len(slot.tokens)], len(held)) == (slot.tokens, len(slot.tokens) + slot.staged)
            assert cache.free_cells() == context.n_ctx - len(context.cells), "the books and the cells disagree"
        self.seen["shared cell"] += any(len(cell.owners) > 1 for cell in self.context.cells)

    def check_reply(self, request):
        """True once it has ended and the generator has let go of it."""
        job, events = request.job, request.events
        assert job.reply == request.alone[: len(job.reply)]
        endings = [event for event in events if not isinstance(event, Text)]
        if request.events_at_cancel is not None:
            assert (len(events), endings) == (request.events_at_cancel, [])
        else:
            assert endings == (events[-1:] if job.ended else [])
        if not job.ended:
            assert job in self.generator.jobs(), "a request was dropped before its end"
            return False
        if endings and isinstance(done := endings[0], Done):
            assert job.reply == request.alone
            said = b"".join(VOCABULARY.piece(token) for token in request.alone if token != END)
            assert "".join(event.text for event in events[:-1]) == said.decode()
            assert done.cached_tokens < done.prompt_tokens == len(request.prompt)
            prompt = Sequence.showing(request.prompt, IMAGES)
            assert prompt.cut_before(done.cached_tokens) == done.cached_tokens, "a part of an image was reused"
            self.seen["shift"] += len(request.prompt) + len(job.reply) > self.shape.num_ctx + 1
            self.seen["reply"] += 1
        return True

    def finish(self):
        """Every request ends, and then nothing but idle prefixes is left."""
        while self.generator.jobs():
            self.advance(1)
        assert not self.requests
        while self.generator.tidy() or self.world.errands:
            self.world.run_errand()
        scheduler = self.generator._scheduler
        assert not any([scheduler._running, scheduler._waiting, scheduler._following, scheduler._looking])
        assert not (self.generator._drafter and self.generator._drafter._replies)
        assert not any([self.encoder._prepared, self.encoder._begun])
        while self.cache.evict():
            pass
        assert not self.context.cells, "cells were leaked"
        for name, content in self.disk.blocks.items() if self.disk else ():
            chain = self.saved.chain(Sequence(list(content.removeprefix(b"state"))))
            wanted = state_chain(chain, len(chain)) if content.startswith(b"state") else chain
            assert name == wanted[-1], "cells were saved under another prompt's name"


def run(seed, gpu=None):
    """How often each situation came up."""
    dice = random.Random(seed)
    # Most mishaps end something early, and so would hide the others if every run had them all.
    world = World(dice, {mishap: chance for mishap, chance in MISHAPS.items() if dice.random() < 0.4})
    with pytest.MonkeyPatch.context() as patches:
        world.install(patches)
        if gpu:
            patches.setattr(passes, "PASS_PAIRS", dice.choice([0, 100]))
            patches.setattr(widths, "CHANGE_STEPS", dice.choice([0.1, widths.CHANGE_STEPS]))
        machine = Machine(dice, world, gpu)
        for _ in range(EVENTS):
            machine.happen()
        machine.finish()
    return world.seen


SITUATIONS = {
    *("reply", "cancel", "eviction", "shift", "image", "full model", "preemption", "shared cell", "follower"),
    *("right guess", "guess of a draft model", "full draft model", "rewind", "import", "import of a state"),
    *(f"failed {mishap}" for mishap in MISHAPS),
}
QUICK_SEEDS = range(120)


@pytest.mark.parametrize(
    "seeds",
    [
        pytest.param(QUICK_SEEDS, id="quick"),
        pytest.param(range(QUICK_SEEDS.stop, 1500), id="long", marks=pytest.mark.exhaustive),
    ],
)
def test_no_order_of_events_harms_a_request_or_loses_a_cell(seeds):
    seen = Counter()
    for seed in seeds:
        try:
            seen += run(seed)
        except Exception as error:
            raise AssertionError(f"run({seed}) fails") from error
    assert SITUATIONS - seen.keys() == set()


@pytest.mark.parametrize("count", [20, pytest.param(400, marks=pytest.mark.exhaustive)])
@pytest.mark.parametrize(("gpu", "situation"), [("lists", "second pass"), ("mask", "full model"), ("split", "filler")])
def test_nor_does_any_on_a_gpu(gpu, situation, count):
    seen = Counter()
    for seed in range(count):
        try:
            seen += run(seed, gpu)
        except Exception as error:
            raise AssertionError(f"run({seed}, {gpu!r}) fails") from error
    assert {situation, "padding", "right guess", "cancel", "image", "shift", "failed model"} - seen.keys() == set()
