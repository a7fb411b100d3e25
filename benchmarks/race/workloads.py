"""What is raced, and on which models. A new workload is one more row of `WORKLOADS`."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from itertools import takewhile
from random import Random
from threading import Event
from typing import ClassVar

from benchmarks.race import judges, prompts, scores
from benchmarks.race.clients import Ask, Client, Counts, Json, Reply
from benchmarks.race.errors import RaceError, UnfitReplyError
from benchmarks.race.prompts import Language, Writer

# Unrelated prompts still share a start-of-text token and, by chance, their first few words.
_CHANCE_TOKENS = 12
_EMBEDDED_PASSAGES = 256


@dataclass(frozen=True)
class Job:
    """The texts of one run, with their lengths in tokens."""

    texts: tuple[str, ...]
    tokens: tuple[int, ...]
    opening: str = ""
    """What all runs of the workload start with, such as a chat template's first lines."""
    opening_tokens: int = 0
    shared_tokens: int = 0
    """What the texts of this run start with, the opening included."""


@dataclass(frozen=True)
class Workload:
    """Requests whose replies all run to their limit."""

    key: str
    title: str
    unit: str
    models: tuple[str, ...]
    """Those that it is raced on by default."""
    write: Callable[[Writer], Sequence[str]]
    score: Callable[[Sequence[Reply]], float]
    new_tokens: int = 1
    clients: int = 1
    stream: bool = False
    greedy: bool = False
    schema: Json | None = field(default=None, hash=False)
    judge: Callable[[Ask, str], None] = judges.anything
    cells: int = 512
    """Enough for its longest prompt and reply."""
    repeats_prompt: bool = False
    """Whether replies quote their prompts, so that n-gram drafts can help."""
    shares_prefix: bool = False
    tokens_per_pass: int = 0
    """For a row of plain prefill or decoding, how many of its tokens one pass over the weights could serve."""

    is_embedding: ClassVar[bool] = False
    higher_is_better: ClassVar[bool] = True

    def jobs(self, language: Language, number: int) -> list[Job]:
        """So many runs, each with new texts. Asking for more leaves the first ones' texts as they are."""
        runs = [tuple(self.write(Writer(language, Random(f"{self.key} {run}"), run))) for run in range(number)]
        opening = _common_start([text for texts in runs for text in texts]) if number > 1 else ""
        jobs = []
        for texts in runs:
            shared = _common_start(texts) if len(texts) > 1 else opening
            tokens = tuple(map(language.count, texts))
            jobs.append(Job(texts, tokens, opening, language.count(opening), language.count(shared)))
        return jobs

    def warm_up(self, client: Client, job: Job) -> None:
        """Leave the opening in the cache of every slot, and a grammar compiled, as on a server in daily use."""
        if job.opening_tokens > _CHANCE_TOKENS:
            asks = [replace(self._ask(job.opening), limit=2)] * self.clients
            with ThreadPoolExecutor(self.clients) as pool:
                list(pool.map(client.complete, asks))

    def send(self, client: Client, job: Job) -> list[Reply]:
        with ThreadPoolExecutor(self.clients) as pool:
            return list(pool.map(client.complete, map(self._ask, job.texts)))

    def check(self, job: Job, replies: Sequence[Reply]) -> None:
        """Raise unless the server did all the work that was set, and no more."""
        for text, sent, reply in zip(job.texts, job.tokens, replies, strict=True):
            # First, because Ollama sends no counts at all when it stops a reply for repeating itself.
            self._check_length(reply.counts.generated)
            _check_prompt(reply.counts, sent, job.shared_tokens)
            self.judge(self._ask(text), reply.text)
        # What the texts share beyond the opening is new, so one of them must have paid for it.
        _check_cache(min(reply.counts.cached for reply in replies), job.opening_tokens)

    def _ask(self, text: str) -> Ask:
        return Ask(text, self.new_tokens, self.stream, self.greedy, self.schema)

    def _check_length(self, generated: int) -> None:
        if generated != self.new_tokens:
            kind = UnfitReplyError if generated < self.new_tokens else RaceError
            raise kind(f"generated {generated} tokens, not {self.new_tokens}")


class Records(Workload):
    """Requests whose replies end by themselves."""

    def _check_length(self, generated: int) -> None:
        if generated >= self.new_tokens:
            raise UnfitReplyError(f"did not finish a record in {self.new_tokens} tokens")


class Interruption(Workload):
    """A stream, and a second prompt that arrives once the stream is flowing."""

    higher_is_better = False

    def send(self, client: Client, job: Job) -> list[Reply]:
        story, long_prompt = job.texts
        flowing = Event()
        with ThreadPoolExecutor(1) as pool:
            stream = pool.submit(client.complete, self._ask(story), flowing.set)
            stream.add_done_callback(lambda _: flowing.set())
            flowing.wait()
            read = client.complete(Ask(long_prompt, 1))
            return [stream.result(), read]

    def check(self, job: Job, replies: Sequence[Reply]) -> None:
        _check_prompt(replies[1].counts, job.tokens[1], job.opening_tokens)


class Embedding(Workload):
    """All texts in one request."""

    is_embedding = True

    def send(self, client: Client, job: Job) -> list[Reply]:
        return [client.embed(job.texts)]

    def check(self, job: Job, replies: Sequence[Reply]) -> None:
        _check_prompt(replies[0].counts, sum(job.tokens), 0)


def _common_start(texts: Sequence[str]) -> str:
    return "".join(
        letters[0] for letters in takewhile(lambda letters: len(set(letters)) == 1, zip(*texts, strict=False))
    )


def _check_prompt(counts: Counts, sent: int, cacheable: int) -> None:
    if counts.prompt != sent:
        raise RaceError(f"counted {counts.prompt} prompt tokens, not {sent}")
    _check_cache(counts.cached, cacheable)


def _check_cache(cached: int, cacheable: int) -> None:
    if cached > cacheable + _CHANCE_TOKENS:
        raise RaceError(f"took {cached} prompt tokens from a cache")


WORKLOADS = (
    Workload(
        "prefill",
        "Prefill, 1,000 tokens",
        "tokens/s",
        ("1.7b-q4", "1.7b-q8", "135m"),
        lambda writer: [writer.filler(1000)],
        scores.prefill_rate,
        cells=1024,
        tokens_per_pass=1000,
    ),
    Workload(
        "prefill-6000",
        "Prefill, 6,000 tokens",
        "tokens/s",
        ("135m",),
        lambda writer: [writer.filler(6000)],
        scores.prefill_rate,
        cells=6144,
        tokens_per_pass=6000,
    ),
    Workload(
        "decode",
        "Decoding free prose, one client",
        "tokens/s",
        ("1.7b-q4", "1.7b-q8", "135m"),
        lambda writer: writer.stories(1),
        scores.stream_rate,
        new_tokens=128,
        stream=True,
        judge=judges.free_prose,
        tokens_per_pass=1,
    ),
    Workload(
        "decode-8",
        "Decoding, eight clients",
        "tokens/s",
        ("1.7b-q4",),
        lambda writer: writer.stories(8),
        scores.total_rate,
        new_tokens=64,
        clients=8,
        judge=judges.free_prose,
        tokens_per_pass=8,
    ),
    Workload(
        "shared-prefix",
        "Eight clients, one new 1,000-token system prompt",
        "requests/min",
        ("1.7b-q4",),
        lambda writer: writer.stories(8, system=writer.filler(1000)),
        scores.replies_a_minute,
        new_tokens=16,
        clients=8,
        cells=1280,
        shares_prefix=True,
    ),
    Workload(
        "correct",
        "Correcting a passage",
        "tokens/s",
        ("1.7b-q4",),
        lambda writer: [writer.correction(136)],
        scores.total_rate,
        new_tokens=128,
        greedy=True,
        judge=judges.correction,
        repeats_prompt=True,
    ),
    Records(
        "json",
        "A five-field JSON record",
        "records/min",
        ("1.7b-q4",),
        lambda writer: writer.records(4),
        scores.replies_a_minute,
        new_tokens=128,
        greedy=True,
        schema=prompts.RECORD_SCHEMA,
        judge=judges.record,
        repeats_prompt=True,
    ),
    Embedding(
        "embed",
        f"Embedding {_EMBEDDED_PASSAGES} passages",
        "passages/s",
        ("minilm",),
        lambda writer: prompts.passages(writer.random, _EMBEDDED_PASSAGES),
        lambda replies: _EMBEDDED_PASSAGES / scores.seconds(replies),
    ),
    Interruption(
        "pause",
        "Longest pause of a stream while 6,000 tokens are read",
        "s",
        ("135m",),
        lambda writer: [*writer.stories(1), writer.filler(6000)],
        scores.longest_pause,
        new_tokens=512,
        clients=2,
        stream=True,
        cells=6144,
    ),
)
