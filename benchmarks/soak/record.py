"""What happened in a run, as plain data. Times are readings of `time.monotonic`."""

from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

Json: TypeAlias = dict[str, Any]
Manner: TypeAlias = Literal["reads", "stalls", "leaves"]
"""A client that stalls reads the rest of its reply later. One that leaves closes its connection."""


class SoakError(Exception):
    """The run could not be set up, so there is nothing to judge."""


@dataclass(frozen=True)
class Refusal:
    status: int
    words: str
    """The message must contain these."""


@dataclass(frozen=True, eq=False)
class Case:
    """One question, which every dialect in `dialects` can ask and must answer alike."""

    kind: str
    model: str
    dialects: tuple[str, ...]
    prompt: str = ""
    system: str = ""
    limit: int = 8
    seed: int | None = None
    """None is greedy."""
    image: bytes = b""
    schema: Json | None = None
    tool: Json | None = None
    """The parameters of a tool that must be called."""
    texts: tuple[str, ...] = ()
    """To embed."""
    extra: Json = field(default_factory=dict)
    """More fields of the body."""
    mangled: bool = False
    """The body lacks its last byte."""
    refusal: Refusal | None = None


@dataclass
class Reply:
    """The same for every dialect, streamed or not."""

    text: str = ""
    calls: list[Json] = field(default_factory=list)
    vectors: list[list[float]] = field(default_factory=list)
    prompt_tokens: int = 0
    generated_tokens: int = 0
    cut_short: bool = False
    """It met its limit of tokens."""
    finished: bool = False
    """The dialect's last chunk came."""
    error: str | None = None


@dataclass
class Exchange:
    """One request, from the client's side."""

    kind: str
    model: str
    dialect: str
    stream: bool
    manner: Manner
    sent_at: float
    ended_at: float = 0.0
    status: int = 0
    """0 if the client left before there was one."""
    error: str | None = None
    """What the server said, in the dialect's shape, in place of a reply or at the end of a stream."""
    flaw: str | None = None
    """What is wrong with it, whatever faults there were."""


@dataclass(frozen=True)
class Fault:
    signal: Literal["SIGKILL", "SIGSTOP"]
    model: str
    pid: int
    at: float


@dataclass(frozen=True)
class Sample:
    at: float
    resident_bytes: int
    descriptors: int
    threads: int


@dataclass
class Life:
    """Of one process."""

    pid: int
    began_at: float
    ended_at: float | None = None
    model: str | None = None
    """Known once a worker has been seen to read its weights."""
    listed: bool = False
    """`/api/ps` has shown its model."""
    samples: list[Sample] = field(default_factory=list)


@dataclass
class Ending:
    """The server's state once all clients have gone."""

    listed: list[str]
    workers: list[str | None]
    """The model of each living child."""
    idle_descriptors: tuple[int, int]
    """With no model loaded, before the run and after it."""
    status: int | None
    """Of the server, after SIGTERM. None if it did not exit."""
    survivors: list[int]
    log: str


@dataclass
class Record:
    began_at: float
    ended_at: float
    """When the clients stopped sending."""
    exchanges: list[Exchange]
    faults: list[Fault]
    server: Life
    workers: list[Life]
    ending: Ending

    @property
    def evicted(self) -> list[Life]:
        """No keep-alive runs out and no option changes, so a worker that no fault ended was unloaded for its room."""
        harmed = {fault.pid for fault in self.faults}
        return [
            life
            for life in self.workers
            if life.listed and life.pid not in harmed and self.began_at < (life.ended_at or 0) < self.ended_at
        ]
