"""Keeps a server from sending us to addresses that are nearer to this machine than it is itself.

Whoever may ask for a pull may name a registry of their own. Its redirects would have us fetch from services that only
this machine reaches, and whether the reply matches a digest gives its content away, byte by byte.
"""

import ipaddress
from enum import IntEnum

from ollama_native import settings
from ollama_native.errors import NetworkError

VARIABLE = "OLLAMA_NATIVE_PRIVATE_REDIRECTS"


class Nearness(IntEnum):
    PUBLIC = 0
    PRIVATE = 1
    LOCAL = 2
    """This machine, or its link, where clouds hand out its credentials."""


def nearness(host: str) -> Nearness:
    """Of an address. A name is not looked up, and counts as public unless it can only mean this machine."""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return Nearness.LOCAL if f".{host.lower().rstrip('.')}".endswith(".localhost") else Nearness.PUBLIC
    address = getattr(address, "ipv4_mapped", None) or address
    if address.is_loopback or address.is_link_local or address.is_unspecified:
        return Nearness.LOCAL
    return Nearness.PUBLIC if address.is_global else Nearness.PRIVATE


class Reach:
    """The first address is that of the server that the user named. None after it may be nearer."""

    def __init__(self) -> None:
        self._nearest = Nearness.LOCAL if settings.flag(VARIABLE) else None

    def admit(self, address: str) -> None:
        if self._nearest is None:
            self._nearest = nearness(address)
        self.check(address)

    def check(self, host: str) -> None:
        if self._nearest is not None and nearness(host) > self._nearest:
            raise NetworkError(
                f"the server, or its name, leads to {host}, which is a more private address than its first; "
                f"if you trust it, set {VARIABLE}=1"
            )
