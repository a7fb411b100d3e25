"""Has a template write sample turns of the assistant, to see how its model was taught to reply."""

from itertools import takewhile
from typing import NamedTuple

from ollama_native.chat.reply.json_form import atoms
from ollama_native.errors import InvalidRequestError
from ollama_native.jinja.rendering import QUESTION, Rendering
from ollama_native.request import Message, ToolCall

THOUGHT = "A sample thought."
ANSWER = "A sample answer."
CALLS = (
    ToolCall("sample_alpha", {"amount": 4217, "subject": "north"}, "k7Qa2Zx9m"),
    ToolCall("sample_omega", {"amount": 9386, "subject": "south"}, "p3Wd8Ly5v"),
)
SCHEMA = {
    "type": "object",
    "properties": {
        "amount": {"type": "integer", "description": "A number"},
        "subject": {"type": "string", "description": "A word"},
    },
    "required": ["amount", "subject"],
}
TOOLS = [
    {"type": "function", "function": {"name": call.name, "description": "A sample", "parameters": SCHEMA}}
    for call in CALLS
]


class Written(NamedTuple):
    """The first sample call, as upstream's parser takes it."""

    lead: str
    text: str

    @property
    def header(self) -> str:
        return self.text.partition(CALLS[0].name)[0]

    @property
    def opening(self) -> str:
        return opening_of(self.header)

    @property
    def closing(self) -> str:
        ends = atoms(self.text)
        return ends[-1] if self.text.count(ends[-1]) == 1 else "".join(ends[-3:])


def opening_of(header: str) -> str:
    """The tags in the first line of what precedes a call's name."""
    line = header.partition("\n")[0]
    return line[: line.rfind(">") + 1] or line


def shared_start(one: str, other: str) -> str:
    """In whole tags and words."""
    return "".join(_shared(atoms(one), atoms(other)))


def shared_end(one: str, other: str) -> str:
    return "".join(_shared(atoms(one)[::-1], atoms(other)[::-1])[::-1])


def _shared(one: list[str], other: list[str]) -> list[str]:
    return [atom for atom, _ in takewhile(lambda pair: pair[0] == pair[1], zip(one, other, strict=False))]


class Samples:
    def __init__(self, rendering: Rendering) -> None:
        self.rendering = rendering
        self.format = rendering.format({})
        """Upstream's, for a chat without tools."""
        self.prompt = rendering.text([QUESTION], [], True)
        tag = self.format.thinking_opening
        self._header = (self.format.opening.partition(tag)[0] if tag else self.format.opening).strip()

    def turn(self, *, thinking: str = "", content: str = "", calls: tuple[ToolCall, ...] = ()) -> str:
        """All that follows the assistant's header, up to the end of the turn. Empty if the template refuses."""
        tools = TOOLS if calls else []
        try:
            prompt = self.rendering.text([QUESTION], tools, True)
            turn = Message("assistant", content, thinking, tool_calls=calls)
            text = self.rendering.text([QUESTION, turn], tools, True, opens_turn=False)
        except InvalidRequestError:
            return ""
        after_question = text.partition(QUESTION.content)[2]
        if self._header and self._header in after_question:
            # Some templates open the next turn whatever they are told.
            return after_question.partition(self._header)[2].rstrip().removesuffix(self._header)
        return text.removeprefix(shared_start(prompt, text))
