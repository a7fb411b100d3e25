"""Has a template write sample turns of the assistant, to see how its model was taught to reply."""

from os.path import commonprefix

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


class Samples:
    def __init__(self, rendering: Rendering) -> None:
        self.rendering = rendering
        self.format = rendering.format({})
        """Upstream's, for a chat without tools."""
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
        return text[len(commonprefix([prompt, text])) :]
