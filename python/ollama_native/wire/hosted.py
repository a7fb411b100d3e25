"""Ollama's hosted services, which are not ours, and the suffixes by which a model's name asks for them or not."""

from ollama_native.errors import Error


class HostedError(Error):
    """It has the status and the first words of an Ollama whose cloud is turned off, which clients know."""

    status_code = 403


def not_ours(service: str) -> HostedError:
    return HostedError(f"ollama cloud is disabled: {service} is a service of ollama.com, not of ollama-native")


def local_name(name: str) -> str:
    """`name` without a `:local` at its end. Raises `HostedError` if it ends in `:cloud` or its tag in `-cloud`."""
    base, colon, suffix = name.rpartition(":")
    if not colon or "/" in suffix:
        return name
    if suffix.lower() == "cloud" or suffix.lower().endswith("-cloud"):
        raise not_ours(f"the remote model {name!r:.120}")
    return base if suffix.lower() == "local" else name
