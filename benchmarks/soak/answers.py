"""Whether one reply is right."""

import json
from dataclasses import replace

import numpy as np
from jsonschema import Draft202012Validator  # type: ignore[import-untyped]

from benchmarks.soak.dialects import TOOL
from benchmarks.soak.record import Case, Json, Reply

VECTOR_TOLERANCE = 1e-6
"""Of a value in a vector of unit length. The dialects write a 32-bit float with different numbers of digits."""


def flaw(case: Case, status: int, reply: Reply, alone: Reply | None, *, left: bool = False) -> str | None:
    """`alone` is the answer with no other client, if the case was asked so. With `left`, the reply may be a part.

    An error of the server's own is no flaw here: whether a fault explains it is known only once the run is over.
    """
    if status >= 500 or not status:
        return None
    if wanted := case.refusal:
        refused = status == wanted.status and wanted.words in (reply.error or "")
        return None if refused else f"expected {wanted}, got {status}: {reply.error}"
    if status != 200:
        return f"refused with {status}: {reply.error}"
    if not reply.finished:
        if not left and reply.error is None:
            return "the reply broke off without an error"
        return f"{reply.text!r} is not the start of {alone.text!r}" if alone and not _starts(alone, reply) else None
    return _invalid(case, reply) or (_difference(reply, alone) if alone else None)


def _starts(whole: Reply, part: Reply) -> bool:
    return whole.text.startswith(part.text)


def _difference(reply: Reply, alone: Reply) -> str | None:
    if (found := replace(reply, vectors=[])) != (wanted := replace(alone, vectors=[])):
        return f"got {found}, but alone {wanted}"
    if np.shape(reply.vectors) != np.shape(alone.vectors):
        return f"got vectors of shape {np.shape(reply.vectors)}, but alone {np.shape(alone.vectors)}"
    distance = np.abs(np.array(reply.vectors, float) - alone.vectors).max(initial=0)
    return None if distance <= VECTOR_TOLERANCE else f"a vector is {distance:.2g} from the one that it had alone"


def _invalid(case: Case, reply: Reply) -> str | None:
    if len(reply.vectors) != len(case.texts):
        return f"{len(reply.vectors)} vectors for {len(case.texts)} texts"
    if case.tool:
        if [call["name"] for call in reply.calls] != [TOOL]:
            return f"expected one call of {TOOL}, got {reply}"
        return _breach(reply.calls[0]["arguments"], case.tool)
    if case.schema:
        try:
            return _breach(json.loads(reply.text), case.schema)
        except ValueError:
            return f"{reply.text!r} is not JSON"
    return None


def _breach(value: object, schema: Json) -> str | None:
    error = next(Draft202012Validator(schema).iter_errors(value), None)
    return error and f"{value} breaks its schema: {error.message}"
