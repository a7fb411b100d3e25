"""What a model is asked. Every entry point translates into these, and they cross to workers by pickle."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeAlias

from ollama_native import limits
from ollama_native.errors import InvalidRequestError
from ollama_native.rules import OneOf, Regex, Verbatim
from ollama_native.sizes import check_text

MOST_TOP_LOGPROBS = 20
THINK_LEVELS = ("high", "medium", "low", "max")
_LONG_CHARACTERS = 2**19
LONG_INPUT_CHARACTERS = 2**16
"""Up to here, tokenising a text to embed or rank takes little time beside running the model on it."""

Think: TypeAlias = bool | str | None
"""On, off, one of `THINK_LEVELS`, or unset, which is on for a model that can think."""
Format: TypeAlias = str | Mapping[str, Any] | Regex | OneOf
""""json", a JSON schema, a regular expression, or choices."""


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: Mapping[str, Any]
    id: str = ""
    index: int = 0
    """Its place among the calls of a reply."""


@dataclass(frozen=True)
class ToolChoice:
    mode: Literal["auto", "none", "required"] = "auto"
    names: tuple[str, ...] = ()
    """If there are any, only these tools may be called, though the prompt shows all."""
    parallel: bool = True
    """If not, the reply ends with its first call."""


@dataclass(frozen=True)
class Message:
    role: str
    content: str = ""
    thinking: str = ""
    images: tuple[bytes, ...] = ()
    tool_calls: tuple[ToolCall, ...] = ()
    tool_name: str = ""
    tool_call_id: str = ""
    image_offsets: tuple[int, ...] = ()
    """Where in `content` each image stands, from a dialect that has parts. If empty, tags in it say where."""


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
    """In Ollama's shape, already through `tools.check_tools`."""
    tool_choice: ToolChoice = ToolChoice()
    format: Format | None = None
    """Already through `check_format`."""
    think: Think = None
    think_if_able: bool = False
    """A model that cannot think answers without, instead of refusing."""
    think_budget: int | None = None
    """After so many tokens the thinking is closed for the model."""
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
    token_count: int = 0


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


def check_size(request: AnyRequest) -> None:
    """Raises `InvalidRequestError` if it is past one of the `limits`."""
    if isinstance(request, EmbedRequest | RerankRequest):
        texts = request.texts if isinstance(request, EmbedRequest) else request.documents
        limits.INPUTS.check(len(texts))
        check_text([text for text in texts if len(text) > LONG_INPUT_CHARACTERS], "the request, in its long inputs,")
        if isinstance(request, RerankRequest):
            # The model reads it before each document.
            limits.BODY.check(len(request.query) * len(texts), "the query, counted for each document,")
            check_text(request.query, "the query")
        return
    if isinstance(request, Request):
        limits.MESSAGES.check(len(messages := request.messages or ()))
        limits.IMAGES.check(len(request.images) + sum(len(message.images) for message in messages))
    check_text(request)


def is_long(request: object) -> bool:
    """Preparing takes up to seconds for a megabyte, and tens of times its size in memory, so long ones take turns."""
    texts: Iterable[str] = ()
    if isinstance(request, Request):
        texts = request.prompt, request.system, request.suffix, *(each.content for each in request.messages or ())
    elif isinstance(request, EmbedRequest):
        texts = request.texts
    elif isinstance(request, RerankRequest):
        texts = request.query, *request.documents
    return sum(map(len, texts)) > _LONG_CHARACTERS


def check_think(value: object) -> Think:
    if value is None or isinstance(value, bool) or (isinstance(value, str) and value in THINK_LEVELS):
        return value
    levels = ", ".join(f'"{level}"' for level in THINK_LEVELS)
    raise InvalidRequestError(f'invalid think value: "{value!s:.60}" (must be {levels}, true, or false)')


def check_format(value: object) -> Format | None:
    """Takes "json", a schema, a list of choices, or `{"type": "regex", "pattern": ...}`, or a compiled pattern.

    A schema is copied, and then holds only JSON's types. The model judges what it says.
    """
    if value is None or (isinstance(value, str) and value in ("", "json")):
        return value or None
    check_text(value, "the format")
    if isinstance(value, list | tuple):
        return _choices(value)
    if isinstance(value, re.Pattern) or (isinstance(value, Mapping) and value.get("type") == "regex"):
        return _regex(value)
    if not isinstance(value, Mapping):
        hint = "; pass its model_json_schema()" if hasattr(value, "model_json_schema") else ""
        raise InvalidRequestError(f'invalid format: {value!r:.60}; expected "json" or a valid JSON Schema object{hint}')
    schema: dict[str, Any] = json_copy(value, "invalid JSON schema in format")
    return schema


def json_copy(value: object, fault: str) -> Any:
    """A copy that holds only JSON's types. `fault` opens the error if there can be none."""
    try:
        return json.loads(json.dumps(value, ensure_ascii=False, default=_as_dict).encode())
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidRequestError(f"{fault}: {error}") from None


def _choices(choices: list[Any] | tuple[Any, ...]) -> OneOf:
    if not choices or not all(isinstance(choice, str) and choice for choice in choices):
        raise InvalidRequestError(f"invalid format: {choices!r:.60}; a list of choices holds strings, none empty")
    return OneOf(tuple(map(Verbatim, dict.fromkeys(json_copy(choices, "invalid format")))))


def _regex(value: re.Pattern[Any] | Mapping[str, Any]) -> Regex:
    if isinstance(value, re.Pattern) and not _spells_its_flags(value):
        raise InvalidRequestError("invalid format: write the flags of a regular expression inside it, as in (?i)")
    pattern = value.pattern if isinstance(value, re.Pattern) else value.get("pattern")
    if not isinstance(pattern, str) or (isinstance(value, Mapping) and len(value) != 2):
        raise InvalidRequestError('invalid format: a regular expression is {"type": "regex", "pattern": "..."}')
    return Regex(json_copy(pattern, "invalid format"))


def _spells_its_flags(pattern: re.Pattern[Any]) -> bool:
    try:
        return pattern.flags == re.compile(pattern.pattern).flags
    except re.error:  # Without `re.VERBOSE`, its comments are read as part of it.
        return False


def _as_dict(value: object) -> dict[Any, Any]:
    if not isinstance(value, Mapping):
        raise TypeError(f"{value!r:.60} is not a JSON value")
    return dict(value)
