"""Spaces out the restarts of a model that keeps crashing, so that its loads do not take the whole machine."""

import logging
import time
from collections.abc import Callable, Hashable
from typing import Generic, NamedTuple, TypeVar

from ollama_native.errors import Error, WorkerError
from ollama_native.runtime.process import UnstartedError

_MOST_WORKERS = 5
_PAUSES_S = (0, 0, 1, 2, 4, 8, 16, 30)
# Counted from the end of the pause, and long enough to load most models again.
_FORGOTTEN_S = 60

_Key = TypeVar("_Key", bound=Hashable)
_log = logging.getLogger(__name__)


def gets_another_worker(error: Error, workers: int) -> bool:
    """For a request that has had so many. One that its worker had begun may be what killed it."""
    return isinstance(error, UnstartedError) and workers < _MOST_WORKERS


class _Streak(NamedTuple):
    crashes: int
    resumes_at: float


class Crashes(Generic[_Key]):
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._streaks: dict[_Key, _Streak] = {}

    def record(self, key: _Key, name: str, error: WorkerError | None) -> None:
        now = self._clock()
        self._streaks = {key: each for key, each in self._streaks.items() if now < each.resumes_at + _FORGOTTEN_S}
        crashes = self._streaks[key].crashes + 1 if key in self._streaks else 1
        pause_s = _PAUSES_S[min(crashes, len(_PAUSES_S)) - 1]
        self._streaks[key] = _Streak(crashes, now + pause_s)
        if pause_s:
            reason = f": {error}" if error else ""
            _log.warning("%s has crashed %d times in a row, and waits %d s to load%s", name, crashes, pause_s, reason)

    def pause_s(self, key: _Key) -> float:
        """How much longer its next load must wait."""
        streak = self._streaks.get(key)
        return max(0, streak.resumes_at - self._clock()) if streak else 0
