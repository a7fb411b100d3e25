"""A reply as a row of blocks that are opened, filled and closed by named events."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Literal, TypeAlias

from ollama_native.events import Done, Event, Logprob, Text, joined
from ollama_native.request import ToolCall
from ollama_native.server.fields import warnings_field
from ollama_native.wire.calls import Call
from ollama_native.wire.replies import Format, Json, only

Kind: TypeAlias = Literal["thinking", "text"]


class BlockFormat(Format):
    """The whole reply is what its stream would have built, so the two cannot differ."""

    def __init__(self, call: Call, warnings: Sequence[str]) -> None:
        super().__init__(call)
        self._warnings = warnings
        self._started = False
        self._kind: Kind | None = None
        self._pieces: list[Text] = []
        self._unsent: list[Json] = []

    def whole(self, events: Sequence[Event]) -> Json:
        for event in events:
            self.chunks(event)
        return self._reply(only(Done, events))

    def chunks(self, event: Event) -> list[Json]:
        if not self._started:
            self._started = True
            self._start()
        if isinstance(event, Text):
            self._read(event)
        else:
            self._finish(only(Done, [event]))
        return self._sent()

    def _read(self, part: Text) -> None:
        if part.thinking:
            self._write("thinking", part.thinking)
        if part.text or (part.logprobs and self._kind == "text" and not part.tool_calls):
            self._write("text", part.text, part.logprobs)
        for call in part.tool_calls:
            self._end_block()
            self._add_call(call)

    def _write(self, kind: Kind, text: str, logprobs: tuple[Logprob, ...] = ()) -> None:
        if kind != self._kind:
            self._end_block()
            self._kind = kind
            self._open(kind)
        self._pieces.append(piece := Text(text, logprobs))
        self._extend(kind, piece)

    def _end_block(self, *, cut: bool = False) -> None:
        if self._kind:
            self._close(self._kind, joined(self._pieces), cut=cut)
        self._kind, self._pieces = None, []

    def _send(self, name: str, /, **fields: object) -> None:
        self._unsent.append({"type": name, **fields})

    def _sent(self) -> list[Json]:
        events, self._unsent = self._unsent, []
        return events

    def _warned(self, done: Done) -> Json:
        return warnings_field([*self._warnings, *done.warnings])

    @abstractmethod
    def _start(self) -> None: ...

    @abstractmethod
    def _open(self, kind: Kind) -> None: ...

    @abstractmethod
    def _extend(self, kind: Kind, piece: Text) -> None: ...

    @abstractmethod
    def _close(self, kind: Kind, block: Text, *, cut: bool) -> None: ...

    @abstractmethod
    def _add_call(self, call: ToolCall) -> None: ...

    @abstractmethod
    def _finish(self, done: Done) -> None:
        """Ends the open block and the stream."""

    @abstractmethod
    def _reply(self, done: Done) -> Json: ...
