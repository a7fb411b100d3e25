"""Searches for an order of events under which the engine harms a request or loses a cell.

The generator, scheduler, cache, drafter, encoder and saved prompts are the real ones, on a simulated model.
"""

import random
from collections import Counter
from dataclasses import dataclass, field, replace
from types import SimpleNamespace

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    precondition,
    rule,
    run_state_machine_as_test,
)

from ollama_native.engine.cache import PrefixCache
from ollama_native.engine.checkpoints import Checkpoints
from ollama_native.engine.drafting.drafter import Drafter
from ollama_native.engine.drafting.model import DraftModel
from ollama_native.engine.encoder import Encoder
from ollama_native.engine.generation import Generation, Task
from ollama_native.engine.generator import Generator
from ollama_native.engine.guide import Vocabulary
from ollama_native.engine.loop import BatchError
from ollama_native.engine.saved.blocks import Blocks
from ollama_native.engine.sequence import Sequence
from ollama_native.errors import Error
from ollama_native.events import Done, Failed, Text
from ollama_native.options import Options
from tests.engine.fakes import BLOCK, Disk, image
from tests.engine.simulation import END, WORDS, Context, InjectedError, Rows, Sampler, World, next_token

VOCABULARY = Vocabulary(lambda token: b"%c" % (ord("a") + token), {END})
MISHAPS = ("model", "draft model", "encoder", "sampler", "checkpoint", "rewind", "import", "state", "disk")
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


class Engine(RuleBasedStateMachine):
    def __init__(self, seen):
        super().__init__()
        self.world, self.patches = World(), pytest.MonkeyPatch()
        self.world.seen = self.seen = seen
        self.world.install(self.patches)
        self.requests, self.prompts = [], [[]]
        self.steps_without_a_token = 0
        self.generator = None
        self.sound = True
        """No check has failed, whose report another at the end would replace."""

    @initialize(
        num_ctx=st.sampled_from([64, 96, 32]),
        windows=st.sampled_from([1, 1.25, 3]),
        num_batch=st.sampled_from([8, 12, 32]),
        sequences=st.sampled_from([4, 2, 8, 1]),
        kind=st.sampled_from(["lookup", "recurrent", "draft model"]),
        budget=st.sampled_from([3, 1, 8]),
        saves=st.booleans(),
    )
    def load(self, num_ctx, windows, num_batch, sequences, kind, budget, saves):
        """`budget` is that of checkpoints and of encoded tiles."""
        outputs = sequences if kind == "recurrent" else min(sequences + 6, num_batch)
        self.shape = shape = Shape(num_ctx, int(num_ctx * windows), num_batch, sequences, outputs, kind == "recurrent")
        self.budget, self.kind, self.disk = budget, kind, Disk() if saves else None
        self.start()

    def start(self):
        shape, drafter, small = self.shape, None, None
        self.context = Context(self.world, shape)
        self.cache = PrefixCache(self.context, Checkpoints(self.budget) if shape.recurrent else None)
        self.caches = [(self.cache, self.context)]
        if self.kind == "draft model":
            context = Context(self.world, replace(shape, cells=shape.num_ctx), "draft model")
            small = DraftModel(SimpleNamespace(n_vocab=128, n_ctx_train=shape.num_ctx), context, 128)
            self.caches.append((small._cache, context))
        if not shape.recurrent:
            drafter = Drafter(shape.num_ctx, shape.outputs, VOCABULARY.piece, small)
        saved = Blocks(self.context, self.disk, b"key", BLOCK, shape.recurrent) if self.disk else None
        encoder = Encoder(self.world, self.budget)
        self.generator = Generator(self.context, shape.num_ctx, self.cache, drafter, saved, encoder)

    @rule(seed=st.integers(0, 2**16), count=st.integers(1, 4), steps=st.integers(0, 12))
    def join(self, seed, count, steps):
        dice = random.Random(seed)
        for _ in range(count):
            self.submit(self.prompt(dice), dice.choice([1, 3, 12, 40]), dice.choice([0, 4, 20, 1000]))
        self.advance(steps)

    def prompt(self, dice):
        """It goes on from an earlier prompt, or parts from it, or follows its reply."""
        parts = dice.choice(self.prompts[-4:] if dice.random() < 0.7 else self.prompts).copy()
        if dice.random() < 0.5:
            del parts[dice.randint(0, len(parts)) :]
        while not parts or dice.random() < 0.55:
            # An image lacks its first token where that has merged with the text before it.
            shown = dice.choice(IMAGES).tokens[dice.random() < 0.2 :]
            words = [dice.randint(1, WORDS) for _ in range(dice.choice([1, 3, 9, 18, 30]))]
            parts.append(shown if dice.random() < 0.2 else words)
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

    @precondition(lambda self: self.requests)
    @rule(steps=st.integers(1, 60), prefill_tokens=st.sampled_from([1000, 1, 5, 16]))
    def run(self, steps, prefill_tokens):
        self.world.prefill_tokens = prefill_tokens
        self.advance(steps)

    @precondition(lambda self: self.requests)
    @rule(index=st.integers(0, 7), during_decode=st.booleans())
    def cancel(self, index, during_decode):
        """It comes from another thread, so at any time."""
        request = self.requests[index % len(self.requests)]

        def cancel():
            if not request.job.ended:
                self.seen["cancel"] += 1
                request.events_at_cancel = len(request.events)
            request.job.cancel()

        self.world.during_decode.append(cancel) if during_decode else cancel()
        self.advance(1)

    @rule(mishap=st.sampled_from(MISHAPS))
    def arrange(self, mishap):
        self.world.mishaps.add(mishap)

    @rule()
    def evict(self):
        self.seen["eviction"] += self.cache.evict()

    @precondition(lambda self: self.disk and self.disk.blocks)
    @rule(lost=st.sampled_from([None, 0, 1, 5]))
    def reload(self, lost):
        """Only the disk is left, and perhaps not all of it."""
        self.finish()
        if lost is not None:
            del self.disk.blocks[list(self.disk.blocks)[lost % len(self.disk.blocks)]]
        self.start()

    def advance(self, steps):
        self.sound = False
        for _ in range(steps):
            if self.generator.jobs():
                self.step()
                self.check_cells()
                self.requests = [request for request in self.requests if not self.check_reply(request)]
        self.sound = True

    def step(self):
        scheduler = self.generator._scheduler
        running, replied = set(scheduler._running), sum(len(request.job.reply) for request in self.requests)
        failed_samples = self.seen["failed sampler"]
        self.world.run_errand()
        try:
            self.generator.step()
        except BatchError as error:
            if not isinstance(error.__cause__, InjectedError):
                raise error.__cause__ from None
            for request in self.requests:
                request.lost = request.job in error.jobs
                if request.lost:
                    request.job.emit(Failed(Error(str(error))))
        failed = [each for each in self.requests if not each.lost and each.events and type(each.events[-1]) is Failed]
        assert len(failed) == self.seen["failed sampler"] - failed_samples, "a request failed for no reason"
        self.seen["preemption"] += bool(running.intersection(scheduler._waiting))
        self.seen["follower"] += bool(scheduler._following)
        moved = replied < sum(len(request.job.reply) for request in self.requests)
        self.steps_without_a_token = 0 if moved else self.steps_without_a_token + 1
        assert self.steps_without_a_token < MOST_STEPS_WITHOUT_A_TOKEN, "the engine makes no progress"

    def check_cells(self):
        running = self.generator._scheduler._running
        assert sorted(slot.id for slot in running.values()) == sorted(slot.id for slot in self.cache._busy)
        for sequence, slot in running.items():
            assert slot.tokens == sequence.tokens[: len(slot.tokens)]
        for cache, context in self.caches:
            if context.name == "draft model" and not self.generator._drafter._model:
                continue  # It has failed, and is not used again.
            slots = cache._idle + cache._busy
            assert sorted(slot.id for slot in slots) == list(range(context.n_seq))
            for slot in slots:
                held = context.held(slot.id)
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
        while self.cache.evict():
            pass
        assert not self.context.cells, "cells were leaked"

    def teardown(self):
        try:
            if self.generator and self.sound:
                self.finish()
        finally:
            self.patches.undo()


SITUATIONS = {
    *("reply", "cancel", "eviction", "shift", "image", "full model", "preemption", "shared cell", "follower"),
    *("right guess", "guess of a draft model", "rewind", "import", "failed model", "failed sampler"),
}
RARE_SITUATIONS = {"full draft model", "import of a state", *(f"failed {mishap}" for mishap in MISHAPS)}


@pytest.mark.parametrize(
    ("examples", "situations"),
    [
        pytest.param(80, SITUATIONS, id="quick"),
        pytest.param(2500, SITUATIONS | RARE_SITUATIONS, id="long", marks=pytest.mark.exhaustive),
    ],
)
def test_no_order_of_events_harms_a_request_or_loses_a_cell(examples, situations):
    seen = Counter()
    run_state_machine_as_test(lambda: Engine(seen), settings=settings(max_examples=examples, stateful_step_count=40))
    print(dict(seen))
    assert {situation for situation in situations if not seen[situation]} == set()
