"""Vision towers on their way to projectors. `tests/families` compares what these compute with transformers."""

import json
import shutil

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from ollama_native.errors import ModelFileError
from ollama_native.formats.checkpoint import Checkpoint
from ollama_native.formats.families import family_of
from ollama_native.formats.gguf_file import read_header
from ollama_native.formats.towers import tower_of
from tests.families import tiny
from tests.formats.checkpoints import convert, edit_json, edit_tensors
from tests.formats.ggufs import tensors_of
from tests.formats.towers import MEAN, TOWER, projector, tiny_smolvlm

UP = "model.vision_model.encoder.layers.0.mlp.fc1.weight"


@pytest.fixture
def folder(tmp_path):
    return tiny_smolvlm(tmp_path / "tiny")


@pytest.mark.parametrize(
    ("stored", "text_type", "written"),
    [
        (ml_dtypes.bfloat16, "Q8_0", ml_dtypes.bfloat16),
        (ml_dtypes.bfloat16, "F16", ml_dtypes.bfloat16),
        (np.float16, "F32", np.float16),
        (np.float32, "Q4_K_M", np.float16),
        (np.float32, "BF16", ml_dtypes.bfloat16),
        (np.float32, "F32", np.float32),
    ],
)
def test_a_tower_keeps_its_sixteen_bits_and_is_never_quantised(tmp_path, stored, text_type, written):
    folder = tiny_smolvlm(tmp_path / "tiny", stored)
    path, warnings = projector(folder, text_type)
    wanted = load_file(folder / "model.safetensors")[UP].astype(written)
    assert (tensors_of(path)["v.blk.0.ffn_up.weight"], warnings) == (wanted.tobytes(), [])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({UP: None}, "fc1.weight is missing"),
        ({UP: np.zeros((64, 16), np.float32)}, r"fc1.weight has shape \(64, 16\)"),
        ({UP.replace(".0.", ".1."): np.zeros((64, 32), np.float32)}, "layers.1.mlp.fc1.weight has no place"),
        ({"model.connector.gate": np.zeros(4, np.float32)}, "connector.gate has no place"),
        ({UP: np.full((64, 32), 1e6, np.float32)}, "F16 cannot hold; try BF16"),
    ],
)
def test_a_spoilt_tower_is_refused(folder, changes, message):
    edit_tensors(folder, changes)
    with pytest.raises(ModelFileError, match=message):
        projector(folder)


@pytest.mark.parametrize(
    ("file", "changes", "reason"),
    [
        ("config.json", {"vision_config": TOWER | {"hidden_act": "relu"}}, "hidden_act 'relu'"),
        ("config.json", {"vision_config": TOWER | {"intermediate_size": 32}}, "equals hidden_size"),
        ("config.json", {"vision_config": TOWER | {"num_attention_heads": 5}}, "5 heads"),
        ("config.json", {"vision_config": 7}, "malformed"),
        ("config.json", {"scale_factor": 3}, "squares of 3 patches"),
        ("preprocessor_config.json", {"resample": 0}, "resample 0"),
        ("preprocessor_config.json", {"rescale_factor": 1}, "rescale_factor 1"),
        ("preprocessor_config.json", {"image_std": [1, 0, 1]}, "image_std"),
        ("preprocessor_config.json", {"size": {"longest_edge": 10**6}}, "longest_edge 1000000"),
        ("preprocessor_config.json", {"max_image_size": {"longest_edge": 16}}, "max_image_size"),
    ],
)
def test_a_tower_that_would_run_wrongly_is_left_out_with_the_reason(folder, file, changes, reason):
    whole = tensors_of(convert(folder))
    edit_json(folder / file, **changes)
    path, (warning,) = projector(folder)
    assert (path, reason in warning, warning.endswith("text only")) == (None, True, True)
    assert tensors_of(convert(folder)) == whole


def test_a_config_with_a_tower_but_no_weights_for_it_gives_a_text_model(folder):
    edit_tensors(folder, {name: None for name in load_file(folder / "model.safetensors") if "text_model" not in name})
    path, (warning,) = projector(folder)
    assert (path, "no weights for its vision tower" in warning) == (None, True)


def test_vision_tensors_that_the_config_does_not_declare_are_left_over(folder):
    config = json.loads((folder / "config.json").read_text())
    del config["vision_config"]
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(ModelFileError, match="has no place"):
        convert(folder)


def test_the_image_processor_is_read_from_the_newer_file_first(folder):
    def mean():
        return list(read_header(projector(folder)[0]).metadata["clip.vision.image_mean"])

    assert mean() == MEAN
    edit_json(folder / "processor_config.json", image_processor={"image_mean": 0.125})
    assert mean() == [0.125] * 3


@pytest.mark.parametrize(
    "tower", ["vision_tower.vision_model.", "model.vision_tower.vision_model.", "model.vision_tower."]
)
def test_gemma_3_converts_under_the_names_of_every_version_of_transformers(tmp_path, tower):
    folder = shutil.copytree(tiny.checkpoint("gemma3"), tmp_path / "tiny")
    wanted = tensors_of(projector(folder)[0])
    tensors = {f"{tower}head.probe": np.zeros(4, np.float32)}
    for name, tensor in load_file(folder / "model.safetensors").items():
        bare = name.removeprefix("model.").replace("vision_model.", "")
        outer = "model." if tower.startswith("model.") and bare.startswith("multi") else ""
        tensors[outer + bare.replace("vision_tower.", tower)] = tensor
    save_file(tensors, folder / "model.safetensors")
    assert tensors_of(projector(folder)[0]) == wanted


def test_the_sparse_config_of_gemma_3_4b_implies_its_tower(tmp_path):
    vision = {"hidden_size": 1152, "intermediate_size": 4304, "num_hidden_layers": 27, "num_attention_heads": 16}
    text = {"hidden_size": 2560, "intermediate_size": 10240, "num_hidden_layers": 34, "sliding_window": 1024}
    settings = {"vision_config": vision | {"image_size": 896, "patch_size": 14}, "text_config": text}
    edit_json(tmp_path / "config.json", architectures=["Gemma3ForConditionalGeneration"], **settings)
    edit_json(
        tmp_path / "preprocessor_config.json", size={"height": 896, "width": 896}, resample=2, do_pan_and_scan=None
    )
    checkpoint = Checkpoint.in_folder(tmp_path)
    tower = tower_of(checkpoint, family_of(checkpoint))
    shapes = {weight.target: weight.shape for weight in tower.weights()}
    assert tower.metadata()["clip.vision.projector.scale_factor"] == 4
    assert (shapes["v.position_embd.weight"], shapes["mm.input_projection.weight"]) == ((4096, 1152), (1152, 2560))
