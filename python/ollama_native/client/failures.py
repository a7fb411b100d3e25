"""The `ollama` package's two exceptions."""

import json
from collections.abc import Iterator
from contextlib import contextmanager

from ollama_native.errors import Error


class RequestError(Error):
    """For programs that name it. Like the `ollama` package, we never raise it."""

    status_code = 400

    def __init__(self, error: str) -> None:
        super().__init__(error)
        self.error = error


class ResponseError(Error):
    """A request failed. `error` is the reason, and `status_code` is the status that a server answers.

    Given a server's JSON body as `error`, it takes the reason from that.
    """

    def __init__(self, error: str, status_code: int = -1) -> None:
        self.error = _reason(error)
        self.status_code = status_code
        super().__init__(self.error, status_code)

    def __str__(self) -> str:
        return f"{self.error} (status code: {self.status_code})"


@contextmanager
def response_errors() -> Iterator[None]:
    """Raise our own errors as a client of the server would see them."""
    try:
        yield
    except ResponseError:
        raise
    except Error as cause:
        raise ResponseError(str(cause), cause.status_code) from cause


def _reason(text: str) -> str:
    try:
        reason = json.loads(text)["error"]
    except (ValueError, LookupError, RecursionError, TypeError):
        return text
    # Routes under /v1 nest it.
    return str(reason.get("message", reason) if isinstance(reason, dict) else reason)
