"""Gives a template the images of a user's message as parts of its content, as the vendor's processor does.

The template then writes its own spacing around them, and a placeholder, which gives way to the image's mark.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from ollama_native.chat.layout import Piece, text_of
from ollama_native.chat.placing import ANY_MARK, cut_out
from ollama_native.errors import InvalidRequestError

Parts: TypeAlias = list[dict[str, str]]

_IMAGE = {"type": "media_marker", "text": ""}
_SAMPLE = re.compile(r"Alpha(.*)Beta(.*)Gamma(.*)Delta", re.DOTALL)


@dataclass(frozen=True)
class ImageParts:
    placeholder: str
    trims: bool
    """The template strips each text, which it cannot do behind a mark."""

    @classmethod
    def of(cls, render: Callable[[Parts], str]) -> "ImageParts | None":
        """`None` unless the template writes the same for each image. `render` takes the content of a user."""
        try:
            text = render([_text("Alpha"), _IMAGE, _text("Beta"), _IMAGE, _text("\t\tGamma"), _text("Delta")])
        except InvalidRequestError:
            return None
        if not (sample := _SAMPLE.search(text)):
            return None
        first, second, between_texts = (gap.strip() for gap in sample.groups())
        return cls(first, "\t\t" not in sample[2]) if first and first == second and not between_texts else None

    def parts(self, content: str) -> Parts:
        """Each mark opens the text that follows its image."""
        first, *texts = ANY_MARK.split(content)
        parts = [_text(first)] if first else []
        for mark, text in zip(ANY_MARK.findall(content), texts, strict=True):
            parts += [_IMAGE, _text(mark + (text.lstrip() if self.trims else text))]
        return parts

    def with_marks(self, pieces: Sequence[Piece]) -> list[Piece]:
        pattern = rf"{re.escape(self.placeholder)}(\s*)({ANY_MARK.pattern})"
        images = list(re.finditer(pattern, text_of(pieces)))
        marked, *runs = cut_out(pieces, [image.span() for image in images])
        for image, run in zip(images, runs, strict=True):
            marked += [(image[2] + image[1], False), *run]
        return marked


def _text(text: str) -> dict[str, str]:
    return {"type": "text", "text": text}
