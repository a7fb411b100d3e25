"""Finds and asks a server without httpx, whose import alone takes longer than `list` may."""

import socket
from contextlib import closing
from urllib.parse import quote, urlsplit

from ollama_native.client.address import base_url
from ollama_native.client.key import key_header
from ollama_native.client.replies import broke_off, whole_reply
from ollama_native.client.transport import Json

_CONNECT_TIMEOUT_S = 5.0


def is_listening(host: str) -> bool:
    url = urlsplit(base_url(host))
    try:
        socket.create_connection((url.hostname, url.port or 0), _CONNECT_TIMEOUT_S).close()
    except OSError:
        return False
    return True


def ask(host: str, route: str) -> Json | None:
    """The reply to "tags", "ps" or "version", or `None` if nothing listens. It uses no proxy and no TLS."""
    if not is_listening(host):
        return None
    from http.client import HTTPConnection, HTTPException

    url = urlsplit(base_url(host))
    with closing(HTTPConnection(url.netloc)) as connection:
        try:
            connection.request("GET", quote(f"{url.path}/api/{route}", safe="/%"), headers=key_header(url.geturl()))
            response = connection.getresponse()
            content = response.read()
        except (OSError, HTTPException) as cause:
            raise ConnectionError(broke_off(url.geturl(), cause)) from None
    return whole_reply(response.status, content)
