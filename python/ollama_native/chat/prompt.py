"""From a request to the tokens that the model reads: choose a template, render, and drop turns that do not fit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from ollama_native.chat.capabilities import BARE_TEMPLATE, parsed, template_capabilities, uses_jinja
from ollama_native.chat.goprompt import render_chat, render_infill
from ollama_native.chat.gotemplate import Template
from ollama_native.errors import InvalidRequestError
from ollama_native.request import Message, Preset, Request


class Tokenizer(Protocol):
    def encode(self, pieces: Sequence[tuple[str, bool]]) -> list[int]:
        """Pieces are `(text, literal)`; special tokens in a literal one stay text. Adds BOS and EOS where due."""

    def decode(self, tokens: Sequence[int]) -> str:
        """Writes special tokens out. Raises `InvalidRequestError` for an id outside the vocabulary."""


class Jinja(Protocol):
    """The model's own template."""

    source: str

    def __call__(self, messages: Sequence[Message], think: bool | str | None) -> list[tuple[str, bool]]:
        """Pieces that end where the model is to go on."""


@dataclass(frozen=True)
class Prompt:
    tokens: list[int]
    text: str
    dropped_tokens: int
    """How much longer the prompt was with all of its turns."""


class PromptBuilder:
    """Builds the prompts of one model. It keeps no state, so threads may share it."""

    def __init__(self, tokenizer: Tokenizer, jinja: Jinja | None) -> None:
        self._tokenizer = tokenizer
        self._jinja = jinja

    def build(self, request: Request, max_tokens: int) -> Prompt:
        """The prompt, which can still exceed `max_tokens`: only whole turns are dropped, and only with `truncate`.

        Raises `InvalidRequestError` if the template fails or has no place for something that the request holds.
        """
        if request.raw:
            _check_raw(request)
            _check_fields(request, through_go=False)
            return self._encode([(request.prompt, False)])

        source = self._go_source(request)
        template = parsed(source) if source else None
        _check_fields(request, through_go=bool(template))
        _check_support(request, template)
        think = _think(request, source) if request.render_only else request.think
        context = [(self._tokenizer.decode(request.context), False)] if request.context else []
        if template and request.suffix:
            text = render_infill(template, request.prompt, request.suffix, think)
            return self._encode([*context, (text, False)])

        def render(messages: Sequence[Message]) -> Prompt:
            if template:
                return self._encode([*context, (render_chat(template, messages, request.tools, think), False)])
            assert self._jinja
            return self._encode([*context, *self._jinja(messages, think)])

        messages = _conversation(request)
        return _fit(messages, render, max_tokens) if request.truncate else render(messages)

    def _go_source(self, request: Request) -> str:
        """The Go template to use, or nothing for the Jinja one."""
        preset = request.preset
        if request.template:
            return request.template
        # Only a Go template has a place for a suffix.
        if not request.suffix and uses_jinja(preset, self._jinja.source if self._jinja else ""):
            return ""
        if preset.renderer and not request.suffix and preset.template.strip() in ("", BARE_TEMPLATE):
            raise InvalidRequestError(
                f'this model needs the renderer "{preset.renderer}", which this version of ollama-native lacks, and '
                "its weights hold no chat template; give it a TEMPLATE, or send a raw prompt"
            )
        return preset.template or BARE_TEMPLATE

    def _encode(self, pieces: Sequence[tuple[str, bool]]) -> Prompt:
        return Prompt(self._tokenizer.encode(pieces), "".join(text for text, _ in pieces), 0)


def _check_raw(request: Request) -> None:
    if request.template or request.system or request.context:
        raise InvalidRequestError("raw mode does not support template, system, or context")
    if request.suffix or request.messages:
        raise InvalidRequestError("raw mode does not support suffix or messages, since only a template can place them")


def _check_fields(request: Request, *, through_go: bool) -> None:
    """A field that would change the answer is never dropped in silence. Some can be rendered, but not yet answered."""
    unparsed = {} if request.render_only and through_go else {"tools": request.tools, "think": request.think}
    images = request.images or any(message.images for message in request.messages or ())
    for name, value in {**unparsed, "images": images}.items():
        if value:
            # Clients look for Ollama's "does not support tools" or "thinking", and then ask again without.
            feature = "thinking" if name == "think" else name
            raise InvalidRequestError(f'this version of ollama-native does not support {feature}; leave out "{name}"')


def _think(request: Request, go_source: str) -> bool | str | None:
    """Unset means true where the template has a place for thinking."""
    if "thinking" in template_capabilities(Preset(go_source), ""):
        return True if request.think is None else request.think
    if request.think:
        raise InvalidRequestError("this model does not support thinking: its template has no tags around .Thinking")
    return request.think


def _check_support(request: Request, template: Template | None) -> None:
    if request.suffix and request.messages is not None:
        raise InvalidRequestError("suffix goes with a prompt, not with messages")
    if request.suffix and not (template and template.mentions("Suffix")):
        raise InvalidRequestError("this model does not support insert: suffix needs a template that uses .Suffix")
    if request.tools and not (template and template.mentions("Tools") and template.mentions("Messages")):
        raise InvalidRequestError("this model does not support tools: they need a template that uses .Tools")


def _conversation(request: Request) -> list[Message]:
    preset = request.preset
    if request.messages is None:
        asked = [Message("user", request.prompt, images=request.images)]
    else:
        asked = [replace(message, role=message.role.lower()) for message in request.messages]
    brings_system = bool(asked) and asked[0].role == "system"
    system = request.system or ("" if brings_system else preset.system)
    # A context comes from an earlier reply, so it already holds the preset's messages.
    examples = () if request.context else preset.messages
    return [*([Message("system", system)] if system else []), *examples, *asked]


def _fit(messages: Sequence[Message], render: Callable[[Sequence[Message]], Prompt], max_tokens: int) -> Prompt:
    """Keeps the system messages and as many of the newest turns as fit, but always the last turn."""
    whole = render(messages)
    if len(whole.tokens) <= max_tokens:
        return whole

    # A turn starts at a user message. Cutting at the first spoken message would drop nothing.
    spoken = [index for index, message in enumerate(messages) if message.role != "system"]
    cuts = [index for index in spoken[1:] if messages[index].role == "user"]
    best, low, high = whole, 0, len(cuts)
    while low < high:
        middle = (low + high) // 2
        cut = cuts[middle]
        prompt = render([*(message for message in messages[:cut] if message.role == "system"), *messages[cut:]])
        if len(prompt.tokens) <= max_tokens or middle == len(cuts) - 1:
            best, high = prompt, middle
        else:
            low = middle + 1
    return replace(best, dropped_tokens=max(len(whole.tokens) - len(best.tokens), 0))
