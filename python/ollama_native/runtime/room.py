"""How much memory loaded models hold, and which of them must go for another to fit."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar, runtime_checkable

from ollama_native import settings
from ollama_native.estimate import CPU, Estimate
from ollama_native.events import Host

H = TypeVar("H", bound=Host, covariant=True)


@runtime_checkable
class Separate(Protocol):
    """A host with a process of its own."""

    @property
    def alive(self) -> bool: ...

    def private_bytes(self) -> int: ...


class Tenant(Generic[H]):
    """A loaded model and its claim on memory."""

    def __init__(self, host: H, estimate: Estimate, growth_bytes: int) -> None:
        """`growth_bytes` is what the load added to this process."""
        self.host = host
        self.estimate = estimate
        self._growth_bytes = max(0, growth_bytes)
        self._process = host if isinstance(host, Separate) else None

    @property
    def alive(self) -> bool:
        return self._process is None or self._process.alive

    def taken(self, device: str) -> int:
        """The part of its claim that the device no longer counts as free.

        The rest looks free and is not: mapped weights, and buffers that no request has yet touched.
        """
        claim = self.estimate.on(device)
        if device != CPU:
            return claim
        return min(claim, self._process.private_bytes() if self._process else self._growth_bytes)


@dataclass(frozen=True)
class Allowance:
    """What other models may claim beside a new one. Unloading them does not change it."""

    models: int
    bytes: Mapping[str, int]
    """By device."""

    @classmethod
    def beside(cls, estimate: Estimate, tenants: Sequence[Tenant[Host]]) -> "Allowance":
        """Raises `NotEnoughMemoryError` for a model that would not fit even alone."""
        whole = {
            device: free + sum(tenant.taken(device) for tenant in tenants) for device, free in estimate.free.items()
        }
        estimate.check(whole)
        # Swap lets one model run that otherwise could not. It is no reason to keep others.
        left = {device: max(0, whole[device] - estimate.on(device)) for device in whole if estimate.on(device)}
        return cls(settings.max_loaded_models(gpus=len(whole) - 1) - 1, left)

    def excess(self, tenants: Iterable[Tenant[H]]) -> list[Tenant[H]]:
        """Those that must go, taken from the front. One stays if it holds nothing that is short."""
        staying = list(tenants)
        going = []
        for tenant in staying.copy():
            short = [each for each, left in self.bytes.items() if sum(t.estimate.on(each) for t in staying) > left]
            if len(staying) > self.models or any(map(tenant.estimate.on, short)):
                staying.remove(tenant)
                going.append(tenant)
        return going
