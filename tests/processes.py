"""For tests that start processes and must see them end."""

import os
import subprocess
import sys
import textwrap
import time

import psutil

from tests.models import ROOT

PATIENCE_S = 60


class _Process(subprocess.Popen):
    def __exit__(self, failure, *details):
        """A test that has failed must not wait for a script that waits for it."""
        if failure:
            self.kill()
        super().__exit__(failure, *details)


def python(script, env=None, **arguments):
    """Start a script that can import the tests' own modules."""
    return _Process(
        [sys.executable, "-c", textwrap.dedent(script)],
        cwd=ROOT,
        env={**os.environ, **(env or {})},
        text=True,
        **{"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **arguments},
    )


def wait_until(condition):
    """For what another process does without telling us."""
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)


def has_ended(pid):
    """An orphan stays a zombie in a container whose first process does not reap."""
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
