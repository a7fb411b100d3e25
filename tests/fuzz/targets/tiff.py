"""A TIFF file is refused, or decodes to a whole picture."""

import warnings

import numpy as np

from ollama_native.errors import InvalidRequestError
from ollama_native.pictures import decode
from tests.images.test_tiff import ALPHAS, tiff

_CHANNELS = {"ink": 1, "grey": 1, "rgb": 3, "cmyk": 4, "lab": 3}
_TAGS = ["ImageWidth", "ImageLength", "BitsPerSample", "SampleFormat", "SamplesPerPixel", "Compression", "Predictor"]
_TAGS += ["RowsPerStrip", "StripOffsets", "StripByteCounts", "TileWidth", "TileLength", "Orientation", "ExtraSamples"]
_NUMBERS = [0, 1, 2, 3, 5, 8, 16, 32, 64, 1000, 32773, 65535, 2**31, 2**32 - 1]


def draw(chance):
    kind, alpha = chance.choice(list(_CHANNELS)), chance.choice([None, None, *ALPHAS])
    shape = chance.randint(1, 20), chance.randint(1, 20), _CHANNELS[kind] + bool(alpha)
    dtype = np.dtype(chance.choice(["u1", "u2", "u4", "i1", "i2", "i4", "f2", "f4", "f8"]))
    samples = np.random.default_rng(chance.getrandbits(8)).integers(0, 100, shape).astype(dtype)
    layout = {name: chance.one_in(3) for name in ("planar", "deflate", "tiled", "big")}
    odd = dict(chance.some(lambda: (chance.choice(_TAGS), chance.choices(_NUMBERS, k=chance.choice([1, 1, 2]))), 2))
    data = tiff(samples, kind, alpha, order=chance.choice("<>"), **layout, **odd)
    if chance.one_in(3):
        return data[:-200] + chance.damaged(data[-200:]) if chance.one_in(2) else chance.damaged(data), None
    is_valid = not odd and (kind, dtype.kind) != ("lab", "f")  # TIFF defines that space only in integers.
    return data, (shape[1], shape[0]) if is_valid else None


def check(case):
    data, size = case
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Pillow's, about damaged tags
            picture = decode(data)
    except InvalidRequestError:
        assert size is None
        return "refused"
    assert len(picture.rgb) == 3 * picture.width * picture.height > 0
    assert size in (None, (picture.width, picture.height))
    return "decoded"
