"""Which servers are given `OLLAMA_NATIVE_API_KEY`."""

from contextlib import suppress
from urllib.parse import urlsplit

from ollama_native import settings
from ollama_native.client.address import base_url, is_loopback
from ollama_native.client.failures import ResponseError
from ollama_native.errors import InvalidRequestError

_WITHHELD = (
    f"{settings.API_KEY} is sent only to loopback and to the server that OLLAMA_HOST names; set OLLAMA_HOST to this "
    'one, or give the client headers={"Authorization": "Bearer KEY"}'
)


def key_header(url: str) -> dict[str, str]:
    """A program may also talk to other people's servers, and they must not learn the key of its own.

    It goes in `Authorization` because httpx drops that header, and no other, at a redirect to another origin.
    """
    return {"Authorization": f"Bearer {key}"} if _is_own(url) and (key := settings.api_key()) else {}


def refused_key(url: str, content: bytes) -> ResponseError:
    """For a 401. Our server's advice is to set the variable, which misleads if it is set but was not sent."""
    reason = ResponseError(content.decode(errors="replace")).error
    reason = reason or f"the server wants an API key, or another one; set {settings.API_KEY}"  # HEAD has no body.
    if settings.API_KEY in reason and settings.text(settings.API_KEY) and not _is_own(url):
        reason = f"{reason.partition(';')[0]}; {_WITHHELD}"
    return ResponseError(reason, 401)


def _is_own(url: str) -> bool:
    parts = urlsplit(base_url(url))
    with suppress(InvalidRequestError):
        if parts[:2] == urlsplit(base_url(settings.text("OLLAMA_HOST")))[:2]:
            return True
    return is_loopback(parts.hostname or "")
