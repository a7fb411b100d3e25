"""`Model`: one model, loaded for as long as you hold it."""

from __future__ import annotations

import operator
import os
from collections.abc import Generator, Iterable, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, overload

from ollama_native.errors import InvalidRequestError
from ollama_native.events import Answer, Done, DoneReason, Embedded, Event, Host, Logprob, Ranked, Text, joined
from ollama_native.options import LoadOptions, check
from ollama_native.progress import terminal_progress
from ollama_native.request import (
    EmbedRequest,
    ModelInfo,
    ModelSpec,
    Question,
    Request,
    RerankRequest,
    ToolCall,
    check_format,
    check_think,
)
from ollama_native.runtime.drafts import with_draft
from ollama_native.runtime.reviving import Reviving
from ollama_native.runtime.worker import Worker, load_here
from ollama_native.store.locating import locate
from ollama_native.store.store import Store
from ollama_native.streams import drain, events, submit
from ollama_native.tools import check_choice, check_tools
from ollama_native.wire.images import read_images
from ollama_native.wire.messages import assistant_message, read_message

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray
    from pydantic import BaseModel

_REQUEST_FIELDS: Mapping[str, type] = {"truncate": bool, "shift": bool, "top_logprobs": int, "think_budget": int}
_PROMPT_FIELDS: Mapping[str, type] = {**_REQUEST_FIELDS, "raw": bool, "system": str, "template": str, "suffix": str}


@dataclass(frozen=True, kw_only=True)
class Reply:
    """A whole reply, or a piece of a streamed one. Only the last piece has the reason, the counts and the warnings."""

    text: str = ""
    logprobs: tuple[Logprob, ...] = ()
    done_reason: DoneReason | None = None
    prompt_tokens: int = 0
    cached_tokens: int = 0
    """Those of `prompt_tokens` that did not have to be evaluated."""
    truncated_tokens: int = 0
    """Cut from the prompt to fit `num_ctx`."""
    generated_tokens: int = 0
    prompt_seconds: float = 0.0
    generate_seconds: float = 0.0
    thinking: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    """Each has a `name`, `arguments`, an `id` and an `index`."""
    warnings: tuple[str, ...] = ()

    @property
    def message(self) -> dict[str, Any]:
        """The reply as the next message of its conversation."""
        return assistant_message(self.text, self.thinking, self.tool_calls)

    @classmethod
    def join(cls, pieces: Iterable[Reply]) -> Reply:
        """The pieces of a stream as one reply."""
        every = [cls(), *pieces]
        whole = joined(Text(piece.text, piece.logprobs, piece.thinking, piece.tool_calls) for piece in every)
        return replace(every[-1], **vars(whole))


Stream = Generator[Reply, None, None]
Messages: TypeAlias = "Iterable[Mapping[str, Any] | BaseModel]"


class Model:
    """A GGUF file, a safetensors folder, a stored model or `hf.co/owner/name[:tag]`, which is pulled if absent.

    `options` are Ollama's. Those of loading, such as `num_ctx`, can only be given here; the others become the
    defaults of each call. With `isolate`, the model runs in a child process, whose crash is only an exception.
    Threads may share a model, and their requests are batched together.
    """

    def __init__(self, source: str | os.PathLike[str] | ModelSpec, *, isolate: bool = False, **options: Any) -> None:
        checked = check(options, strict=True)
        with terminal_progress() as progress:
            find = partial(locate, store=Store(), progress=progress)
            spec = source if isinstance(source, ModelSpec) else find(source)
            self._preset = replace(spec.preset, options={**spec.preset.options, **checked})
            load_options = LoadOptions.of(self._preset.options)
            spec = with_draft(spec, load_options, find)
        self._host: Host = (
            Reviving(spec.name, partial(Worker, spec, load_options)) if isolate else load_here(spec, load_options)
        )
        self._info: ModelInfo = self._ask(Question("info"))

    @property
    def is_embedding(self) -> bool:
        return self._info.is_embedding

    @property
    def is_reranker(self) -> bool:
        return self._info.is_reranker

    @property
    def num_ctx(self) -> int:
        """The window in tokens: what was asked for, or the model's trained length if that is less."""
        return self._info.num_ctx

    @property
    def backend(self) -> str:
        """What computes, in words for people."""
        return self._info.backend

    @overload
    def generate(self, prompt: str, *, stream: Literal[False] = False, **options: Any) -> Reply: ...
    @overload
    def generate(self, prompt: str, *, stream: Literal[True], **options: Any) -> Stream: ...
    @overload
    def generate(self, prompt: list[str] | tuple[str, ...], **options: Any) -> list[Reply]: ...
    def generate(self, prompt: Any, *, stream: bool = False, **options: Any) -> Reply | Stream | list[Reply]:
        """Answer a prompt, or a list of them, which is batched and comes back in order.

        Besides Ollama's options it takes `images` (paths, bytes or Pillow images, shown with each prompt), `raw`,
        `system`, `template`, `suffix`, `think`, `think_budget`, `format`, `truncate`, `shift` and `top_logprobs`.
        Closing a stream cancels its request.
        """
        images = read_images(options.pop("images", None))
        request = replace(self._request(options, _PROMPT_FIELDS), images=images)
        if isinstance(prompt, str):
            return self._reply(replace(request, prompt=prompt), stream=stream)
        if stream:
            raise InvalidRequestError("a list of prompts cannot be streamed; stream each from a thread of its own")
        with ExitStack() as cancels:
            queues: list[SimpleQueue[Event]] = []
            for text in _strings("prompt", prompt):
                queues.append(SimpleQueue())
                cancels.callback(submit(self._host, replace(request, prompt=text), queues[-1].put))
            return [_collect(drain(queue)) for queue in queues]

    @overload
    def chat(self, messages: Messages, *, stream: Literal[False] = False, **options: Any) -> Reply: ...
    @overload
    def chat(self, messages: Messages, *, stream: Literal[True], **options: Any) -> Stream: ...
    def chat(self, messages: Messages, *, stream: bool = False, **options: Any) -> Reply | Stream:
        """Answer a conversation of `{"role": ..., "content": ...}`. A last message of the assistant is continued.

        A message may have `images`: paths, bytes or Pillow images.
        Besides Ollama's options it takes `tools` (schemas or functions, which it never runs), `tool_choice`,
        `parallel_tool_calls`, `think`, `think_budget`, `format`, `truncate`, `shift` and `top_logprobs`.
        """
        history = tuple(map(read_message, messages))
        if not history:
            raise InvalidRequestError("messages is empty")
        tools = _tools(options.pop("tools", None))
        parallel = _take(options, {"parallel_tool_calls": bool}).get("parallel_tool_calls", True)
        choice = check_choice(options.pop("tool_choice", None), tools, parallel=parallel)
        request = replace(self._request(options, _REQUEST_FIELDS), messages=history, tools=tools, tool_choice=choice)
        return self._reply(request, stream=stream)

    def embed(
        self, texts: str | Iterable[str], *, truncate: bool = True, dimensions: int | None = None
    ) -> NDArray[np.float32]:
        """A vector of unit length for a text, or a row for each of several. `dimensions` keeps only the first ones."""
        if dimensions is not None and (not isinstance(dimensions, int) or dimensions < 1):
            raise InvalidRequestError(f"dimensions must be a positive integer, not {dimensions!r}")
        inputs = (texts,) if isinstance(texts, str) else _strings("texts", texts)
        (embedded,) = events(self._host, EmbedRequest(inputs, truncate, dimensions))
        assert isinstance(embedded, Embedded)
        return embedded.vectors[0] if isinstance(texts, str) else embedded.vectors

    def rerank(self, query: str, documents: Iterable[str], *, truncate: bool = True) -> list[float]:
        """How well each document answers the query, in the order given. A score is a logit: higher is better."""
        if isinstance(documents, str):
            raise InvalidRequestError("documents must be a list of strings, not one string")
        request = RerankRequest(_string("query", query), _strings("documents", documents), truncate)
        (ranked,) = events(self._host, request)
        assert isinstance(ranked, Ranked)
        return list(ranked.scores)

    def tokenize(self, text: str, *, add_special: bool = True) -> list[int]:
        """The tokens of a raw prompt. `add_special` includes those that the model puts around one, such as BOS."""
        return list(self._ask(Question("tokenize", text=_string("text", text), add_special=add_special)))

    def detokenize(self, tokens: Iterable[int]) -> str:
        return str(self._ask(Question("detokenize", tokens=tuple(map(operator.index, tokens)))))

    def close(self) -> None:
        """Free the model. Unfinished and later calls raise `ClosedError`."""
        self._host.close()

    def __enter__(self) -> Model:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _ask(self, question: Question) -> Any:
        (answer,) = events(self._host, question)
        assert isinstance(answer, Answer)
        return answer.value

    def _request(self, arguments: dict[str, Any], kinds: Mapping[str, type]) -> Request:
        fields = _take(arguments, kinds)
        if fields.get("think_budget", 0) < 0:
            raise InvalidRequestError(f"think_budget is a number of tokens, and cannot be {fields['think_budget']}")
        fields["think"] = check_think(arguments.pop("think", None))
        fields["format"] = check_format(arguments.pop("format", None))
        options = check(arguments, strict=True)
        for name in options.keys() & vars(LoadOptions()).keys():
            raise InvalidRequestError(f'option "{name}" is fixed when the model loads; give it to Model(...)')
        return Request(options=options, preset=self._preset, **fields)

    def _reply(self, request: Request, *, stream: bool) -> Reply | Stream:
        if stream:
            return _pieces(events(self._host, request))
        with closing(events(self._host, request)) as source:
            return _collect(source)


def _take(arguments: dict[str, Any], kinds: Mapping[str, type]) -> dict[str, Any]:
    fields = {name: value for name in kinds if (value := arguments.pop(name, None)) is not None}
    for name, value in fields.items():
        if type(value) is not kinds[name]:
            raise InvalidRequestError(f"{name} must be of type {kinds[name].__name__}, not {value!r:.60}")
    return fields


def _tools(tools: object) -> tuple[dict[str, Any], ...]:
    if tools is None:
        return ()
    # Only here, since pydantic is slow to import.
    from ollama_native.wire.arguments import as_body

    listed = as_body({"tools": tools})["tools"]
    if not isinstance(listed, list):
        raise InvalidRequestError(f"tools must be a list of schemas or functions, not {tools!r:.60}")
    return check_tools(listed)


def _pieces(source: Generator[Event, None, None]) -> Stream:
    with closing(source):
        for event in source:
            yield Reply(**vars(event)) if isinstance(event, Text) else _collect([event])


def _collect(source: Iterable[Event]) -> Reply:
    *before, done = source
    assert isinstance(done, Done)
    return Reply(
        **vars(joined(before)),
        done_reason=done.reason,
        prompt_tokens=done.prompt_tokens,
        cached_tokens=done.cached_tokens,
        truncated_tokens=done.truncated_tokens,
        generated_tokens=done.generated_tokens,
        prompt_seconds=done.prompt_ns / 1e9,
        generate_seconds=done.generate_ns / 1e9,
        warnings=done.warnings,
    )


def _string(name: str, value: object) -> str:
    if not isinstance(value, str):
        raise InvalidRequestError(f"{name} must be a string, not {value!r:.60}")
    return value


def _strings(name: str, values: Any) -> tuple[str, ...]:
    items = tuple(values) if isinstance(values, Iterable) else (values,)
    for item in items:
        if not isinstance(item, str):
            raise InvalidRequestError(f"{name} must be a string or a list of strings, but holds {item!r:.60}")
    return items
