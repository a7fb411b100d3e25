"""Loads the compiled module. Import `core` from here, so that it is set up first."""

import logging
import os
from functools import cache

from ollama_native import settings
from ollama_native.errors import InvalidRequestError

# Otherwise ggml installs a handler for uncaught C++ exceptions, for the whole process, that starts a debugger.
os.environ.setdefault("GGML_NO_BACKTRACE", "1")

import ollama_native._core as core
from ollama_native import backends

__all__ = ["BACKENDS", "core", "kernels", "warn_of_unusable_gpus"]

core.set_verbose(settings.debug())
# All at once, since ggml's list of devices must not grow while another thread reads it.
BACKENDS = backends.load()


def kernels() -> str:
    """The set of our CPU kernels that is in use, or "off". A setting that names none is an error."""
    active = core.active_kernels()
    wanted = os.environ.get("OLLAMA_NATIVE_KERNELS")
    if wanted and wanted != active:
        choices = " or ".join([*core.kernel_sets(), "off"])
        raise InvalidRequestError(f'OLLAMA_NATIVE_KERNELS is "{wanted}"; on this CPU it can be {choices}')
    return active


@cache
def warn_of_unusable_gpus() -> None:
    """Says, once, why an install that has GPU back ends computes on the CPU."""
    gpus = BACKENDS[1:]
    if not any(gpu.devices for gpu in gpus) and (problems := [gpu.problem for gpu in gpus if not gpu.is_turned_off]):
        logging.getLogger(__package__).warning("running on the CPU: %s", ". ".join(problems))
