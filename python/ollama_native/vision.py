"""From an image's file to what stands for it in a prompt."""

import hashlib
import threading
from collections.abc import Collection
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial
from typing import TYPE_CHECKING

from ollama_native import limits
from ollama_native.engine.images import Image, Tile, row_tokens
from ollama_native.errors import InvalidRequestError
from ollama_native.native import core

if TYPE_CHECKING:
    from ollama_native.pictures import Picture

KNOWN_SIZES = 1024
FRESH_BYTES = 2**25
"""For the pixels of images that have been decoded to learn their size, and are yet to be encoded."""
_MOST_FRESH = 64
_KEY_BYTES = 16
_WAIT_S = 0.02


class Sight:
    """Threads may share it."""

    def __init__(self, projector: core.Projector | None, blindness: str) -> None:
        """Without a projector, `blindness` says what is wrong with it."""
        self._projector = projector
        self._blindness = blindness
        # A chat sends all of its images again with each turn, and they need not be decoded for that.
        self._sizes: dict[bytes, tuple[int, int]] = {}  # least recently used first
        self._fresh: dict[bytes, Picture] = {}  # oldest first
        self._lock = threading.Lock()
        self._thread = ThreadPoolExecutor(1, "ollama-native-images")
        self._preparing: tuple[bytes, Future[list[core.Tile]]] | None = None

    def image(self, data: bytes) -> Image:
        """Raises `InvalidRequestError` if it is no image, or none that the model can take."""
        if not self._projector:
            raise InvalidRequestError(f"this model reads text only, because {self._blindness}")
        digest = hashlib.sha256(data).digest()
        tokens: list[int] = []
        tiles: list[Tile] = []
        for part in _lay_out(self._projector, *self._size(digest, data)):
            if isinstance(part, list):
                tokens += part
                continue
            key = hashlib.sha256(digest + str(len(tiles)).encode()).digest()[:_KEY_BYTES]
            tiles.append(Tile(len(tokens), len(tokens) + part.rows, part.both_ways))
            tokens += row_tokens(1 + int.from_bytes(key, "big"), part.rows, part.positions)
        return Image(tokens, tiles, partial(self._prepared, self._projector, digest, data))

    def _size(self, digest: bytes, data: bytes) -> tuple[int, int]:
        if not (size := self._sizes.get(digest)):
            picture = _decode(data)
            size = picture.width, picture.height
            self._keep(digest, picture)
        with self._lock:
            self._sizes.pop(digest, None)
            self._sizes[digest] = size
            if len(self._sizes) > KNOWN_SIZES:
                del self._sizes[next(iter(self._sizes))]
        return size

    def _keep(self, digest: bytes, picture: "Picture") -> None:
        with self._lock:
            self._fresh[digest] = picture
            while len(self._fresh) > _MOST_FRESH or sum(len(each.rgb) for each in self._fresh.values()) > FRESH_BYTES:
                del self._fresh[next(iter(self._fresh))]

    def _prepared(self, projector: core.Projector, digest: bytes, data: bytes) -> list[core.Tile] | None:
        """For the engine's thread alone, which must not wait the seconds that a large image can take."""
        if not self._preparing or self._preparing[0] != digest:
            if self._preparing:
                self._preparing[1].cancel()
            with self._lock:
                picture = self._fresh.pop(digest, None)
            self._preparing = digest, self._thread.submit(_prepare, projector, data, picture)
        if not wait([tiles := self._preparing[1]], _WAIT_S).done:
            return None
        self._preparing = None
        return tiles.result()


class Viewing:
    """The images of one request."""

    def __init__(self, sight: Sight, files: Collection[bytes]) -> None:
        """Raises `InvalidRequestError` if the `files` have too many pixels together. None is decoded for that."""
        if len(files) > 1:
            from ollama_native.pictures import stated_pixels

            limits.REQUEST_PIXELS.check(sum(map(stated_pixels, files)))
        self._sight = sight
        self.images: dict[bytes, Image] = {}

    def see(self, data: bytes) -> list[int]:
        if data not in self.images:
            self.images[data] = self._sight.image(data)
        return list(self.images[data].tokens)


def _decode(data: bytes) -> "Picture":
    from ollama_native.pictures import decode  # Pillow would slow the load of every text model.

    return decode(data)


def _prepare(projector: core.Projector, data: bytes, picture: "Picture | None") -> list[core.Tile]:
    picture = picture or _decode(data)
    parts = _lay_out(projector, picture.width, picture.height, picture.rgb)
    return [part for part in parts if isinstance(part, core.Tile)]


def _lay_out(
    projector: core.Projector, width: int, height: int, rgb: bytes | None = None
) -> list[list[int] | core.Tile]:
    try:
        return projector.lay_out(width, height, rgb)
    except (RuntimeError, ValueError) as error:
        raise InvalidRequestError(f"this model cannot take {width}x{height} pixels ({error}); resize it") from None
