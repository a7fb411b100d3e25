"""What release 0.1 stored, byte for byte, still opens. Never edit these bytes: give a new format new ones beside them.

The chat page's conversations need a browser, and are in tests/ui.
"""

import io
import json
import tarfile

import pytest

from ollama_native import Model
from ollama_native.cli.batch.command import run_batch
from ollama_native.cli.repl.history import History
from ollama_native.client.local_async import AsyncLocalTransport
from ollama_native.errors import Error
from ollama_native.request import Message, Preset, ToolCall
from ollama_native.store.archive import import_model
from ollama_native.store.store import Store
from tests.formats.checkpoints import convert, tiny_llama
from tests.store.stores import digest_of

STAND_IN = rb"""{{/* Stands in for the model's Jinja template, which ollama-native uses until this is edited. e772e33c */}}
{{- $last := "" }}
{{- range .Messages }}
{{- $role := "user" }}{{ if eq .Role "system" "assistant" }}{{ $role = .Role }}{{ end }}
{{- $turn := print $last ">" $role }}
{{- if eq $turn ">system" }}{{ "<system>" }}
{{- else if eq $turn ">user" }}{{ "<user>" }}
{{- else if eq $turn ">assistant" }}{{ "<assistant>" }}
{{- else if eq $turn "system>user" }}{{ "<user>" }}
{{- else if eq $turn "system>assistant" }}{{ "<assistant>" }}
{{- else if eq $turn "user>system" }}{{ "<system>" }}
{{- else if eq $turn "user>assistant" }}{{ "<assistant>" }}
{{- else if eq $turn "assistant>system" }}{{ "<system>" }}
{{- else if eq $turn "assistant>user" }}{{ "<user>" }}
{{- else }}{{ "\n\n" }}
{{- end }}{{ .Content }}{{ $last = $role }}
{{- end }}
{{- if ne $last "assistant" }}{{ "<assistant>" }}{{ end }}"""  # noqa: E501
LAYERS = {
    "template": STAND_IN,
    "system": b"Be brief.",
    "messages": (
        b'[{"role":"user","content":"Oslo?","images":["R0lGODlh"]},{"role":"assistant","content":"","thinking":"Ask.",'
        b'"tool_calls":[{"id":"call_1","function":{"name":"weather","arguments":{"city":"Oslo"}}}]},'
        b'{"role":"tool","content":"Snow","tool_name":"weather","tool_call_id":"call_1"}]'
    ),
    "params": b'{"draft_num_predict":3,"logit_bias":{"5":-2.5},"stop":["<user>"]}',
}
CONFIG = (
    b'{"model_format":"gguf","model_family":"llama","model_families":["llama"],"model_type":"64K","file_type":"Q8_0",'
    b'"architecture":"amd64","os":"linux",'
    b'"ollama_native_origin":"7103c57b96cfd9f7dbb7899a18e683ab50dcbb39fb5607f54753faecdf52c822",'
    b'"rootfs":{"type":"layers","diff_ids":[%b]}}'
)
MANIFEST = (
    b'{"schemaVersion":2,"mediaType":"application/vnd.docker.distribution.manifest.v2+json",'
    b'"config":{"mediaType":"application/vnd.docker.container.image.v1+json",%b},"layers":[%b]}'
)
INDEX = (
    b'{"schemaVersion":2,"mediaType":"application/vnd.oci.image.index.v1+json","manifests":[{"mediaType":'
    b'"application/vnd.docker.distribution.manifest.v2+json",%b,"annotations":{"org.opencontainers.image.ref.name":'
    b'"kept:latest"}}],"annotations":{"ollama-native.archive.version":"1"}}'
)
HISTORY = b"\n# 2026-12-31 11:22:31.997707\n+one\n\n# 2026-12-31 11:22:31.997835\n+two\n+lin\xc3\xa9s\n"
REQUESTS = b'{"id": "a", "prompt": "one"}\n\n{"prompt": 2}\n{"prompt": "three"}\n'
RESULTS = (
    b'{"line":1,"digest":"fd782cd72c7638f7","id":"a","response":{"response":"1"}}\n'
    b'{"line":3,"digest":"edb1e04a6868310f","error":"prompt must be a string","status":400}\n'
)

MEANT = Preset(
    system="Be brief.",
    messages=(
        Message("user", "Oslo?", images=(b"GIF89a",)),
        Message("assistant", "", "Ask.", tool_calls=(ToolCall("weather", {"city": "Oslo"}, "call_1"),)),
        Message("tool", "Snow", tool_name="weather", tool_call_id="call_1"),
    ),
    options={"draft_num_predict": 3, "logit_bias": {5: -2.5}, "stop": ("<user>",)},
)
"""It has no template, since the stand-in is only for Ollama."""


def reference(blob):
    return b'"digest":"%b","size":%d' % (digest_of(blob).encode(), len(blob))


@pytest.fixture(scope="module")
def blobs(tmp_path_factory):
    """The manifest, and then all that it names. GGUF is not our format, so the weights are made anew."""
    tiny_llama(folder := tmp_path_factory.mktemp("tiny"))
    layers = {"model": convert(folder, "Q8_0").read_bytes(), **LAYERS}
    config = CONFIG % b",".join(b'"%b"' % digest_of(blob).encode() for blob in layers.values())
    entry = b'{"mediaType":"application/vnd.ollama.image.%b",%b}'
    entries = [entry % (kind.encode(), reference(blob)) for kind, blob in layers.items()]
    return [MANIFEST % (reference(config), b",".join(entries)), *layers.values(), config]


@pytest.fixture
def store(blobs, tmp_path, monkeypatch):
    manifest, *named = blobs
    files = {f"blobs/{digest_of(blob).replace(':', '-')}": blob for blob in named}
    for name, content in {"manifests/registry.ollama.ai/library/kept/latest": manifest, **files}.items():
        (tmp_path / "store" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "store" / name).write_bytes(content)
    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path / "store"))
    return Store()


def test_a_model(store):
    assert store.resolve("kept").preset == MEANT
    with Model("kept", num_thread=1) as model:
        assert model.generate("a", raw=True, num_predict=1).generated_tokens == 1


def test_an_archive(blobs, tmp_path):
    members = {"oci-layout": b'{"imageLayoutVersion":"1.0.0"}', "index.json": INDEX % reference(blobs[0])}
    members |= {f"blobs/{digest_of(blob).replace(':', '/')}": blob for blob in blobs}
    with tarfile.open(tmp_path / "kept.tar", "w") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    import_model(store := Store(tmp_path / "store"), tmp_path / "kept.tar")
    assert store.resolve("kept").preset == MEANT


def test_the_history_of_chats(tmp_path, monkeypatch):
    for variable in "HOME", "USERPROFILE":
        monkeypatch.setenv(variable, str(tmp_path))
    (tmp_path / ".ollama").mkdir()
    (tmp_path / ".ollama" / "native_history").write_bytes(HISTORY)
    assert list(History().load_history_strings()) == ["two\nlinés", "one"]


def test_an_interrupted_batch(store, tmp_path, monkeypatch):
    async def echo(self, route, body):
        return {"response": body["prompt"]}

    monkeypatch.setattr(AsyncLocalTransport, "call", echo)
    (tmp_path / "in.jsonl").write_bytes(REQUESTS)
    (tmp_path / "out.jsonl").write_bytes(RESULTS)
    with pytest.raises(Error, match="1 of 3"):
        run_batch(tmp_path / "in.jsonl", tmp_path / "out.jsonl", "kept", 1)
    added = json.loads((tmp_path / "out.jsonl").read_bytes().removeprefix(RESULTS))
    assert (added["line"], added["response"]) == (4, {"response": "three"})
