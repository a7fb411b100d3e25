"""Serves models from several machines, on Ray Serve. Importing this package alone does not need Ray."""

from __future__ import annotations

from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from ollama_native.errors import UnsupportedError

if TYPE_CHECKING:
    from ray.serve import Application

__all__ = ["app"]


def app(args: dict[str, Any]) -> Application:
    """The Serve application for `{"models": [{"model": NAME, "cpus": 8}, ...]}`. A Serve config names this function.

    Raises `InvalidRequestError` for a wrong argument.
    """
    require_ray()
    from ollama_native.cluster.application import build
    from ollama_native.cluster.config import Config

    return build(Config.parse(args))


def require_ray() -> None:
    # Ray may be there without the packages that Serve needs.
    if not all(map(find_spec, ("ray", "fastapi", "grpc"))):
        raise UnsupportedError("a cluster needs Ray Serve; install it with: pip install 'ollama-native[cluster]'")
