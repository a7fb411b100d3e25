"""How a template fails, and the limits that stop one that would never finish."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from ollama_native import limits

CHARACTERS_PER_STEP = 128
"""Handling long values counts as steps too, so the step limit also bounds the memory that variables can hold."""

_SHORT_CHARACTERS = 256
"""Every printed value is an output of its own, and nearly all are too short to look the limit up for."""


class TemplateError(Exception):
    """A fault in a template. Code that knows no position leaves `line` for its caller to fill in."""

    def __init__(self, cause: str, line: int | None = None) -> None:
        super().__init__(cause)
        self.cause = cause
        self.line = line


class Budget:
    """The steps that one rendering has left."""

    def __init__(self) -> None:
        self._left = self._most = limits.TEMPLATE_STEPS.value()

    def spend(self, steps: int) -> None:
        self._left -= steps
        if self._left < 0:
            raise TemplateError(
                f"still running after {self._most:,} steps; look for a loop that runs too long; "
                f"{limits.TEMPLATE_STEPS.advice}"
            )

    @contextmanager
    def in_force(self) -> Iterator[None]:
        token = _BUDGET.set(self)
        try:
            yield
        finally:
            _BUDGET.reset(token)


_BUDGET: ContextVar[Budget | None] = ContextVar("budget", default=None)


def spend(steps: int) -> None:
    """For work inside a function or a method, which may be far more than its result shows. Free outside a rendering."""
    if budget := _BUDGET.get():
        budget.spend(steps)


class Output:
    """Text being built, which refuses to grow without bound. Each write is a step."""

    def __init__(self) -> None:
        self._parts: list[str] = []
        self._characters = 0
        self._most = _SHORT_CHARACTERS

    def write(self, text: str) -> None:
        self._characters += len(text)
        if self._characters > self._most:
            self._most = limits.TEMPLATE_OUTPUT.value()
            if self._characters > self._most:
                raise TemplateError(f"the text grew past {self._most:,} characters; {limits.TEMPLATE_OUTPUT.advice}")
        if text:
            spend(1 + len(text) // CHARACTERS_PER_STEP)
            self._parts.append(text)

    def text(self) -> str:
        return "".join(self._parts)
