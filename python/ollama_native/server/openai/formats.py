"""The fields that hold a reply to a format: OpenAI's, and those that vLLM and llama-server have added."""

from typing import Annotated, Any

from pydantic import BeforeValidator, ConfigDict, Field

from ollama_native.errors import InvalidRequestError
from ollama_native.request import Format, check_format
from ollama_native.rules import Regex
from ollama_native.server.openai.values import format_for, json_object
from ollama_native.wire.decoding import Body, items


class _Schema(Body):
    value: dict[str, Any] | None = Field(None, alias="schema")


class _ResponseFormat(_Schema):
    type: str = "text"
    json_schema: _Schema | None = None

    def translate(self) -> Format | None:
        return format_for(self.type, (self.json_schema or self).value, "response_format")


class _StructuredOutputs(Body):
    model_config = ConfigDict(extra="allow")

    value: Any = Field(None, alias="json")
    json_object: bool = False
    regex: str = ""
    choice: list[str] = items()

    def translate(self) -> dict[str, Format | None]:
        for name, value in (self.model_extra or {}).items():
            if value:
                raise InvalidRequestError(f"structured_outputs.{name:.60} is not supported; use json, regex or choice")
        return {
            "structured_outputs.json": _schema(self.value, "structured_outputs.json"),
            "structured_outputs.json_object": "json" if self.json_object else None,
            "structured_outputs.regex": Regex(self.regex) if self.regex else None,
            "structured_outputs.choice": check_format(self.choice or None),
        }


def _without_switch(value: object) -> object:
    """At OpenRouter it is a switch beside `response_format`, which is always enforced here."""
    return None if isinstance(value, bool) else value


class FormatFields(Body):
    response_format: _ResponseFormat | None = None
    structured_outputs: Annotated[_StructuredOutputs | None, BeforeValidator(_without_switch)] = None
    guided_json: Any = None
    guided_regex: str = ""
    guided_choice: list[str] = items()
    json_schema: Any = None

    def _format(self) -> Format | None:
        formats = {
            "response_format": self.response_format.translate() if self.response_format else None,
            **(self.structured_outputs.translate() if self.structured_outputs else {}),
            "guided_json": _schema(self.guided_json, "guided_json"),
            "guided_regex": Regex(self.guided_regex) if self.guided_regex else None,
            "guided_choice": check_format(self.guided_choice or None),
            "json_schema": _schema(self.json_schema, "json_schema"),
        }
        given = {field: format for field, format in formats.items() if format is not None}
        # vLLM's users send "json_object", or the same schema again, beside a schema.
        schema = next((format for format in given.values() if isinstance(format, dict)), None)
        wanted = [schema if schema is not None and format == "json" else format for format in given.values()]
        if any(format != wanted[0] for format in wanted):
            raise InvalidRequestError(f"{' and '.join(given)} each set a format; send one of them")
        return wanted[0] if wanted else None


def _schema(value: object, field: str) -> Format | None:
    if not isinstance(value, dict | str | None):
        raise InvalidRequestError(f"{field} must be a JSON schema, not {value!r:.60}")
    return check_format(json_object(value, field, "schema") if value and isinstance(value, str) else value)
