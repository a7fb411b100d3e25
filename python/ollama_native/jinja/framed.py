"""The tagged syntax, for models that also put tags around their content."""

import re
from dataclasses import dataclass, replace

from ollama_native.chat.reply.scanning import held_back
from ollama_native.chat.reply.syntax import Expected, Reader
from ollama_native.chat.reply.tagged import Tagged, Thinking
from ollama_native.errors import InvalidRequestError
from ollama_native.events import Text
from ollama_native.jinja.upstream_calls import UpstreamCalls
from ollama_native.rules import Stages, series


@dataclass(frozen=True)
class Framed(Tagged):
    content_opening: str = ""
    endings: tuple[str, ...] = ()
    """What closes the content or stands between the parts of a turn."""
    strays: tuple[str, ...] = ()
    """What else may come before the content, and means nothing."""

    @property
    def is_framed(self) -> bool:
        return bool(self.content_opening)

    def before_content(self, prompt: str) -> str:
        """What has to follow the prompt before content can."""
        is_thinking = self.thinking and prompt.rstrip().endswith(self.thinking.opening)
        closing = self.thinking.closing if self.thinking and is_thinking else ""
        return "" if prompt.endswith(self.content_opening) and not closing else closing + self.content_opening

    def reader(self, expected: Expected) -> Reader:
        reader = self._tagged(expected).reader(expected)
        if not (self.is_framed or self.strays):
            return reader
        openings = () if self._is_open(expected) else (self.content_opening.lstrip(), *self.strays)
        # Nothing follows a format, so what looks like a tag is part of it.
        return _Unframing(reader, [*filter(None, openings)], self.endings if expected.format is None else ())

    def stages(self, expected: Expected) -> Stages:
        if isinstance(self.calls, UpstreamCalls) and not self.calls.grammar:
            expected = _with_free_calls(expected)
        if self.is_framed and expected.format is not None and not self._is_open(expected):
            expected = replace(expected, format=series(self.content_opening, expected.format))
        return self._tagged(expected).stages(expected)

    def _tagged(self, expected: Expected) -> Tagged:
        """A level of thinking may have tags of its own, such as <think_fast>, and then the prompt opens them."""
        thinking, end = self.thinking, expected.prompt[-100:].rstrip()
        if thinking and (level := re.search(rf"{re.escape(thinking.opening[:-1])}(_\w+>)\Z", end)):
            thinking = Thinking(level[0], thinking.closing[:-1] + level[1])
        return Tagged(thinking, self.calls, self.trims, self.calls_end_thinking)

    def _is_open(self, expected: Expected) -> bool:
        ends = [self.content_opening, expected.prefill.content if expected.prefill else ""]
        return any(end and expected.prompt.endswith(end) for end in ends)


def _with_free_calls(expected: Expected) -> Expected:
    if expected.must_call or (expected.tools and not expected.choice.parallel):
        raise InvalidRequestError(
            'this model\'s calls cannot be held to a grammar; leave out "tool_choice" and "parallel_tool_calls"'
        )
    if expected.tools and expected.format is not None:
        raise InvalidRequestError('this model cannot have both "tools" and "format"; leave out one')
    if not all(tool.loose for tool in expected.tools):
        raise InvalidRequestError("there is no grammar for the way that this model writes its calls")
    return replace(expected, tools=())


class _Unframing:
    """Takes the tags out of another reader's content. An opening counts only at the start or after another tag."""

    def __init__(self, reader: Reader, openings: list[str], endings: tuple[str, ...]) -> None:
        self._reader = reader
        self._openings = openings
        self._endings = endings
        self._ending = re.compile("|".join(map(re.escape, endings)) or "(?!)")
        self._is_outside = True
        self._held = ""

    def feed(self, text: str) -> list[Text]:
        return self._unframed(self._reader.feed(text))

    def finish(self, *, cut: bool = False) -> list[Text]:
        return [*self._unframed(self._reader.finish(cut=cut)), *self._release()]

    def _unframed(self, parts: list[Text]) -> list[Text]:
        unframed: list[Text] = []
        for part in parts:
            if not part.text:
                unframed += [*self._release(), part]
            elif content := self._content(self._held + part.text):
                unframed.append(Text(content))
        return unframed

    def _content(self, text: str) -> str:
        kept, place, self._held = [], 0, ""
        while place < len(text):
            if self._is_outside:
                place = self._skip_tags(text, place)
            elif ending := self._ending.search(text, place):
                kept.append(text[place : ending.start()])
                place, self._is_outside = ending.end(), True
            else:
                end = len(text) - held_back(text[place:], self._endings)
                kept.append(text[place:end])
                place, self._held = len(text), text[end:]
        return "".join(kept)

    def _skip_tags(self, text: str, place: int) -> int:
        """Passes one tag, with the one space that may precede it."""
        start = place + text.startswith((" ", "\n"), place)
        for tag in (*self._openings, *self._endings):
            if text.startswith(tag, start):
                self._is_outside = tag not in self._openings
                return start + len(tag)
            if len(text) - start < len(tag) and tag.startswith(text[start:]):
                self._held = text[place:]
                return len(text)
        self._is_outside = False
        return place

    def _release(self) -> list[Text]:
        held, self._held, self._is_outside = self._held, "", True
        return [Text(held)] if held else []
