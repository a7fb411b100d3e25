"""Why a schema is refused."""

from ollama_native.errors import InvalidRequestError


def refusal(reason: str, where: str = "#") -> InvalidRequestError:
    """`where` is a JSON pointer into the schema."""
    place = "" if where == "#" else f" at {where:.200}"
    return InvalidRequestError(f"invalid JSON schema in format{place}: {reason}")
