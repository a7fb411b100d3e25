"""From samples of any depth and colour space to eight bits of sRGB, as a viewer shows them."""

import io
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageCms
from PIL.TiffImagePlugin import TiffImageFile

from ollama_native.tiff import Tiff


def in_eight_bits(image: Image.Image) -> Image.Image:
    """As L, LA, RGB, RGBA or CMYK."""
    if image.mode[0] in "IF":
        return _deep_grey(image)
    mode = "L" if image.mode in ("1", "L", "LA", "La") else "CMYK" if image.mode == "CMYK" else "RGB"
    mode += "A" if image.has_transparency_data and mode != "CMYK" else ""
    return image if image.mode == mode else image.convert(mode)


def _deep_grey(image: Image.Image) -> Image.Image:
    samples = np.asarray(image)
    tags = image.tag_v2 if isinstance(image, TiffImageFile) else {}
    black, white = (0, 4095) if tags.get(ExifTags.Base.BitsPerSample) == (12,) else _range(samples)
    if tags.get(ExifTags.Base.PhotometricInterpretation) == 0:
        black, white = white, black
    grey = _band(samples, black, white)
    if (clear := image.info.get("transparency")) is not None:
        grey.putalpha(Image.fromarray(samples != clear))
    return grey


def from_samples(tiff: Tiff) -> Image.Image:
    samples, count = tiff.samples(), len(tiff.mode)
    colours = samples[..., :count]
    alpha = _band(samples[..., count], *_range(samples[..., count])) if tiff.has_alpha else None
    if tiff.mode == "LAB":  # Two of its channels are signed, whatever the tags say.
        image = Image.frombytes("LAB", tiff.size, (colours >> 8 * (colours.itemsize - 1)).astype(np.uint8).tobytes())
    else:
        black, white = _range(colours)[:: -1 if tiff.zero_is_white else 1]
        cover = alpha if tiff.is_premultiplied else None
        image = Image.merge(tiff.mode, [_band(colours[..., index], black, white, cover) for index in range(count)])
    # With these Pillow has no mode for alpha.
    if alpha and tiff.mode in ("CMYK", "LAB"):
        image = _in_srgb(image, tiff.profile)
    else:
        image.info["icc_profile"] = tiff.profile
    if alpha:
        image.putalpha(alpha)
    return image


def _range(samples: NDArray[Any]) -> tuple[float, float]:
    """Black and white. Beyond unsigned samples of 8 or 16 bits they are the usual ones, unless samples exceed those."""
    is_float = samples.dtype.kind == "f"
    if samples.dtype.kind == "u" and samples.itemsize <= 2:
        return 0, np.iinfo(samples.dtype).max
    counted = np.isfinite(samples) if is_float else True
    black, white = float(samples.min(initial=0, where=counted)), float(samples.max(initial=0, where=counted))
    if black:
        return black, white
    usual = [1] if is_float else [min(top, np.iinfo(samples.dtype).max) for top in (255, 65535)]
    return 0, next((top for top in usual if white <= top), white)


def _band(samples: NDArray[Any], black: float, white: float, cover: Image.Image | None = None) -> Image.Image:
    """`cover` is the alpha by which the samples were multiplied."""
    scale = 127.5 / (white / 2 - black / 2)  # The whole difference may overflow.
    levels: NDArray[Any] = samples.astype(np.float64 if samples.itemsize == 8 else np.float32)
    with np.errstate(all="ignore"):
        levels *= scale
        levels -= black * scale
        if cover:
            levels *= np.float32(255) / np.asarray(cover)
        levels += 0.5
    return Image.fromarray(np.nan_to_num(levels.clip(0, 255, out=levels), copy=False).astype(np.uint8))


def on_white(image: Image.Image, profile: bytes | None) -> Image.Image:
    if not image.mode.endswith("A"):
        return _in_srgb(image, profile)
    page = Image.new("RGB", image.size, "white")
    page.paste(_in_srgb(image.convert(image.mode[:-1]), profile), mask=image.getchannel("A"))
    return page


def _in_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    """As in viewers, a profile that is damaged, or made for other channels, is ignored."""
    if profile:
        with suppress(ImageCms.PyCMSError, OSError, TypeError):
            source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
            if converted := ImageCms.profileToProfile(image, source, ImageCms.createProfile("sRGB"), outputMode="RGB"):
                return converted
    return image.convert("RGB")
