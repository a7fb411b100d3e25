"""What the projector of each family holds, against our own conversion and transformers."""

import math
import re
from dataclasses import replace
from functools import cache

import gguf
import numpy as np
import pytest

from ollama_native.errors import ModelFileError
from ollama_native.formats import gguf_writer
from ollama_native.formats.ggml_types import BY_NAME
from ollama_native.formats.gguf_file import Metadata, read_header
from ollama_native.formats.library.projector import tensors
from ollama_native.formats.library.projector.families import translate
from ollama_native.native import core
from ollama_native.planning.projector_file import projector_file
from ollama_native.request import ModelSpec
from ollama_native.store.locating import locate
from ollama_native.store.store import Store
from tests.families import tiny
from tests.families.oracle import picture
from tests.formats.reference import errors, tolerance
from tests.library import sighted
from tests.library.towers import tower

VIEWS = ["gemma3", "qwen2_5_vl", "qwen3_vl", *sighted.FAMILIES]


@pytest.fixture(autouse=True)
def _small_slices_in_a_scratch_store(tmp_path, monkeypatch):
    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path / "store"))
    monkeypatch.setattr(tensors, "_SLICE_VALUES", 7000)


@cache
def layout(name):
    return tower(sighted.checkpoint(name))


@cache
def header(name):
    return read_header(layout(name).write(sighted.checkpoint(name).with_name("tower.gguf")))


def derived(path):
    return projector_file(ModelSpec("tiny", (path,)))


def values_of(path):
    return {each.name: gguf.dequantize(each.data, each.tensor_type) for each in gguf.GGUFReader(path).tensors}


def assert_same_values(found, expected):
    assert found.keys() == expected.keys()
    for name in expected:
        np.testing.assert_array_equal(found[name], expected[name], name, strict=True)


@pytest.mark.parametrize("name", ["gemma3", "qwen2_5_vl", "qwen3_vl", "qwen3_5", "mistral3"])
def test_it_is_the_projector_that_we_convert(tmp_path, name):
    converted = locate(f"{sighted.checkpoint(name)}:F32", Store()) if name == "mistral3" else tiny.converted(name)
    ours, theirs = converted.projectors[0], derived(layout(name).write(tmp_path / "blob.gguf", lambda _: "F32"))
    assert_same_values(values_of(theirs), values_of(ours))
    expected, found = (
        {key: value for key, value in read_header(path).metadata.items() if key.startswith("clip.")}
        for path in (ours, theirs)
    )
    if name == "qwen2_5_vl":  # Ollama does not keep the checkpoint's bounds.
        expected |= {"clip.vision.image_min_pixels": 3136, "clip.vision.image_max_pixels": 2_097_152}
    assert found == expected


@pytest.mark.parametrize("name", sighted.FAMILIES)
def test_it_encodes_as_transformers_does(name, record_property):
    record_property("error", sighted.assert_same_rows(derived(header(name).path), name))


@pytest.mark.parametrize("name", VIEWS)
def test_other_types_keep_their_values_and_stay_only_in_matrices(tmp_path, name):
    def type_of(tensor):
        return "BF16" if layout(name).tensors[tensor].shape[-1] % 32 or "blk.1" in tensor else "Q8_0"

    blob = layout(name).write(tmp_path / "blob.gguf", type_of)
    plain = replace(layout(name), tensors=values_of(blob)).write(tmp_path / "plain.gguf", lambda _: "F32")
    assert_same_values(values_of(derived(blob)), values_of(derived(plain)))
    for tensor in read_header(derived(blob)).tensors:
        is_matrix = len(tensor.shape) == 2 and "position" not in tensor.name
        if not is_matrix or (name, tensor.name) == ("gemma3", "mm.input_projection.weight"):
            assert tensor.type.name == "F32", tensor.name
        else:
            assert tensor.type.name == ("BF16" if tensor.shape[0] % 32 or "blk.1" in tensor.name else "Q8_0")
    if name != "qwen3_vl":  # Its rows are too wide for that text model.
        assert np.isfinite(sighted.rows_of(derived(blob), picture(0, 112, 112))).all()


@pytest.mark.parametrize(("values", "joined"), [("Q8_0", "F16"), ("BF16", "F32"), ("F32", "F32")])
def test_queries_keys_and_values_of_different_types_are_joined(tmp_path, values, joined):
    blob = layout("qwen3_vl").write(tmp_path / "blob.gguf", lambda name: values if "attn_v" in name else "F16")
    parts, found = values_of(blob), {each.name: each for each in gguf.GGUFReader(derived(blob)).tensors}
    expected = np.concatenate([parts[f"v.blk.1.attn_{letter}.weight"] for letter in "qkv"])
    assert found["v.blk.1.attn_qkv.weight"].tensor_type.name == joined
    np.testing.assert_array_equal(found["v.blk.1.attn_qkv.weight"].data, expected.astype(f"f{int(joined[1:]) // 8}"))


def test_a_value_that_the_joined_type_cannot_hold_is_refused(tmp_path):
    name, source = "v.blk.0.attn_v.weight", layout("qwen3_vl")
    huge = replace(source, tensors=source.tensors | {name: source.tensors[name] * 1e6})
    with pytest.raises(ModelFileError, match=f"{name} has a value that F16 cannot hold"):
        derived(huge.write(tmp_path / "blob.gguf", lambda each: "Q8_0" if each == name else "F16"))


@pytest.mark.parametrize("type_name", ["Q4_K", "Q6_K"])
def test_a_row_is_read_from_the_quantised_embeddings_of_published_blobs(type_name):
    kind = gguf.GGMLQuantizationType[type_name]
    # Small bytes keep the scales finite.
    data = np.random.default_rng(0).integers(0, 60, (3, BY_NAME[type_name].block_bytes), np.uint8)
    np.testing.assert_allclose(core.dequantize(kind, data.tobytes()), gguf.dequantize(data, kind).ravel(), rtol=2**-22)


@pytest.mark.parametrize(("number", "size"), [(-1, 0), (999, 0), (0, 4), (4, 17), (15, 292), (26, 4), (8, 35)])
def test_only_whole_blocks_of_weights_are_dequantised(number, size):
    with pytest.raises(ValueError, match=r"type|whole blocks"):
        core.dequantize(number, bytes(size))


def test_square_feed_forward_matrices_are_not_mixed_up(tmp_path):
    """Neurons without weights change nothing, but llama.cpp can no longer tell up from down by their shapes."""
    source = layout("gemma3")
    padded = {
        name: np.pad(values, [(0, 288 - size) for size in values.shape]) if ".mlp." in name else values
        for name, values in source.tensors.items()
    }
    square = derived(replace(source, tensors=padded).write(tmp_path / "square.gguf"))
    rows = (sighted.rows_of(path, picture(0, 224, 224)) for path in (square, derived(header("gemma3").path)))
    assert errors(*rows).max() < tolerance(3)


@pytest.mark.parametrize("name", VIEWS)
def test_each_missing_or_misshapen_tensor_is_named(name):
    whole = header(name)
    for tensor in (each for each in whole.tensors if not re.match(r"v\.blk\.[1-9]|v.*_(min|max)$", each.name)):
        others = tuple(each for each in whole.tensors if each is not tensor)
        longer = replace(tensor, shape=(tensor.shape[0] + 1, *tensor.shape[1:]))
        deeper = replace(tensor, shape=(*tensor.shape, 3))
        for changed, reason in (
            ((), "is missing"),
            ((longer,), "has the shape"),
            ((deeper,), "has the shape"),
            ((replace(tensor, type=BY_NAME["I32"]),), "cannot have the type I32"),
        ):
            with pytest.raises(ModelFileError, match=re.escape(f"tensor {tensor.name} {reason}")):
                translate([replace(whole, tensors=others + changed)])


def with_key(name, key, value):
    whole = header(name)
    encoded = {**whole.metadata.encoded, f"{whole.architecture}.{key}": gguf_writer.encode(value)}
    return replace(whole, metadata=Metadata(encoded))


@pytest.mark.parametrize(
    ("name", "key", "value", "reason"),
    [
        ("gemma3", "vision.block_count", 0, "gemma3.vision.block_count is missing"),
        ("gemma3", "vision.block_count", 2**31 - 1, "v.blk.2.layer_norm1.weight is missing"),
        ("gemma3", "vision.attention.head_count", 5, "288, cannot be shared among 5 heads"),
        ("gemma3", "mm.tokens_per_image", 25, "tokens_per_image is 25"),
        ("gemma3", "embedding_length", 128, r"mm_input_projection.weight has the shape \[64, 288\], not \[128, 288\]"),
        ("qwen2_5_vl", "vision.fullatt_block_indexes", [0], "not evenly spaced"),
        ("qwen2_5_vl", "vision.window_size", 56, "window_size is 56, not 112"),
        ("qwen2_5_vl", "vision.patch_size", 64, "patch_size is 64, not small enough"),
        ("qwen2_5_vl", "vision.attention.head_count", 16, "a multiple of 4"),
        ("qwen3_vl", "vision.deepstack_visual_indexes", [1, 0], "not rising numbers below 3"),
        ("qwen3_vl", "vision.deepstack_visual_indexes", [0, 3], "not rising numbers below 3"),
        ("qwen3_vl", "vision.deepstack_visual_indexes", [0], "not a block for each tensor"),
        ("qwen3_vl", "vision.spatial_merge_size", 4, "spatial_merge_size is 4, not 2"),
        ("qwen3_vl", "vision.longest_edge", 100, "at least 8192 pixels and at most 100"),
        ("qwen3_vl", "vision.image_std", [0.5, 0.0, 0.5], "image_std"),
        ("mistral3", "vision.rope.freq_base", 1e6, "freq_base is 1000000.0, not 10000"),
        ("mistral3", "mm.projector_bias", True, "mm.linear_1.bias is missing"),
        ("llama4", "vision.pixel_shuffle_ratio", 0.3, "not one over a divisor of 8"),
        ("gemma4", "vision.projector.scale_factor", 4, "3360 positions, too few"),
    ],
)
def test_what_would_run_wrongly_is_refused(name, key, value, reason):
    with pytest.raises(ModelFileError, match=reason):
        translate([with_key(name, key, value)])


@pytest.mark.parametrize("name", VIEWS)
def test_a_key_of_any_kind_is_used_or_refused(name):
    refused = 0
    for key in layout(name).keys:
        for value in "text", -1.5, math.nan, math.inf, 1e-44, 2**32 - 1, [-1], [1.5], ["a", "b", "c"]:
            try:
                translate([with_key(name, key, value)])
            except ModelFileError:
                refused += 1
    assert refused > 5 * len(layout(name).keys)


def test_what_older_blobs_leave_out_is_as_in_the_published_checkpoints(tmp_path):
    def stated(name, kept):
        keys = {key: value for key, value in layout(name).keys.items() if re.search(kept, key)}
        return read_header(derived(replace(layout(name), keys=keys).write(tmp_path / name))).metadata

    sizes = "block_count|embedding_length|head_count|vision.patch_size|deepstack"
    assert stated("qwen2_5_vl", sizes)["clip.vision.n_wa_pattern"] == 8
    assert stated("gemma3", sizes + "|image_size")["clip.vision.projector.scale_factor"] == 1
    assert stated("mistral3", sizes)["clip.vision.preproc_image_size"] == 1540
    qwen3 = stated("qwen3_vl", sizes)
    assert [qwen3[f"clip.vision.image_{end}_pixels"] for end in ("min", "max")] == [65_536, 16_777_216]
    assert qwen3["clip.vision.image_mean"] == qwen3["clip.vision.image_std"] == [0.5] * 3


def test_mistral3_needs_its_break_token(tmp_path):
    with pytest.raises(ModelFileError, match=re.escape("lacks the token [IMG_BREAK]")):
        derived(replace(layout("mistral3"), tokens=["a"]).write(tmp_path / "blob.gguf"))
