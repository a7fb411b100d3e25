"""TIFF files that Pillow can neither write nor read."""

import itertools
import random
import struct
import zlib

import numpy as np
import pytest
from PIL.ExifTags import Base as Tag

from ollama_native.errors import InvalidRequestError
from ollama_native.tiff import Tiff
from tests.images.files import saved
from tests.images.test_pictures import BLUE, RED, SWAPPED, greys, pixels, row, strip

PHOTOMETRIC = {"ink": 0, "grey": 1, "rgb": 2, "cmyk": 5, "lab": 8}
ALPHAS = {"unused": 0, "premultiplied": 1, "straight": 2}


def packed(piece, order, deflate):
    if not deflate:
        return piece.astype(piece.dtype.newbyteorder(order)).tobytes()
    height, _, channels = piece.shape
    if piece.dtype.kind == "f":
        by_significance = piece.astype(piece.dtype.newbyteorder(">")).view("u1").reshape(height, -1, piece.itemsize)
        piece = by_significance.swapaxes(1, 2).reshape(height, -1, channels)
    differences = np.diff(piece, axis=1, prepend=np.zeros_like(piece[:, :1]))
    return zlib.compress(packed(differences, order, False))


def tiff(samples, kind="rgb", alpha=None, *, order="<", planar=False, deflate=False, tiled=False, big=False, **more):
    """In strips of 5 rows or tiles of 16. Deflate comes with a predictor. `more` are further tags."""
    height, width, count = samples.shape
    down, across = (16, 16) if tiled else (5, width)
    if tiled:
        samples = np.pad(samples, [(0, -height % 16), (0, -width % 16), (0, 0)])
    planes = np.split(samples, count if planar else 1, axis=2)
    places = itertools.product(planes, range(0, height, down), range(0, width, across))
    pieces = [packed(plane[y : y + down, x : x + across].copy(), order, deflate) for plane, y, x in places]
    lengths = list(map(len, pieces))
    *starts, end = itertools.accumulate(lengths, initial=16)
    tags = {
        "ImageWidth": width,
        "ImageLength": height,
        "BitsPerSample": [8 * samples.itemsize] * count,
        "SampleFormat": [" uif".index(samples.dtype.kind)] * count,
        "SamplesPerPixel": count,
        "PhotometricInterpretation": PHOTOMETRIC[kind],
        "PlanarConfiguration": 1 + planar,
        **({"ExtraSamples": ALPHAS[alpha]} if alpha else {}),
        **({"Compression": 8, "Predictor": 2 + (samples.dtype.kind == "f")} if deflate else {}),
    }
    if tiled:
        tags |= {"TileWidth": 16, "TileLength": 16, "TileOffsets": starts, "TileByteCounts": lengths}
    else:
        tags |= {"RowsPerStrip": 5, "StripOffsets": starts, "StripByteCounts": lengths}
    word, room = ("Q", 8) if big else ("I", 4)
    entries, values = b"", b""
    for name, value in sorted((tags | more).items(), key=lambda item: Tag[item[0]]):
        is_bytes = isinstance(value, bytes)
        data = value if is_bytes else np.array(value, f"{order}u4").tobytes()
        entries += struct.pack(f"{order}HH{word}", Tag[name], *((7, len(data)) if is_bytes else (4, len(data) // 4)))
        entries += data.ljust(room, b"\0") if len(data) <= room else struct.pack(order + word, end + len(values))
        values += data
    first = end + len(values)
    header = struct.pack(f"{order}HHHQ", 43, 8, 0, first) if big else struct.pack(f"{order}HI8x", 42, first)
    number = struct.pack(order + ("Q" if big else "H"), len(tags | more))
    return b"".join([b"II" if order == "<" else b"MM", header, *pieces, values, number, entries, bytes(room)])


def scaled(shares, dtype):
    return (shares * (1 if dtype[0] == "f" else np.iinfo(dtype).max)).round(3 * (dtype[0] == "f")).astype(dtype)


@pytest.mark.parametrize("dtype", ["u1", "u2", "u4", "i1", "i2", "i4", "f2", "f4", "f8"])
def test_every_depth_is_read_however_it_is_stored(dtype):
    colours = np.random.default_rng(0).integers(0, 256, (19, 21, 3))
    colours[0, 0] = 255
    for count, order, *flags in itertools.product((1, 3), "<>", *[(False, True)] * 4):
        how = dict(zip(("planar", "deflate", "tiled", "big"), flags, strict=True))
        data = tiff(scaled(colours[..., :count] / 255, dtype), "rgb" if count == 3 else "grey", order=order, **how)
        # Seven bits are left of a signed byte.
        assert np.abs(pixels(data) - colours[..., :count]).max() <= (dtype == "i1"), (count, order, how)


@pytest.mark.parametrize("dtype", ["u1", "u2", "f4"])
@pytest.mark.parametrize("planar", [False, True])
@pytest.mark.parametrize(
    ("kind", "alpha", "shares", "expected"),
    [
        ("ink", None, [0.2], (204, 204, 204)),
        ("grey", "straight", [0, 0.2], (204, 204, 204)),
        ("grey", "premultiplied", [0.2, 0.6], (153, 153, 153)),
        ("rgb", "straight", [1, 0, 0, 0.2], (255, 204, 204)),
        ("rgb", "premultiplied", [0.2, 0, 0, 0.2], (255, 204, 204)),
        ("rgb", "premultiplied", [0, 0, 0, 0], (255, 255, 255)),
        ("rgb", "unused", [1, 0, 0, 0], RED),
        ("cmyk", None, [0, 1, 1, 0], RED),
        ("cmyk", "straight", [0, 1, 1, 0, 0.2], (255, 204, 204)),
    ],
)
def test_every_kind_of_colour_and_alpha_is_shown_on_white(kind, alpha, shares, expected, planar, dtype):
    assert row(tiff(scaled(np.array([[shares]]), dtype), kind, alpha, planar=planar)) == [expected]


def test_deep_lab_looks_as_that_of_eight_bits():
    lab = strip("RGB", RED, BLUE).convert("LAB")
    deep = np.frombuffer(lab.tobytes(), "u1").astype("u2").reshape(1, 2, 3) << 8
    assert row(tiff(deep, "lab")) == row(saved(lab, "TIFF"))


def test_a_deep_file_keeps_its_profile_and_orientation():
    samples = np.float32([[RED, (51, 51, 51)]]) / 255
    assert row(tiff(samples, InterColorProfile=SWAPPED, Orientation=2)) == [*greys(51), BLUE]


@pytest.mark.parametrize(
    ("dtype", "claim"),
    [
        ("f4", {"ImageWidth": 6000, "ImageLength": 5000}),
        ("u1", {"TileWidth": 25600, "TileLength": 25600}),
        ("u2", {"SamplesPerPixel": 60_000, "ImageWidth": 1000, "ImageLength": 1000}),
    ],
)
def test_depth_and_tiles_count_towards_the_limit_before_samples_are_read(dtype, claim, monkeypatch):
    monkeypatch.setattr(Tiff, "samples", lambda _: pytest.fail("the samples were read"))
    with pytest.raises(InvalidRequestError, match="is too many pixels"):
        pixels(tiff(np.zeros((1, 1, 3), dtype), **claim))


def test_strips_cannot_share_their_bytes_to_multiply_the_work():
    strips = {"ImageLength": 500, "StripOffsets": [16] * 100, "StripByteCounts": [900] * 100}
    with pytest.raises(InvalidRequestError, match="too many strips"):
        pixels(tiff(np.zeros((5, 1, 3), "u2"), **strips))


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_damaged_deep_file_is_refused_or_read():
    draw, data = random.Random(0), tiff(np.ones((7, 3, 4), "f4"), alpha="straight", planar=True, deflate=True)
    outcomes = set()
    for _ in range(200):
        damaged = bytearray(data)
        damaged[draw.randrange(len(data))] ^= 1 << draw.randrange(8)
        try:
            outcomes.add(pixels(bytes(damaged)).shape[2])
        except InvalidRequestError:
            outcomes.add("refused")
    assert outcomes == {3, "refused"}
