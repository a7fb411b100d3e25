"""Where a server is."""

import ipaddress
from urllib.parse import urlsplit

from ollama_native.errors import InvalidRequestError

_DEFAULT_PORTS = {"": 11434, "http": 80, "https": 443}


def base_url(host: str) -> str:
    """Complete `[scheme://]host[:port][/path]`, of which every part is optional."""
    scheme, _, rest = host.partition("://") if "://" in host else ("", "", host)
    authority, _, path = rest.partition("/")
    # As in the `ollama` package, a user and password in the address are not sent.
    authority = authority.rpartition("@")[2]
    if authority.count(":") > 1 and "[" not in authority:
        authority = f"[{authority}]"
    try:
        parts = urlsplit(f"//{authority}/{path}")
        default_port = _DEFAULT_PORTS[scheme.lower()]
        name, port = parts.hostname or "127.0.0.1", default_port if parts.port is None else parts.port
        name.encode("idna")
    except (KeyError, ValueError):
        raise InvalidRequestError(f'the host "{host}" is not an address like 127.0.0.1:11434') from None
    name = f"[{name}]" if ":" in name else name
    return f"{scheme.lower() or 'http'}://{name}:{port}/{parts.path.strip('/')}".rstrip("/")


def is_loopback(host: str) -> bool:
    """Of an address, or a name without its port. No name is looked up."""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback
