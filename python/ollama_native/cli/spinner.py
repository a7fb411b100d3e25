"""Shows that a model is being loaded, or is reading its prompt."""

import itertools
import sys
import threading

from ollama_native.cli.terminal import can_draw

_FRAMES = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_FRAME_S = 0.1


class Spinner:
    """Turns at the start of a terminal's line until `stop` or the end of its block."""

    def __init__(self) -> None:
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._turn, daemon=True)

    def __enter__(self) -> "Spinner":
        # The next command of a pipeline may be writing to the same terminal.
        if can_draw(sys.stderr) and sys.stdout.isatty():
            self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        self._stopped.set()
        if self._thread.is_alive():
            self._thread.join()

    def _turn(self) -> None:
        frames = itertools.cycle(_FRAMES if sys.stderr.encoding.lower().startswith("utf") else "|/-\\")
        erase = ""
        while not self._stopped.wait(_FRAME_S):
            print(f"\r{next(frames)} ", end="", file=sys.stderr, flush=True)
            erase = "\r    \r"  # Also the ^C that a terminal echoes.
        print(erase, end="", file=sys.stderr, flush=True)
