"""Reads what a server sends back."""

import json

from ollama_native.client.failures import ResponseError
from ollama_native.client.transport import Json


def whole_reply(status: int, content: bytes) -> Json:
    """Copy, delete and uploads answer with no content, which reads as an empty object."""
    if not 200 <= status < 300:
        raise ResponseError(content.decode(errors="replace"), status)
    return _object(content) if content.strip() else {}


def broke_off(url: str, cause: Exception) -> str:
    return f"the server at {url} broke off its reply: {' '.join(str(cause).split()) or type(cause).__name__}"


class Lines:
    """Splits a stream at newlines alone. httpx also splits at U+0085 and U+2028, which may stand in a JSON string."""

    def __init__(self) -> None:
        self._unfinished = b""

    def feed(self, data: bytes) -> list[bytes]:
        *lines, self._unfinished = (self._unfinished + data).split(b"\n")
        return [line for line in lines if line.strip()]

    def end(self) -> list[bytes]:
        """The reply to a request that only loads a model has no newline."""
        return self.feed(b"\n")


def streamed_part(line: bytes) -> Json:
    part = _object(line)
    if part.get("error"):
        raise ResponseError(line.decode(errors="replace"))
    return part


def _object(content: bytes) -> Json:
    try:
        value = json.loads(content)
    except ValueError:
        value = None
    if not isinstance(value, dict):
        raise ResponseError(f"the reply is not a JSON object; is the host an Ollama server? It begins {content[:60]!r}")
    return value
