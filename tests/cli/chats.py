"""Drives the chat through a pseudo-terminal."""

import signal
from contextlib import contextmanager

import pexpect

from tests.cli.processes import COMMAND, TIMEOUT_S, environment, visible

# The prompt turns bracketed paste on for as long as it reads keys.
_READING, _READ = "\x1b[?2004h", "\x1b[?2004l"


def _heed_ctrl_c():
    """A background job inherits the signal ignored, and Python then leaves it so."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


class Chat(pexpect.spawn):
    def __init__(self, *arguments, **variables):
        variables = environment(TERM="xterm", COLUMNS="", PROMPT_TOOLKIT_NO_CPR=1, **variables)
        command = [*COMMAND[1:], "run", *map(str, arguments)]
        terminal = {"encoding": "utf-8", "dimensions": (24, 100), "timeout": TIMEOUT_S}
        super().__init__(COMMAND[0], command, env=variables, preexec_fn=_heed_ctrl_c, **terminal)
        self.delaybeforesend = None

    def printed(self):
        """All up to the next prompt."""
        self.expect_exact(_READING)
        return visible(self.before).replace("\r", "").strip()

    def submit(self, keys):
        self.send(keys)
        self.expect_exact(_READ)

    def say(self, line):
        self.submit(f"{line}\r")
        return self.printed()

    def leave(self, keys):
        """The exit status."""
        self.submit(keys)
        self.expect(pexpect.EOF)
        return self.wait()


@contextmanager
def chat(*arguments, **variables):
    """Yields at the first prompt, with what came before it as `opening`."""
    with Chat(*arguments, **variables) as terminal:
        terminal.opening = terminal.printed()
        yield terminal
