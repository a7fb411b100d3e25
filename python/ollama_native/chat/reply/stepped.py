"""A `CallReader` that is written as a generator over a `Cursor`."""

from abc import ABC, abstractmethod
from collections.abc import Iterable

from ollama_native.chat.reply.cursor import Cursor, Steps
from ollama_native.chat.reply.syntax import Outcome


class SteppedReader(ABC):
    def __init__(self) -> None:
        self._cursor = Cursor()
        self._steps = self._read()

    def feed(self, text: str) -> Outcome | None:
        self._cursor.add(text)
        try:
            next(self._steps)
        except StopIteration as stop:
            outcome: Outcome = stop.value
            return outcome
        return None

    def finish(self) -> Outcome:
        self._cursor.ended = True
        outcome = self.feed("")
        assert outcome is not None, "no step waits once the text has ended"
        return outcome

    @abstractmethod
    def _read(self) -> Steps[Outcome]: ...

    def _words(self, words: Iterable[str]) -> Steps[bool]:
        """Passes all of them, however they are spaced, or nothing."""
        start = self._cursor.mark()
        for word in words:
            yield from self._cursor.skip()
            if not (yield from self._cursor.take([word])):
                self._cursor.rewind(start)
                return False
        return True
