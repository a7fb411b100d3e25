"""From the rendered text of a prompt, and the images that are marked in it, to tokens."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol, TypeAlias

from ollama_native import limits
from ollama_native.chat.layout import Piece, text_of
from ollama_native.chat.placing import Placement
from ollama_native.errors import InvalidRequestError
from ollama_native.request import Message
from ollama_native.sizes import check_text

See: TypeAlias = Callable[[bytes], Sequence[int]]
"""The tokens that stand for an image file. Raises `InvalidRequestError` if the model cannot be shown it."""


class Tokenizer(Protocol):
    def encode(self, pieces: Sequence[Piece]) -> list[int]:
        """`encode_bare`, then `wrap`."""

    def encode_bare(self, pieces: Sequence[Piece]) -> list[int]: ...

    def wrap(self, tokens: list[int]) -> list[int]:
        """Adds BOS and EOS where due."""

    def decode(self, tokens: Sequence[int]) -> str:
        """Writes special tokens out. Raises `InvalidRequestError` for an id outside the vocabulary."""


@dataclass(frozen=True)
class Encoded:
    tokens: list[int]
    text: str
    """With `[img-N]` for each image."""
    messages: Sequence[Message] = ()
    image_count: int = 0
    dropped_tokens: int = 0


class Encoder:
    """Serves one request, whose prompt may be encoded with several numbers of turns."""

    def __init__(self, tokenizer: Tokenizer, see: See | None, margin: str) -> None:
        """`margin` is the text on each side of an image."""
        self.placement = Placement()
        self._tokenizer = tokenizer
        self._see = see
        self._margin = (margin, False)
        self._seen: dict[int, Sequence[int]] = {}

    def encode(self, pieces: Sequence[Piece], messages: Sequence[Message] = ()) -> Encoded:
        """`pieces` are what a template made of `messages`."""
        text = text_of(pieces)
        # A template or a `context` can make it far longer than the request was.
        check_text(text, "the prompt")
        if not self.placement.images:
            return Encoded(self._tokenizer.encode(pieces), text, messages)
        if not self._see:
            raise InvalidRequestError(
                "this model does not support images: it has no image encoder; leave them out, or use a vision model "
                "such as qwen3-vl or hf.co/HuggingFaceTB/SmolVLM-256M-Instruct; if its encoder is an mmproj file, add "
                "that with a second FROM in a Modelfile"
            )
        numbers = self.placement.numbers(text)
        # A raw prompt or a template can show one image any number of times.
        limits.IMAGES.check(len(numbers), "the prompt")
        self._check_shown(messages, set(numbers))
        run, *runs = self.placement.around(pieces)
        tokens: list[int] = []
        for number, following in zip(numbers, runs, strict=True):
            tokens += [*self._tokenizer.encode_bare([*run, self._margin]), *self._image(self._see, number)]
            run = [self._margin, *following]
        tokens = self._tokenizer.wrap(tokens + self._tokenizer.encode_bare(run))
        tagged = [replace(message, content=self.placement.with_tags(message.content)) for message in messages]
        return Encoded(tokens, self.placement.with_tags(text), tagged, len(set(numbers)))

    def _check_shown(self, messages: Sequence[Message], shown: set[int]) -> None:
        for message in messages:
            for number in sorted(set(self.placement.numbers(message.content)) - shown):
                raise InvalidRequestError(
                    f'the model\'s template leaves out {self._name(number)}, of the role "{message.role:.60}"; send it '
                    "in the user's last message, or use another template"
                )

    def _image(self, see: See, number: int) -> Sequence[int]:
        if number not in self._seen:
            try:
                self._seen[number] = see(self.placement.images[number])
            except InvalidRequestError as error:
                raise InvalidRequestError(f"cannot use {self._name(number)}: {error}") from None
        return self._seen[number]

    def _name(self, number: int) -> str:
        count = len(self.placement.images)
        return f"image {number + 1} of {count}" if count > 1 else "the image"
