"""The layouts in which Qwen's vision models have been saved, and the settings that cannot be converted."""

import json

import pytest
import torch
from safetensors.torch import load_file, save_file

from ollama_native.errors import ModelFileError
from ollama_native.formats.gguf_file import read_header
from tests.families.makers.parts import store_as_published
from tests.families.variants import copied, edit_config
from tests.formats.checkpoints import convert, edit_json
from tests.formats.ggufs import tensors_of
from tests.formats.towers import projector


def files_of(folder):
    return convert(folder).read_bytes(), projector(folder)[0].read_bytes()


@pytest.mark.parametrize(("text", "tower"), [("model.", "visual."), ("model.language_model.", "model.visual.")])
def test_qwen2_5_vl_may_be_nested_or_flat(tmp_path, text, tower):
    flat = files_of(folder := copied("qwen2_5_vl", tmp_path))

    def rename(name, tensor):
        bare = name.removeprefix("model.").removeprefix("language_model.")
        return name if "lm_head" in name else tower + bare[7:] if bare.startswith("visual.") else text + bare, tensor

    store_as_published(folder, rename)
    config = json.loads((folder / "config.json").read_text())
    outer = {key: config.pop(key) for key in ("architectures", "model_type", "vision_config", "tie_word_embeddings")}
    sections = config.pop("rope_scaling")["mrope_section"]
    rope = {"type": "mrope", "rope_type": "default", "mrope_section": sections, "rope_theta": config.pop("rope_theta")}
    (folder / "config.json").write_text(json.dumps(outer | {"text_config": config | {"rope_parameters": rope}}))
    assert files_of(folder) == flat


@pytest.mark.parametrize("hidden_width", [32, 64, 96], ids=["square gate and up", "square down", "none square"])
def test_experts_may_lie_by_row_or_by_column(tmp_path, hidden_width):
    folder = copied("qwen3_vl_moe", tmp_path)
    edit_config(folder, None, moe_intermediate_size=hidden_width)
    tensors = load_file(path := folder / "model.safetensors")
    gate, up, down = torch.randn(3, 4, hidden_width, 64, generator=torch.Generator().manual_seed(0))
    rows = {"gate_up_proj": torch.cat([gate, up], 1), "down_proj": down.mT}
    for lay in torch.clone, lambda tensor: tensor.mT:
        experts = {name: lay(rows[name.rpartition(".")[2]]) for name in tensors if ".experts." in name}
        save_file(tensors | {name: tensor.contiguous().clone() for name, tensor in experts.items()}, path)
        written = tensors_of(convert(folder))
        for role, expected in ("gate", gate), ("up", up), ("down", down.mT):
            assert written[f"blk.1.ffn_{role}_exps.weight"] == expected.numpy().tobytes()


@pytest.mark.parametrize(
    ("stated", "bounds"),
    [
        ({}, (3136, 1_003_520)),
        ({"min_pixels": 10, "max_pixels": 2000}, (10, 2000)),
        ({"size": {"shortest_edge": 10, "longest_edge": 2000}, "min_pixels": None, "max_pixels": None}, (10, 2000)),
        ({"size": {"min_pixels": 10, "max_pixels": 2000}}, (10, 2000)),
        ({"size": {"shortest_edge": 10, "longest_edge": 2000}, "max_pixels": 500}, (10, 500)),
    ],
)
def test_pixel_bounds_in_every_spelling(tmp_path, stated, bounds):
    folder = copied("qwen2_5_vl", tmp_path)
    (folder / "preprocessor_config.json").write_text(json.dumps(stated))
    metadata = read_header(projector(folder)[0]).metadata
    assert (metadata["clip.vision.image_min_pixels"], metadata["clip.vision.image_max_pixels"]) == bounds


@pytest.mark.parametrize(
    ("family", "key", "value"),
    [
        ("qwen2_5_vl", "window_size", 56),
        ("qwen2_5_vl", "fullatt_block_indexes", [0]),
        ("qwen2_5_vl", "hidden_act", "gelu"),
        ("qwen2_5_vl", "intermediate_size", 160),
        ("qwen2_5_vl", "patch_size", 64),
        ("qwen3_vl", "spatial_merge_size", 1),
        ("qwen3_vl", "temporal_patch_size", 1),
        ("qwen3_vl", "out_hidden_size", 32),
        ("qwen3_vl", "rope_parameters", {"rope_type": "axial", "rope_theta": 100}),
        ("qwen3_vl", "num_position_embeddings", 50),
        ("qwen3_vl", "deepstack_visual_indexes", [1, 0]),
        ("qwen3_vl", "deepstack_visual_indexes", [0, 7]),
    ],
)
def test_a_tower_that_would_run_wrongly_is_left_out(tmp_path, family, key, value):
    edit_config(folder := copied(family, tmp_path), "vision_config", **{key: value})
    path, (warning,) = projector(folder)
    assert path is None
    assert key in warning


@pytest.mark.parametrize(
    ("key", "value", "named"),
    [("min_pixels", 10**7, "pixels"), ("max_pixels", 2**31, "pixels"), ("resample", 2, "resample")],
)
def test_so_is_one_whose_images_would_be_prepared_wrongly(tmp_path, key, value, named):
    folder = copied("qwen3_vl", tmp_path)
    edit_json(folder / "preprocessor_config.json", **{key: value})
    path, (warning,) = projector(folder)
    assert path is None
    assert named in warning


@pytest.mark.parametrize("sections", [[16, 24, 24], [8, 8], [20, -2, -2], [6.0, 5, 5]])
def test_sections_must_share_out_the_pairs_of_a_head(tmp_path, sections):
    edit_config(folder := copied("qwen3_vl", tmp_path), None, rope_scaling={"mrope_section": sections})
    with pytest.raises(ModelFileError, match="must share 16 pairs among three axes"):
        convert(folder)
