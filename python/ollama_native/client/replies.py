"""Reads what a server sends back."""

import json

from ollama_native.client.failures import ResponseError
from ollama_native.client.transport import Json


def whole_reply(status: int, content: bytes) -> Json:
    """Copy, delete and uploads answer with no content, which reads as an empty object."""
    if not 200 <= status < 300:
        raise ResponseError(content.decode(errors="replace"), status)
    return _object(content) if content.strip() else {}


def unreachable(url: str, cause: Exception) -> str:
    if "CERTIFICATE_VERIFY_FAILED" in str(cause):
        way_out = "SSL_CERT_FILE can name the authority to trust, and the host must be one that the certificate names"
    elif "[SSL" in str(cause):
        way_out = "if the server has no TLS, begin its address with http://"
    else:
        way_out = "start a server with `ollama-native serve`"
    return f"cannot connect to {url}: {cause}; {way_out}"


def broke_off(url: str, cause: Exception) -> str:
    reason = " ".join(str(cause).split()).rstrip(".") or type(cause).__name__
    # httpx and http.client both say "without ... response", which is all that plain HTTP gets from a TLS port.
    unanswered = url.startswith("http:") and "without" in reason and reason.endswith("response")
    hint = "; if it serves TLS, begin its address with https://" if unanswered else ""
    return f"the server at {url} broke off its reply: {reason}{hint}"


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
    except (RecursionError, ValueError):
        value = None
    if not isinstance(value, dict):
        raise ResponseError(f"the reply is not a JSON object; is the host an Ollama server? It begins {content[:60]!r}")
    return value
