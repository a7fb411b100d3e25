"""Loads the compiled module. Import `core` from here, so that it is set up first."""

import os

from ollama_native import settings
from ollama_native.errors import InvalidRequestError

# Otherwise ggml installs a handler for uncaught C++ exceptions, for the whole process, that starts a debugger.
os.environ.setdefault("GGML_NO_BACKTRACE", "1")

import ollama_native._core as core

__all__ = ["core", "kernels"]

core.set_verbose(settings.debug())


def kernels() -> str:
    """The set of our CPU kernels that is in use, or "off". A setting that names none is an error."""
    active = core.active_kernels()
    wanted = os.environ.get("OLLAMA_NATIVE_KERNELS")
    if wanted and wanted != active:
        choices = " or ".join([*core.kernel_sets(), "off"])
        raise InvalidRequestError(f'OLLAMA_NATIVE_KERNELS is "{wanted}"; on this CPU it can be {choices}')
    return active
