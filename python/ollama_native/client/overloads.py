"""For type checkers: the functions whose result depends on `stream`. Each client fills in the two results."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, Protocol, TypedDict, TypeVar, overload

from typing_extensions import Unpack

from ollama_native.client.functions import Fields, Format, Images, Source, Tools

Whole = TypeVar("Whole", covariant=True)
Parts = TypeVar("Parts", covariant=True)


class _TextKeywords(TypedDict, total=False):
    think: bool | str | None
    logprobs: bool | None
    top_logprobs: int | None
    format: Format | None
    options: Fields | None
    keep_alive: float | str | None


class _ChatKeywords(_TextKeywords, total=False):
    tools: Tools | None
    tool_choice: str | Mapping[str, Any] | None
    parallel_tool_calls: bool | None


class _GenerateKeywords(_TextKeywords, total=False):
    system: str | None
    template: str | None
    context: Sequence[int] | None
    raw: bool | None
    images: Images | None
    width: int | None
    height: int | None
    steps: int | None


class _CreateKeywords(TypedDict, total=False):
    files: Mapping[str, str] | None
    adapters: Mapping[str, str] | None
    template: str | None
    license: str | Sequence[str] | None
    system: str | None
    parameters: Fields | None
    messages: Sequence[Fields] | None


class Chat(Protocol[Whole, Parts]):
    @overload
    def __call__(
        self,
        model: Source = "",
        messages: Sequence[Fields] | None = None,
        *,
        stream: Literal[False] = False,
        **keywords: Unpack[_ChatKeywords],
    ) -> Whole: ...
    @overload
    def __call__(
        self,
        model: Source = "",
        messages: Sequence[Fields] | None = None,
        *,
        stream: Literal[True],
        **keywords: Unpack[_ChatKeywords],
    ) -> Parts: ...
    @overload
    def __call__(
        self,
        model: Source = "",
        messages: Sequence[Fields] | None = None,
        *,
        stream: bool,
        **keywords: Unpack[_ChatKeywords],
    ) -> Whole | Parts: ...


class Generate(Protocol[Whole, Parts]):
    @overload
    def __call__(
        self,
        model: Source = "",
        prompt: str | None = None,
        suffix: str | None = None,
        *,
        stream: Literal[False] = False,
        **keywords: Unpack[_GenerateKeywords],
    ) -> Whole: ...
    @overload
    def __call__(
        self,
        model: Source = "",
        prompt: str | None = None,
        suffix: str | None = None,
        *,
        stream: Literal[True],
        **keywords: Unpack[_GenerateKeywords],
    ) -> Parts: ...
    @overload
    def __call__(
        self,
        model: Source = "",
        prompt: str | None = None,
        suffix: str | None = None,
        *,
        stream: bool,
        **keywords: Unpack[_GenerateKeywords],
    ) -> Whole | Parts: ...


class Transfer(Protocol[Whole, Parts]):
    @overload
    def __call__(self, model: str, *, insecure: bool = False, stream: Literal[False] = False) -> Whole: ...
    @overload
    def __call__(self, model: str, *, insecure: bool = False, stream: Literal[True]) -> Parts: ...
    @overload
    def __call__(self, model: str, *, insecure: bool = False, stream: bool) -> Whole | Parts: ...


class Create(Protocol[Whole, Parts]):
    @overload
    def __call__(
        self,
        model: str,
        quantize: str | None = None,
        from_: str | None = None,
        *,
        stream: Literal[False] = False,
        **keywords: Unpack[_CreateKeywords],
    ) -> Whole: ...
    @overload
    def __call__(
        self,
        model: str,
        quantize: str | None = None,
        from_: str | None = None,
        *,
        stream: Literal[True],
        **keywords: Unpack[_CreateKeywords],
    ) -> Parts: ...
    @overload
    def __call__(
        self,
        model: str,
        quantize: str | None = None,
        from_: str | None = None,
        *,
        stream: bool,
        **keywords: Unpack[_CreateKeywords],
    ) -> Whole | Parts: ...
