"""Counts in a header that do not fit the 32 bits in which llama.cpp is given them."""

import struct
from pathlib import Path

import pytest

from ollama_native.errors import ModelFileError
from ollama_native.formats.gguf_file import ARRAY, Header, Metadata
from ollama_native.formats.library import text
from ollama_native.formats.library.projector import families
from tests.fuzz.headers import outlines

_UINT64 = 10


@pytest.mark.parametrize(
    ("translate", "key", "value"),
    [
        (text.translate, "qwen3vl.attention.key_length", struct.pack("<IQ", _UINT64, 2**40)),
        (families.translate, "qwen25vl.vision.fullatt_block_indexes", struct.pack("<IIQQ", ARRAY, _UINT64, 1, 2**40)),
    ],
    ids=["text", "projector"],
)
def test_a_huge_count_is_refused(translate, key, value):
    *_, outline = (each for each in outlines() if key.startswith(f"{each.architecture}."))
    header = Header(Path("model"), Metadata(outline.metadata() | {key: value}), tuple(outline.tensors()), 0)
    with pytest.raises(ModelFileError, match=r"dimension_sections would be|evenly spaced"):
        translate([header])
