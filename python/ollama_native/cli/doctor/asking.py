"""Asks the compiled module about itself, in a child, since a broken driver can crash or hang whatever loads it."""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from tempfile import TemporaryFile

from ollama_native import settings
from ollama_native.backend_kinds import Library
from ollama_native.cli.doctor.facts import Gpu, Module
from ollama_native.errors import Error

_PROGRAM = "import sys; sys.path[:] = sys.argv[1:]; from ollama_native.cli.doctor.asking import answer; answer()"
_MARK = "ollama-native says "
"""Drivers print to standard output too."""
_TIMEOUT_S = 60


class _Silent(Exception):
    """The child gave no answer. The message completes "Loading ...", as in "crashed with SIGSEGV"."""


def ask() -> Module:
    try:
        return _ask({})
    except _Silent as cause:
        ending = str(cause)
    if settings.text("GGML_BACKEND_PATH"):
        with suppress(_Silent):
            failure = f"loading the library in GGML_BACKEND_PATH {ending}; correct or unset it"
            return replace(_ask({"GGML_BACKEND_PATH": ""}), failure=failure)
    try:
        module = _ask({"OLLAMA_LLM_LIBRARY": "cpu", "GGML_BACKEND_PATH": ""})
    except _Silent as cause:
        return Module(failure=f"loading the compiled module {cause}; install ollama-native again, on this machine")
    cpu, *others = module.libraries
    remedy = "update the GPU's driver, or set OLLAMA_LLM_LIBRARY to cpu or to a back end that works"
    return replace(
        module, libraries=(cpu, *map(_alone, others)), failure=f"loading the GPU back ends {ending}; {remedy}"
    )


def _alone(library: Library) -> Library:
    """One back end without the others, to tell which of them is at fault."""
    try:
        module = _ask({"OLLAMA_LLM_LIBRARY": library.name, "GGML_BACKEND_PATH": ""})
    except _Silent as cause:
        return Library(library.name, problem=f"loading it {cause}")
    return next(each for each in module.libraries if each.name == library.name)


def _ask(variables: Mapping[str, str]) -> Module:
    # Files, since a pipe would stay open for as long as any helper that a driver has started.
    with TemporaryFile() as output, TemporaryFile() as log:
        child = subprocess.Popen(
            [sys.executable, "-c", _PROGRAM, *map(str, sys.path)],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=log,
            env={**os.environ, **variables},
        )
        try:
            status = child.wait(_TIMEOUT_S)
        except subprocess.TimeoutExpired:
            raise _Silent(f"hung for {_TIMEOUT_S} s") from None
        finally:
            child.kill()
            # A process that is stuck inside a driver cannot be killed.
            with suppress(subprocess.TimeoutExpired):
                child.wait(1)
        output.seek(0)
        log.seek(0)
        said, logged = (file.read().decode(errors="replace").strip() for file in (output, log))
    if _MARK not in said:
        last = logged.rpartition("\n")[2]
        raise _Silent(_ending(status) + (f" ({last:.300})" if last else ""))
    fields = json.loads(said.partition(_MARK)[2].partition("\n")[0])
    fields["libraries"] = tuple(Library(**library) for library in fields["libraries"])
    fields["gpus"] = tuple(Gpu(**gpu) for gpu in fields["gpus"])
    fields["kernel_sets"] = tuple(fields["kernel_sets"])
    return Module(**fields)


def _ending(status: int) -> str:
    if status == -signal.SIGILL:
        return "met an instruction that this CPU lacks"
    if status < 0:
        return f"crashed with signal {-status}, {signal.strsignal(-status)}"
    return "failed" if status == 1 else f"crashed with status {status:#x}"


def answer() -> None:
    """The child's side."""
    from ollama_native import backends, native
    from ollama_native.planning.gpus import passed_over

    core, failure = native.core, ""
    try:
        native.kernels()
    except Error as error:
        failure = str(error)
    devices = [device for device in core.devices() if device.is_gpu]
    reasons = passed_over(devices)
    module = Module(
        libraries=native.BACKENDS,
        gpus=tuple(
            Gpu(
                each.name,
                each.description,
                each.backend,
                each.bus_id,
                each.is_integrated,
                each.free_bytes,
                each.total_bytes,
                reasons.get(each.name, ""),
            )
            for each in devices
        ),
        build=backends.build_note(),
        kernels=core.active_kernels(),
        kernel_sets=tuple(core.kernel_sets()),
        failure=failure,
    )
    print(_MARK + json.dumps(asdict(module)), flush=True)
