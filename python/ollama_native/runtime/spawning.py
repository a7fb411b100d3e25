"""Starts child processes, and one of them ahead of need, so that it imports while the server does."""

import atexit
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import Future
from contextlib import suppress

from ollama_native.errors import Error
from ollama_native.settings import API_KEY

# The child imports what the parent would: not from the working directory, and never the user's `__main__`.
_PROGRAM = "import sys; sys.path[:] = sys.argv[1:]; from ollama_native.runtime.child import main; main(warm={})"
_KEPT_S = 5.0
_PR_SET_PDEATHSIG = 1

_spares: list[subprocess.Popen[bytes]] = []


def start_spare() -> None:
    """For a client that comes right after the server starts. Unless a model takes it, it ends in a few seconds."""
    _spares.append(spawn(warm=True))
    timer = threading.Timer(_KEPT_S, _discard)
    timer.daemon = True
    timer.start()
    atexit.register(_discard)


def take_spare() -> subprocess.Popen[bytes] | None:
    try:
        process = _spares.pop()
    except IndexError:
        return None
    if process.poll() is None:
        return process
    process.communicate()
    return None


def spawn(*, warm: bool = False) -> subprocess.Popen[bytes]:
    if sys.platform != "linux":
        return _spawn(warm)
    spawned: Future[subprocess.Popen[bytes]] = Future()
    threading.Thread(target=_be_parent, args=(warm, spawned), name="ollama-native-parent", daemon=True).start()
    return spawned.result()


def bind_to_parent(*, at_once: bool) -> None:
    """For a child: when the parent ends, Linux kills it `at_once`, or else wakes it so that it can leave by itself.

    No thread of ours could do that for a process that is stopped, or stuck in code that holds the GIL.
    """
    if sys.platform == "linux":
        with suppress(ImportError, OSError, AttributeError):
            import ctypes

            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL if at_once else signal.SIGCONT))


def _be_parent(warm: bool, spawned: Future[subprocess.Popen[bytes]]) -> None:
    """To Linux the parent is the thread that started the child, so that thread must last as long as the child."""
    try:
        spawned.set_result(process := _spawn(warm))
    except BaseException as cause:
        spawned.set_exception(cause)
        return
    if sys.platform == "linux":
        with suppress(ChildProcessError):
            os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)


def _interpreter() -> tuple[str, dict[str, str]]:
    """With the variables that it needs.

    On Windows a virtual environment's Python only launches the real one, whose memory and progress we must watch.
    """
    real = getattr(sys, "_base_executable", sys.executable)
    if sys.platform == "win32" and real != sys.executable:
        return real, {"__PYVENV_LAUNCHER__": sys.executable}
    return sys.executable, {}


def _spawn(warm: bool) -> subprocess.Popen[bytes]:
    python, variables = _interpreter()
    variables |= {name: os.environ[name] for name in os.environ if name != API_KEY}
    try:
        return subprocess.Popen(
            [python, "-c", _PROGRAM.format(warm), *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            # NumPy's own threads would compete with the compute threads for cores. A child reads other people's
            # files, and its last words go to clients, so it is not told the key.
            env={"OPENBLAS_NUM_THREADS": "1", **variables},
            # Ctrl-C is for the parent, which may want to go on with the model loaded.
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
    except OSError as cause:
        raise Error(f"cannot start a worker process: {cause}") from None


def _discard() -> None:
    if process := take_spare():
        process.kill()
        process.communicate()
