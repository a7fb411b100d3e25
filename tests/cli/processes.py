"""Runs Python as a user would: through pipes, or on a pseudo-terminal."""

import fcntl
import os
import re
import select
import struct
import subprocess
import sys
import termios
from contextlib import contextmanager

COMMAND = (sys.executable, "-m", "ollama_native")
TIMEOUT_S = 120
CTRL_C = "\x03"
CTRL_D = "\x04"

# Makes the terminal the controlling one, so that Ctrl-C becomes a signal. A background job inherits it ignored.
_ATTACH = """
import fcntl, os, signal, sys, termios
fcntl.ioctl(0, termios.TIOCSCTTY, 0)
signal.signal(signal.SIGINT, signal.SIG_DFL)
os.execv(sys.argv[1], sys.argv[1:])
"""


def environment(**changes):
    # Containers often turn buffering off, which would hide a missing flush.
    usual = {"PYTHONUTF8": "1", "PYTHONUNBUFFERED": ""}
    return {**os.environ, **usual, **{name: str(value) for name, value in changes.items()}}


def run(*arguments, stdin="", cwd=None, **variables):
    return subprocess.run(
        [*COMMAND, *arguments],
        input=stdin,
        cwd=cwd,
        env=environment(**variables),
        capture_output=True,
        encoding="utf-8",
        errors="surrogateescape",
        timeout=TIMEOUT_S,
    )


def output(*arguments, **how):
    """The standard output of a command that must succeed."""
    return output_of(run(*arguments, **how))


def output_of(result):
    assert result.returncode == 0, result.stderr
    return result.stdout


def failure(*arguments, **how):
    """The message of a command that must fail in one line. Only the steps that it got through may come first."""
    return failure_of(run(*arguments, **how))


def failure_of(result):
    assert (result.returncode, result.stdout) == (1, ""), result.stderr
    *steps, last = result.stderr.splitlines()
    assert last.startswith("Error: "), result.stderr
    assert all(re.fullmatch(r"[a-z]+ing .*", step) for step in steps), result.stderr
    return last.removeprefix("Error: ")


@contextmanager
def started(*arguments, **variables):
    """A command with piped output, ended with the block."""
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*COMMAND, *arguments], env=environment(**variables), **pipes) as process:
        try:
            yield process
        finally:
            process.terminate()


def visible(text):
    """Without colours, cursor movements and the spinner."""
    text = re.sub(r"\r[⠀-⣿] |\r {4}\r", "", text)
    return re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", text).replace("\r\n", "\n")


class Terminal:
    """A process on a pseudo-terminal of 100 columns."""

    def __init__(self, *command, **variables):
        self._keyboard, device = os.openpty()
        fcntl.ioctl(device, termios.TIOCSWINSZ, struct.pack("4H", 24, 100, 0, 0))
        self._process = subprocess.Popen(
            [sys.executable, "-c", _ATTACH, *command],
            stdin=device,
            stdout=device,
            stderr=device,
            env=environment(TERM="xterm", COLUMNS=100, **variables),
            start_new_session=True,
        )
        os.close(device)
        self._unread = b""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()
        os.close(self._keyboard)

    def type(self, keys):
        os.write(self._keyboard, keys.encode())

    def read_until(self, text):
        """What was printed since the last read, up to and including `text`."""
        while text.encode() not in self._unread:
            assert self._read(), f"ended without printing {text!r}: {self._unread!r}"
        before, found, self._unread = self._unread.partition(text.encode())
        return (before + found).decode()

    def finish(self):
        """The exit status and the rest of the output."""
        while self._read():
            continue
        return self._process.wait(TIMEOUT_S), self._unread.decode()

    def _read(self):
        assert select.select([self._keyboard], [], [], TIMEOUT_S)[0], f"stuck after {self._unread!r}"
        try:
            data = os.read(self._keyboard, 65536)
        except OSError:  # how Linux reports the end
            data = b""
        self._unread += data
        return bool(data)
