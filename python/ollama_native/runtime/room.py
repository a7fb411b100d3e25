"""How much memory loaded models hold, and which of them must go for another to fit."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Generic, Protocol, TypeVar, runtime_checkable

from ollama_native import machine, settings
from ollama_native.errors import WorkerError
from ollama_native.estimate import CPU, Claims, Estimate
from ollama_native.events import Host

H = TypeVar("H", bound=Host, covariant=True)


@runtime_checkable
class Separate(Protocol):
    """A host with a process of its own."""

    @property
    def alive(self) -> bool: ...

    @property
    def crash(self) -> WorkerError | None: ...

    def private_bytes(self) -> int: ...


class Tenant(Generic[H]):
    """A loaded model and its claim on memory."""

    def __init__(self, host: H, estimate: Estimate, before_bytes: int) -> None:
        """Made as the load ends. `before_bytes` is the private memory of this process when it began."""
        self.host = host
        self.estimate = estimate
        self._before_bytes = before_bytes
        self._after_bytes = machine.private_memory()
        self._process = host if isinstance(host, Separate) else None

    @property
    def alive(self) -> bool:
        return self._process is None or self._process.alive

    @property
    def crash(self) -> WorkerError | None:
        return self._process.crash if self._process else None

    def taken(self, device: str) -> tuple[int, int]:
        """The least and the most of its claim that the device no longer counts as free.

        The rest looks free and is not: mapped weights, and cache and buffers that no request has yet touched.
        """
        claim = self.estimate.on(device)
        if device != CPU:
            return claim, claim
        if self._process:
            sizes = [self._process.private_bytes()]
        else:
            # What this process has gained since the load may be the model's, or its owner's.
            sizes = [size - self._before_bytes for size in (self._after_bytes, machine.private_memory())]
        # Whether a process is charged for what a GPU takes of the CPU's memory depends on the driver.
        shared = sum(map(self.estimate.on, self.estimate.shared))
        return min(claim, max(0, min(sizes))), min(claim, max(0, *sizes) + shared)


class Offers:
    """Tells a load that is short of GPU memory what the other models hold, before it settles for the CPU."""

    def __init__(self) -> None:
        self._offered: set[Tenant[Host]] = set()

    def to(self, estimate: Estimate, tenants: Sequence[Tenant[Host]]) -> Claims | None:
        """`None` if the estimate has no use for them, or was made with them in mind."""
        holders = [tenant for tenant in tenants if tenant.estimate.vram_bytes]
        if set(holders) == self._offered or not (estimate.is_cramped or self._offered):
            self._offered = set()
            return None
        self._offered = set(holders)
        return [{gpu: each.estimate.on(gpu) for gpu in each.estimate.needs if gpu != CPU} for each in holders]


@dataclass(frozen=True)
class Allowance:
    """What other models may claim beside a new one. Unloading them does not change it."""

    models: int
    bytes: Mapping[str, int]
    """By device."""
    in_doubt: bool
    """Only unloading the others can show whether it fits."""

    @classmethod
    def beside(cls, estimate: Estimate, tenants: Sequence[Tenant[Host]]) -> "Allowance":
        """Raises `NotEnoughMemoryError` for a model that would not fit even alone."""
        least, most = dict(estimate.free), dict(estimate.free)
        for tenant, device in product(tenants, estimate.free):
            low, high = tenant.taken(device)
            least[device] += low
            most[device] += high
        for gpu, capacity in estimate.capacity.items():
            least[gpu] = most[gpu] = min(most[gpu], capacity)
        estimate.check(most)
        # Swap lets one model run that otherwise could not. It is no reason to keep others.
        left = {device: max(0, least[device] - estimate.on(device)) for device in least if estimate.on(device)}
        in_doubt = least[CPU] < min(estimate.on(CPU), most[CPU])
        # A model that is told to stay on the CPU does not look for GPUs.
        devices = set(least).union(*(tenant.estimate.free for tenant in tenants))
        return cls(settings.max_loaded_models(gpus=len(devices) - 1) - 1, left, in_doubt)

    @classmethod
    def to_look_again(cls, estimate: Estimate, tenants: Sequence[Tenant[Host]]) -> "Allowance | None":
        """Empties the GPUs that the others have left too full for a new process to ask what is free."""
        full = [gpu for gpu in estimate.silent if any(tenant.estimate.on(gpu) for tenant in tenants)]
        return cls(len(tenants), dict.fromkeys(full, 0), in_doubt=False) if full else None

    def excess(self, tenants: Iterable[Tenant[H]]) -> list[Tenant[H]]:
        """Those that must go, taken from the front."""
        staying = list(tenants)
        going = []
        for tenant in staying.copy():
            if self._is_in_the_way(tenant, staying):
                staying.remove(tenant)
                going.append(tenant)
        # A large one further back may have left room for smaller ones that were chosen before it.
        for tenant in going[::-1]:
            if not self._is_in_the_way(tenant, [*staying, tenant]):
                going.remove(tenant)
                staying.append(tenant)
        return going

    def _is_in_the_way(self, tenant: Tenant[Host], among: Sequence[Tenant[Host]]) -> bool:
        """Whether they are too many, or it holds memory of a device on which they claim too much."""
        short = [
            device for device, left in self.bytes.items() if sum(each.estimate.on(device) for each in among) > left
        ]
        return len(among) > self.models or any(map(tenant.estimate.on, short))
