"""What a race found, as plain data."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import median

from benchmarks.race.clients import Counts

OURS = "ollama-native"
BASELINE = "llama-server"


@dataclass(frozen=True)
class Row:
    work: str
    model: str
    unit: str
    higher_is_better: bool = True
    weight_bytes: float = 0.0
    """The least that must be read for each token, without drafts. Zero where the row has no such measure."""
    operations: float = 0.0
    """Multiplications and additions with weights for each token."""


@dataclass(frozen=True)
class Sample:
    row: Row
    contestant: str
    round: int
    value: float
    variant: str = ""
    """Names settings that the contestant tried besides its usual ones."""
    counts: tuple[Counts, ...] = ()
    """What the server reported for each request."""
    texts: tuple[str, ...] = ()
    discarded: tuple[str, ...] = ()
    """Why the runs before this one were repeated."""
    other_cores: float = 0.0
    """What the rest of the machine used meanwhile."""


@dataclass(frozen=True)
class Failure:
    model: str
    contestant: str
    round: int
    reason: str


@dataclass(frozen=True)
class Ceilings:
    bytes_per_s: float
    operations_per_s: float
    instructions: str


@dataclass(frozen=True)
class Standing:
    """The samples of one contestant on one row, with one variant of its settings."""

    variant: str
    values: tuple[float, ...]

    @property
    def median(self) -> float:
        return median(self.values)


@dataclass
class Results:
    cpu: str
    cores: int
    threads: int
    gpu: str
    date: str
    versions: dict[str, str]
    """By contestant, in the order of the table's columns."""
    works: list[str]
    """In the order of the table's rows. Any others come after them."""
    ceilings: list[Ceilings] = field(default_factory=list)
    samples: list[Sample] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)

    def standings(self) -> dict[Row, dict[str, list[Standing]]]:
        """For each row and contestant its variants, the best first."""
        values: dict[Row, dict[str, dict[str, list[float]]]] = {}
        for sample in self.samples:
            variants = values.setdefault(sample.row, {}).setdefault(sample.contestant, {})
            variants.setdefault(sample.variant, []).append(sample.value)
        works = list(dict.fromkeys([*self.works, *(row.work for row in values)]))
        return {
            row: {contestant: _ranked(row, variants) for contestant, variants in values[row].items()}
            for row in sorted(values, key=lambda row: works.index(row.work))
        }

    def save(self, path: Path) -> None:
        """Replaces the file in one step, so that an interruption cannot leave half of it."""
        draft = path.with_suffix(".partial")
        draft.write_text(json.dumps(asdict(self), indent=1) + "\n")
        draft.replace(path)

    @classmethod
    def load(cls, path: Path) -> "Results":
        results = json.loads(path.read_text())
        for sample in results["samples"]:
            sample["row"] = Row(**sample["row"])
            sample["counts"] = tuple(Counts(**counts) for counts in sample["counts"])
            sample["texts"], sample["discarded"] = tuple(sample["texts"]), tuple(sample["discarded"])
        for name, kind in ("ceilings", Ceilings), ("samples", Sample), ("failures", Failure):
            results[name] = [kind(**fields) for fields in results[name]]
        return cls(**results)


def _ranked(row: Row, variants: dict[str, list[float]]) -> list[Standing]:
    standings = (Standing(variant, tuple(values)) for variant, values in variants.items())
    return sorted(standings, key=lambda standing: standing.median, reverse=row.higher_is_better)
