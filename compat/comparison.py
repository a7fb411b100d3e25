"""Compares two replies value by value. Whatever differs must be expected, and whatever is expected must differ.

A reply is flattened to paths such as `status`, `header.vary` and `body.details.family`. The items of a stream are
`body.0`, `body.1` and so on, and its last is `body.last`. The only leeway is in the three tables below, in
a completion's random id, and in `modified_at`, which is compared to the second.
"""

import json
import re
from dataclasses import dataclass
from datetime import datetime
from fnmatch import fnmatchcase

import pytest

from compat.sides import Side

ABSENT = "<absent>"
POSITIVE = "<positive integer>"
TIME = "<RFC 3339 time>"

UNCOMPARED_HEADERS = {"date", "content-length", "transfer-encoding", "connection"}
UNCOMPARED_HEADERS |= {"x-request-id", "request-id", "access-control-expose-headers"}  # Ollama has no request ids.
"""The clock, and framing that clients do not see."""

MEASURED = ["*_duration", "*.created_at", "*.created", "*.expires_at", "*.peak_memory"]
"""Only their form is compared."""

TOLERANCES = {"*.logprob": 0.25, "body.embedding.*": 0.02, "*.embedding.*": 0.002, "*.embeddings.*": 0.002}
"""The two sides' kernels round differently. `/api/embeddings` comes first, as its vectors are not of unit length."""


@dataclass(frozen=True)
class Sometimes:
    """Our side of a difference that depends on earlier requests, so that it need not occur."""

    kind: type


@dataclass(frozen=True)
class Otherwise:
    """We answer with another status, so the bodies are of different kinds. Ours holds `text`."""

    status: int
    text: str


def observe(response):
    headers = {name: value for name, value in response.headers.items() if name not in UNCOMPARED_HEADERS}
    return flatten({"status": response.status_code, "header": headers, "body": _body(response)})


def _body(response):
    kind, text = response.headers.get("content-type", "").partition(";")[0], response.content.decode()
    if text and kind == "application/json":
        return json.loads(text)
    if kind == "application/x-ndjson":
        return numbered([json.loads(line) for line in text.removesuffix("\n").split("\n")])
    if kind == "text/event-stream":
        events = [re.fullmatch("data: (.*)", event)[1] for event in text.removesuffix("\n\n").split("\n\n")]
        return numbered([event if event == "[DONE]" else json.loads(event) for event in events])
    return text


def numbered(items):
    return {**dict(enumerate(items[:-1])), "last": items[-1]}


def flatten(value, path=""):
    if not (value and isinstance(value, dict | list)):
        return {path: _comparable(path, value)}
    flat = {}
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        flat |= flatten(item, f"{path}.{key}" if path else str(key))
    return flat


def _form(value):
    if type(value) is int and value > 0:
        return POSITIVE
    if isinstance(value, str) and re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d{1,9})?(Z|[+-]\d\d:\d\d)", value):
        return TIME
    return value


def _comparable(path, value):
    if any(fnmatchcase(path, pattern) for pattern in MEASURED):
        return _form(value)
    if path.endswith(".modified_at") and _form(value) == TIME:
        return parse_time(value)
    return re.sub(r"\A((chat)?cmpl-)\w+\Z", r"\1<id>", value) if isinstance(value, str) else value


def parse_time(text):
    """Python 3.10 reads neither `Z` nor nanoseconds."""
    return datetime.fromisoformat(re.sub(r"\.\d+", "", text).replace("Z", "+00:00"))


def _agree(path, theirs, ours):
    if {type(theirs), type(ours)} <= {int, float}:
        return abs(theirs - ours) <= next((gap for key, gap in TOLERANCES.items() if fnmatchcase(path, key)), 0)
    return type(theirs) is type(ours) and theirs == ours


def _fits(expected, found):
    """A type stands for any value of it, `...` for any value at all, and `…` within a text for any run of it."""
    if isinstance(expected, Sometimes):
        expected = expected.kind
    if isinstance(expected, type):
        return found != ABSENT and type(found) is expected
    if expected is ...:
        return found != ABSENT
    if isinstance(expected, str) and isinstance(found, str):
        return bool(re.fullmatch(".*".join(map(re.escape, expected.split("…"))), found, re.DOTALL))
    return type(expected) is type(found) and expected == found


def assert_same(theirs, ours, differences=None):
    """`differences` maps paths, in which `*` is a wildcard, to Ollama's value and ours."""
    differences, met, faults = differences or {}, set(), []
    for path in {**theirs, **ours}:
        values = theirs.get(path, ABSENT), ours.get(path, ABSENT)
        if _agree(path, *values):
            continue
        known = {key for key in differences if fnmatchcase(path, key) and all(map(_fits, differences[key], values))}
        met |= known
        if not known:
            faults.append(f"{path}: Ollama has {values[0]!r}, we have {values[1]!r}")
    for key, expected in differences.items():
        if key not in met and not isinstance(expected[1], Sometimes):
            faults.append(f"{key}: the difference {expected} was expected but not found")
    if faults:
        raise AssertionError("\n".join(faults))


@dataclass(frozen=True)
class Ask:
    """A request, the status that Ollama must give it, and how our reply differs."""

    route: str
    body: object = None
    status: int = 200
    differences: dict | Otherwise | None = None
    headers: dict | None = None

    def send(self, side):
        method, _, path = self.route.rpartition(" ")
        content = json.dumps(self.body) if isinstance(self.body, dict) else self.body
        return side.http.request(method or "POST", path, content=content, headers=self.headers)


@dataclass(frozen=True)
class Pair:
    ollama: Side
    native: Side

    def __iter__(self):
        return iter((self.ollama, self.native))

    def check(self, ask):
        theirs, ours = (ask.send(side) for side in self)
        assert theirs.status_code == ask.status, theirs.text
        if isinstance(ask.differences, Otherwise):
            assert ours.status_code == ask.differences.status != ask.status, ours.text
            assert ask.differences.text in ours.text
        else:
            assert_same(observe(theirs), observe(ours), ask.differences)


def table(asks):
    return pytest.mark.parametrize("ask", asks.values(), ids=asks)
