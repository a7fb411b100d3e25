"""JSON schemas of the wire types."""

import re
from collections.abc import Iterable
from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaMode
from pydantic_core import core_schema

from ollama_native.options import LoadOptions, Options
from ollama_native.server.anthropic.bodies import CountBody, MessagesBody
from ollama_native.server.fields import ByType
from ollama_native.server.openai.completions import CompletionBody
from ollama_native.server.openai.embeddings import EmbeddingsBody
from ollama_native.server.openai.generation import GenerationBody
from ollama_native.server.openai.values import DEFAULT_SAMPLING
from ollama_native.wire.decoding import Body
from ollama_native.wire.replies import Json
from ollama_native.wire.store_bodies import CopyBody

# These have a default only so that their absence gets the vendor's own words. So has `model` in every body.
_REQUIRED: dict[type, tuple[str, ...]] = {
    CopyBody: ("source", "destination"),
    CountBody: ("messages",),
    MessagesBody: ("messages", "max_tokens"),
    CompletionBody: ("prompt",),
    EmbeddingsBody: ("input",),
}


class Schemas:
    """Of types that share a `prefix` in the document, which keeps the dialects' names apart."""

    def __init__(self, prefix: str, kinds: Iterable[Any], mode: JsonSchemaMode) -> None:
        self._mode = mode
        self._schemas, definitions = TypeAdapter.json_schemas(
            [(kind, mode, TypeAdapter(kind)) for kind in dict.fromkeys(kinds) if kind],
            ref_template=f"#/components/schemas/{prefix}{{model}}",
            schema_generator=_Generator,
        )
        self.definitions = {prefix + name: schema for name, schema in definitions.get("$defs", {}).items()}

    def of(self, kind: Any) -> Json:
        return self._schemas[kind, self._mode]


class _Generator(GenerateJsonSchema):
    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self._begun: set[type] = set()

    def normalize_name(self, name: str) -> str:
        """Types of the same name come with their modules, of which the last is enough."""
        own = re.sub(r"\A([a-z_]+\.)*(?=[a-z]+\.)", "", name)
        return "".join(word[0].upper() + word[1:] for word in re.findall("[A-Za-z0-9]+", own))

    def field_title_should_be_set(self, schema: object) -> bool:
        return False

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> Json:
        """A default of `None` only stands for absence."""
        described = super().default_schema(schema)
        return _without(described, "default") if described.get("default") is None else described

    def typed_dict_schema(self, schema: core_schema.TypedDictSchema) -> Json:
        return _without(super().typed_dict_schema(schema), "title")

    def model_schema(self, schema: core_schema.ModelSchema) -> Json:
        kind, described = schema["cls"], _without(super().model_schema(schema), "title")
        if not issubclass(kind, Body):
            return described
        fields = described["properties"]
        if "options" in fields:
            fields["options"] = {"type": "object", "properties": _options(Options) | _options(LoadOptions)}
        if issubclass(kind, GenerationBody):
            sampling = {name: {"type": "number", "default": DEFAULT_SAMPLING} for name in ("temperature", "top_p")}
            fields |= _options(Options) | sampling
        model = ["model"] if "model" in fields and "name" not in fields else []
        if required := list(dict.fromkeys([*model, *described.get("required", ()), *_REQUIRED.get(kind, ())])):
            described["required"] = required
            fields |= {name: _without(fields[name], "default") for name in required}
        return _without(described, "description")  # A body's docstring is about our code.

    def function_before_schema(self, schema: core_schema.BeforeValidatorFunctionSchema) -> Json:
        other = super().function_before_schema(schema)
        if not isinstance(choose := schema["function"]["function"], ByType):
            return other
        kinds = choose.kinds()
        names = {kind: [name for name in kinds if kinds[name] is kind and name] for kind in kinds.values()}
        typed = [{"allOf": [self._link(k), {"properties": {"type": {"enum": n}}}]} for k, n in names.items()]
        unknown = {"required": ["type"], "properties": {"type": {"not": {"enum": [*kinds]}}}}
        return {"anyOf": [*typed, {"allOf": [other, unknown]}]}

    def _link(self, kind: type[Body]) -> Json:
        """Blocks hold blocks, in a way that pydantic does not see, so a type that is under way is only referred to."""
        schema: Any = TypeAdapter(kind).core_schema
        if kind in self._begun:
            own = schema["schema"] if schema["type"] == "definitions" else schema
            schema = core_schema.definition_reference_schema(own.get("ref") or own["schema_ref"])
        self._begun.add(kind)
        return self.generate_inner(schema)


def _options(group: type) -> Json:
    fields: Json = TypeAdapter(group).json_schema(schema_generator=_Generator)["properties"]
    return fields | ({"stop": {"anyOf": [fields["stop"], {"type": "string"}]}} if "stop" in fields else {})


def _without(schema: Json, keyword: str) -> Json:
    return {key: value for key, value in schema.items() if key != keyword}
