"""A checkpoint's vision tower becomes a projector layer by every route, and no route quantises vision tensors."""

import numpy as np
import pytest

from ollama_native.formats import ggml_types, gguf_writer
from ollama_native.formats.gguf_file import TensorInfo, read_header
from ollama_native.store.creating import create, create_from
from ollama_native.store.locating import locate
from ollama_native.store.modelfile import Modelfile
from ollama_native.store.recipe import Recipe
from ollama_native.store.sending import request_body
from ollama_native.store.showing import show
from ollama_native.store.store import Store
from ollama_native.store.uploads import Upload
from tests.formats.checkpoints import convert, edit_json, tiny_llama
from tests.formats.ggufs import tensors_of, write_gguf
from tests.formats.towers import MEAN, projector, tiny_smolvlm
from tests.models import STORE, VISION_MODEL
from tests.store.test_pull import TINY, pull, weights_downloaded


@pytest.fixture
def folder(tmp_path):
    return tiny_smolvlm(tmp_path / "hub" / "me" / "tiny")


def assert_sees(store, name, folder):
    (path,) = store.resolve(name).projectors
    assert tensors_of(path) == tensors_of(projector(folder)[0])
    shown = show(store, name, verbose=True)
    assert shown["projector_info"]["clip.vision.image_mean"] == MEAN
    assert ("vision" in shown["capabilities"], shown["details"]["families"]) == (True, ["llama", "clip"])


@pytest.mark.parametrize("tag", ["", ":Q4_0"])
def test_a_pull_converts_the_tower_once(store, hub, folder, tag):
    write_gguf(folder / "mmproj-other.gguf", architecture="clip")
    first = pull(TINY + tag, store)
    assert_sees(store, TINY + tag, folder)
    hub.downloads.clear()
    assert pull(TINY + tag, store).projectors == first.projectors
    assert not weights_downloaded(hub)


def test_a_pull_brings_back_a_lost_projector(store, hub, folder):
    pull(TINY, store).projectors[0].unlink()
    pull(TINY, store)
    assert_sees(store, TINY, folder)


def test_a_folder_is_converted_again_when_its_image_processor_changes(store, folder):
    assert_sees(store, locate(folder, store).name, folder)
    edit_json(folder / "preprocessor_config.json", image_mean=0)
    assert list(read_header(locate(folder, store).projectors[0]).metadata["clip.vision.image_mean"]) == [0, 0, 0]


def test_create_and_quantise_leave_the_projector_alone(store, folder):
    create("full", Modelfile(f"{folder}:F16"), store)
    create("direct", Modelfile(str(folder)), store, quantize="Q4_0")
    create("later", Modelfile("full"), store, quantize="Q4_0")
    for name in "full", "direct", "later":
        assert_sees(store, name, folder)


def test_the_image_processor_travels_with_an_upload(store, folder):
    def send(path, digest):
        with Upload(store, digest) as blob:
            blob.write(path.read_bytes())
            blob.finish()

    body = request_body(Modelfile(str(folder)), send)
    create_from("m", Recipe(files=body["files"], quantize=body["quantize"]), store)
    assert_sees(store, "m", folder)


def test_a_projector_that_a_user_put_in_is_not_taken_for_the_checkpoints(store, folder, tmp_path):
    (other,) = write_gguf(tmp_path / "other.gguf", architecture="clip")
    (path,) = create("mixed", Modelfile(str(folder), more_sources=[str(other)]), store).projectors
    assert tensors_of(path) == tensors_of(other)
    create("plain", Modelfile(str(folder)), store)
    assert_sees(store, "plain", folder)


def test_quantising_copies_the_vision_tensors_of_a_models_own_file(store, tmp_path):
    plain = convert(tiny_llama(tmp_path / "tiny", width=256, hidden=256), "F16")
    header, data = read_header(plain), tensors_of(plain)
    names = [f"v.blk.{layer}.{role}.weight" for layer in range(8) for role in ("attn_v", "ffn_down")] + ["mm.0.weight"]
    media = {name: np.random.default_rng(0).normal(size=(4, 256)).astype(np.float16).tobytes() for name in names}
    infos = [*header.tensors, *(TensorInfo(name, (256, 4), ggml_types.BY_NAME["F16"]) for name in media)]
    stream = gguf_writer.write(header.metadata.encoded, [(info, [(data | media)[info.name]]) for info in infos])
    (both := tmp_path / "both.gguf").write_bytes(b"".join(stream.chunks))
    found, wanted = (
        create("m", Modelfile(str(path)), Store(tmp_path / path.stem), quantize="Q4_K_M") for path in (both, plain)
    )
    assert tensors_of(*found.weights) == tensors_of(*wanted.weights) | media


def test_smolvlm_pulls_with_its_projector_template_and_end_token():
    store = Store(STORE)
    spec = locate(VISION_MODEL, store)
    metadata = read_header(spec.weights[0]).metadata
    assert metadata["tokenizer.ggml.tokens"][metadata["tokenizer.ggml.eos_token_id"]] == "<end_of_utterance>"
    assert "<image>" in metadata["tokenizer.chat_template"]
    assert read_header(spec.projectors[0]).file_type == "BF16"
    assert show(store, VISION_MODEL)["capabilities"] == ["completion", "vision"]
