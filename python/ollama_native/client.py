"""The `ollama` package's functions, run in this process with no daemon.

`model` is a stored name, an `hf.co/` name that is pulled on first use, a GGUF file or a safetensors folder.
A model stays loaded for `keep_alive` after its last request. Any failure raises `ResponseError`; a stream raises it
when it is read. Threads may call these functions at once, and their requests are batched.
"""

import atexit
import os
import threading
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from queue import SimpleQueue
from typing import Any, ClassVar, Literal, TypeAlias, TypeVar, overload

from pydantic import BaseModel

from ollama_native import streams
from ollama_native.errors import Error, NotFoundError
from ollama_native.events import Event, Failed, Host, Progress
from ollama_native.progress import terminal_progress
from ollama_native.runtime.channel import PULLED
from ollama_native.runtime.drafts import with_draft
from ollama_native.runtime.leases import Runtime
from ollama_native.runtime.pulls import Puller
from ollama_native.runtime.worker import load_here
from ollama_native.store import Store, locate
from ollama_native.wire.arguments import as_body
from ollama_native.wire.bodies import ChatBody, EmbedBody, GenerateBody, PullBody
from ollama_native.wire.calls import Call
from ollama_native.wire.replies import ChatFormat, EmbedFormat, GenerateFormat, StreamFormat, progress_json
from ollama_native.wire.responses import ChatResponse, EmbedResponse, GenerateResponse, ProgressResponse, ResponseError

Fields: TypeAlias = Mapping[str, Any] | BaseModel
"""A dictionary, or one of this package's or the `ollama` package's objects."""
_Response = TypeVar("_Response", ChatResponse, GenerateResponse)


@overload
def chat(
    model: str = "",
    messages: Sequence[Fields] | None = None,
    *,
    tools: Sequence[Fields | Callable[..., Any]] | None = None,
    stream: Literal[False] = False,
    think: bool | str | None = None,
    logprobs: bool | None = None,
    top_logprobs: int | None = None,
    format: str | Mapping[str, Any] | None = None,
    options: Fields | None = None,
    keep_alive: float | str | None = None,
) -> ChatResponse: ...
@overload
def chat(
    model: str = "",
    messages: Sequence[Fields] | None = None,
    *,
    tools: Sequence[Fields | Callable[..., Any]] | None = None,
    stream: Literal[True],
    think: bool | str | None = None,
    logprobs: bool | None = None,
    top_logprobs: int | None = None,
    format: str | Mapping[str, Any] | None = None,
    options: Fields | None = None,
    keep_alive: float | str | None = None,
) -> Iterator[ChatResponse]: ...
def chat(
    model: str = "",
    messages: Sequence[Fields] | None = None,
    *,
    tools: Sequence[Fields | Callable[..., Any]] | None = None,
    stream: bool = False,
    think: bool | str | None = None,
    logprobs: bool | None = None,
    top_logprobs: int | None = None,
    format: str | Mapping[str, Any] | None = None,
    options: Fields | None = None,
    keep_alive: float | str | None = None,
) -> ChatResponse | Iterator[ChatResponse]:
    """Answer a conversation, whole or as a stream of parts. With no messages, only load the model."""
    return _answer(locals(), ChatBody, ChatFormat, ChatResponse)


@overload
def generate(
    model: str = "",
    prompt: str | None = None,
    suffix: str | None = None,
    *,
    system: str | None = None,
    template: str | None = None,
    context: Sequence[int] | None = None,
    stream: Literal[False] = False,
    think: bool | str | None = None,
    logprobs: bool | None = None,
    top_logprobs: int | None = None,
    raw: bool | None = None,
    format: str | Mapping[str, Any] | None = None,
    images: Sequence[str | bytes | os.PathLike[str] | BaseModel] | None = None,
    options: Fields | None = None,
    keep_alive: float | str | None = None,
    width: int | None = None,
    height: int | None = None,
    steps: int | None = None,
) -> GenerateResponse: ...
@overload
def generate(
    model: str = "",
    prompt: str | None = None,
    suffix: str | None = None,
    *,
    system: str | None = None,
    template: str | None = None,
    context: Sequence[int] | None = None,
    stream: Literal[True],
    think: bool | str | None = None,
    logprobs: bool | None = None,
    top_logprobs: int | None = None,
    raw: bool | None = None,
    format: str | Mapping[str, Any] | None = None,
    images: Sequence[str | bytes | os.PathLike[str] | BaseModel] | None = None,
    options: Fields | None = None,
    keep_alive: float | str | None = None,
    width: int | None = None,
    height: int | None = None,
    steps: int | None = None,
) -> Iterator[GenerateResponse]: ...
def generate(
    model: str = "",
    prompt: str | None = None,
    suffix: str | None = None,
    *,
    system: str | None = None,
    template: str | None = None,
    context: Sequence[int] | None = None,
    stream: bool = False,
    think: bool | str | None = None,
    logprobs: bool | None = None,
    top_logprobs: int | None = None,
    raw: bool | None = None,
    format: str | Mapping[str, Any] | None = None,
    images: Sequence[str | bytes | os.PathLike[str] | BaseModel] | None = None,
    options: Fields | None = None,
    keep_alive: float | str | None = None,
    width: int | None = None,
    height: int | None = None,
    steps: int | None = None,
) -> GenerateResponse | Iterator[GenerateResponse]:
    """Answer a prompt, whole or as a stream of parts. With none, load the model, or with `keep_alive=0` free it."""
    return _answer(locals(), GenerateBody, GenerateFormat, GenerateResponse)


def embed(
    model: str = "",
    input: str | Sequence[str] = "",
    truncate: bool | None = None,
    options: Fields | None = None,
    keep_alive: float | str | None = None,
    dimensions: int | None = None,
) -> EmbedResponse:
    """One vector of unit length for each text, in order."""
    with _response_errors():
        call = EmbedBody.parse(as_body(locals())).call()
        return EmbedResponse.model_construct(**EmbedFormat(call).whole(list(_events(call))))


@overload
def pull(model: str, *, insecure: bool = False, stream: Literal[False] = False) -> ProgressResponse: ...
@overload
def pull(model: str, *, insecure: bool = False, stream: Literal[True]) -> Iterator[ProgressResponse]: ...
def pull(model: str, *, insecure: bool = False, stream: bool = False) -> ProgressResponse | Iterator[ProgressResponse]:
    """Download a model into the store. A stream yields each step; otherwise a terminal shows progress bars."""
    steps = _pull_steps(model)
    if stream:
        return (ProgressResponse(**progress_json(step)) for step in steps)
    with terminal_progress() as show, closing(steps):
        for step in steps:
            show(step)
    return ProgressResponse(**progress_json(PULLED))


class _Shared:
    """What these functions keep between calls. A forked process has none of its threads, and so gets its own."""

    _of_process: ClassVar[dict[int, "_Shared"]] = {}
    _lock = threading.Lock()

    def __init__(self) -> None:
        self.runtime: Runtime[Host] = Runtime(load_here)
        self.puller = Puller()

    @classmethod
    def current(cls) -> "_Shared":
        with cls._lock:
            if os.getpid() not in cls._of_process:
                cls._of_process[os.getpid()] = cls()
            return cls._of_process[os.getpid()]

    @classmethod
    def end(cls) -> None:
        """A thread that is still in native code when the interpreter exits can abort the process."""
        if shared := cls._of_process.get(os.getpid()):
            shared.puller.close()
            shared.runtime.close()
            shared.runtime.join()


atexit.register(_Shared.end)


@contextmanager
def _response_errors() -> Iterator[None]:
    try:
        yield
    except Error as cause:
        raise ResponseError(str(cause), cause.status_code) from cause


def _answer(
    arguments: Mapping[str, Any],
    body_type: type[ChatBody | GenerateBody],
    format_type: Callable[[Call], StreamFormat],
    response_type: type[_Response],
) -> _Response | Iterator[_Response]:
    with _response_errors():
        body = as_body(arguments)  # Now, since the caller may change its messages before it reads the stream.

    def parts() -> Iterator[_Response]:
        with _response_errors():
            call = body_type.parse(body).call()
            wording = format_type(call)
            with closing(_events(call)) as events:
                if call.stream:
                    yield from (response_type.model_validate(part) for e in events for part in wording.chunks(e))
                else:
                    yield response_type.model_validate(wording.whole(list(events)))

    if arguments["stream"]:
        return parts()
    body["stream"] = False
    (whole,) = parts()
    return whole


def _events(call: Call) -> Generator[Event, None, None]:
    def refuse_to_fetch(_: Progress) -> None:
        """`locate` reports only when it has to download or convert, which unloading is no reason for."""
        raise NotFoundError(f"model '{call.model}' not found")

    with terminal_progress() as show:
        spec = locate(call.model, Store(), refuse_to_fetch if call.unloads else show)
        options = call.load_options(spec)
        if not call.unloads:
            spec = with_draft(spec, options, lambda name: locate(name, Store(), show))
    runtime = _Shared.current().runtime
    if call.unloads:
        runtime.unload(spec)
        return
    with closing(runtime.lease(spec, options, call.keep_alive_s)) as lease:
        lease.ready.result()
        call.mark_loaded()
        if request := call.request_for(spec):
            yield from streams.events(lease, request)


def _pull_steps(model: str) -> Generator[Progress, None, None]:
    with _response_errors():
        steps: SimpleQueue[Progress | Failed] = SimpleQueue()
        cancel = _Shared.current().puller.submit(PullBody.parse({"model": model}).source(), steps.put)
        try:
            while True:
                step = steps.get()
                if isinstance(step, Failed):
                    raise step.error
                yield step
                if step == PULLED:
                    return
        finally:
            cancel()
