"""Image files, made as the tests need them."""

import base64
import io
import struct
import zlib

from PIL import ExifTags, Image

FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP", "TIFF")


def saved(image, format="PNG", **settings):
    file = io.BytesIO()
    image.save(file, format, **settings)
    return file.getvalue()


def flat(colour, size=(32, 32), format="PNG"):
    return saved(Image.new("RGB", size, colour), format)


def oriented(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return exif


def as_text(data):
    return base64.b64encode(data).decode()


def data_url(data):
    return f"data:image/png;base64,{as_text(data)}"


def png(width, height, *, depth=8, colour_type=0, rows=b"", **chunks):
    """What Pillow cannot write. Each of `rows` starts with its filter."""
    header = struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, 0)
    data = b"\x89PNG\r\n\x1a\n"
    for name, body in {"IHDR": header, **chunks, "IDAT": zlib.compress(rows), "IEND": b""}.items():
        data += (
            struct.pack(">I", len(body)) + name.encode() + body + zlib.crc32(name.encode() + body).to_bytes(4, "big")
        )
    return data
