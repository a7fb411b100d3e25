"""Pulls from a Hub on loopback. The transfer itself is tested in test_downloads.py."""

import shutil
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from ollama_native.errors import Error, InvalidRequestError, ModelFileError, NetworkError, NotFoundError
from ollama_native.formats.gguf_file import read_header
from ollama_native.store import gguf_choice, pulling
from ollama_native.store import hub as hub_client
from ollama_native.store import manifest as media
from ollama_native.store.locating import locate
from ollama_native.store.registry import downloads
from ollama_native.store.store import Store
from tests.families.makers.gemma import embedding_gemma
from tests.formats.checkpoints import add_pooling, convert, edit_json, tiny_llama
from tests.formats.ggufs import tensors_of, write_gguf
from tests.store import mock_hub
from tests.store.mock_hub import oid
from tests.store.stores import contents, write_model

TINY, GGUFS = "hf.co/me/tiny", "hf.co/me/ggufs"


def pull(name, store, progress=None):
    pulling.pull(name, store, progress)
    return store.resolve(name)


@pytest.fixture
def tiny(hub):
    folder = tiny_llama(hub.root / "me/tiny", shards=2)
    for name in "pytorch_model.bin", "consolidated.safetensors", "README.md":
        (folder / name).write_text("not needed")
    return folder


@pytest.fixture
def ggufs(hub):
    names = {"Q4_K_M": "m-Q4_K_M.gguf", "F16": "m.f16.gguf", "Q8_0": "Q8_0/m-Q8_0.gguf"}
    return {
        tag: write_gguf(hub.root / "me/ggufs" / name, seed=len(name) + len(tag), parts=2 if tag == "Q8_0" else 1)
        for tag, name in names.items()
    }


def weights_downloaded(hub):
    return [name for name in hub.downloads if not name.endswith(".json")]


def test_a_safetensors_repository_is_converted_and_only_the_result_is_kept(store, hub, tiny, tmp_path, capfd):
    events = []
    spec = pull(TINY, store, events.append)
    assert spec == store.resolve(TINY)
    assert tensors_of(*spec.weights) == tensors_of(convert(tiny, "Q8_0"))
    shards = sorted(path.name for path in tiny.glob("model-*"))
    assert weights_downloaded(hub) == shards
    assert len(contents(store)) == 1 + len(store.read(TINY)[1].blobs)
    assert not list(store.own.glob("partial/*"))
    assert not (tmp_path / "hf-cache").exists()
    finished = [event.status for event in events if event.completed == event.total]
    finished = [status for status in dict.fromkeys(finished) if "autodetected" not in status]
    steps = [f"pulling {name}" for name in shards]
    assert finished == ["pulling manifest", *steps, "converting to Q8_0", "writing manifest", "success"]
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("tag", "stored"), [(":f32", "F32"), (":BF16", "BF16"), (":q4_0", "Q4_0"), (":LATEST", "Q8_0")]
)
def test_a_tag_picks_the_type(store, tiny, tag, stored):
    header = read_header(pull(f"huggingface.co/me/tiny{tag}", store).weights[0])
    assert {tensor.type.name for tensor in header.tensors if tensor.name == "blk.0.ffn_up.weight"} == {stored}


def test_embedding_models_default_to_f16(store, tiny):
    add_pooling(tiny, {"pooling_mode": "mean"})
    assert read_header(pull(TINY, store).weights[0]).file_type == "F16"


def test_dense_layers_are_fetched_from_their_folders(store, hub):
    embedding_gemma(folder := hub.root / "me/tiny")
    tensors = tensors_of(*pull(TINY, store).weights)
    assert "dense_3.weight" in tensors
    assert tensors == tensors_of(convert(folder, "BF16"))


def test_an_unknown_vision_tower_is_left_out_with_a_warning(store, hub):
    edit_json(tiny_llama(hub.root / "me/tiny") / "config.json", vision_config={"model_type": "unheard_of"})
    events = []
    assert not pull(f"{TINY}:Q4_0", store, events.append).projectors
    assert sum(event.status.startswith("warning: the vision tower is left out") for event in events) == 1


def test_weights_are_fetched_again_only_when_they_change(store, hub, tiny):
    first = pull(TINY, store)
    hub.downloads.clear()
    assert pull(TINY, store) == first
    assert pull(f"{TINY}:Q8_0", store).weights == first.weights
    assert weights_downloaded(hub) == []
    tiny_llama(tiny, shards=2, seed=1)
    assert pull(TINY, store).weights != first.weights


def test_files_in_the_users_cache_are_used_and_left_there(store, hub, tiny, ggufs, tmp_path):
    cached = {}
    for path in [*tiny.iterdir(), *ggufs["Q4_K_M"]]:
        blob = tmp_path / "hf-cache" / f"models--me--{path.parent.name}" / "blobs" / oid(path)
        blob.parent.mkdir(parents=True, exist_ok=True)
        cached[shutil.copy(path, blob)] = path.read_bytes()
    pull(TINY, store)
    pull(GGUFS, store)
    assert hub.downloads == []
    assert {blob: blob.read_bytes() for blob in cached} == cached


def test_the_second_run_needs_no_network(store, hub, tiny):
    spec, events = locate(TINY, store), []
    hub.refusal = (500, {})
    assert locate(TINY.upper(), store, events.append) == spec
    assert events == []


def test_a_cut_blob_is_replaced(store, ggufs):
    (blob,) = pull(GGUFS, store).weights
    blob.write_bytes(b"GGUF")
    assert locate(GGUFS, store).weights[0].read_bytes() == ggufs["Q4_K_M"][0].read_bytes()


@pytest.mark.parametrize(
    ("tag", "chosen"), [("", "Q4_K_M"), (":f16", "F16"), (":Q8_0", "Q8_0"), (":m.f16.gguf", "F16")]
)
def test_a_gguf_repository_is_picked_by_tag(store, hub, ggufs, tag, chosen):
    (blob,) = locate(GGUFS + tag, store).weights
    assert tensors_of(blob) == tensors_of(*ggufs[chosen])
    assert len(hub.downloads) == len(ggufs[chosen])


@pytest.mark.parametrize(
    ("names", "tag", "chosen"),
    [
        (["m-f16.gguf", "m-q8_0.gguf"], None, "m-q8_0.gguf"),
        (["mmproj-Q4_K_M.gguf", "imatrix.gguf", "model.gguf"], None, "model.gguf"),
        (["m-BF16.gguf", "m-fp16.gguf"], "F16", "m-fp16.gguf"),
        (["m-Q6_K_L.gguf", "mm-Q6_K.gguf", "m-IQ6_K.gguf"], "q6_k", "mm-Q6_K.gguf"),
        (["m-UD-Q4_K_XL.gguf", "m-Q4_K_M.gguf"], "Q4_K_XL", "m-UD-Q4_K_XL.gguf"),
        (["m-UD-IQ1_S.gguf", "mmmmm-IQ1_S.gguf"], "IQ1_S", "mmmmm-IQ1_S.gguf"),
        (["Qwen3-f32-base.i1-Q5_K_S.gguf"], "Q5_K_S", "Qwen3-f32-base.i1-Q5_K_S.gguf"),
    ],
)
def test_types_are_recognised_in_the_names_that_publishers_use(names, tag, chosen):
    assert gguf_choice.choose("repo", names, tag) == [chosen]


def test_an_unknown_tag_lists_those_there_are(store, ggufs, tiny):
    with pytest.raises(NotFoundError, match=r'no tag "Q2_K"; its tags are F16, Q4_K_M, Q8_0$'):
        pull(f"{GGUFS}:Q2_K", store)
    with pytest.raises(InvalidRequestError, match=r'unknown weight type "7b"; the types are F32, .*Q4_K_M'):
        pull(f"{TINY}:7b", store)


def test_an_unknown_architecture_is_refused_before_its_weights_are_fetched(store, hub, tiny):
    edit_json(tiny / "config.json", architectures=["ZebraModel"])
    with pytest.raises(ModelFileError, match=r'cannot convert hf\.co/me/tiny: unknown architecture "ZebraModel"'):
        pull(TINY, store)
    assert (weights_downloaded(hub), contents(store)) == ([], [])


def test_a_repository_without_a_whole_model_is_refused(store, hub, ggufs):
    ggufs["Q8_0"][1].unlink()
    ggufs["F16"][0].write_bytes(ggufs["F16"][0].read_bytes()[:-100])
    (hub.root / "me/empty").mkdir()
    for name, message in {
        f"{GGUFS}:Q8_0": "00002.gguf is missing",
        f"{GGUFS}:F16": "incomplete",
        "hf.co/me/empty": "neither GGUF",
    }.items():
        with pytest.raises(ModelFileError, match=message):
            pull(name, store)
    assert contents(store) == []


def test_a_damaged_shard_stores_nothing_and_a_retry_works(store, hub, tiny):
    hub.spoil = lambda data: data[:-1] + bytes([data[-1] ^ 1])
    with pytest.raises(NetworkError, match="digest mismatch"):
        pull(TINY, store)
    assert contents(store) == []
    hub.spoil = None
    assert pull(TINY, store).name == f"{TINY}:latest"


def test_shards_are_not_fetched_again_after_a_cancelled_conversion(store, hub, tiny, monkeypatch):
    def cancel(progress):
        if progress.status.startswith("converting"):
            raise KeyboardInterrupt

    monkeypatch.setattr(downloads, "RESUMABLE_BYTES", 10_000)
    with pytest.raises(KeyboardInterrupt):
        pull(TINY, store, cancel)
    hub.downloads.clear()
    assert tensors_of(*pull(TINY, store).weights) == tensors_of(convert(tiny, "Q8_0"))
    assert weights_downloaded(hub) == []


def test_files_that_hold_no_model_are_not_kept_for_a_resume(store, ggufs, monkeypatch):
    monkeypatch.setattr(downloads, "RESUMABLE_BYTES", 1)
    ggufs["F16"][0].write_bytes(b"not a model")
    with pytest.raises(ModelFileError, match=r"m\.f16\.gguf is not a GGUF file"):
        pull(f"{GGUFS}:F16", store)
    assert not list(store.own.glob("partial/*"))


@pytest.mark.parametrize("cached", [False, True])
def test_the_projector_becomes_a_layer_that_all_tags_share(store, hub, ggufs, tmp_path, cached):
    write_gguf(hub.root / "me/ggufs/mmproj-F32.gguf", architecture="clip", seed=1)
    (projector,) = write_gguf(hub.root / "me/ggufs/mmproj-F16.gguf", architecture="clip")
    if cached:
        (blobs := tmp_path / "hf-cache/models--me--ggufs/blobs").mkdir(parents=True)
        shutil.copy(projector, blobs / oid(projector))
    for tag in "Q4_K_M", "Q8_0":
        assert [path.read_bytes() for path in pull(f"{GGUFS}:{tag}", store).projectors] == [projector.read_bytes()]
    assert [name for name in hub.downloads if "mmproj" in name] == ([] if cached else ["mmproj-F16.gguf"])
    assert store.describe(f"{GGUFS}:Q8_0").details["families"] == ["llama", "clip"]


@pytest.mark.parametrize(
    ("names", "model", "chosen"),
    [
        (["m.gguf", "mmproj/m.gguf", "._mmproj.gguf"], "m.gguf", None),
        (["mmproj-m-Q8_0.gguf", "mmproj-m-bf16.gguf"], "m-Q8_0.gguf", "mmproj-m-bf16.gguf"),
        (["m-2B.mmproj-f16.gguf", "m-7B.mmproj-Q8_0.gguf"], "m-7B.f16.gguf", "m-7B.mmproj-Q8_0.gguf"),
        (["a/mmproj.gguf", "b/mmproj.gguf"], "b/m-Q4_0.gguf", "b/mmproj.gguf"),
    ],
)
def test_the_projector_is_the_one_named_most_like_the_model(names, model, chosen):
    assert gguf_choice.projector(names, model) == chosen


def test_template_system_and_params_files_become_the_models_defaults(store, hub, ggufs):
    files = {"template": "<u>{{ .Prompt }}", "system": "Be brief.", "params": '{"top_k": 7, "stop": ["<u>"]}'}
    for name, text in files.items():
        (hub.root / "me/ggufs" / name).write_text(text)
    preset = pull(GGUFS, store).preset
    assert (preset.template, preset.system) == ("<u>{{ .Prompt }}", "Be brief.")
    assert preset.options == {"top_k": 7, "stop": ("<u>",)}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("template", b"{{ if }}"),
        ("template", b"{% if x %}a{% endif %}"),
        ("system", b"\xff"),
        ("params", b"[1]"),
        ("mmproj.gguf", b"GGUF"),
        ("params", b'{"top_k": "many"}'),
    ],
)
def test_such_a_file_that_cannot_be_used_is_left_out_with_a_word(store, hub, ggufs, name, content):
    (hub.root / "me/ggufs" / name).write_bytes(content)
    events = []
    pull(GGUFS, store, events.append)
    assert [layer.media_type for layer in store.read(GGUFS)[1].layers] == [media.MODEL]
    assert any(event.status.startswith(f"ignoring the repository's {name} file: ") for event in events)


def test_a_gated_repository_says_how_to_get_in(store, hub, ggufs, monkeypatch):
    hub.gate = "hf_accepted"
    with pytest.raises(NotFoundError, match=f"gated; accept its terms at {hub.url}/me/ggufs with the account of your"):
        pull(GGUFS, store)
    with monkeypatch.context() as anonymous:
        anonymous.setattr(hub_client.huggingface_hub, "get_token", lambda: None)
        with pytest.raises(NotFoundError, match=r"and set HF_TOKEN to a token from .*/settings/tokens"):
            pull(GGUFS, store)
    monkeypatch.setenv("HF_TOKEN", "hf_accepted")
    assert pull(GGUFS, store).weights


@pytest.mark.parametrize(
    ("listed", "error", "message"), [("*" * 64, NotFoundError, "is gated"), ("../x", NetworkError, "did not answer as")]
)
def test_a_listing_without_hashes_is_refused(store, ggufs, monkeypatch, listed, error, message):
    monkeypatch.setattr("tests.store.mock_hub.oid", lambda path: listed)
    with pytest.raises(error, match=message):
        pull(GGUFS, store)


@pytest.mark.parametrize("status", ["pulling manifest", "pulling model-00002", "converting", "writing manifest"])
@pytest.mark.parametrize("reason", [KeyboardInterrupt, BrokenPipeError, ValueError])
def test_an_exception_from_the_callback_cancels_the_pull(store, tiny, status, reason):
    def cancel(progress):
        if progress.status.startswith(status) and progress.completed != 0:
            raise reason

    with pytest.raises(reason):
        pull(TINY, store, cancel)
    assert contents(store) == []


def test_a_disk_too_small_is_noticed_before_the_download(store, hub, tiny, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=100_000))
    with pytest.raises(Error, match=r"not enough disk space in .*OLLAMA_MODELS"):
        pull(TINY, store)
    assert (weights_downloaded(hub), contents(store)) == ([], [])


def test_two_pulls_of_one_name_download_once(store, hub, ggufs):
    waiting = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        second = []

        def start_second(progress):
            if progress.completed == 0 and not second:
                second.append(
                    pool.submit(pull, GGUFS, store, lambda p: p.status.startswith("waiting") and waiting.set())
                )
                assert waiting.wait(60)

        assert pull(GGUFS, store, start_second) == second[0].result()
    assert len(hub.downloads) == 1


def test_the_token_goes_to_the_hub_and_not_to_where_it_redirects(store, hub, ggufs, start_hub):
    hub.redirect = start_hub()
    pull(GGUFS, store)
    assert (set(hub.authorizations), hub.redirect.authorizations) == ({"Bearer hf_test"}, [None])


@pytest.mark.parametrize(
    ("refusal", "error", "message"),
    [
        (None, NotFoundError, "model 'hf.co/me/tiny' not found.*HF_TOKEN"),
        ((403, {"X-Error-Code": "GatedRepo"}), NotFoundError, "is gated; accept its terms"),
        ((503, {}), NetworkError, "answered 503"),
        ((200, {}), NetworkError, "did not answer as the Hugging Face Hub does"),
    ],
)
def test_refusals_of_the_hub_are_explained(store, hub, refusal, error, message):
    hub.refusal = refusal
    with pytest.raises(error, match=message):
        pull(TINY, store)
    assert not store.root.exists()


@pytest.mark.parametrize("listening", [False, True])
def test_a_hub_that_refuses_connections_or_never_answers_is_unreachable(store, hub, monkeypatch, listening):
    monkeypatch.setattr(hub_client, "_ANSWER_TIMEOUT_S", 0.2)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        if listening:
            silent.listen()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{silent.getsockname()[1]}")
        with pytest.raises(NetworkError, match=r"cannot reach http://127\.0\.0\.1:\d+ to pull hf\.co/me/tiny"):
            pull(TINY, store)


def test_offline_mode_is_honoured(store, hub, tiny, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    with pytest.raises(NetworkError, match="HF_HUB_OFFLINE"):
        pull(TINY, store)
    assert hub.authorizations == []


@pytest.mark.parametrize("path", ["example.com/me/other/latest", "hf.co/stranger/other/latest"])
@pytest.mark.parametrize("name", [TINY, GGUFS])
def test_another_model_cannot_pass_its_weights_off_as_a_repositorys(store, tiny, ggufs, tmp_path, path, name):
    honest = Store(tmp_path / "honest")
    (wanted,) = pull(name, honest).weights
    (forged,) = write_gguf(tmp_path / "forged.gguf", seed=99)
    write_model(store, path, honest.describe(name).contents.config, model=forged.read_bytes())
    assert pull(name, store).weights[0].name == wanted.name


def test_a_listing_that_is_nested_too_deeply_is_refused(store, hub, monkeypatch):
    monkeypatch.setattr(hub.RequestHandlerClass, "_list", lambda self, *_: self.answer(200, {}, b"[" * 100_000))
    with pytest.raises(NetworkError, match="did not answer as the Hugging Face Hub does"):
        pull(GGUFS, store)


def test_a_listing_that_goes_round_in_circles_is_refused(store, ggufs, monkeypatch):
    monkeypatch.setattr(mock_hub, "PAGE_SIZE", 0)
    with pytest.raises(NetworkError, match="did not answer as the Hugging Face Hub does"):
        pull(GGUFS, store)
