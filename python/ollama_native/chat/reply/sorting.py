"""Stands between the engine and a request's sink, and sorts the reply's text into thinking, content and calls."""

import secrets
import string
from collections.abc import Callable
from dataclasses import replace
from itertools import count

from ollama_native.chat.reply.syntax import Reader
from ollama_native.errors import Error
from ollama_native.events import Done, Event, Failed, Sink, Text
from ollama_native.request import ToolCall

_ID_CHARACTERS = string.ascii_lowercase + string.digits


class Sorter:
    """A `Sink` for one reply."""

    def __init__(
        self, reader: Reader, sink: Sink, count_tokens: Callable[[str], int], warnings: tuple[str, ...] = ()
    ) -> None:
        self._reader = reader
        self._sink = sink
        self._count_tokens = count_tokens
        self._warnings = warnings
        self._indexes = count()
        self._thoughts: list[str] = []

    def __call__(self, event: Event) -> None:
        try:
            events = self._sorted(event)
        except Exception as error:
            # The engine drops a request whose sink raises, and its client would wait for ever.
            self._sink(Failed(Error(f"the reply could not be read: {error}")))
            raise
        for each in events:
            self._sink(each)

    def _sorted(self, event: Event) -> list[Event]:
        if isinstance(event, Text):
            parts = self._noted(self._reader.feed(event.text))
            if not event.logprobs:
                return [*parts]
            return [replace(parts[0] if parts else Text(), logprobs=event.logprobs), *parts[1:]]
        if not isinstance(event, Done):
            return [event]
        parts = self._noted(self._reader.finish(cut=event.reason != "stop"))
        thought = min(self._count_tokens("".join(self._thoughts)), event.generated_tokens) if self._thoughts else 0
        return [*parts, replace(event, thinking_tokens=thought, warnings=self._warnings)]

    def _noted(self, parts: list[Text]) -> list[Text]:
        self._thoughts += [part.thinking for part in parts if part.thinking]
        return [
            Text(tool_calls=tuple(map(self._named, part.tool_calls))) if part.tool_calls else part for part in parts
        ]

    def _named(self, call: ToolCall) -> ToolCall:
        unique = "".join(secrets.choice(_ID_CHARACTERS) for _ in range(8))
        return replace(call, id=f"call_{unique}", index=next(self._indexes))
