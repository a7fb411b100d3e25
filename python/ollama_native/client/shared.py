"""What all clients in a process share: its loaded models and its running jobs."""

from __future__ import annotations

import atexit
import os
import threading
from typing import ClassVar


class Shared:
    """A forked process has none of its parent's threads, and so gets its own."""

    _of_process: ClassVar[dict[int, Shared]] = {}
    _lock = threading.Lock()

    def __init__(self) -> None:
        from ollama_native.runtime.jobs import Jobs
        from ollama_native.runtime.leases import Runtime
        from ollama_native.runtime.worker import load_here

        self.runtime = Runtime(load_here)
        self.jobs = Jobs()
        atexit.register(self._end)

    @classmethod
    def current(cls) -> Shared:
        with cls._lock:
            if os.getpid() not in cls._of_process:
                cls._of_process[os.getpid()] = cls()
            return cls._of_process[os.getpid()]

    @classmethod
    def existing(cls) -> Shared | None:
        """For questions that are not worth importing and starting a runtime."""
        return cls._of_process.get(os.getpid())

    def _end(self) -> None:
        """A thread that is still in native code when the interpreter exits can abort the process."""
        if self is self.existing():
            self.jobs.close()
            self.runtime.close()
            self.runtime.join()
