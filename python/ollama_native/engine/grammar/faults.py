"""Why a rule is refused, or cannot be followed."""

import re

from ollama_native.errors import InvalidRequestError

DEAD_END = "no token of this model can continue the reply"
# Positions in the grammar and quotations from it, which the user did not write.
_NOISE = re.compile(
    r"^(at \d+\(\d+\): )+(failed to compile JSON schema: )?|\(in regex\)|\n +\d+ \| .*|<non-verbose/>", re.DOTALL
)


class RefusalError(InvalidRequestError):
    """The message is worded for a request's format."""

    def __init__(self, reason: str, where: str = "#", subject: str = "JSON schema") -> None:
        """`where` is a JSON pointer into the schema."""
        place = "" if where == "#" else f"at {where:.200}"
        super().__init__(f"invalid {subject} in format{place and ' '}{place}: {reason}")
        self.reason = f"{place}{place and ': '}{reason}"
        """For a message about something else, such as a tool."""


class GrammarError(RuntimeError):
    """llguidance met one of its limits, or the vocabulary cannot spell what must come next."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"the format cannot be followed any further ({reason}); simplify the schema")
        self.reason = reason


def plain_reason(message: str) -> str:
    """llguidance's message on one line, without what it adds for its own developers."""
    if message.startswith("NoExtension"):
        return DEAD_END
    words = _NOISE.sub("", message).split()
    return f"{' '.join(f'{word:.100}' for word in words if word.strip('^')):.400}"
