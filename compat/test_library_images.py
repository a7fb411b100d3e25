"""Images through the files that the real Ollama converts from the tiny checkpoints."""

import numpy as np
import pytest

from compat.test_library import created, side, stored_type  # noqa: F401
from ollama_native.planning.projector_file import projector_file
from tests.families import compare, tiny
from tests.library import layouts, sighted
from tests.library.towers import tower

FAMILIES = ["gemma3", "qwen2_5_vl", "qwen3_vl", "qwen3_vl_moe", "qwen3_5", "qwen3_5_moe"]
_TOWER = ("v.", "mm.")


@pytest.fixture
def real(name, created, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path / "store"))
    return created(name, sighted.checkpoint(name)) if name in sighted.FAMILIES else created(name)


@pytest.mark.parametrize("name", FAMILIES)
def test_one_and_two_images_give_the_logits_of_transformers(name, real, tmp_path, record_property):
    """The text model is widened, which changes no value. The tower stays in Ollama's F16."""
    blob, oracle = layouts.Blob.read(real.weights[0]), tiny.oracle(name)
    blob.tensors = {key: each if key.startswith(_TOWER) else each.astype("<f4") for key, each in blob.tensors.items()}
    # Beside the five roundings of any layer come those of the inputs of seven matrices, and from F32 of the matrices.
    limit = oracle.tolerance(images=True) * ((5 + 7 + 7 * (stored_type(real) == "F16")) / 5) ** 0.5
    path = blob.write(tmp_path / "wide.gguf")
    record_property("error", compare.assert_same_logits(path, oracle, compare.IMAGE_CASES, limit))


@pytest.mark.parametrize("name", sighted.FAMILIES)
def test_its_encoder_gives_the_rows_of_transformers(name, real, record_property):
    record_property("error", sighted.assert_same_rows(projector_file(real), name))


@pytest.mark.parametrize("name", FAMILIES + sighted.FAMILIES)
def test_the_towers_of_the_default_suite_are_ollamas(name, real):
    blob, made = layouts.Blob.read(real.weights[0]), tower(sighted.checkpoint(name))
    assert made.architecture == blob.architecture
    keys = {key for key in blob.keys if key.startswith(("vision.", "mm."))} | made.keys.keys()
    for key in keys:
        stated = blob.keys[key]
        assert made.keys[key] == (stated if isinstance(stated, str) else pytest.approx(stated, rel=2**-24)), key
    names = {key for key in blob.tensors if key.startswith(_TOWER)}
    assert names == {key for key in made.tensors if key.startswith(_TOWER)}
    for key in names:
        np.testing.assert_array_equal(made.tensors[key].astype(blob.tensors[key].dtype), blob.tensors[key], key)
