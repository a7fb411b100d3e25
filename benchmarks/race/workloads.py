"""What is raced. A new workload is one more row of `WORKLOADS`."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from random import Random

from benchmarks.race import prompts
from benchmarks.race.clients import Client, Counts, Reply
from benchmarks.race.errors import EndedEarlyError, RaceError
from benchmarks.race.prompts import CountTokens

# Unrelated prompts still share a start-of-text token and, by chance, their first few words.
_MOST_CACHED_TOKENS = 8


@dataclass(frozen=True)
class Job:
    """The texts of one run, with their lengths in tokens."""

    texts: tuple[str, ...]
    tokens: tuple[int, ...]


@dataclass(frozen=True)
class Workload:
    key: str
    title: str
    unit: str
    write: Callable[[Random, CountTokens], Sequence[str]]
    rate: Callable[[Job, Sequence[Reply]], float]
    """Higher is better."""
    new_tokens: int = 0
    """For each text. Without any, the texts are embedded in one request."""
    clients: int = 1
    stream: bool = False
    can_draft: bool = False
    """Whether llama-server also runs it with n-gram drafting."""

    @property
    def is_embedding(self) -> bool:
        return self.new_tokens == 0

    def job(self, seed: str, count: CountTokens) -> Job:
        texts = tuple(self.write(Random(f"{self.key} {seed}"), count))
        return Job(texts, tuple(map(count, texts)))

    def send(self, client: Client, job: Job) -> list[Reply]:
        if self.is_embedding:
            return [client.embed(job.texts)]
        with ThreadPoolExecutor(self.clients) as pool:
            return list(pool.map(lambda text: client.complete(text, self.new_tokens, stream=self.stream), job.texts))

    def check(self, job: Job, reported: Sequence[Counts]) -> None:
        """Raise unless the server did all the work that was set, and no more."""
        for sent, counts in zip([sum(job.tokens)] if self.is_embedding else job.tokens, reported, strict=True):
            # First, because Ollama sends no counts at all when it stops a reply for repeating itself.
            if counts.generated < self.new_tokens:
                raise EndedEarlyError(f"generated {counts.generated} tokens, not {self.new_tokens}")
            if counts.generated > self.new_tokens:
                raise RaceError(f"generated {counts.generated} tokens, not {self.new_tokens}")
            if counts.prompt != sent:
                raise RaceError(f"counted {counts.prompt} prompt tokens, not {sent}")
            if counts.cached > _MOST_CACHED_TOKENS:
                raise RaceError(f"took {counts.cached} prompt tokens from a cache")


def _prompts(tokens: int, number: int = 1) -> Callable[[Random, CountTokens], list[str]]:
    return lambda random, count: [prompts.prompt(random, count, tokens) for _ in range(number)]


def _passages(number: int) -> Callable[[Random, CountTokens], list[str]]:
    return lambda random, _: prompts.passages(random, number)


def _seconds(replies: Sequence[Reply]) -> float:
    return max(reply.ended_at for reply in replies) - min(reply.sent_at for reply in replies)


def prefill_rate(job: Job, replies: Sequence[Reply]) -> float:
    """Prompt tokens over the time from the request to the end of a one-token reply."""
    return sum(job.tokens) / _seconds(replies)


def stream_rate(job: Job, replies: Sequence[Reply]) -> float:
    """The tokens after the first, over the time from the first text to the end. The prompt's time is left out."""
    [reply] = replies
    if reply.first_text_at == reply.ended_at:
        raise RaceError("did not stream its reply")
    return (reply.counts.generated - 1) / (reply.ended_at - reply.first_text_at)


def total_rate(job: Job, replies: Sequence[Reply]) -> float:
    """All new tokens over the time from the first request to the last reply, the short prompts' time included."""
    return sum(reply.counts.generated for reply in replies) / _seconds(replies)


def text_rate(job: Job, replies: Sequence[Reply]) -> float:
    """Texts over the time from the first request to the last reply."""
    return len(job.texts) / _seconds(replies)


WORKLOADS = (
    Workload("prefill", "Prefill, 1,000 tokens", "tokens/s", _prompts(1000), prefill_rate, new_tokens=1),
    Workload("decode", "Decoding, one client", "tokens/s", _prompts(16), stream_rate, 64, stream=True, can_draft=True),
    Workload("decode-8", "Decoding, eight clients", "tokens/s", _prompts(8, 8), total_rate, new_tokens=32, clients=8),
    Workload("embed", "Embedding 256 passages", "passages/s", _passages(256), text_rate),
)


def warm_up_for(workload: Workload) -> Workload:
    """A short run that loads the model, pages in its weights and touches every slot."""
    if workload.is_embedding:
        return Workload("warm-up", "", "", _passages(8), text_rate)
    write = _prompts(max(4, 32 // workload.clients), workload.clients)
    return Workload("warm-up", "", "", write, total_rate, new_tokens=4, clients=workload.clients, stream=True)
