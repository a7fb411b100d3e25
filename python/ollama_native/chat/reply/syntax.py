"""The one interface behind which every family's way of replying stands."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from ollama_native.events import Text
from ollama_native.request import Message, Think, ToolCall, ToolChoice
from ollama_native.rules import OneOf, Regex, Rule, Series, Stages


@dataclass(frozen=True)
class Tool:
    name: str
    parameters: Mapping[str, Any]
    """The schema of its arguments, which allows only objects."""
    loose: bool = False
    """The schema cannot be enforced, so the arguments are held only to the form of a call."""


@dataclass(frozen=True)
class Expected:
    """What one request asks of its reply."""

    tools: tuple[Tool, ...] = ()
    """Those that may be called."""
    choice: ToolChoice = ToolChoice()  # noqa: RUF009
    format: Rule | None = None
    think: Think = False
    think_budget: int | None = None
    may_skip_thinking: bool = False
    """Nobody asked for it, and many a model that never thinks has the template of one that does."""
    prompt: str = ""
    """Its end tells whether the thinking has been opened, or closed."""
    messages: Sequence[Message] = ()
    declared: Sequence[Mapping[str, Any]] = ()
    """The tools as the prompt shows them."""

    @property
    def must_call(self) -> bool:
        return self.choice.mode == "required"

    @property
    def format_is_text(self) -> bool:
        """Whether whitespace at the start of the answer may belong to the format. Before JSON it means nothing."""
        format = self.format.parts[-1] if isinstance(self.format, Series) else self.format
        return isinstance(format, Regex | OneOf) and not self.must_call

    @property
    def prefill(self) -> Message | None:
        """The assistant's message that the reply continues, if the template left it open."""
        return self.messages[-1] if self.messages and self.messages[-1].role == "assistant" else None


class Reader(Protocol):
    """Sorts one reply into thinking, content and calls. Where the text is cut into pieces makes no difference."""

    def feed(self, text: str) -> list[Text]:
        """What is now certain, in order. Never raises: what is not a valid call is content."""

    def finish(self, *, cut: bool = False) -> list[Text]:
        """All that was held back. An end token adds no text, so a call may end here, unless a limit `cut` the reply."""


class Syntax(Protocol):
    def reader(self, expected: Expected) -> Reader: ...

    def stages(self, expected: Expected) -> Stages:
        """Empty if the model may write anything. Raises `InvalidRequestError` if a schema cannot be expressed."""


class Outcome(NamedTuple):
    """What came of an opening. Each character is in a call, in `text` or in `rest`."""

    calls: tuple[ToolCall, ...] = ()
    text: str = ""
    """What turned out to be content."""
    rest: str = ""
    """What follows, and has not been looked at."""


class CallReader(Protocol):
    """Reads one call, or one list of calls, from the first character of its opening."""

    def feed(self, text: str) -> Outcome | None:
        """`None` until it can tell, which is as early as possible. Takes time for `text` alone until then."""

    def finish(self) -> Outcome: ...


class Calls(Protocol):
    """A way to write tool calls among text."""

    @property
    def opening(self) -> str:
        """The text at which a `CallReader` takes over."""

    @property
    def anywhere(self) -> bool:
        """If not, the opening counts only at the start of the answer or right after a call, as a bare `{` does."""

    def trigger(self, tools: Sequence[Tool]) -> str:
        """A regular expression for the start of a call that is surely one. It starts with the opening."""

    def rule(self, tools: Sequence[Tool], *, parallel: bool) -> Rule:
        """One call from its opening on, or one list, which holds several only if `parallel`."""

    def reader(self, tools: Sequence[Tool]) -> CallReader: ...
