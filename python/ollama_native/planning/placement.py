"""Shares a model out between GPUs and the CPU. Plain data goes in and comes out."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from ollama_native.estimate import Claims, Need
from ollama_native.planning.gpus import Gpu

RESERVE_BYTES = 512 * 2**20
"""Left free on each GPU for what a back end allocates as it runs, which no dry run sees."""
_FEWEST_LAYERS = 2
"""The output alone is not worth a GPU's buffers."""
_MOST_LAYERS = 2**16
_HALVINGS = 40
_LAYER = re.compile(r"(?:enc\.)?blk\.(\d+)\.(ffn_(?:up|down|gate|gate_up)_(?:ch)?exps)?")


@dataclass(frozen=True)
class Placement:
    """By default all is on the CPU. The output counts as the last layer."""

    gpus: tuple[tuple[str, int], ...] = ()
    """Each one's name and number of layers, in the order of the layers."""
    cpu_layers: int = 0
    """How many come before those, if there are GPUs."""
    cpu_experts: int = 0
    """The experts of so many layers, from the first on, stay on the CPU."""
    projector: str | None = None
    """The GPU of the image encoder."""
    draft: str | None = None

    @property
    def has_cpu_weights(self) -> bool:
        return not self.gpus or bool(self.cpu_layers or self.cpu_experts)


def all_on(gpu: str) -> Placement:
    """For a model whose layers are not yet counted."""
    return Placement(((gpu, _MOST_LAYERS),))


@dataclass(frozen=True)
class Demand:
    """The bytes that each part of a model takes on a GPU."""

    layers: tuple[int, ...]
    """With their cache, and without their experts."""
    experts: tuple[int, ...]
    """One for each layer."""
    working: int
    """On each GPU that has a layer."""
    projector: int = 0
    draft: int = 0

    @classmethod
    def of(cls, whole: Need, count: int, tensor_bytes: Mapping[str, int]) -> "Demand":
        """From what all `count` layers take on one GPU. It does not know which of them have a larger cache."""
        layers, experts = [0] * count, [0] * count
        for name, size in tensor_bytes.items():
            if (match := _LAYER.match(name)) and int(match[1]) < count - 1:
                (experts if match[2] else layers)[int(match[1])] += size
        output = max(0, whole.weights - sum(layers) - sum(experts))
        cache = whole.cache // max(1, count - 1)
        return cls((*(size + cache for size in layers[:-1]), output), tuple(experts), whole.working)

    def costs(self, cpu_layers: int, cpu_experts: int) -> list[int]:
        return [self.layers[i] + self.experts[i] * (i >= cpu_experts) for i in range(cpu_layers, len(self.layers))]

    def by_gpu(self, placement: Placement) -> Counter[str]:
        costs, taken = self.costs(placement.cpu_layers, placement.cpu_experts), Counter[str]()
        for name, count in placement.gpus:
            taken[name], costs = self.working + sum(costs[:count]), costs[count:]
        for host, size in (placement.projector, self.projector), (placement.draft, self.draft):
            if host:
                taken[host] += size
        return taken


@dataclass(frozen=True)
class Choice:
    placement: Placement
    room: Mapping[str, int]
    """What each GPU could give it."""
    reserve_bytes: int = RESERVE_BYTES
    is_cramped: bool = False
    """Whether more room would have given a better one."""
    fits: bool = True
    """Only a number of layers that was demanded may not."""


@dataclass(frozen=True)
class _Step:
    """How much goes to GPUs, whichever they are."""

    cpu_layers: int
    cpu_experts: int = 0
    projector: bool = False
    draft: bool = False


def choose(
    demand: Demand, gpus: Sequence[Gpu], *, layers: int | None = None, spread: bool = False, others: Claims = ()
) -> Choice:
    """The most that fits, on the fewest GPUs unless it is to be `spread`. `layers`, if given, must all be on GPUs.

    It counts on the memory of as few of the `others`, from the front, as let all of it fit, or else on that of all.
    """
    steps = list(_steps(demand, layers))
    for count in range(len(others) + 1):
        room = _room(gpus, others[:count], RESERVE_BYTES)
        if placement := _first_fit(demand, steps[:1], _groups(gpus, room, spread), room):
            return Choice(placement, room)
    # Who names a number of layers wants the last byte.
    reserve = RESERVE_BYTES if layers is None else 0
    room = _room(gpus, others, reserve)
    groups = _groups(gpus, room, spread)
    placement = _first_fit(demand, steps, groups, room)
    if placement or layers is None or not groups:
        return Choice(placement or Placement(), room, reserve, is_cramped=True)
    largest = max(groups, key=lambda group: sum(room[name] for name in group))
    placement = _deal(demand, steps[-1], {name: max(1, room[name]) for name in largest})
    return Choice(placement, room, reserve, is_cramped=True, fits=False)


def _room(gpus: Sequence[Gpu], leaving: Claims, reserve: int) -> dict[str, int]:
    # Some drivers count only this process's memory as taken, and then nothing comes back.
    return {
        gpu.name: min(gpu.total_bytes, gpu.free_bytes + sum(claim.get(gpu.name, 0) for claim in leaving)) - reserve
        for gpu in gpus
    }


def _steps(demand: Demand, layers: int | None) -> Iterator[_Step]:
    """The best first. What leaves the GPUs first is what a token needs least: an expert serves only some tokens."""
    count = len(demand.layers)
    first = 0 if layers is None else max(0, count - layers)
    for projector in dict.fromkeys([demand.projector > 0, False]):
        for draft in dict.fromkeys([demand.draft > 0, False]):
            yield _Step(first, 0, projector, draft)
    cpu_experts = 0
    for index in range(first, count):
        if demand.experts[index]:
            yield _Step(first, cpu_experts := index + 1)
    if layers is None:
        for cpu_layers in range(1, count - _FEWEST_LAYERS + 1):
            yield _Step(cpu_layers, cpu_experts if cpu_experts > cpu_layers else 0)


def _groups(gpus: Sequence[Gpu], room: Mapping[str, int], spread: bool) -> list[list[str]]:
    """The sets of GPUs that may share a model, the best first. Each has one back end, and its roomiest GPU first."""

    def kind(gpu: Gpu) -> tuple[bool, str]:
        return gpu.is_integrated, gpu.backend

    ranked = []
    for (is_integrated, _), alike in groupby(sorted(gpus, key=lambda gpu: (kind(gpu), -room[gpu.name])), kind):
        names = [gpu.name for gpu in alike]
        for size in range(1, len(names) + 1):
            rank = is_integrated, -size if spread else size, -sum(room[name] for name in names[:size])
            ranked.append((rank, names[:size]))
    return [group for _, group in sorted(ranked)]


def _first_fit(
    demand: Demand, steps: Iterable[_Step], groups: Sequence[Sequence[str]], room: Mapping[str, int]
) -> Placement | None:
    for step in steps:
        costs = demand.costs(step.cpu_layers, step.cpu_experts)
        extra = demand.projector * step.projector + demand.draft * step.draft
        for group in groups:
            for host in [name for name in group if room[name] >= extra] if extra else [None]:
                left = {name: room[name] - demand.working - extra * (name == host) for name in group}
                if sum(_fill(costs, left.values())) == len(costs):
                    projector, draft = (host if is_there else None for is_there in (step.projector, step.draft))
                    return replace(_deal(demand, step, left), projector=projector, draft=draft)
    return None


def _fill(costs: Sequence[int], rooms: Iterable[float]) -> list[int]:
    """How many layers each room takes, from the last layer backwards."""
    counts, end = [], len(costs)
    for room in rooms:
        start = end
        while start and costs[start - 1] <= room:
            start -= 1
            room -= costs[start]
        counts.append(end - start)
        end = start
    return counts


def _deal(demand: Demand, step: _Step, room: Mapping[str, int]) -> Placement:
    """Fills each GPU to the same share of its room, the least with which all layers find a place."""
    costs = demand.costs(step.cpu_layers, step.cpu_experts)

    def counts(share: float) -> list[int]:
        return _fill(costs, (size * share if size >= 0 else size for size in room.values()))

    low, high = 0.0, 1.0
    while sum(counts(high)) < len(costs):
        low, high = high, 2 * high
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        low, high = (middle, high) if sum(counts(middle)) < len(costs) else (low, middle)
    shares = [(name, count) for name, count in zip(room, counts(high), strict=True) if count]
    return Placement(tuple(reversed(shares)), step.cpu_layers, step.cpu_experts)
