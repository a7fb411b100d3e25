"""Upstream's Jinja, held to the limits on templates. A template comes with a model file, so anyone may write one."""

from collections.abc import Iterator
from contextlib import contextmanager

from ollama_native import limits
from ollama_native.errors import InvalidRequestError
from ollama_native.native import core

# A template holds its messages, its output and the copies that joining them makes, all at once.
_BYTES_PER_CHARACTER = 8
_REASON_CHARACTERS = 2000
_SUBJECT = "the model's chat template"


def budgeted(model: core.Model, source: str) -> core.ChatTemplate:
    """Make and use it within `explained`."""
    limits.TEMPLATE_SIZE.check(len(source), _SUBJECT)
    return core.ChatTemplate(model, source, max_steps=limits.TEMPLATE_STEPS.value(), max_bytes=_most_bytes())


def check_output(characters: int) -> None:
    limits.TEMPLATE_OUTPUT.check(characters, f"the output of {_SUBJECT}")


@contextmanager
def explained() -> Iterator[None]:
    """Whatever a template refuses or runs out of becomes an `InvalidRequestError`."""
    try:
        yield
    except InvalidRequestError:
        raise
    except core.TemplateStepsError:
        limit = limits.TEMPLATE_STEPS
        message = f"{_SUBJECT} took more than {limit.value():,} steps, or the time for them; {limit.advice}"
        raise limits.TooManyStepsError(message) from None
    except core.TemplateMemoryError:
        raise InvalidRequestError(
            f"{_SUBJECT} took more than {_most_bytes():,} bytes of memory, which is {_BYTES_PER_CHARACTER} for each "
            f"character that it may write; {limits.TEMPLATE_OUTPUT.advice}"
        ) from None
    except (RuntimeError, ValueError) as error:
        reason = " ".join(str(error)[:_REASON_CHARACTERS].split())
        raise InvalidRequestError(f"{_SUBJECT} failed: {reason}") from None


def _most_bytes() -> int:
    return _BYTES_PER_CHARACTER * limits.TEMPLATE_OUTPUT.value()
