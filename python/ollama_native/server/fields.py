"""Fields that the vendors' dialects share, in the spellings that their clients use."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from ollama_native.wire.decoding import Also, Body
from ollama_native.wire.replies import Json

_ROLES = {"developer": "system", "function": "tool"}


@dataclass(frozen=True)
class ByType:
    """Checks an object as the class that its `type` names. A tagged union would put that tag in an error's path."""

    kinds: Callable[[], Mapping[str, type[Body]]]
    other: type[Body]

    def __call__(self, data: object) -> object:
        if not isinstance(data, dict):
            return data
        kind = next((value for key, value in data.items() if key.lower() == "type" and value), "")
        return self.kinds().get(str(kind), self.other).model_validate(data)


def by_type(kinds: Callable[[], Mapping[str, type[Body]]], other: type[Body]) -> BeforeValidator:
    return BeforeValidator(ByType(kinds, other))


def text_is_one(key: str, **fields: str) -> BeforeValidator:
    """Lets a string stand for a list of one object, which has it under `key`."""
    return BeforeValidator(lambda value: [{**fields, key: value}] if isinstance(value, str) else value)


def blank_is(default: object, blank: object = "") -> BeforeValidator:
    """Go's clients write a type's zero value for what they leave out."""
    return BeforeValidator(lambda value: default if type(value) is type(blank) and value == blank else value)


def plain_role(role: object) -> object:
    return _ROLES.get(role.lower(), role.lower()) if isinstance(role, str) else role


Role = Annotated[
    Literal["user", "assistant", "system", "tool"], BeforeValidator(plain_role), Also(Literal["developer"])
]
TokenLimit = Annotated[int, Field(ge=-1, lt=2**31)]
Budget = Annotated[TokenLimit, AfterValidator(lambda tokens: None if tokens == -1 else tokens)]


class Thinking(Body):
    """Anthropic's, which others have added to chat completions."""

    type: Annotated[Literal["enabled", "adaptive", "auto", "between_tools", "disabled"], blank_is("enabled")] = (
        "enabled"
    )
    budget_tokens: Budget | None = None
    display: str = ""


def warnings_field(warnings: Iterable[str]) -> Json:
    distinct = list(dict.fromkeys(warnings))
    return {"warnings": distinct} if distinct else {}
