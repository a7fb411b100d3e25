"""Reads the samples of the TIFF files that Pillow refuses or misreads: deep, signed, or stored plane by plane.

Pillow still parses the tags, and unpacks each strip or tile as if it were an image of bytes.
"""

import io
import itertools
import struct
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL.ExifTags import Base as Tag
from PIL.TiffImagePlugin import ImageFileDirectory_v2, TiffImageFile

_MODES = {0: "L", 1: "L", 2: "RGB", 5: "CMYK", 8: "LAB"}
_KINDS = {1: "u", 2: "i", 3: "f"}
_UNCOMPRESSED = 1
_PACKBITS = 32773
_PREDICTING = (5, 8, 32946, 34925, 50000)
"""LZW, Deflate under two numbers, LZMA and Zstandard."""
_DIFFERENCES, _FLOAT_DIFFERENCES = 2, 3
_PREMULTIPLIED, _STRAIGHT = 1, 2
_MOST_PIECES = 100_000


class Tiff:
    """The first page. Making one reads only its tags."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._order = "<" if data.startswith(b"II") else ">"
        # Pillow looks for BigTIFF's mark only where little-endian files have it.
        header = b"II+\0" + data[4:16] if b"+" in data[:4] else b"II*\0" + data[4:8]
        self._tags = tags = ImageFileDirectory_v2(header, prefix=data[:2])
        file = io.BytesIO(data)
        file.seek(tags.next)
        tags.load(file)
        self.size: tuple[int, int] = tags[Tag.ImageWidth], tags[Tag.ImageLength]
        self.mode = _MODES.get(tags.get(Tag.PhotometricInterpretation, -1), "")
        self.zero_is_white = tags.get(Tag.PhotometricInterpretation) == 0
        self.profile: bytes | None = tags.get(Tag.InterColorProfile)
        self.orientation: int = tags.get(Tag.Orientation, 1)
        extra = self._all(Tag.ExtraSamples, 0)[0]
        self.is_premultiplied = extra == _PREMULTIPLIED
        self._count: int = tags.get(Tag.SamplesPerPixel, 1)
        self.has_alpha = extra in (_PREMULTIPLIED, _STRAIGHT) and self._count > len(self.mode)
        self._is_planar = tags.get(Tag.PlanarConfiguration) == 2
        self._bits = self._all(Tag.BitsPerSample, 1)[0]
        self._kind = _KINDS.get(self._all(Tag.SampleFormat, 1)[0], "")
        self._compression: int = tags.get(Tag.Compression, _UNCOMPRESSED)

    @property
    def is_beyond_pillow(self) -> bool:
        """And within what `samples` reads."""
        is_readable = (
            self.mode
            and self._kind
            and self._count >= len(self.mode)
            and set(self._all(Tag.BitsPerSample, 1)) in ({8}, {16}, {32}, {64})
            and self._compression in (_UNCOMPRESSED, _PACKBITS, *_PREDICTING)
            and self._tags.get(Tag.FillOrder, 1) == 1
        )
        is_plain = (self._bits, self._kind) == (8, "u") and not (self._is_planar or self._data.startswith(b"MM\0+"))
        return bool(is_readable) and not (is_plain and (self._count == len(self.mode) or self.mode == "RGB"))

    @property
    def unpacked_bytes(self) -> int:
        """With the parts of tiles that reach beyond the image."""
        across, down = (-(-side // step) * step for side, step in zip(self.size, self._piece_size(), strict=True))
        rows = down if Tag.TileWidth in self._tags else self.size[1]
        return across * rows * self._count * int(self._bits) // 8

    def samples(self) -> NDArray[Any]:
        """By row, column and channel. Raises `ValueError`, among others, if the file is damaged."""
        (width, height), (piece_width, piece_height) = self.size, self._piece_size()
        planes, channels = (self._count, 1) if self._is_planar else (1, self._count)
        samples = np.empty((height, width, self._count), f"{self._kind}{self._bits // 8}")
        places = itertools.product(range(planes), range(0, height, piece_height), range(0, width, piece_width))
        for (plane, top, left), packed in zip(places, self._pieces(), strict=True):
            target = samples[top : top + piece_height, left : left + piece_width, plane : plane + channels]
            rows = self._unpacked(packed, piece_width * channels * samples.itemsize, len(target))
            target[:] = self._values(rows, channels, samples.dtype)[:, : target.shape[1]]
        return samples

    def _all(self, tag: int, default: int) -> tuple[int, ...]:
        values = self._tags.get(tag) or default
        return values if isinstance(values, tuple) else (values,)

    def _piece_size(self) -> tuple[int, int]:
        if Tag.TileWidth in self._tags:
            return self._tags[Tag.TileWidth], self._tags[Tag.TileLength]
        return self.size[0], min(self._tags.get(Tag.RowsPerStrip) or self.size[1], self.size[1])

    def _pieces(self) -> Iterator[bytes]:
        tiled = Tag.TileWidth in self._tags
        starts = self._all(Tag.TileOffsets if tiled else Tag.StripOffsets, 0)
        lengths = self._all(Tag.TileByteCounts if tiled else Tag.StripByteCounts, len(self._data))
        # Pieces that overlap could make a small file cost hours.
        if len(starts) > _MOST_PIECES or sum(lengths) > len(self._data) + self.unpacked_bytes:
            raise ValueError("too many strips or tiles")
        return (self._data[start : start + length] for start, length in zip(starts, lengths, strict=True))

    def _unpacked(self, packed: bytes, row_bytes: int, rows: int) -> NDArray[np.uint8]:
        if self._compression != _UNCOMPRESSED:
            with TiffImageFile(io.BytesIO(_as_file(packed, row_bytes, rows, self._compression))) as image:
                packed = image.tobytes()
        return np.frombuffer(packed, np.uint8, rows * row_bytes).reshape(rows, row_bytes)

    def _values(self, rows: NDArray[np.uint8], channels: int, dtype: np.dtype[Any]) -> NDArray[Any]:
        predictor = self._tags.get(Tag.Predictor) if self._compression in _PREDICTING else None
        height = len(rows)
        if predictor == _FLOAT_DIFFERENCES:
            # A row holds the highest byte of all its values, then the next, each as a difference.
            summed = rows.reshape(height, -1, channels).cumsum(axis=1, dtype=np.uint8)
            joined = summed.reshape(height, dtype.itemsize, -1).transpose(0, 2, 1).copy()
            return joined.view(dtype.newbyteorder(">")).reshape(height, -1, channels)
        words = rows.view(f"{self._order}u{dtype.itemsize}").reshape(height, -1, channels)
        if predictor == _DIFFERENCES:
            return words.cumsum(axis=1, dtype=f"u{dtype.itemsize}").view(dtype)
        return words.view(f"{self._order}{dtype.kind}{dtype.itemsize}")


def _as_file(packed: bytes, row_bytes: int, rows: int, compression: int) -> bytes:
    """Little-endian grey, in the widest samples that fit, since Pillow limits the number of pixels."""
    size = next(size for size in (4, 2, 1) if row_bytes % size == 0)
    tags = {
        Tag.ImageWidth: row_bytes // size,
        Tag.ImageLength: rows,
        Tag.BitsPerSample: 8 * size,
        Tag.Compression: compression,
        Tag.PhotometricInterpretation: 1,
        Tag.StripOffsets: 8,
        Tag.RowsPerStrip: rows,
        Tag.StripByteCounts: len(packed),
    }
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    return b"".join(
        [b"II*\0", struct.pack("<I", 8 + len(packed)), packed, struct.pack("<H", len(tags)), entries, bytes(4)]
    )
