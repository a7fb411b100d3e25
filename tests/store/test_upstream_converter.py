"""Families that only llama.cpp's converter knows. Each run of it imports torch, so most tests have a stand-in."""

import ctypes
import json
import shutil
import sys
from contextlib import contextmanager

import psutil
import pytest
import transformers

from ollama_native import Model
from ollama_native.errors import Error, ModelFileError
from ollama_native.formats import upstream
from ollama_native.formats.checkpoint import Checkpoint
from ollama_native.formats.families import has_family
from ollama_native.formats.gguf_file import read_header
from ollama_native.store.creating import create_from
from ollama_native.store.locating import locate
from ollama_native.store.modelfile import Modelfile
from ollama_native.store.pulling import pull
from ollama_native.store.recipe import Recipe
from ollama_native.store.sending import request_body
from tests.families.compare import assert_same_logits
from tests.families.makers.parts import add_sentencepiece_model, add_special
from tests.families.oracle import Oracle, picture
from tests.formats import vocabularies
from tests.formats.checkpoints import add_pooling, convert, edit_json, tiny_llama
from tests.formats.ggufs import write_gguf
from tests.formats.reference import DECODER, saved
from tests.processes import has_ended, python, wait_until
from tests.store.stores import contents

NAME = "hf.co/me/tiny"
SCRIPT = """
import os, pickle, shutil, signal, socket, sys, time
from pathlib import Path
import torch, transformers

def main():
    folder, output = Path(sys.argv[1]), Path(sys.argv[3])
    kind = {"--vocab-only": "vocabulary", "--mmproj": "projector"}.get(sys.argv[-1], "model")
    here = Path(__file__).parent
    (here / f"{kind}.txt").write_text(" ".join([str(os.getpid()), sys.argv[5], *sorted(os.listdir(folder))]))
    shutil.copy(here / "made.gguf", output)
    if (here / f"{kind}.py").exists():
        exec((here / f"{kind}.py").read_text())
"""


class StandIn:
    """A converter that writes `made.gguf`, and then does what a test asks. Its torch and transformers are empty."""

    def __init__(self, tree):
        self.tree = tree
        files = {
            "convert_hf_to_gguf.py": SCRIPT,
            "conversion/__init__.py": 'TEXT_MODEL_MAP: dict[str, str] = {"ZebraForCausalLM": "zebra"}',
            "conversion/llava.py": "class LlavaVisionModel: filter_tensors = None",
            "torch.py": "",
            "transformers/__init__.py": "class AutoConfig: from_pretrained = dict\nAutoTokenizer = AutoConfig",
            "transformers/dynamic_module_utils.py": "",
        }
        for name, text in files.items():
            (tree / name).parent.mkdir(parents=True, exist_ok=True)
            (tree / name).write_text(text)

    def then(self, code, kind="model"):
        (self.tree / f"{kind}.py").write_text(code)

    def saw(self, kind="model"):
        """Its process id, the type that it was asked for, and the files that it was given."""
        path = self.tree / f"{kind}.txt"
        return path.read_text().split() if path.exists() else []


def add_tokenizers(folder, *special):
    """Upstream knows a byte-level tokenizer only by a hash, so a made-up one has to be SentencePiece's."""
    add_special(folder, tokenizer := vocabularies.sentencepiece_style(folder), list(special))
    add_sentencepiece_model(folder, tokenizer, tokenizer.get_vocab_size())
    with (folder / "tokenizer.model").open("ab") as file:
        file.write(b"\x12\x05\x18\x02\x98\x02\x01")  # How it was trained: BPE, with bytes to fall back on.


@pytest.fixture
def zebra(hub):
    return tiny_llama(hub.root / "me/tiny", shards=2)


@pytest.fixture
def stand_in(zebra, tmp_path, monkeypatch):
    stand_in = StandIn(tmp_path / "tree")
    convert(zebra).rename(stand_in.tree / "made.gguf")
    edit_json(zebra / "config.json", architectures=["ZebraForCausalLM"])
    monkeypatch.setattr(upstream, "tree", lambda: stand_in.tree)
    return stand_in


def test_granite_gives_the_logits_of_transformers_and_torch_stays_in_the_child(store, tmp_path, record_property):
    scales = {"embedding_multiplier": 3.0, "attention_multiplier": 0.2, "residual_multiplier": 0.5, "logits_scaling": 2}
    folder = tmp_path / "granite"
    reference = saved(folder, transformers.GraniteForCausalLM, DECODER | scales, max_shard_size="200KB")
    add_tokenizers(folder)
    assert not has_family(Checkpoint.in_folder(folder)), "this test needs a family that only llama.cpp converts"
    script = f"""
        import sys, ollama_native
        ollama_native.Model({f"{folder}:F32"!r}, num_thread=1).close()
        print({{"torch", "transformers"}} & set(sys.modules))
    """
    assert python(script, {"OLLAMA_MODELS": str(store.root)}).communicate() == ("set()\n", "")
    spec = locate(f"{folder}:F32", store, lambda step: pytest.fail("it was converted again"))
    assert read_header(spec.weights[0]).architecture == "granite"
    record_property("error", assert_same_logits(spec, Oracle(folder, reference)))


@contextmanager
def new_memory_holding_nans():
    """glibc fills what it hands out with the complement of this value's low byte. Other allocators are left alone."""
    mallopt, perturb = getattr(ctypes.CDLL(None), "mallopt", None) if sys.platform == "linux" else None, -6
    if mallopt:
        mallopt(perturb, 256)
    try:
        yield
    finally:
        if mallopt:
            mallopt(perturb, 0)


def test_an_uploaded_pixtral_is_quantised_and_sees(store, tmp_path, monkeypatch):
    # Upstream names the numbered layers of the projector only up to the number of blocks.
    vision = {"model_type": "pixtral", "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 3}
    vision |= {"num_attention_heads": 2, "image_size": 64, "patch_size": 16, "hidden_act": "silu"}
    settings = {"text_config": DECODER | {"model_type": "mistral", "sliding_window": None}, "vision_config": vision}
    saved(folder := tmp_path / "pixtral", transformers.LlavaForConditionalGeneration, settings)
    add_tokenizers(folder, "[IMG]", "[IMG_BREAK]", "[IMG_END]")
    edit_json(folder / "preprocessor_config.json", image_mean=[0.5] * 3, image_std=[0.5] * 3)
    store.blobs.mkdir(parents=True)
    body = request_body(
        Modelfile(str(folder)), lambda path, digest: shutil.copy(path, store.blobs / digest.replace(":", "-"))
    )
    create_from("m", Recipe(files=body["files"], quantize="Q4_0"), store)
    spec = store.resolve("m")
    assert [read_header(path).file_type for path in (*spec.weights, *spec.projectors)] == ["Q4_0", "F16"]
    monkeypatch.setenv("OLLAMA_MODELS", str(store.root))
    options = {"raw": True, "temperature": 0, "num_predict": 1, "top_logprobs": 3}
    with new_memory_holding_nans(), Model("m", num_thread=1) as model:
        options["logit_bias"] = {model.tokenize("a")[-1]: 100}
        first, second = (model.generate("[img-0]The", images=[picture(seed, 48, 32)], **options) for seed in (0, 1))
    assert first.logprobs[0].top_logprobs != second.logprobs[0].top_logprobs


def test_code_that_upstream_would_trust_is_not_run_and_no_weights_are_fetched_for_it(store, hub, zebra, tmp_path):
    (code := tmp_path / "code").mkdir()
    (code / "words.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')\nclass Words: ...")
    edit_json(zebra / "config.json", architectures=["QWenLMHeadModel"], model_type="qwen", kv_channels=32)
    edit_json(
        zebra / "tokenizer_config.json",
        tokenizer_class="Words",
        auto_map={"AutoTokenizer": [f"{code}--words.Words", None]},
    )
    with pytest.raises(ModelFileError, match="needs its own Python code, which is never run; use a GGUF file"):
        pull(NAME, store)
    assert ((tmp_path / "ran").exists(), hub.sent, contents(store)) == (False, [], [])


@pytest.mark.parametrize("name", ["tokenizer_config.json", "special_tokens_map.json"])
def test_a_tokenizer_is_given_no_path(store, zebra, stand_in, name):
    kept = {"eos_token": "</s>", "chat_template": "</s>", "tokenizer_class": "Words", "model_max_length": 7}
    paths = {"vocab": "/private", "vocab_file": "../private", "init_inputs": [["C:private"]], "x": {"y": "a\\b"}}
    (zebra / name).write_text(json.dumps(kept | paths))
    stand_in.then(f"shutil.copy(folder / {name!r}, here / 'given')")
    locate(zebra, store)
    assert json.loads((stand_in.tree / "given").read_text()) == kept


@pytest.mark.parametrize(
    ("config", "words"),
    [
        (
            {"architectures": ["Gemma2ForCausalLM"]},
            r"\"Gemma2ForCausalLM\" needs .*pip install 'ollama-native\[convert]'",
        ),
        ({"architectures": ["Own"], "llm_config": {"architectures": ["Phi3ForCausalLM"]}}, r"ollama-native\[convert]"),
        ({"architectures": ["ZebraModel"]}, "neither our converter nor llama.cpp's knows it; use another model"),
        ({"architectures": ["T5ForConditionalGeneration"]}, "^encoder-decoder and diffusion models .* such as qwen3"),
        ({"architectures": ["LLaDAModelLM"]}, "^encoder-decoder and diffusion models"),
        ({"architectures": [["list"]]}, "malformed"),
        ({"architectures": ["Phi3ForCausalLM"], "text_config": 7}, "malformed"),
    ],
)
def test_without_the_extra_the_error_comes_before_the_weights(config, words, store, hub, zebra, monkeypatch):
    find_spec = upstream.find_spec
    monkeypatch.setattr(upstream, "find_spec", lambda name: None if name == "torch" else find_spec(name))
    edit_json(zebra / "config.json", **config)
    with pytest.raises(ModelFileError, match=words):
        pull(NAME, store)
    assert (hub.sent, contents(store)) == ([], [])


def test_a_pull_converts_once_and_gives_the_child_no_code_or_pickle(store, zebra, stand_in):
    for name in "modeling.py", "pytorch_model.bin", "head.pt", "spiece.model":
        (zebra / name).write_text("not needed")
    stand_in.then("raise KeyError('a tensor that is not there yet')", "vocabulary")
    events = []
    pull(NAME, store, events.append)
    shards = [f"model-0000{n}-of-00002.safetensors" for n in (1, 2)]
    small = ["spiece.model", "tokenizer.json", "tokenizer_config.json"]
    assert stand_in.saw()[1:] == ["q8_0", "config.json", *shards, "model.safetensors.index.json", *small]
    assert store.resolve(NAME).weights[0].read_bytes() == (stand_in.tree / "made.gguf").read_bytes()
    last = [event for event in events if event.status == "converting to Q8_0 with llama.cpp's converter"][-1]
    assert last.completed == last.total
    stand_in.then("raise NotImplementedError", "vocabulary")
    pull(NAME, store)


def test_pooling_decides_the_type_and_is_not_followed_by_a_layer_that_would_be_lost(store, zebra, stand_in):
    add_pooling(zebra, {"pooling_mode": "mean"})
    locate(zebra, store)
    assert (stand_in.saw()[1], "1_Pooling" in stand_in.saw()) == ("f16", True)
    modules = json.loads((zebra / "modules.json").read_text())
    (zebra / "modules.json").write_text(json.dumps([*modules, {"path": "2_Dense", "type": "models.Dense"}]))
    with pytest.raises(ModelFileError, match="module Dense is not supported"):
        locate(zebra, store)


@pytest.mark.parametrize(
    ("code", "kind", "words"),
    [
        (
            "raise ValueError(f'no\\n tensor in {folder}')",
            ModelFileError,
            "failed: ValueError: no tensor in .*me/tiny;",
        ),
        ("assert False", ModelFileError, "AssertionError: at <string>:1"),
        ("torch.load('head.pt')", ModelFileError, "pickled file"),
        ("pickle.loads(pickle.dumps(Path()))", ModelFileError, "pickled file"),
        ("socket.create_connection(('127.0.0.1', PORT)).sendall(b'GET / HTTP/1.0\\n\\n')", ModelFileError, "network"),
        ("open(here.parent / 'hub/../private')", ModelFileError, "a file that is not the checkpoint's"),
        ("transformers.dynamic_module_utils.get_cached_module_file()", ModelFileError, "its own Python code"),
        ("shutil.copy(here / 'broken.gguf', output)", ModelFileError, "llama.cpp cannot load what its converter made"),
        ("import zebra_tokens", Error, "No module named 'zebra_tokens'"),
        ("os.kill(os.getpid(), signal.SIGKILL)", Error, "ended by signal 9"),
        ("print('last words', flush=True); os._exit(3)", Error, r"status 3 \(last words\)"),
    ],
)
def test_a_failure_is_one_line_and_leaves_the_store_as_it_was(code, kind, words, store, hub, zebra, stand_in):
    write_gguf(stand_in.tree / "broken.gguf")
    stand_in.then(code.replace("PORT", str(hub.server_port)))
    with pytest.raises(kind, match=words) as failure:
        locate(zebra, store)
    assert (failure.type, "\n" in str(failure.value), hub.seen, contents(store)) == (kind, False, [], [])


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("raise ValueError('no such tower')", "no such tower"),
        ("shutil.copy(here / 'empty.gguf', output)", "no weights"),
        ("shutil.copy(here / 'made.gguf', output)", "llama.cpp cannot load"),
    ],
)
def test_a_tower_that_upstream_cannot_write_is_left_out_with_a_warning(code, reason, store, zebra, stand_in):
    (stand_in.tree / "empty.gguf").write_bytes(b"GGUF\3".ljust(32, b"\0"))
    edit_json(zebra / "config.json", vision_config={})
    stand_in.then(code, "projector")
    events = []
    assert locate(zebra, store, events.append).projectors == ()
    assert any(event.status.startswith("warning: the vision tower") and reason in event.status for event in events)


@pytest.mark.parametrize("kind", ["vocabulary", "model"])
def test_a_cancelled_pull_ends_the_child(kind, store, stand_in):
    def cancel_once_it_runs(step):
        if stand_in.saw(kind):
            raise KeyboardInterrupt

    stand_in.then("time.sleep(600)", kind)
    with pytest.raises(KeyboardInterrupt):
        pull(NAME, store, cancel_once_it_runs)
    assert (psutil.pid_exists(int(stand_in.saw(kind)[0])), contents(store)) == (False, [])


def test_the_child_does_not_outlive_a_killed_parent(store, zebra, stand_in):
    stand_in.then("time.sleep(600)")
    script = f"""
        import pathlib, ollama_native
        from ollama_native.formats import upstream
        upstream.tree = lambda: pathlib.Path({str(stand_in.tree)!r})
        ollama_native.Model({str(zebra)!r})
    """
    with python(script, {"OLLAMA_MODELS": str(store.root)}) as parent:
        try:
            wait_until(stand_in.saw)
        finally:
            parent.kill()
    wait_until(lambda: has_ended(int(stand_in.saw()[0])))


def test_the_installed_converter_has_its_licences():
    assert all("MIT License" in (upstream.tree() / name).read_text() for name in ("LICENSE", "gguf-py/LICENSE"))
