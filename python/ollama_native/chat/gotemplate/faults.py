"""How a template fails, and the limits that stop one that would never finish."""

MAX_NESTING = 100
"""Of blocks and parentheses in the source, and of `template` calls. Python's stack allows little more."""

MAX_CHARACTERS = 64 * 2**20
"""In the output, and in any string made on the way."""

MAX_STEPS = 3_000_000
"""A few seconds of work. A chat template takes some tens of steps for each message."""

CHARACTERS_PER_STEP = 128
"""Handling long values counts as steps too, so the step limit also bounds the memory that variables can hold."""


class TemplateError(Exception):
    """A fault in a template. Code that knows no position leaves `line` for its caller to fill in."""

    def __init__(self, cause: str, line: int | None = None) -> None:
        super().__init__(cause)
        self.cause = cause
        self.line = line


class Output:
    """Text being built, which refuses to grow without bound."""

    def __init__(self) -> None:
        self._parts: list[str] = []
        self._characters = 0

    def write(self, text: str) -> None:
        self._characters += len(text)
        if self._characters > MAX_CHARACTERS:
            raise TemplateError(f"the text grew past {MAX_CHARACTERS:,} characters")
        self._parts.append(text)

    def text(self) -> str:
        return "".join(self._parts)
