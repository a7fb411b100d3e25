"""From a request to the tokens that the model reads, and to what is expected of its reply."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

from ollama_native.chat.capabilities import BARE_TEMPLATE, parsed
from ollama_native.chat.conversation import conversation, cuts, from_cut
from ollama_native.chat.encoding import Encoded, Encoder, See, Tokenizer
from ollama_native.chat.goprompt import render_infill
from ollama_native.chat.layout import Layout
from ollama_native.chat.layouts import Layouts
from ollama_native.chat.reply.expecting import expectation
from ollama_native.chat.reply.syntax import Expected, Syntax
from ollama_native.chat.reply.tagged import Tagged
from ollama_native.errors import InvalidRequestError
from ollama_native.limits import TooManyStepsError
from ollama_native.request import Message, Request, Think

_FRAME_CHARACTERS = 32
"""About what a template writes around a message."""


@dataclass(frozen=True)
class Prompt:
    tokens: list[int]
    text: str
    dropped_tokens: int
    """How much longer the prompt was with all of its turns."""
    syntax: Syntax
    expected: Expected
    image_count: int = 0


class PromptBuilder:
    """Builds the prompts of one model. It keeps no state, so threads may share it."""

    def __init__(self, tokenizer: Tokenizer, layouts: Layouts) -> None:
        self._tokenizer = tokenizer
        self._layouts = layouts

    def build(self, request: Request, max_tokens: int, see: See | None = None) -> Prompt:
        """The prompt, which can still exceed `max_tokens`: only whole turns are dropped, and only with `truncate`.

        `see` is `None` for a model that reads only text. Raises `InvalidRequestError` if the template fails or has
        no place for something that the request holds.
        """
        _check_fields(request)
        encoder = Encoder(self._tokenizer, see, self._layouts.image_margin)
        if request.raw and not (request.think or request.tools):
            return _prompt(_raw(request, encoder), Tagged(), request, None)
        layout = self._layouts.of(request)
        if request.tools and (request.raw or not layout.takes_tools):
            raise InvalidRequestError("this model does not support tools: they need a template that uses .Tools")
        think = _think(request, layout)
        # Code that fills a gap is not read for thinking, unless that is asked for.
        syntax = Tagged() if request.suffix and not request.think else layout.syntax
        return _prompt(self._rendered(request, encoder, layout, think, max_tokens), syntax, request, think)

    def _rendered(self, request: Request, encoder: Encoder, layout: Layout, think: Think, max_tokens: int) -> Encoded:
        if request.raw:
            return _raw(request, encoder)
        context = [(self._tokenizer.decode(request.context), False)] if request.context else []
        if request.suffix:
            asked = encoder.placement.in_message(Message("user", request.prompt, images=request.images))
            return encoder.encode([*context, (_infill(request, asked.content, think), False)], [asked])
        tools = () if request.tool_choice.mode == "none" else request.tools

        def render(messages: Sequence[Message]) -> Encoded:
            return encoder.encode([*context, *layout.render(messages, tools, think)], messages)

        messages = list(map(encoder.placement.in_message, conversation(request)))
        if not request.truncate:
            return render(messages)
        try:
            return _fit(messages, render, max_tokens)
        except TooManyStepsError:
            if fitted := _fit_end(messages, render, max_tokens):
                return fitted
            raise


def _raw(request: Request, encoder: Encoder) -> Encoded:
    return encoder.encode([(encoder.placement.in_raw(request.prompt, request.images), False)])


def _prompt(encoded: Encoded, syntax: Syntax, request: Request, think: Think) -> Prompt:
    expected = replace(expectation(request), think=think, prompt=encoded.text, messages=encoded.messages)
    return Prompt(encoded.tokens, encoded.text, encoded.dropped_tokens, syntax, expected, encoded.image_count)


def _check_fields(request: Request) -> None:
    """A field that would change the answer is never dropped in silence."""
    if request.raw and (request.template or request.system or request.context):
        raise InvalidRequestError("raw mode does not support template, system, or context")
    if request.raw and (request.suffix or request.messages):
        raise InvalidRequestError("raw mode does not support suffix or messages, since only a template can place them")
    if request.suffix and request.messages is not None:
        raise InvalidRequestError("suffix goes with a prompt, not with messages")
    if request.images and request.messages is not None:
        raise InvalidRequestError('in a chat, "images" is a field of the message that shows them')


def _think(request: Request, layout: Layout) -> Think:
    if layout.thinks:
        return True if request.think is None else request.think
    if request.think and not request.think_if_able:
        # Clients look for Ollama's "does not support thinking", and then ask again without.
        raise InvalidRequestError("this model does not support thinking: its template has no tags for it; ask without")
    return None if request.think else request.think


def _infill(request: Request, prompt: str, think: Think) -> str:
    template = parsed(request.template or request.preset.template or BARE_TEMPLATE)
    if not template.mentions("Suffix"):
        raise InvalidRequestError("this model does not support insert: suffix needs a template that uses .Suffix")
    return render_infill(template, prompt, request.suffix, think)


def _fit(messages: Sequence[Message], render: Callable[[Sequence[Message]], Encoded], max_tokens: int) -> Encoded:
    """Drops as little as makes it fit, or else all that may go."""
    best = render(messages)
    whole_tokens = len(best.tokens)
    if whole_tokens <= max_tokens or not (places := cuts(messages)):
        return best
    # Outwards from a guess, so that however long the chat is, the other renderings are of about the context's size.
    at = min(bisect_left(places, _likely_cut(messages, len(best.text), max_tokens / whole_tokens)), len(places) - 1)
    low, high, step = 0, len(places), 1
    while low < high:
        shorter = render(from_cut(messages, places[at]))
        if len(shorter.tokens) <= max_tokens or at == len(places) - 1:
            best, high, at = shorter, at, at - step
        else:
            low, at = at + 1, at + step
        step *= 2
        if not low <= at < high:
            at = (low + high) // 2
    return replace(best, dropped_tokens=max(whole_tokens - len(best.tokens), 0))


def _fit_end(
    messages: Sequence[Message], render: Callable[[Sequence[Message]], Encoded], max_tokens: int
) -> Encoded | None:
    """Some templates go over the chat again for each message, and cannot render all of a long one.

    What comes before the end that they are given is counted by its size. `None` if no end fills the window.
    """
    places, turns = cuts(messages), 1
    while turns < len(places):
        end = from_cut(messages, places[-turns])
        if (tokens := len(render(end).tokens)) > max_tokens:
            fitted = _fit(end, render, max_tokens)
            unread = tokens * sum(_sizes(messages)) // sum(_sizes(end)) - tokens
            return replace(fitted, dropped_tokens=fitted.dropped_tokens + unread)
        turns *= 2
    return None


def _sizes(messages: Sequence[Message]) -> list[int]:
    """Of what can be dropped."""
    return [0 if message.role == "system" else len(message.content) + _FRAME_CHARACTERS for message in messages]


def _likely_cut(messages: Sequence[Message], characters: int, share: float) -> int:
    """The first message to stay, if that `share` of a prompt of so many `characters` is to be left."""
    sizes = _sizes(messages)
    staying = max(characters - sum(sizes), 0)
    room = share * (staying + sum(sizes)) - staying
    return len(messages) - bisect_left(list(accumulate(reversed(sizes))), room)
