"""An image as a caller gives it, and as a request carries it."""

import base64
import os
import re
import string
from pathlib import Path
from typing import Any, Protocol, TypeAlias, runtime_checkable

from ollama_native.errors import InvalidRequestError

_DATA_URL = re.compile("data:[^,]{0,100};base64,", re.IGNORECASE)
_SPACES = string.whitespace.encode()
_URL = re.compile(r"[a-z]{2,10}://", re.IGNORECASE)
# With a dot it is no base64, so it was meant as a path.
_HAS_SUFFIX = re.compile(r"\.\w{3,4}\Z")


@runtime_checkable
class PillowImage(Protocol):
    """Tells `PIL.Image.Image` without importing it."""

    def getbands(self) -> tuple[str, ...]: ...
    def getexif(self) -> Any: ...


ImageSource: TypeAlias = str | bytes | bytearray | memoryview | os.PathLike | PillowImage  # type: ignore[type-arg]
"""`isinstance` takes it too, so `PathLike` has no argument."""


def as_base64(image: ImageSource) -> str:
    """A string that names no file is taken to be base64 already."""
    return image if isinstance(image, str) and not _is_path(image) else base64.b64encode(file_bytes(image)).decode()


def read_images(images: object) -> tuple[bytes, ...]:
    """The argument `images`, where no route stands between the caller and the model."""
    if images is None:
        return ()
    if not isinstance(images, list | tuple):
        raise InvalidRequestError(f"images must be a list, not {images!r:.60}")
    return tuple(_read(getattr(image, "value", image), f"images[{i}]") for i, image in enumerate(images))


def image_bytes(text: str, field: str) -> bytes:
    """Decode base64, bare or in a data URL."""
    if _URL.match(text):
        raise InvalidRequestError(f"{field}: image URLs are not fetched; send the image itself, in base64")
    prefix = _DATA_URL.match(text)
    try:
        digits = text[prefix.end() if prefix else 0 :].encode("ascii").translate(None, _SPACES)
        return base64.b64decode(digits, validate=True)
    except ValueError:
        raise InvalidRequestError(f"{field}: illegal base64 data") from None


def file_bytes(image: ImageSource) -> bytes:
    """A string is a path here."""
    if isinstance(image, bytes | bytearray | memoryview):
        return bytes(image)
    if isinstance(image, str | os.PathLike):
        try:
            return Path(image).read_bytes()
        except (OSError, ValueError) as cause:
            reason = cause.strerror if isinstance(cause, OSError) else cause
            raise InvalidRequestError(f"images: cannot read {os.fspath(image):.200}: {reason}") from None
    from ollama_native.pictures import as_png

    return as_png(image)  # type: ignore[arg-type]


def _read(image: object, field: str) -> bytes:
    if not isinstance(image, ImageSource):
        raise InvalidRequestError(f"{field} must be a path, bytes, base64 or a Pillow image, not {image!r:.60}")
    return image_bytes(image, field) if isinstance(image, str) and not _is_path(image) else file_bytes(image)


def _is_path(text: str) -> bool:
    return not _URL.match(text) and (os.path.isfile(text) or bool(_HAS_SUFFIX.search(text[-5:])))
