"""What the engine asks of a GPU, counted on a device that works as llama.cpp's back ends do but computes nothing."""

import random
from collections import Counter
from itertools import pairwise
from types import SimpleNamespace

import pytest

from ollama_native.engine import generator as cpu_generator
from ollama_native.engine.cache import PrefixCache
from ollama_native.engine.drafting.drafter import Drafter
from ollama_native.engine.generation import Generation, Task
from ollama_native.engine.generator import Generator
from ollama_native.engine.gpu import generator as gpu_generator
from ollama_native.engine.gpu.generator import GpuGenerator
from ollama_native.engine.gpu.pace import GpuPace
from ollama_native.engine.gpu.passes import least_copied_tokens
from ollama_native.engine.gpu.widths import EvenDrafter
from ollama_native.engine.guide import Vocabulary
from ollama_native.engine.pace import BESIDE_STREAMS_S, Pace
from ollama_native.engine.sequence import Sequence
from ollama_native.events import Done, Text
from ollama_native.options import Options
from tests.engine.simulation import Batch, sample_rows

NUM_CTX = 8192
VOCABULARY = Vocabulary(lambda token: b" %d" % token, set())


class Device:
    """A pass takes 5 ms and a token 0.1 ms more. The first two passes of a shape take half as long again."""

    n_batch = 512

    def __init__(self, layout, n_seq):
        self.lists_cells, self.is_split = layout == "lists", layout == "split"
        self.n_ctx, self.n_seq, self.n_outputs = NUM_CTX * n_seq, n_seq, n_seq + 16
        self.depths, self.shapes, self.log = Counter(), [], []
        self.pairs = self.copies = 0
        self.now_s = 0.0

    def process(self, batch):
        assert len(batch) <= self.n_batch
        assert sum(entry.logits for entry in batch) <= self.n_outputs
        for entry in batch:
            assert entry.position == self.depths[entry.sequence]
            self.depths[entry.sequence] += len(entry.tokens)
        lengths = {entry.sequence: len(entry.tokens) for entry in batch}
        for part in self._split_equally(lengths) if self.is_split else [lengths]:
            tokens, depths = sum(part.values()), [self.depths[sequence] for sequence in part]
            if self.is_split or (self.lists_cells and len(set(part.values())) == 1):
                self.pairs += tokens * max(depths)
            else:
                self.pairs += tokens * (sum(depths) if self.lists_cells else self.depths.total())
            shape = len(part), tokens
            self.now_s += (0.005 + 0.0001 * tokens) * (1 if self.shapes[-2:] == [shape, shape] else 1.5)
            self.shapes.append(shape)
        self.log.append("queued")
        return True

    @staticmethod
    def _split_equally(lengths):
        while lengths:
            ids = []
            for sequence in lengths:
                ids += [sequence] * (not ids or sequence == ids[-1] + 1)
            yield (part := dict.fromkeys(ids, min(lengths[sequence] for sequence in ids)))
            lengths = {key: left for key, length in lengths.items() if (left := length - part.get(key, 0))}

    def wait(self):
        self.log.append("done")

    def remove(self, sequence, start=0):
        self.depths[sequence] = min(self.depths[sequence], start)
        return True

    def copy(self, source, target):
        self.depths[target] = self.depths[source]
        self.copies += 1

    @property
    def changes(self):
        return sum(before != after for before, after in pairwise(self.shapes))


class Bench:
    def __init__(self, monkeypatch, layout, *, as_cpu=False, n_seq=32, drafts=False):
        self.device = device = Device(layout, n_seq)
        for module in (cpu_generator, gpu_generator):
            monkeypatch.setattr(module, "core", SimpleNamespace(Batch=Batch, sample_rows=sample_rows))
        monkeypatch.setattr(cpu_generator, "time", SimpleNamespace(perf_counter=lambda: device.now_s))
        drafter = (Drafter if as_cpu else EvenDrafter)(NUM_CTX, device.n_outputs, VOCABULARY.piece, None)
        cache = PrefixCache(device, None, least_copied_tokens(NUM_CTX) if device.is_split and not as_cpu else 0)
        self.generator = (Generator if as_cpu else GpuGenerator)(device, NUM_CTX, cache, drafter if drafts else None)

    def ask(self, prompt, reply, guide=None):
        def sample(*_):
            self.device.log.append("sampled")
            return reply[len(job.reply)], []

        task = Task(Sequence(list(prompt)), Options(num_predict=len(reply)), 0, guide=guide)
        job = Generation(task, SimpleNamespace(sample=sample), VOCABULARY, NUM_CTX, self.device.log.append)
        self.generator.add(job)
        return job

    def finish(self):
        while self.generator.jobs():
            self.generator.step()
        return self.device


def words(seed, count):
    dice = random.Random(seed)
    return [dice.randrange(1, 50_000) for _ in range(count)]


def edited(passage, seed):
    """It copies a stretch, writes some words of its own, and so on."""
    dice, reply = random.Random(seed), []
    while len(reply) < len(passage):
        reply += passage[len(reply) : len(reply) + dice.randint(5, 60)] + words(dice.random(), dice.randint(1, 12))
    return reply[: len(passage)]


def crowd(bench):
    """Each of 24 clients has a prompt of 1,500 tokens, and most are read beside the replies of others."""
    for client in range(24):
        bench.ask(words(client, 1500), words(-client - 1, 100))
    return bench.finish()


def test_a_prompt_that_is_read_beside_replies_attends_to_its_own_cells(monkeypatch):
    ragged, grouped = (crowd(Bench(monkeypatch, "lists", as_cpu=as_cpu)) for as_cpu in (True, False))
    assert grouped.pairs < ragged.pairs / 6
    assert len(grouped.shapes) < 1.6 * len(ragged.shapes)


def test_short_prompts_share_their_pass_with_replies(monkeypatch):
    bench = Bench(monkeypatch, "lists")
    for client in range(8):
        bench.ask(words(client, 20 + client), words(-client - 1, 20))
        bench.generator.step()
    assert bench.device.shapes == [(1 + client, 20 + 2 * client) for client in range(8)]


def test_a_split_cache_spares_what_a_mask_over_the_pool_costs(monkeypatch):
    masked, split = (crowd(Bench(monkeypatch, layout)) for layout in ("mask", "split"))
    assert split.pairs < masked.pairs / 10
    assert len(split.shapes) < 2 * len(masked.shapes)


@pytest.mark.parametrize(("as_cpu", "passes"), [(True, 8), (False, 1)])
def test_replies_in_scattered_slots_of_a_split_cache_share_a_pass(monkeypatch, as_cpu, passes):
    bench = Bench(monkeypatch, "split", as_cpu=as_cpu)
    jobs = [bench.ask(words(client, 4), words(-client - 1, 20)) for client in range(16)]
    bench.generator.step()
    bench.generator.step()
    for job in jobs[1::2]:
        job.cancel()
    before, idle = len(bench.device.shapes), bench.device.depths[1]
    bench.generator.step()
    assert len(bench.device.shapes) - before == passes
    assert bench.device.depths[1] == idle


@pytest.mark.parametrize(("shared", "copies"), [(10, 0), (200, 1)])
def test_a_split_cache_copies_a_window_only_for_a_long_prefix(monkeypatch, shared, copies):
    bench = Bench(monkeypatch, "split")
    for client in (1, 2):
        bench.ask(words(0, shared) + words(client, 100), [1])
        bench.finish()
    done = bench.device.log[-1]
    assert (bench.device.copies, done.cached_tokens) == (copies, shared * copies)


@pytest.mark.parametrize("clients", [1, 4])
def test_drafts_seldom_change_the_shape_of_a_step_and_still_pay(monkeypatch, clients):
    def run(**kind):
        bench = Bench(monkeypatch, "lists", n_seq=16, **kind)
        passages = [words(client, 2000) for client in range(clients)]
        jobs = [bench.ask(passage, edited(passage, 1 + client)) for client, passage in enumerate(passages)]
        while not all(job.reply for job in jobs):
            bench.generator.step()
        bench.device.now_s, bench.device.shapes = 0.0, []
        device = bench.finish()
        assert [job.reply for job in jobs] == [edited(passage, 1 + client) for client, passage in enumerate(passages)]
        return device

    plain, ragged, even = run(), run(drafts=True, as_cpu=True), run(drafts=True)
    assert even.changes < ragged.changes / 2
    assert even.now_s < min(1.05 * ragged.now_s, plain.now_s / 2)
    assert clients == 1 or even.pairs < ragged.pairs / 2


def test_a_reply_that_cannot_be_guessed_keeps_one_shape(monkeypatch):
    bench = Bench(monkeypatch, "lists", drafts=True)
    bench.ask(words(0, 50), words(1, 1000))
    assert Counter(bench.finish().shapes) == {(1, 50): 1, (1, 1): 999}


def test_text_is_delivered_and_masks_are_made_while_the_device_works(monkeypatch):
    bench = Bench(monkeypatch, "lists")
    log = bench.device.log
    matcher = SimpleNamespace(next_forced=None, mask=lambda: log.append("masked"))
    guide = SimpleNamespace(matcher=matcher, accept=id, may_stop=True, complete=False, forces_the_rest=False)
    bench.ask([1, 2], [7, 8, 9], guide)
    bench.finish()
    assert log[:-1] == [
        *("queued", "masked", "done", "sampled", Text(" 7")),  # A first token does not wait.
        *("queued", "masked", "done", "sampled"),
        *("queued", Text(" 8"), "masked", "done", "sampled", Text(" 9")),  # Nor does a last one.
    ]
    assert isinstance(log[-1], Done)


def chunks(pace, seconds, prompts):
    """The size and time of each, beside streams."""
    found = []
    for length in prompts:
        depth = 0
        while depth < length:
            tokens = min(length - depth, 2048, pace.prefill_tokens(depth, streaming=True))
            found.append((tokens, seconds(tokens)))
            pace.record(tokens, depth, found[-1][1])
            depth += tokens
    return found


@pytest.mark.parametrize(("tokens_per_s", "size"), [(300, 64), (1000, 128), (5000, 1024), (30_000, 2048)])
def test_chunks_are_as_large_as_a_pause_allows(tokens_per_s, size):
    found = chunks(GpuPace(), lambda tokens: 0.005 + tokens / tokens_per_s, [20_000])
    assert Counter(tokens for tokens, _ in found).most_common(1)[0][0] == size
    # The first two tell the fixed part of the time from the rest.
    assert max(elapsed_s for _, elapsed_s in found[2:]) <= BESIDE_STREAMS_S


def test_chunks_do_not_shrink_when_sending_the_weights_outlasts_a_turn():
    def seconds(tokens):
        return 1 + tokens / 2000

    shrinking, growing = (chunks(pace, seconds, [4200] * 4) for pace in (Pace(), GpuPace()))
    assert len(growing) < len(shrinking) / 10
    assert max(elapsed_s for _, elapsed_s in growing) < 3 * seconds(64)


def test_chunks_recover_from_a_first_one_that_compiled_shaders_and_from_a_stall():
    times = iter([60, 0.018, 0.03, 0.06, 20])
    found = chunks(GpuPace(), lambda tokens: next(times, 0.005 + tokens / 10_000), [30_000])
    assert max(tokens for tokens, _ in found[:2]) <= 256
    assert found[5][0] == 64
    assert found[-2][0] == 2048
