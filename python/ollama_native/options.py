"""Ollama's `options`: their names, types, ranges and defaults.

Options travel as plain mappings, so that a request's keys can override a Modelfile's one by one.
`check` validates a mapping where it enters; `Options.of` and `LoadOptions.of` merge checked mappings.
"""

import difflib
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from numbers import Real
from typing import Any, TypeVar

from ollama_native import limits
from ollama_native.errors import InvalidRequestError

_Group = TypeVar("_Group", bound="_Merged")


@dataclass(frozen=True)
class _Merged:
    @classmethod
    def of(cls: type[_Group], *layers: Mapping[str, Any]) -> _Group:
        """Take this class's keys from checked mappings. Later layers win."""
        names = {option.name for option in fields(cls)}
        return cls(**{key: value for layer in layers for key, value in layer.items() if key in names})


@dataclass(frozen=True)
class Options(_Merged):
    """What may differ from one request to the next."""

    temperature: float = 0.8
    top_k: int = 40
    top_p: float = 0.9
    min_p: float = 0.0
    typical_p: float = 1.0
    mirostat: int = 0
    mirostat_tau: float = 5.0
    mirostat_eta: float = 0.1
    seed: int = -1
    logit_bias: Mapping[int, float] = field(default_factory=dict)
    repeat_penalty: float = 1.0
    repeat_last_n: int = 64
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    num_predict: int = -1
    num_keep: int = 4
    stop: tuple[str, ...] = ()
    draft_num_predict: int = -1


@dataclass(frozen=True)
class LoadOptions(_Merged):
    """What is fixed while a model is loaded. Automatic is -1 for the GPU options and 0 for the others."""

    num_ctx: int = 0
    num_batch: int = 0
    num_thread: int = 0
    num_gpu: int = -1
    main_gpu: int = -1
    use_mmap: bool = True
    draft_model: str = ""


DEFAULTS: Mapping[str, Any] = {**vars(Options()), **vars(LoadOptions())}
"""Every option. The type of its default is the type that it takes."""

_INT32 = 2**31 - 1
_FLOAT32 = 3.4e38
_RANGES: Mapping[str, tuple[float, float]] = {
    "temperature": (0, _FLOAT32),
    "top_p": (0, 1),
    "min_p": (0, 1),
    "typical_p": (0, 1),
    "mirostat": (0, 2),
    "mirostat_tau": (0, _FLOAT32),
    "mirostat_eta": (0, _FLOAT32),
    "seed": (-(2**63), 2**64 - 1),
    "repeat_penalty": (0, _FLOAT32),
    "repeat_last_n": (-1, _INT32),
    "num_keep": (-1, _INT32),
    "draft_num_predict": (-1, _INT32),
    "num_ctx": (0, _INT32),
    "num_batch": (0, _INT32),
    "num_thread": (0, 512),
    "num_gpu": (-1, _INT32),
    "main_gpu": (-1, _INT32),
}


def check(options: Mapping[str, Any] | None, *, strict: bool = False) -> dict[str, Any]:
    """Return `options` with each value in its proper type, or raise `InvalidRequestError`.

    `None` means unset. Unknown keys are dropped, as Ollama drops them, unless `strict` refuses them.
    """
    checked = {}
    for name, value in (options or {}).items():
        if name not in DEFAULTS:
            if strict:
                close = difflib.get_close_matches(str(name), DEFAULTS, n=1)
                hint = f"did you mean {close[0]}?" if close else f"the options are {', '.join(DEFAULTS)}"
                raise InvalidRequestError(f'unknown option "{name}"; {hint}')
        elif value is not None:
            checked[name] = _value(name, value)
    return checked


def within_ranges(options: Mapping[str, Any]) -> dict[str, Any]:
    """Each number at the nearest value that we take. Ollama stores any, and the model must still run."""
    nearest = dict(options)
    for name, (low, high) in _RANGES.items():
        if isinstance(value := options.get(name), int | float) and not isinstance(value, bool):
            nearest[name] = min(max(value, low), high)
    return nearest


def _value(name: str, value: Any) -> Any:
    kind = type(DEFAULTS[name])
    if kind is tuple:
        return _strings(name, value)
    if kind is dict:
        return _biases(name, value)
    if kind is str:
        text = os.fspath(value) if isinstance(value, os.PathLike) else value
        if not isinstance(text, str):
            raise _wrong(name, "of type string", value)
        return text
    if kind is bool:
        if not isinstance(value, bool):
            raise _wrong(name, "of type boolean", value)
        return value
    if isinstance(value, bool) or not isinstance(value, Real):
        raise _wrong(name, "of type integer" if kind is int else "of type float32", value)
    widest = _INT32 if kind is int else _FLOAT32
    low, high = _RANGES.get(name, (-widest, widest))
    number: Any = value
    if not low <= number <= high:  # also true of NaN
        limit = f"at least {low}" if number < low and high == widest else f"between {low} and {high}"
        raise _wrong(name, limit, value)
    return kind(value)


def _strings(name: str, value: Any) -> tuple[str, ...]:
    items = [value] if isinstance(value, str) else value
    if not isinstance(items, list | tuple) or not all(isinstance(item, str) for item in items):
        raise _wrong(name, "an array of strings", value)
    most, longest = limits.STOPS.value(), limits.STOP_LENGTH.value()
    if len(items) > most or any(len(item) > longest for item in items):
        passed = limits.STOPS if len(items) > most else limits.STOP_LENGTH
        raise InvalidRequestError(
            f'option "{name}" must be at most {most} strings of at most {longest} characters; {passed.advice}'
        )
    return tuple(item for item in items if item)


def _biases(name: str, value: Any) -> dict[int, float]:
    wrong = _wrong(name, "a map from token ids to numbers", value)
    try:
        biases = {int(token): float(bias) for token, bias in value.items()}
    except (AttributeError, TypeError, ValueError, OverflowError):
        raise wrong from None
    # Minus infinity bans a token.
    if not all(0 <= token <= _INT32 and (abs(b) <= _FLOAT32 or b == -math.inf) for token, b in biases.items()):
        raise wrong
    return biases


def _wrong(name: str, expected: str, value: Any) -> InvalidRequestError:
    return InvalidRequestError(f'option "{name}" must be {expected}, not {value!r:.60}')
