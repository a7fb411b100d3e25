"""All that works with a model works with a translated one."""

import os
import sys
from dataclasses import replace

import numpy as np
import pytest

from ollama_native import Model, ModelFileError
from ollama_native.estimate import CPU
from ollama_native.formats import gguf_writer
from ollama_native.formats.ggml_types import BY_NAME
from ollama_native.formats.gguf_file import TensorInfo, read_header
from ollama_native.formats.library.text import translate
from ollama_native.loading import load
from ollama_native.native import core
from ollama_native.options import LoadOptions
from ollama_native.planning.dry_run import Planner
from ollama_native.planning.source import Source
from ollama_native.request import ModelSpec
from ollama_native.store.creating import create
from ollama_native.store.modelfile import Modelfile
from ollama_native.store.store import Store
from tests.formats.adapters import QUERY, tiny_adapter
from tests.library.layouts import Blob, blob, ours
from tests.library.replies import PROMPT, logits

OPTIONS = LoadOptions(num_ctx=256, num_gpu=0, num_thread=1)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "blob.gguf"


def created(folder, text, name="made", **how):
    statuses = []
    spec = create(name, Modelfile.parse(text, folder), Store(folder / "store"), statuses.append, **how)
    assert not [each.status for each in statuses if "warning" in each.status]
    return spec


def spec(path):
    return ModelSpec("tiny", (path,))


def test_the_estimate_and_the_kernels_are_those_of_our_own_conversion(path):
    files = blob("qwen2_5_vl", "F16").write(path), ours("qwen2_5_vl", "F16")
    for number, file in enumerate(files):
        created(path.parent, f"FROM {file}", f"small{number}", quantize="Q8_0")
    store = Store(path.parent / "store")
    found, expected = (Planner(Source(store.resolve(f"small{n}"), OPTIONS), OPTIONS).plan().plan for n in range(2))
    assert found.needs[CPU] == expected.needs[CPU]
    assert found.layouts == expected.layouts
    assert set(found.layouts) != {"file"}


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("use_mmap", [True, False])
def test_the_weights_are_mapped_from_the_file_itself(use_mmap, path):
    loaded = load(spec(blob("qwen2_5_vl").write(path)), replace(OPTIONS, use_mmap=use_mmap))
    with open("/proc/self/maps") as maps:
        assert (str(path) in maps.read()) == use_mmap
    assert loaded.metadata["general.architecture"] == "qwen2vl"


@pytest.mark.parametrize("name", ["gemma3", "qwen2_5_vl", "qwen3_5_moe", "glm4_moe_lite"])
def test_quantising_keeps_the_layout_and_the_other_towers(name, path):
    original = blob(name, "F16")
    small = created(path.parent, f"FROM {original.write(path)}", quantize="Q4_0")
    expected = created(path.parent, f"FROM {ours(name, 'F16')}", "expected", quantize="Q4_0")
    assert np.array_equal(logits(small), logits(expected))
    header, tensors = read_header(small.weights[0]), Blob.read(small.weights[0]).tensors
    assert (header.architecture, header.file_type) == (original.architecture, "Q4_0")
    assert list(tensors) == list(original.tensors)
    for other in (each for each in tensors if each.startswith(("v.", "mtp."))):
        assert tensors[other].tobytes() == original.tensors[other].tobytes()


def write_adapter(path, architecture, target, shape):
    random = np.random.default_rng(0)
    factors = {"a": (4, shape[1]), "b": (shape[0], 4)}
    tensors = {f"{target}.lora_{side}": random.normal(size=size).astype(np.float32) for side, size in factors.items()}
    keys = {"general.architecture": architecture, "general.type": "adapter", "adapter.type": "lora"}
    metadata = {key: gguf_writer.encode(value) for key, value in keys.items()}
    listed = [(TensorInfo(name, v.shape[::-1], BY_NAME["F32"]), [v.tobytes()]) for name, v in tensors.items()]
    path.write_bytes(b"".join(gguf_writer.write(metadata, listed).chunks))
    return path


def test_an_adapter_for_llama_cpps_names_fits(path):
    adapter = write_adapter(path.with_name("lora.gguf"), "gpt-oss", "blk.0.attn_output.weight", (64, 128))
    adapted = created(path.parent, f"FROM {blob('gpt_oss_mxfp4').write(path)}\nADAPTER {adapter}")
    found = logits(adapted)
    assert np.array_equal(found, logits(replace(spec(ours("gpt_oss_mxfp4")), adapters=(adapter,))))
    assert not np.array_equal(found, logits(path))


def test_an_adapter_of_peft_fits(path):
    adapter = tiny_adapter(path.with_name("lora"), {f"{QUERY}.lora_B.weight": (128, 4)})
    adapted = created(path.parent, f"FROM {blob('gemma3').write(path)}\nADAPTER {adapter}")
    found = logits(adapted)
    assert np.array_equal(found, logits(replace(adapted, weights=(ours("gemma3"),))))
    assert not np.array_equal(found, logits(path))


def test_it_drafts_for_another_model(path):
    target = replace(spec(ours("gemma3_text")), draft=spec(blob("gemma3_text").write(path)))
    loaded = load(target, OPTIONS)
    assert loaded.draft
    assert loaded.draft[0].n_vocab == loaded.model.n_vocab


def test_prompts_are_saved_for_one_translation(path, monkeypatch):
    monkeypatch.setenv("OLLAMA_NATIVE_PROMPT_CACHE_DIR", str(path.with_name("prompts")))
    monkeypatch.setenv("OLLAMA_NATIVE_PROMPT_CACHE", "64MB")
    blob("gemma3").write(path)

    def cached_tokens():
        with Model(path, num_ctx=1024, num_thread=1) as model:
            return model.generate(PROMPT * 6, raw=True, num_predict=1).cached_tokens

    assert cached_tokens() == 0
    assert cached_tokens() > 0
    monkeypatch.setattr("ollama_native.formats.library.gemma._SCALED_CONTEXT", 2**20)
    assert cached_tokens() == 0


def test_a_file_that_is_replaced_during_the_load_is_not_misread(path):
    blob("gemma3").write(path)
    other = blob("gemma3")
    other.tensors = dict(reversed(other.tensors.items()))
    with pytest.raises(ModelFileError, match="changed while it was being loaded"):
        load(spec(path), OPTIONS, lambda _: os.replace(other.write(path.with_name("next")), path))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda places, size: places[1:], "number of places"),
        (lambda places, size: [(1, 0), *places[1:]], "the file of tensor token_embd.weight"),
        (lambda places, size: [(-1, 0), *places[1:]], "the file of tensor token_embd.weight"),
        (lambda places, size: [(0, -32), *places[1:]], "token_embd.weight does not lie within"),
        (lambda places, size: [(0, size - 32), *places[1:]], "token_embd.weight does not lie within"),
        (lambda places, size: [(0, 2**63 - 32), *places[1:]], "token_embd.weight does not lie within"),
        (lambda places, size: [(0, 4), *places[1:]], "token_embd.weight is not aligned"),
    ],
)
def test_the_binding_checks_the_places(change, words):
    header = read_header(file := ours("gemma3_text"))
    places = [(0, header.data_offset + tensor.offset) for tensor in header.tensors]
    encoded = gguf_writer.encode_header(header.metadata.encoded, header.tensors)
    assert core.Model([file], table=core.Table(encoded, places)).n_vocab
    with pytest.raises((ValueError, RuntimeError), match=words):
        core.Model([file], table=core.Table(encoded, change(places, file.stat().st_size)))


@pytest.mark.parametrize(
    ("tensors", "words"),
    [
        ([], "number of tensors"),
        ([TensorInfo("twice", (32,), BY_NAME["F32"])] * 2, "duplicate tensor name"),
        ([TensorInfo("ragged", (33,), BY_NAME["Q8_0"])], "not a multiple of block size"),
        ([TensorInfo("long" * 16, (32,), BY_NAME["F32"])], "too long"),
    ],
)
def test_the_binding_checks_the_header(tensors, words):
    table = core.Table(gguf_writer.encode_header({}, tensors), [(0, 0)] * len(tensors))
    with pytest.raises((ValueError, RuntimeError), match=words):
        core.Model([ours("gemma3_text")], table=table)


@pytest.mark.parametrize(("pre", "end"), [("default", 128009), (None, 128001), ("llama-bpe", 128001)])
def test_llama_3_splits_text_and_ends_a_turn_as_it_should(pre, end, path):
    tokens = [f"t{number}" for number in range(128010)]
    keys = {"block_count": 1, "tokenizer.ggml.eos_token_id": end} | ({"tokenizer.ggml.pre": pre} if pre else {})
    other = Blob("llama", keys | {"tokenizer.ggml.tokens": tokens}, {}).write(path)
    assert not translate([read_header(other)]).is_translated
    llama = Blob("llama", keys | {"tokenizer.ggml.tokens": [*tokens[:-1], "<|eot_id|>"]}, {}).write(path)
    view = translate([read_header(llama)])
    found = [view.get(f"tokenizer.ggml.{key}") for key in ("pre", "eos_token_id", "eot_token_id")]
    assert found == ["llama-bpe", 128009, 128009]


@pytest.mark.parametrize(
    ("architecture", "pre"),
    [("llama4", "llama4"), ("olmo3", "dbrx"), ("laguna", "laguna"), ("nemotron_h_moe", "tekken")],
)
def test_a_file_that_names_no_pre_tokenizer_gets_its_familys(architecture, pre, path):
    for stated, expected in ("default", pre), ("qwen2", "qwen2"):
        Blob(architecture, {"block_count": 1, "tokenizer.ggml.pre": stated}, {}).write(path)
        assert translate([read_header(path)]).get("tokenizer.ggml.pre") == expected


def test_gemma_4_writes_bytes_and_not_their_names(path):
    keys = {"model": "llama", "tokens": ["<0xF0>", "<0xyz>", "a"], "token_type": [1, 1, 1]}
    Blob("gemma4", {"block_count": 1} | {f"tokenizer.ggml.{key}": keys[key] for key in keys}, {}).write(path)
    assert translate([read_header(path)]).get("tokenizer.ggml.token_type") == [6, 1, 1]


def test_an_embedder_made_of_llama_3_keeps_the_token_that_ends_its_texts(path):
    tokens = [*(f"t{number}" for number in range(128009)), "<|eot_id|>"]
    keys = {"tokens": tokens, "pre": "llama-bpe", "eos_token_id": 128001, "add_eos_token": True}
    Blob("llama", {"block_count": 1} | {f"tokenizer.ggml.{key}": keys[key] for key in keys}, {}).write(path)
    assert not translate([read_header(path)]).is_translated
