"""From an image file to the pixels that a viewer would show."""

import io
import math
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import NamedTuple

from PIL import BmpImagePlugin, ExifTags, GifImagePlugin, Image, ImageFile, WebPImagePlugin
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile
from PIL.TiffImagePlugin import TiffImageFile

from ollama_native import colours, limits
from ollama_native.errors import InvalidRequestError
from ollama_native.tiff import Tiff

JPEG_ALLOWANCE = 3.2
"""Times the limit on pixels. A baseline JPEG is scaled as it is read, so its size costs little memory."""
PIXEL_BYTES = 4
"""What Pillow needs for a pixel, and all that a TIFF with deeper samples or larger tiles gets."""
LONGEST_SIDE = 65_535
KEPT_PIXELS = 2048 * 2048
MOST_ASPECT = 200
"""Encoders round a thin side up to a whole patch, which would multiply their work beyond this."""

_HEAD_BYTES = 1024
# Not `Image.open`, which would try other formats and obey a limit that belongs to the host program.
_READERS: dict[bytes, type[ImageFile.ImageFile]] = {
    rb"\x89PNG": PngImageFile,
    rb"\xff\xd8\xff": JpegImageFile,
    rb"RIFF....WEBP": WebPImagePlugin.WebPImageFile,
    rb"GIF8[79]a": GifImagePlugin.GifImageFile,
    rb"BM.{13}\0\0\0": BmpImagePlugin.BmpImageFile,
    rb"II[*+]\0|MM\0[*+]": TiffImageFile,
}
_OTHERS = {
    rb"....ftyp(avi[fs]|m[is]f1.{4,24}avi[fs])": "AVIF images are not supported; convert it to PNG or JPEG",
    rb"....ftyp(he[iv][cxms]|m[is]f1)": "HEIC images are not supported; convert it to PNG or JPEG",
    rb"%PDF-": "a PDF is not an image; render its pages to PNG, or send its text",
    rb"(\xef\xbb\xbf)?\s*(<[?!].*)?<svg": "SVG images are not supported; render it to PNG, or send its source as text",
    rb"RIFF....WAVE": "this is WAV audio, which is not supported; send a transcript as text",
    rb"\Z": "the data is empty; send the bytes of an image file",
}
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
# A small file can unpack to hundreds of megabytes, so large images take turns.
_LARGE = threading.Lock()


class Picture(NamedTuple):
    width: int
    height: int
    rgb: bytes
    """Three bytes a pixel, in sRGB, row by row from the top."""


def decode(data: bytes) -> Picture:
    """The first frame, upright, on white, and of about `KEPT_PIXELS` at most. Raises `InvalidRequestError`."""
    reader = _reader(data)
    with _explained(f"the {reader.format} data"):
        if reader is TiffImageFile:
            shown = _shown_tiff(data)
        else:
            shown = _shown_png(data) if reader is PngImageFile else _shown_file(reader(io.BytesIO(data)))
    return Picture(*shown.size, shown.tobytes())


def stated_pixels(data: bytes) -> int:
    """From the header alone. 0 if that is damaged, which `decode` explains."""
    with suppress(Exception):
        if (reader := _reader(data)) is TiffImageFile:
            return math.prod(map(int, Tiff(data).size))
        with reader(io.BytesIO(_without_metadata(data) if reader is PngImageFile else data)) as image:
            return image.width * image.height
    return 0


def as_png(image: Image.Image) -> bytes:
    """A file that decodes to what the caller's image shows, whatever its mode."""
    file = io.BytesIO()
    with _explained("the Pillow image"):
        if not (image.width and image.height):
            raise InvalidRequestError("the Pillow image has no pixels")
        shown = _shown(image)
        Image.frombytes("RGB", shown.size, shown.tobytes()).save(file, "PNG", compress_level=1)
    return file.getvalue()


def is_known(data: bytes) -> bool:
    """Whether `decode` would read it, or name its format."""
    return any(re.match(signature, data[:_HEAD_BYTES], re.DOTALL) for signature in (*_READERS, *_OTHERS))


def _reader(data: bytes) -> type[ImageFile.ImageFile]:
    head = data[:_HEAD_BYTES]
    for signature, reader in _READERS.items():
        if re.match(signature, head, re.DOTALL):
            return reader
    named = (fault for signature, fault in _OTHERS.items() if re.match(signature, head, re.DOTALL))
    raise InvalidRequestError(next(named, "the data is not an image; send PNG, JPEG, WebP, GIF, BMP or TIFF"))


@contextmanager
def _explained(subject: str) -> Iterator[None]:
    try:
        yield
    except InvalidRequestError:
        raise
    except (Image.DecompressionBombError, Image.DecompressionBombWarning, MemoryError):
        raise InvalidRequestError(f"{subject} has too many pixels; scale it down") from None
    except Exception as error:  # Pillow's readers raise nearly every kind.
        raise InvalidRequestError(
            f"{subject} is cut short, damaged or of a rare kind ({error!s:.100}); save it again as PNG or JPEG"
        ) from None


def _shown_file(image: ImageFile.ImageFile) -> Image.Image:
    with image:
        is_scaled = image.format == "JPEG" and not image.info.get("progressive")
        _check_size(*image.size, JPEG_ALLOWANCE if is_scaled else 1)
        image.draft(None, _fitted(*image.size))
        with _LARGE if image.width * image.height > 4 * KEPT_PIXELS else nullcontext():
            _rescale_clear_colour(image)
            return _shown(image)


def _shown_png(data: bytes) -> Image.Image:
    try:
        return _shown_file(PngImageFile(io.BytesIO(data)))
    except (SyntaxError, ValueError):
        # Pillow gives up at metadata that is damaged or over 1 MiB, as editors write it. Viewers skip that.
        if (bare := _without_metadata(data)) == data:
            raise
    return _shown_file(PngImageFile(io.BytesIO(bare)))


def _without_metadata(png: bytes) -> bytes:
    kept, start = bytearray(png[:8]), 8
    while start < len(png):
        end = start + 12 + int.from_bytes(png[start : start + 4], "big")
        # Chunks that a reader may skip start in lower case.
        if (name := png[start + 4 : start + 8]) in (b"tRNS", b"eXIf") or not name[:1].islower():
            kept += png[start:end]
        start = end
    return bytes(kept)


def _shown_tiff(data: bytes) -> Image.Image:
    tiff = Tiff(data)
    width, height = tiff.size
    _check_size(width, height)
    if tiff.unpacked_bytes > (most := PIXEL_BYTES * limits.IMAGE_PIXELS.value()):
        raise InvalidRequestError(
            f"{width}x{height} is too many pixels at this depth and tile size: they unpack to "
            f"{tiff.unpacked_bytes:,} bytes, and the limit is {most:,}; save it as PNG or JPEG; "
            f"{limits.IMAGE_PIXELS.advice}"
        )
    if not tiff.is_beyond_pillow:
        return _shown_file(TiffImageFile(io.BytesIO(data)))
    with _LARGE if tiff.unpacked_bytes > 4 * KEPT_PIXELS else nullcontext():
        image = colours.from_samples(tiff)
        image.getexif()[ExifTags.Base.Orientation] = tiff.orientation
        return _shown(image)


def _check_size(width: int, height: int, allowance: float = 1) -> None:
    most = round(allowance * limits.IMAGE_PIXELS.value())
    if width * height > most or max(width, height) > LONGEST_SIDE:
        raise InvalidRequestError(
            f"{width}x{height} is too many pixels: the limit is {most:,} in all and {LONGEST_SIDE:,} a side; "
            f"scale it down{f'; {limits.IMAGE_PIXELS.advice}' if width * height > most else ''}"
        )


def _fitted(width: int, height: int) -> tuple[int, int]:
    least = math.ceil(max(width, height) / MOST_ASPECT)
    width, height = max(width, least), max(height, least)
    scale = min(math.sqrt(KEPT_PIXELS / (width * height)), 1)
    least = math.ceil(int(max(width, height) * scale) / MOST_ASPECT)
    return max(int(width * scale), least), max(int(height * scale), least)


def _rescale_clear_colour(image: ImageFile.ImageFile) -> None:
    """Pillow brings a PNG's samples to eight bits, but not the colour that stands for transparent."""
    if image.format != "PNG" or (clear := image.info.get("transparency")) is None:
        return
    packing = image.tile[0].args
    if packing == "RGB;16B":
        image.info["transparency"] = tuple(sample >> 8 for sample in clear)
    elif packing in ("L;2", "L;4") and clear <= (white := 3 if packing == "L;2" else 15):
        image.info["transparency"] = clear * 255 // white


def _shown(image: Image.Image) -> Image.Image:
    # Before the orientation is read: loading a TIFF turns it and removes the tag.
    image.load()
    shown = colours.in_eight_bits(image).resize(_fitted(*image.size), Image.Resampling.LANCZOS, reducing_gap=3)
    shown = colours.on_white(shown, image.info.get("icc_profile"))
    # A viewer shows an image whose metadata is damaged.
    with suppress(Exception):
        if (turn := _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))) is not None:
            return shown.transpose(turn)
    return shown
