"""What a cluster serves, from the `args` of a Serve config or the command's flags."""

import difflib
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ollama_native import options as all_options
from ollama_native.errors import InvalidRequestError
from ollama_native.store.names import Name
from ollama_native.wire.hosted import local_name

_COUNTS = re.compile(r"(\d{1,6})(?:-(\d{1,6}))?", re.ASCII)


@dataclass(frozen=True)
class Served:
    """One model, and what each of its replicas gets."""

    name: str
    cpus: float
    gpus: float = 0
    fewest: int = 1
    most: int = 1
    options: Mapping[str, Any] = field(default_factory=dict)
    """They override the Modelfile's, and a request's override them."""
    insecure: bool = False

    @classmethod
    def parse(cls, entry: object) -> "Served":
        fields = _fields(entry, "each of models", ("model", "replicas", "cpus", "gpus", "options", "insecure"))
        if not isinstance(name := fields.get("model"), str):
            raise InvalidRequestError(f'each of models needs "model", a name such as qwen3:8b, not {name!r:.60}')
        name = str(Name.parse(local_name(name)))
        try:
            gpus = _amount("gpus", fields.get("gpus", 0))
            if gpus > 1 and gpus % 1:
                raise InvalidRequestError(f"gpus must be whole or less than 1, not {gpus}")
            # Ray's default of one CPU would leave a large machine idle without a word.
            if "cpus" not in fields and not gpus:
                raise InvalidRequestError("give cpus, the number of cores for each replica, or gpus")
            if not isinstance(insecure := fields.get("insecure", False), bool):
                raise InvalidRequestError(f"insecure must be true or false, not {insecure!r:.60}")
            cpus, counts = _amount("cpus", fields.get("cpus", 1)), _counts("replicas", fields.get("replicas", 1))
            return cls(name, cpus, gpus, *counts, _options(fields.get("options", {})), insecure)
        except InvalidRequestError as error:
            raise InvalidRequestError(f"{name}: {error}") from None

    @property
    def deployment(self) -> str:
        """Ray puts this in the names of log files."""
        return re.sub(r"[/:]", "_", self.name)


@dataclass(frozen=True)
class Config:
    models: tuple[Served, ...]
    gateways: int = 1

    @classmethod
    def parse(cls, args: object) -> "Config":
        fields = _fields(args, "args", ("models", "gateways"))
        if not isinstance(entries := fields.get("models"), list | tuple) or not entries:
            raise InvalidRequestError('args needs "models", a list such as [{"model": "qwen3:8b", "cpus": 8}]')
        models = tuple(map(Served.parse, entries))
        seen: dict[str, Served] = {}
        for served in models:
            if (first := seen.setdefault(served.deployment.lower(), served)) is not served:
                raise InvalidRequestError(f"{first.name} and {served.name} would be one deployment; list a model once")
        if type(gateways := fields.get("gateways", 1)) is not int or gateways < 1:
            raise InvalidRequestError(f"gateways must be a whole number from 1, not {gateways!r:.60}")
        return cls(models, gateways)


def name_key(name: str) -> str:
    """The same for all the spellings by which a store would find one model."""
    return str(Name.parse(local_name(name))).lower()


def _fields(value: object, what: str, known: Sequence[str]) -> dict[str, Any]:
    """Without those that are `None`, which means unset."""
    if not isinstance(value, Mapping):
        raise InvalidRequestError(f"{what} must be a mapping with the keys {', '.join(known)}, not {value!r:.60}")
    for key in value:
        if key not in known:
            close = difflib.get_close_matches(str(key), known, n=1)
            hint = f"did you mean {close[0]}?" if close else f"the keys are {', '.join(known)}"
            raise InvalidRequestError(f'unknown key "{key}" in {what}; {hint}')
    return {key: item for key, item in value.items() if item is not None}


def _amount(key: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < math.inf:
        raise InvalidRequestError(f"{key} must be a number from 0, not {value!r:.60}")
    return value


def _counts(key: str, value: object) -> tuple[int, int]:
    if counts := _COUNTS.fullmatch(str(value)):
        fewest, most = int(counts[1]), int(counts[2] or counts[1])
        if max(1, fewest) <= most:
            return fewest, most
    raise InvalidRequestError(f"{key} must be a count such as 2, or a range such as 0-8, not {value!r:.60}")


def _options(value: object) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise InvalidRequestError(f"options must be a mapping such as {{num_ctx: 8192}}, not {value!r:.60}")
    if "num_thread" in value:
        raise InvalidRequestError("a replica has a thread for each of its cpus; set those in place of num_thread")
    return all_options.check(value, strict=True)
