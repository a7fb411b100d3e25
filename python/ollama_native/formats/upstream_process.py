"""Runs llama.cpp's converter in a child process, so that torch never enters ours and the work can be stopped."""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ollama_native.errors import Error

_PROGRAM = "import sys; sys.path[:] = sys.argv[1:]; from ollama_native.formats.upstream_child import main; main()"
_POLL_S = 0.2


class Outcome(NamedTuple):
    fault: str = ""
    """Empty, "checkpoint", "machine", or "projector" if only that is missing."""
    reason: str = ""


def run(tree: Path, checkpoint: Path, outputs: Mapping[str, tuple[Path, str]], waiting: Callable[[], None]) -> Outcome:
    """`outputs` has a path and a type for "vocabulary", "model" or "projector". The child writes beside them."""
    folder = next(iter(outputs.values()))[0].parent
    log, outcome = folder / "log", folder / "outcome.json"
    job = {"tree": tree, "checkpoint": checkpoint, "outputs": outputs, "outcome": outcome}
    (folder / "job.json").write_text(json.dumps(job, default=str))
    with log.open("wb") as output, _start(folder, output.fileno()) as child:
        try:
            while child.returncode is None:
                waiting()
                with suppress(subprocess.TimeoutExpired):
                    child.wait(_POLL_S)
        finally:
            child.kill()
            child.wait()
    with suppress(FileNotFoundError, ValueError):
        return Outcome(*json.loads(outcome.read_bytes()))
    if child.returncode < 0:
        return Outcome("machine", f"it was ended by signal {-child.returncode}, perhaps for lack of memory")
    last_words = log.read_text(errors="replace").strip().rpartition("\n")[2]
    return Outcome("machine", f"it exited with status {child.returncode} ({last_words:.300})")


def _start(folder: Path, output: int) -> subprocess.Popen[bytes]:
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("HF_", "NO_LOCAL_GGUF"))}
    try:
        return subprocess.Popen(
            # Nothing is imported from the working directory, which may be the checkpoint's.
            [sys.executable, "-c", _PROGRAM, *(os.path.abspath(path) for path in sys.path if path)],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            cwd=folder,
            # No token, and no cache from which transformers could take another repository's code.
            env={**inherited, "HF_HUB_OFFLINE": "1", "HF_HOME": str(folder / "cache"), "TMPDIR": str(folder)},
            # Ctrl-C is for the parent, which then ends the child.
            start_new_session=True,
        )
    except OSError as cause:
        raise Error(f"cannot start llama.cpp's converter: {cause}") from None
