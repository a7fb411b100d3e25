"""Where a command's work is done: at the server that `OLLAMA_HOST` names, or in this process."""

import socket
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from ollama_native import settings
from ollama_native.client import probe
from ollama_native.client.address import base_url
from ollama_native.client.transport import AsyncTransport, Json, Transport
from ollama_native.errors import NetworkError

if TYPE_CHECKING:
    import ssl


class Connection:
    """Imports a transport only when one is needed, as that takes longer than all that `list` does."""

    def __init__(self, url: str | None = None, *, is_far: bool = False) -> None:
        self.url = url
        """The server's, or `None` for this process."""
        self.is_far = is_far
        """Whether the server is on another machine."""

    @classmethod
    def find(cls) -> "Connection":
        """Another machine is never replaced by this one when it is down, or `rm` would empty the wrong store."""
        host = settings.text("OLLAMA_HOST")
        url = base_url(host)
        if not is_this_machine(urlsplit(url).hostname or ""):
            return cls(url, is_far=True)
        return cls(url if probe.is_listening(host) else None)

    def __enter__(self) -> "Connection":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if "transport" in vars(self):
            self.transport.close()

    @cached_property
    def transport(self) -> Transport:
        if self.url is None:
            from ollama_native.client.local import LocalTransport

            return LocalTransport()
        from ollama_native.client.remote import RemoteTransport

        # As in Ollama, no proxy stands between two programs of one machine. httpx would then skip SSL_CERT_FILE too.
        return RemoteTransport(self.url, trust_env=self.is_far, verify=_trust(self.url))

    def open_async(self, requests: int) -> AsyncTransport:
        """For so many requests at once. The caller closes it."""
        if self.url is None:
            from ollama_native.client.local_async import AsyncLocalTransport

            return AsyncLocalTransport()
        import httpx

        from ollama_native.client.remote import AsyncRemoteTransport

        limits = httpx.Limits(max_connections=requests, max_keepalive_connections=requests)
        return AsyncRemoteTransport(self.url, trust_env=self.is_far, verify=_trust(self.url), limits=limits)

    def ask(self, route: str) -> Json:
        """Get "tags", "ps" or "version" from the server."""
        quick = self.url and self.url.startswith("http:") and not self.is_far and probe.ask(self.url, route)
        return quick or self.transport.call(route)

    def models(self, route: str) -> list[Json]:
        """The entries of "tags" or "ps", with at least the fields that the tables show."""
        if not self.url:
            return _stored() if route == "tags" else []
        models = self.ask(route).get("models") or []
        wanted = {"name", "digest", "size", "modified_at" if route == "tags" else "expires_at"}
        if not isinstance(models, list) or not all(isinstance(each, dict) and wanted <= set(each) for each in models):
            raise NetworkError(f"the reply is no list of models; is {self.url} an Ollama server?")
        return models


def is_this_machine(host: str) -> bool:
    """Only an address of its own can be bound. Nothing is sent."""
    with suppress(OSError, UnicodeError):
        for family, kind, _, _, address in socket.getaddrinfo(host, 0, type=socket.SOCK_DGRAM):
            with suppress(OSError), socket.socket(family, kind) as trial:
                trial.bind(address)
                return True
    return False


def _trust(url: str) -> "ssl.SSLContext | bool":
    import httpx

    try:
        return httpx.create_ssl_context() if url.startswith("https:") else True
    except OSError as cause:
        raise NetworkError(f"cannot read the authorities that SSL_CERT_FILE names: {cause}") from None


def _stored() -> list[Json]:
    from ollama_native.store.store import Store

    return [
        {"name": model.name, "digest": model.digest, "size": model.size, "modified_at": model.modified_at.isoformat()}
        for model in Store().list()
    ]
