import io
import random
import struct
import zlib

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageCms, ImageFile, JpegImagePlugin

from ollama_native.errors import InvalidRequestError
from ollama_native.pictures import KEPT_PIXELS, MOST_ASPECT, as_png, decode
from tests.images.files import FORMATS, flat, oriented, png, saved

RED, GREEN, BLUE, WHITE, BLACK = (255, 0, 0), (0, 255, 0), (0, 0, 255), (255, 255, 255), (0, 0, 0)
SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
SWAPPED = SRGB.replace(b"rXYZ", b"?XYZ").replace(b"bXYZ", b"rXYZ").replace(b"?XYZ", b"bXYZ")
"""Its first channel is blue, and its last red."""


def pixels(data):
    width, height, rgb = decode(data)
    return np.frombuffer(rgb, np.uint8).reshape(height, width, 3)


def row(data):
    return [tuple(pixel) for pixel in pixels(data)[0].tolist()]


def greys(*levels):
    return [(level,) * 3 for level in levels]


def strip(mode, *values):
    image = Image.new(mode, (len(values), 1))
    for x, value in enumerate(values):
        image.putpixel((x, 0), value)
    return image


def paletted(*colours):
    image = strip("P", *range(len(colours)))
    image.putpalette([sample for colour in colours for sample in colour])
    return image


def profile(space, connection, **tags):
    """The least that the ICC's format asks for."""
    table, bodies = struct.pack(">I", len(tags)), b""
    for name, body in tags.items():
        table += struct.pack(">4sII", name.encode(), 132 + 12 * len(tags) + len(bodies), len(body))
        bodies += body
    size = 128 + len(table) + len(bodies)
    return struct.pack(">I4xI4s4s4s12x4s88x", size, 2 << 24, b"prtr", space, connection, b"acsp") + table + bodies


@pytest.fixture
def no_decoding(monkeypatch):
    def fail(_):
        pytest.fail("the pixels were decoded")

    monkeypatch.setattr(ImageFile.ImageFile, "load_prepare", fail)


@pytest.mark.parametrize("format", FORMATS)
def test_each_format_is_read(format):
    shown = pixels(flat(RED, (5, 3), format))
    assert shown.shape == (3, 5, 3)
    assert (shown // 128 == (1, 0, 0)).all()


# How the rows and columns of the upright picture are stored, after the table in the EXIF standard.
STORED = {
    1: lambda a: a,
    2: lambda a: a[:, ::-1],
    3: lambda a: a[::-1, ::-1],
    4: lambda a: a[::-1],
    5: lambda a: a.swapaxes(0, 1),
    6: lambda a: a[:, ::-1].swapaxes(0, 1),
    7: lambda a: a[::-1, ::-1].swapaxes(0, 1),
    8: lambda a: a[::-1].swapaxes(0, 1),
}


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", STORED)
def test_all_eight_orientations_are_applied(orientation, format):
    corners = np.uint8([[RED, GREEN], [BLUE, WHITE]])
    upright = corners.repeat(16, axis=0).repeat(32, axis=1)
    data = saved(Image.fromarray(STORED[orientation](upright).copy()), format, exif=oriented(orientation))
    for shown in pixels(data), pixels(as_png(Image.open(io.BytesIO(data)))):
        assert shown.shape == upright.shape
        assert np.array_equal(shown[8::16, 16::32] // 128, corners // 128)


@pytest.mark.filterwarnings("ignore:.*EXIF")
@pytest.mark.parametrize("exif", [b"Exif\0\0nonsense", b"Exif\0\0II*\0\xff\xff\0\0", oriented(9).tobytes()])
def test_damaged_metadata_is_ignored(exif):
    assert row(saved(strip("RGB", RED, BLUE), exif=exif, icc_profile=b"nonsense")) == [RED, BLUE]


def test_a_png_is_shown_whatever_its_texts_hold():
    pixel = {"rows": b"\0\5\6", "tRNS": b"\0\6", "eXIf": oriented(2).tobytes()[6:]}
    long = png(2, 1, zTXt=b"XMP\0\0" + zlib.compress(bytes(3 << 20)), **pixel)
    damaged = png(2, 1, tEXt=b"key\0text", **pixel).replace(b"text", b"test")
    assert row(long) == row(damaged) == greys(255, 5)


MODES = {
    "one bit": (saved(strip("1", 0, 1)), [BLACK, WHITE]),
    "grey": (saved(strip("L", 7, 200), "BMP"), greys(7, 200)),
    "palette": (saved(paletted(RED, BLUE)), [RED, BLUE]),
    "alpha": (saved(strip("RGBA", (*RED, 255), (*BLACK, 0), (*BLACK, 51))), [RED, WHITE, *greys(204)]),
    "alpha in WebP": (saved(strip("RGBA", (*RED, 255), (*BLACK, 0)), "WEBP", lossless=True), [RED, WHITE]),
    "grey and alpha": (saved(strip("LA", (9, 255), (0, 0)), "TIFF"), greys(9, 255)),
    "clear entry in GIF": (saved(paletted(RED, BLACK), "GIF", transparency=1), [RED, WHITE]),
    "alpha in a palette": (saved(paletted(RED, BLACK), transparency=b"\xff\x33"), [RED, *greys(204)]),
    "clear colour": (saved(strip("RGB", RED, BLUE), transparency=BLUE), [RED, WHITE]),
    "clear grey": (saved(strip("L", 5, 6), transparency=6), greys(5, 255)),
    "clear grey of 2 bits": (png(2, 1, depth=2, rows=b"\0\x60", tRNS=b"\0\x02"), greys(85, 255)),
    "clear grey of 16 bits": (png(2, 1, depth=16, rows=b"\0\x05\x05\x05\x06", tRNS=b"\x05\x06"), greys(5, 255)),
    "clear colour of 16 bits": (
        png(2, 1, depth=16, colour_type=2, rows=b"\0" + b"\x10\x20" * 3 + b"\x20\x30" * 3, tRNS=b"\x10\x20" * 3),
        greys(255, 32),
    ),
    "16 bits": (saved(strip("I;16", 0, 100 * 257, 65535)), greys(0, 100, 255)),
    "16 bits, dark": (saved(strip("I;16", 0, 257)), greys(0, 1)),
    "16 bits, big-endian": (saved(strip("I;16B", 257, 100 * 257), "TIFF"), greys(1, 100)),
    "16 bits, zero is white": (
        saved(strip("I;16", 0, 55 * 257), "TIFF", tiffinfo={ExifTags.Base.PhotometricInterpretation: 0}),
        greys(255, 200),
    ),
    "32 bits": (saved(strip("I", 0, 100), "TIFF"), greys(0, 100)),
    "32 bits, wide": (saved(strip("I", 0, 10**8, 5 * 10**8), "TIFF"), greys(0, 51, 255)),
    "32 bits, signed": (saved(strip("I", -100, 0, 400), "TIFF"), greys(0, 51, 255)),
    "float": (saved(strip("F", 0, 0.2, 0.8), "TIFF"), greys(0, 51, 204)),
    "float, beyond one": (saved(strip("F", 0, 2, 10), "TIFF"), greys(0, 51, 255)),
    "float, not finite": (saved(strip("F", float("nan"), float("inf"), 0.2), "TIFF"), greys(0, 255, 51)),
    "float, huge": (saved(strip("F", -3e38, 3e38), "TIFF"), greys(0, 255)),
    "CMYK": (saved(strip("CMYK", (0, 255, 255, 0), (0, 0, 0, 0), (0, 0, 0, 255)), "TIFF"), [RED, WHITE, BLACK]),
    "CMYK in JPEG": (saved(strip("CMYK", (0, 255, 255, 0)), "JPEG", quality=100), [RED]),
    "YCbCr": (saved(strip("YCbCr", (90, 128, 128)), "TIFF", compression="tiff_lzw"), greys(90)),
    "profile": (saved(strip("RGB", RED, GREEN), icc_profile=SWAPPED), [BLUE, GREEN]),
    "profile and alpha": (saved(strip("RGBA", (*RED, 255), (*RED, 0)), icc_profile=SWAPPED), [BLUE, WHITE]),
    "profile and palette": (saved(paletted(RED, BLUE), icc_profile=SWAPPED), [BLUE, RED]),
    "profile of other channels": (saved(strip("L", 9), icc_profile=SWAPPED), greys(9)),
    # Half of the light is 188 in sRGB.
    "linear grey": (saved(strip("L", 128), icc_profile=profile(b"GRAY", b"XYZ ", kTRC=b"curv" + bytes(8))), greys(188)),
}


@pytest.mark.parametrize("name", MODES)
def test_every_mode_and_depth_looks_as_in_a_viewer(name):
    data, expected = MODES[name]
    assert row(data) == expected


def test_the_profile_of_a_printer_is_applied():
    """Of one whose inks are all invisible."""
    ramp = bytes(range(256))
    table = b"mft1" + bytes(4) + bytes([4, 3, 2, 0]) + struct.pack(">9i", *(65536 * np.eye(3, dtype=int).ravel()))
    table += ramp * 4 + bytes([255, 128, 128]) * 16 + ramp * 3
    data = saved(strip("CMYK", (0, 0, 0, 255)), "TIFF", icc_profile=profile(b"CMYK", b"Lab ", A2B0=table))
    assert row(data) == [WHITE]


@pytest.mark.parametrize("mode", sorted(Image.MODES))
def test_a_pillow_image_of_any_mode_is_taken_and_left_as_it_was(mode):
    image = Image.new(mode, (3, 2))
    before = image.tobytes(), dict(image.info)
    assert pixels(as_png(image)).shape == (2, 3, 3)
    assert (image.tobytes(), image.info) == before


def test_a_pillow_image_is_converted_once():
    assert row(as_png(Image.open(io.BytesIO(MODES["profile"][0])))) == [BLUE, GREEN]
    assert (pixels(as_png(strip("RGB", RED).convert("LAB"))) // 128 == (1, 0, 0)).all()


def test_a_pillow_image_without_pixels_is_refused():
    with Image.open(io.BytesIO(flat(RED))) as closed:
        closed.close()
    for image in Image.new("RGB", (0, 4)), closed:
        with pytest.raises(InvalidRequestError, match="the Pillow image"):
            as_png(image)


@pytest.mark.parametrize("format", ["GIF", "PNG", "WEBP", "TIFF", "MPO"])
def test_an_animation_is_its_first_frame(format):
    first, second = (Image.new("RGB", (16, 16), colour) for colour in (RED, BLUE))
    assert (pixels(saved(first, format, save_all=True, append_images=[second])) // 128 == (1, 0, 0)).all()


def test_the_colour_under_what_is_clear_does_not_bleed_when_it_is_scaled():
    image = Image.new("RGBA", (1000, 2), (*BLACK, 0))
    image.paste((*WHITE, 255), (0, 0, 1000, 1))
    assert (pixels(saved(image)) == 255).all()


@pytest.mark.parametrize(
    ("size", "shown"),
    [((1, 1), (1, 1)), ((500, 6), (500, 6)), ((1, 1000), (5, 1000)), ((65535, 1), (28948, 145))],
)
def test_only_a_side_that_is_too_thin_is_stretched(size, shown):
    picture = decode(flat(RED, size))
    assert (picture.width, picture.height) == shown
    assert max(shown) <= MOST_ASPECT * min(shown)
    assert picture.rgb == bytes(RED) * (shown[0] * shown[1])


def test_a_huge_jpeg_is_never_held_at_its_full_size(monkeypatch):
    data, sizes = saved(Image.new("L", (5700, 4300), 90), "JPEG"), []
    prepare = JpegImagePlugin.JpegImageFile.load_prepare
    monkeypatch.setattr(JpegImagePlugin.JpegImageFile, "load_prepare", lambda it: (sizes.append(it.size), prepare(it)))
    width, height, _ = decode(data)
    assert sizes == [(2850, 2150)]
    assert KEPT_PIXELS - width - height < width * height <= KEPT_PIXELS
    assert abs(width * 4300 / 5700 - height) < 1


def claiming(format, width, height, **settings):
    """A small file whose header names another size."""
    data = saved(Image.new("RGB", (77, 55)), format, **settings)
    old, new = {
        "JPEG": [struct.pack(">HH", *size) for size in ((55, 77), (height, width))],
        "GIF": [b"a" + struct.pack("<HH", *size) for size in ((77, 55), (width, height))],
        "BMP": [struct.pack("<II", *size) for size in ((77, 55), (width, height))],
        "WEBP": [struct.pack("<HH", *size) for size in ((77, 55), (width, height))],
        "TIFF": [struct.pack("<IHHII", w, 257, 4, 1, h) for w, h in ((77, 55), (width, height))],
    }[format]
    return data.replace(old, new, 1)


TOO_LARGE = {
    "PNG": png(9000, 9000),
    "PNG, endless": png(2**31 - 1, 2**31 - 1),
    "PNG, one long side": png(1, 70_000),
    "JPEG": claiming("JPEG", 17000, 16000),
    "JPEG, progressive": claiming("JPEG", 9000, 9000, progressive=True),
    **{format: claiming(format, 9000, 9000) for format in ("GIF", "BMP", "WEBP", "TIFF")},
}


@pytest.mark.parametrize("name", TOO_LARGE)
@pytest.mark.parametrize("hosts_limit", [None, Image.MAX_IMAGE_PIXELS])
def test_too_many_pixels_are_refused_before_they_are_decoded(name, hosts_limit, no_decoding, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", hosts_limit)
    with pytest.raises(InvalidRequestError, match=r"^\d+x\d+ is too many pixels: the limit is .*; scale it down"):
        decode(TOO_LARGE[name])
    assert hosts_limit == Image.MAX_IMAGE_PIXELS


@pytest.mark.parametrize(
    ("data", "fault"),
    [
        (b"", "empty"),
        (b"hello", "not an image; send PNG, JPEG, WebP, GIF, BMP or TIFF"),
        (b"BMW makes cars, and this is about them", "not an image"),
        (saved(strip("RGB", RED), "PPM"), "not an image"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 1 1\n", "not an image"),
        (b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", "HEIC .* convert it"),
        (b"\0\0\0\x18ftypmif1\0\0\0\0mif1heic", "HEIC .* convert it"),
        (b"\0\0\0\x1cftypavif\0\0\0\0avifmif1", "AVIF .* convert it"),
        (b"\0\0\0\x1cftypmif1\0\0\0\0mif1avif", "AVIF .* convert it"),
        (b"%PDF-1.7\n", "PDF .* render its pages"),
        (b'<?xml version="1.0"?>\n<!-- x -->\n<svg>', "SVG .* render it"),
        (b" <svg>", "SVG .* render it"),
        (b"RIFF\0\0\0\0WAVEfmt ", "WAV audio.* transcript"),
    ],
)
def test_other_data_is_named(data, fault):
    with pytest.raises(InvalidRequestError, match=fault):
        decode(data)


def noise(format):
    return saved(Image.frombytes("RGB", (32, 32), random.Random(0).randbytes(3072)), format)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("format", FORMATS)
def test_a_file_that_is_cut_short_is_refused(format):
    data = noise(format)
    for length in (20, 40, len(data) // 2, len(data) * 9 // 10):
        with pytest.raises(InvalidRequestError, match=f"the {format} data is cut short"):
            decode(data[:length])


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("format", FORMATS)
def test_a_damaged_file_is_refused_or_read_whole(format):
    draw, data = random.Random(0), noise(format)
    for _ in range(60):
        damaged = bytearray(data)
        damaged[draw.randrange(160)] ^= 1 << draw.randrange(8)
        try:
            width, height, rgb = decode(bytes(damaged))
        except InvalidRequestError:
            continue
        assert len(rgb) == 3 * width * height > 0
