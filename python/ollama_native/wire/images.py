"""An image as a caller gives it, and as a request carries it."""

import base64
import os
from pathlib import Path
from typing import TypeAlias

from ollama_native.errors import InvalidRequestError

ImageSource: TypeAlias = str | bytes | bytearray | memoryview | os.PathLike  # type: ignore[type-arg]
"""`isinstance` takes it too, so `PathLike` has no argument."""

_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp")


def as_base64(image: ImageSource) -> str:
    """Encode bytes or a file. A string that names no image file is taken to be base64 already."""
    if isinstance(image, str) and not (os.path.isfile(image) or image[-5:].lower().endswith(_SUFFIXES)):
        return image
    if isinstance(image, str | os.PathLike):
        try:
            image = Path(image).read_bytes()
        except OSError as cause:
            raise InvalidRequestError(f"images: cannot read {cause.filename}: {cause.strerror}") from None
    return base64.b64encode(image).decode()
