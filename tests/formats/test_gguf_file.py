import struct
from contextlib import suppress

import gguf
import pytest

from ollama_native.errors import ModelFileError, NotFoundError
from ollama_native.formats import ggml_types, gguf_writer
from ollama_native.formats.gguf_file import parts, read_header, read_parts
from tests.formats.ggufs import tensors_of, write_gguf


@pytest.fixture
def path(tmp_path):
    return write_gguf(tmp_path / "model.gguf", words=3)[0]


@pytest.mark.parametrize("alignment", [None, 256])
def test_the_header_agrees_with_the_reference_reader(tmp_path, alignment):
    (path,) = write_gguf(tmp_path / "model.gguf", alignment=alignment)
    header, reference = read_header(path), gguf.GGUFReader(path)
    assert header.metadata == {key: field.contents() for key, field in reference.fields.items() if key[:5] != "GGUF."}
    assert [(t.name, t.shape, t.type.name, header.data_offset + t.offset, t.size) for t in header.tensors] == [
        (t.name, tuple(t.shape), t.tensor_type.name, t.data_offset, t.n_bytes) for t in reference.tensors
    ]
    assert (header.architecture, header.file_type) == ("llama", "F16")


def test_the_type_tables_agree_with_the_gguf_package():
    for kind, sizes in gguf.GGML_QUANT_SIZES.items():
        # The package has a stale size for Q8_1, and may know types that are newer than our llama.cpp.
        if kind.name != "Q8_1" and kind <= max(ggml_types.BY_NUMBER):
            assert ggml_types.BY_NUMBER[kind] == (kind.name, kind, *sizes)
    for kind in gguf.LlamaFileType:
        if kind <= max(ggml_types.FILE_TYPES.values()):
            assert ggml_types.FILE_TYPES[kind.name.partition("_")[2]] == kind


def test_a_file_cut_anywhere_is_called_incomplete(path):
    size, header_size = path.stat().st_size, read_header(path).data_offset
    for length in [*range(size - 1, header_size, -97), *range(header_size, -1, -1)]:
        with path.open("rb+") as file:
            file.truncate(length)
        with pytest.raises(ModelFileError, match="is incomplete"):
            read_header(path)


def test_no_damaged_byte_of_the_header_raises_anything_but_our_error(path):
    whole, refused = path.read_bytes(), 0
    for position in range(read_header(path).data_offset):
        path.write_bytes(whole[:position] + b"\xff" + whole[position + 1 :])
        refused += 1
        with suppress(ModelFileError):
            dict(read_header(path).metadata)
            refused -= 1
    assert refused > 300


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"<html>Not found</html>", "is not a GGUF file"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"GGUF" + struct.pack(">IQQ", 3, 1, 1), "big-endian"),
        (b"GGUF" + struct.pack("<IQQ", 1, 1, 1), "version is 1"),
        (b"GGUF" + struct.pack("<IQQ", 3, 2**60, 0), "claims .* tensors"),
        (b"GGUF" + struct.pack("<IQQQcIIQ", 3, 0, 1, 1, b"k", 9, 8, 2**40), "claims .* items"),
    ],
)
def test_other_files_are_refused_for_what_they_are(path, content, message):
    path.write_bytes(content)
    with pytest.raises(ModelFileError, match=message):
        read_header(path)


def test_a_missing_file_and_a_folder_are_told_apart(tmp_path):
    with pytest.raises(NotFoundError, match=r"file not found: .*nope\.gguf"):
        read_header(tmp_path / "nope.gguf")
    with pytest.raises(ModelFileError, match="not a GGUF file"):
        read_header(tmp_path)


def test_any_part_leads_to_all_parts(tmp_path, path):
    split = write_gguf(tmp_path / "split.gguf", parts=3)
    assert [parts(part) for part in split] == [split] * 3
    assert parts(path) == (path,)


def test_a_missing_or_renamed_part_is_noticed(tmp_path):
    first, second, third = write_gguf(tmp_path / "split.gguf", parts=3)
    with pytest.raises(ModelFileError, match="is not part 2"):
        read_parts([first, third, second])
    renamed = second.rename(tmp_path / "whole.gguf")
    with pytest.raises(ModelFileError, match=f"incomplete: .*{second.name} is missing"):
        parts(first)
    with pytest.raises(ModelFileError, match="one of 3 parts, but 1 were found"):
        read_parts(parts(renamed))


def test_merged_parts_equal_the_model_written_whole(tmp_path):
    (whole,) = write_gguf(tmp_path / "whole.gguf")
    stream = gguf_writer.merge(read_parts(write_gguf(tmp_path / "split.gguf", parts=3)))
    merged = tmp_path / "merged.gguf"
    merged.write_bytes(b"".join(stream.chunks))
    assert merged.stat().st_size == stream.size
    assert read_header(merged).metadata == read_header(whole).metadata
    assert tensors_of(merged) == tensors_of(whole)


def test_written_values_have_the_types_that_llama_cpp_asks_for(tmp_path):
    values = {"s": "é", "b": True, "n": 7, "f": 0.5, "ss": ["a", ""], "ns": [-1, 2], "fs": [0.25]}
    path = tmp_path / "values.gguf"
    path.write_bytes(b"".join(gguf_writer.write({k: gguf_writer.encode(v) for k, v in values.items()}, []).chunks))
    fields = gguf.GGUFReader(path).fields
    assert {key: fields[key].contents() for key in values} == values
    kinds = ["STRING", "BOOL", "UINT32", "FLOAT32", "STRING", "INT32", "FLOAT32"]
    assert [fields[key].types[-1].name for key in values] == kinds
