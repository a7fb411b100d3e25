"""What a model is asked. Every entry point translates into these, and they cross to workers by pickle."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeAlias

from ollama_native.errors import InvalidRequestError

MOST_TOP_LOGPROBS = 20


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: Mapping[str, Any]
    id: str = ""


@dataclass(frozen=True)
class Message:
    role: str
    content: str = ""
    thinking: str = ""
    images: tuple[bytes, ...] = ()
    tool_calls: tuple[ToolCall, ...] = ()
    tool_name: str = ""
    tool_call_id: str = ""


@dataclass(frozen=True)
class Preset:
    """What a Modelfile adds to the weights. Names that share weights share a loaded model and differ in this."""

    template: str = ""
    """A Go template. `chat.capabilities` chooses between it and the Jinja template in the weights file."""
    system: str = ""
    messages: tuple[Message, ...] = ()
    options: Mapping[str, Any] = field(default_factory=dict)
    renderer: str = ""
    parser: str = ""


@dataclass(frozen=True)
class ModelSpec:
    """A model on disk, ready to load."""

    name: str
    weights: tuple[Path, ...]
    """One GGUF file, or all parts of a split one in order."""
    preset: Preset = Preset()
    draft: "ModelSpec | None" = None
    """The model's own DRAFT, or what the option `draft_model` names, which is found as the model is."""
    adapters: tuple[Path, ...] = ()
    projectors: tuple[Path, ...] = ()


@dataclass(frozen=True)
class Request:
    """A chat when `messages` is set, otherwise the completion of `prompt`."""

    prompt: str = ""
    suffix: str = ""
    system: str = ""
    template: str = ""
    context: tuple[int, ...] = ()
    raw: bool = False
    images: tuple[bytes, ...] = ()
    messages: tuple[Message, ...] | None = None
    tools: tuple[Mapping[str, Any], ...] = ()
    format: str | Mapping[str, Any] | None = None
    """Already through `check_format`."""
    think: bool | str | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    """Already through `options.check`."""
    preset: Preset = Preset()
    truncate: bool = True
    shift: bool = True
    top_logprobs: int | None = None
    """`None` for no log probabilities, 0 for the chosen token's alone, or the number of alternatives."""
    render_only: bool = False
    """Answer with the prompt, as `Rendered`, and run nothing."""


@dataclass(frozen=True)
class Rendered:
    text: str
    image_count: int = 0


@dataclass(frozen=True)
class EmbedRequest:
    texts: tuple[str, ...]
    truncate: bool = True
    dimensions: int | None = None
    legacy: bool = False
    """For `/api/embeddings`, where Ollama does not bring some families' vectors to unit length."""


@dataclass(frozen=True)
class RerankRequest:
    query: str
    documents: tuple[str, ...]
    truncate: bool = True


@dataclass(frozen=True)
class Question:
    """Asks about the model without running it."""

    topic: Literal["info", "tokenize", "detokenize"]
    text: str = ""
    tokens: tuple[int, ...] = ()
    add_special: bool = True


@dataclass(frozen=True)
class ModelInfo:
    """The answer to the question "info"."""

    is_embedding: bool
    num_ctx: int
    backend: str
    is_reranker: bool = False
    size_bytes: int = 0
    """Of weights, cache and buffers, on all devices."""
    vram_bytes: int = 0


AnyRequest: TypeAlias = Request | EmbedRequest | RerankRequest | Question


def check_format(value: object) -> str | dict[str, Any] | None:
    """`None`, "json", or a copy of a schema that holds only JSON's types. The model judges what the schema says."""
    if value is None or (isinstance(value, str) and value in ("", "json")):
        return value or None
    if not isinstance(value, Mapping):
        hint = "; pass its model_json_schema()" if hasattr(value, "model_json_schema") else ""
        raise InvalidRequestError(f'invalid format: {value!r:.60}; expected "json" or a valid JSON Schema object{hint}')
    try:
        schema: dict[str, Any] = json.loads(json.dumps(value, ensure_ascii=False, default=_as_dict).encode())
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidRequestError(f"invalid JSON schema in format: {error}") from None
    return schema


def _as_dict(value: object) -> dict[Any, Any]:
    if not isinstance(value, Mapping):
        raise TypeError(f"{value!r:.60} is not a JSON value")
    return dict(value)
