import shutil
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from ollama_native.errors import Error, InvalidRequestError, ModelFileError, NetworkError, NotFoundError
from ollama_native.formats.gguf_file import read_header
from ollama_native.store import gguf_choice, locate, pull
from ollama_native.store import hub as hub_client
from tests.formats.checkpoints import add_pooling, convert, edit_json, tiny_llama
from tests.formats.ggufs import tensors_of, write_gguf
from tests.store.mock_hub import oid
from tests.store.stores import contents

TINY, GGUFS = "hf.co/me/tiny", "hf.co/me/ggufs"


@pytest.fixture
def tiny(hub):
    folder = tiny_llama(hub.root / "me/tiny", shards=2)
    for name in "pytorch_model.bin", "consolidated.safetensors", "README.md":
        (folder / name).write_text("not needed")
    return folder


@pytest.fixture
def ggufs(hub):
    names = {"Q4_K_M": "m-Q4_K_M.gguf", "F16": "m.f16.gguf", "Q8_0": "Q8_0/m-Q8_0.gguf", "": "mmproj-F16.gguf"}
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
    assert len(contents(store)) == 3
    assert not (tmp_path / "hf-cache").exists()
    finished = [event.status for event in events if event.completed == event.total]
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


@pytest.mark.parametrize("name", [TINY, GGUFS])
@pytest.mark.parametrize(
    ("spoil", "message"),
    [(lambda data: data[:1000], "broke off"), (lambda data: data[:-1] + bytes([data[-1] ^ 1]), "digest mismatch")],
)
def test_a_damaged_download_stores_nothing_and_a_retry_works(store, hub, tiny, ggufs, name, spoil, message):
    hub.spoil = spoil
    with pytest.raises(NetworkError, match=message):
        pull(name, store)
    assert contents(store) == []
    hub.spoil = None
    assert pull(name, store).name == f"{name}:latest"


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
            if progress.completed == 0:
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


def test_other_registries_are_refused_with_what_works(store):
    with pytest.raises(InvalidRequestError, match=r"cannot pull 'llama3'.*hf\.co/OWNER/NAME"):
        pull("llama3", store)
