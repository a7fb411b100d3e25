"""How a call comes by its model."""

from collections.abc import Callable
from typing import Any

from ollama_native.errors import ModelFileError, NotFoundError
from ollama_native.request import ModelSpec
from ollama_native.runtime.leases import Lease


def replacement(refused: Lease[Any], find: Callable[[], ModelSpec]) -> ModelSpec:
    """The model to ask for instead, if it was replaced while the request waited for its load. Else the load's error."""
    error = refused.ready.exception()
    assert error is not None
    if isinstance(error, ModelFileError | NotFoundError) and (spec := find()) != refused.spec:
        return spec
    raise error
