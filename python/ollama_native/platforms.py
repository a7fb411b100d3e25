"""What Windows and macOS need so that the rest can be written once."""

import io
import os
import sys

_VIRTUAL_TERMINAL = 4


def take_standard_input() -> int:
    """Move standard input to a descriptor of its own, for a thread that will wait on it.

    On Windows, a library that looks at standard input as it loads hangs until such a read returns.
    """
    taken = os.dup(0)
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    return taken


def prepare_terminal() -> None:
    """On Windows, pipes get a legacy code page and a console may print escape sequences as text. This ends both."""
    if sys.platform == "win32":
        import ctypes
        import msvcrt

        for stream in (sys.stdout, sys.stderr):
            if not isinstance(stream, io.TextIOWrapper):
                continue
            if not stream.isatty():
                stream.reconfigure(encoding="utf-8", errors=stream.errors)
                continue
            console, mode = ctypes.c_void_p(msvcrt.get_osfhandle(stream.fileno())), ctypes.c_ulong()
            if ctypes.windll.kernel32.GetConsoleMode(console, ctypes.byref(mode)):
                ctypes.windll.kernel32.SetConsoleMode(console, mode.value | _VIRTUAL_TERMINAL)


def command_words(command: str) -> list[str]:
    """On Windows a backslash is part of a path. Raises `ValueError` if a quote is left open."""
    import shlex

    if sys.platform == "win32":
        return [word.strip('"') for word in shlex.split(command, posix=False)]
    return shlex.split(command)


def performance_cores() -> int | None:
    """Of a Mac. A compute thread on an efficiency core would keep all the others waiting."""
    if sys.platform == "darwin":
        import ctypes

        count = ctypes.c_int()
        size = ctypes.c_size_t(ctypes.sizeof(count))
        ask = ctypes.CDLL(None).sysctlbyname
        if ask(b"hw.perflevel0.physicalcpu", ctypes.byref(count), ctypes.byref(size), None, ctypes.c_size_t(0)) == 0:
            return count.value
    return None


def user_agent(version: str) -> str:
    import platform

    system = f"{platform.machine()} {platform.system().lower()}"
    return f"ollama-native/{version} ({system}) Python/{platform.python_version()}"
