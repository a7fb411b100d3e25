"""Sorts the messages of a Harmony reply, as they arrive, into thinking, content and calls."""

import re
from collections.abc import Iterator
from typing import Any

from ollama_native.chat.harmony.markers import (
    ANALYSIS,
    ASSISTANT,
    CHANNEL,
    COMMENTARY,
    CONSTRAIN,
    END,
    FINAL,
    MESSAGE,
    START,
    beginning,
)
from ollama_native.chat.harmony.names import code_parameter, recipients
from ollama_native.chat.reply.cursor import decode
from ollama_native.chat.reply.scanning import held_back
from ollama_native.chat.reply.syntax import Expected, Tool
from ollama_native.events import Text
from ollama_native.request import ToolCall

_OPENINGS = (START, CHANNEL, CONSTRAIN, MESSAGE, "to=")
_RECIPIENT = re.compile(r"to=([^\s<]*)")
_ANALYSIS = re.compile(rf"{re.escape(CHANNEL)}analysis\b")
_ESCAPE = re.compile(r"\\.", re.DOTALL)
_LONGEST_HEADER = 256
"""Without the recipient. What goes on for longer is content, and is not held back any more."""


class HarmonyReader:
    def __init__(self, expected: Expected) -> None:
        # Models leave out the namespace at times, or guess the name that a tool was given.
        offered = recipients(expected)
        self._tools = {prefix + tool.name: tool for tool, _ in offered for prefix in ("", "functions.")}
        self._tools |= {name: tool for tool, names in offered for name in names}
        self._header_limit = _LONGEST_HEADER + max(map(len, self._tools), default=0)
        self._has_format = expected.format is not None and not expected.must_call
        self._held = ""
        self._body: _Body | None = None
        if (opened := beginning(expected)) != "header":
            self._body = self._open(ANALYSIS if opened == "thinking" else FINAL)

    def feed(self, text: str) -> list[Text]:
        return [part for part in self._read(self._held + text) if part != Text()]

    def finish(self, *, cut: bool = False) -> list[Text]:
        held, self._held = self._held, ""
        if self._body:
            parts = [self._body.take(held), self._body.close(cut=cut)]
        else:
            parts = [] if _is_cut_header(held.lstrip()) else [Text(held)]
        return [part for part in parts if part != Text()]

    def _read(self, text: str) -> Iterator[Text]:
        done = 0
        while True:
            if not self._body:
                header = self._header(text[done : done + self._header_limit])
                if header is None:
                    break
                self._body = self._open(header)
                done += len(header)
            end = text.find(END, done)
            if end < 0:
                certain = len(text) - held_back(text[done:], [END])
                yield self._body.take(text[done:certain])
                done = certain
                break
            yield self._body.take(text[done:end])
            if self._body.can_end():
                yield self._body.close()
                self._body = None
            else:
                yield self._body.take(END)
            done = end + len(END)
        self._held = text[done:]

    def _header(self, text: str) -> str | None:
        """The one that the text starts with. Empty if it has none, and `None` if it is too early to tell."""
        bare = text.lstrip()
        if not bare.startswith(_OPENINGS) and not any(opening.startswith(bare) for opening in _OPENINGS):
            return ""
        header, marker, _ = text.partition(MESSAGE)
        if END in header or (not marker and len(text) >= self._header_limit):
            return ""
        return header + marker if marker else None

    def _open(self, header: str) -> "_Body":
        if recipient := _RECIPIENT.search(header):
            tool = self._tools.get(recipient[1])
            return _Call(header.lstrip().removeprefix(ASSISTANT).lstrip(), tool)
        if _ANALYSIS.search(header):
            return _Thinking()
        return _Formatted() if self._has_format and f"{CHANNEL}final" in header else _Body()


class _Body:
    """Of one message, which is content unless a subclass says otherwise."""

    def take(self, text: str) -> Text:
        return Text(text)

    def can_end(self) -> bool:
        """Whether an end marker at this point is one."""
        return True

    def close(self, *, cut: bool = False) -> Text:
        return Text()


class _Thinking(_Body):
    def take(self, text: str) -> Text:
        return Text(thinking=text)


class _Formatted(_Body):
    def can_end(self) -> bool:
        """The format binds the rest of the reply, and may allow a marker's text."""
        return False


class _Call(_Body):
    def __init__(self, header: str, tool: Tool | None) -> None:
        self._header = header
        self._tool = tool
        self._parts: list[str] = []
        self._counted = 0
        self._quotes = 0

    def take(self, text: str) -> Text:
        if self._parts or text.strip():
            self._parts.append(text)
        else:
            self._header += text
        return Text()

    def can_end(self) -> bool:
        """Not inside a string of the arguments."""
        self._quotes += _ESCAPE.sub("", "".join(self._parts[self._counted :])).count('"')
        self._counted = len(self._parts)
        return not (self._quotes % 2 and self._parts[0].lstrip().startswith("{"))

    def close(self, *, cut: bool = False) -> Text:
        body = "".join(self._parts)
        if self._tool and (arguments := _arguments(body.strip(), self._tool, cut=cut)) is not None:
            return Text(tool_calls=(ToolCall(self._tool.name, arguments),))
        return Text(self._header + body)


def _arguments(body: str, tool: Tool, *, cut: bool) -> dict[str, Any] | None:
    if not body.startswith("{"):
        # Code, unlike JSON, does not show that it is incomplete.
        parameter = code_parameter(tool)
        return {parameter: body} if parameter and body and not cut else None
    try:
        return dict(decode(body))
    except ValueError:
        return None


def _is_cut_header(text: str) -> bool:
    """Whether it is only the start of a header that has no recipient, and so says nothing."""
    headers = [role + channel for role in ("", ASSISTANT) for channel in (ANALYSIS, COMMENTARY, FINAL)]
    return text.startswith("<|") and any(header.startswith(text) for header in headers)
