"""What a race found, as plain data."""

from dataclasses import dataclass, field

from benchmarks.race.clients import Counts


@dataclass(frozen=True)
class Row:
    work: str
    model: str
    unit: str
    higher_is_better: bool = True


@dataclass(frozen=True)
class Sample:
    row: Row
    contestant: str
    round: int
    value: float
    counts: tuple[Counts, ...] = ()
    """What the server reported for each request."""
    other_cores: float = 0.0
    """What the rest of the machine used meanwhile."""


@dataclass(frozen=True)
class Failure:
    model: str
    contestant: str
    round: int
    reason: str


@dataclass
class Results:
    cpu: str
    cores: int
    threads: int
    gpu: str
    date: str
    rounds: int
    versions: dict[str, str]
    """By contestant, in the order of the table's columns."""
    baselines: list[str]
    samples: list[Sample] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)
