"""The real server over a store of tiny models, with a mock for each place that it could pull from or push to."""

import json
import re
import shutil
import tempfile
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from ollama_native.store import manifest as media
from tests import thinker
from tests.chat import prompt_cases
from tests.chat.harmony.samples import GO_TEMPLATE
from tests.fuzz import tiny
from tests.fuzz.targets.routes import fence, hints, replies
from tests.server.running import SERVE, Server
from tests.store.mock_registry import MockRegistry, running
from tests.store.stores import digest_of

TRANSFERS = ("/api/pull", "/api/push", "/api/create")
_CHANGES = (*TRANSFERS, "/api/copy", "/api/delete", "/api/blobs/")
_MODELS = {
    "text": {"model": "text"},
    "thinker": {"model": "text", "template": prompt_cases.AGENT + thinker.TEMPLATE},
    "coder": {"model": "text", "config": {"renderer": "qwen3.5", "parser": "qwen3.5"}},
    "harmony": {"model": "text", "template": GO_TEMPLATE, "config": {"parser": "harmony"}},
    "seer": {"model": "text", "projector": "projector", "template": prompt_cases.INFILL},
    "embedder": {"model": "embedder"},
    "ranker": {"model": "ranker"},
}
_PARAMETERS = {"num_predict": 12, "num_thread": 1}
_SERVE_IF_FENCED = f"from sitecustomize import refuse_others; import logging; logging.basicConfig(); {SERVE}"
"""With that, each line of its log has its level."""


class _Server(Server):
    def unread_log(self):
        lines = self._log[:]
        del self._log[: len(lines)]
        return "".join(lines)


@contextmanager
def checking():
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        registry = stack.enter_context(running(MockRegistry()))
        registry.redirects = False
        registry.add("library/published:latest", model=tiny.file("text"))
        write_store(folder / "first")
        shutil.copytree(folder / "first", folder / "store")
        settings = {"OLLAMA_MODELS": str(folder / "store"), "OLLAMA_MAX_LOADED_MODELS": "8", **fenced(folder, registry)}
        server = stack.enter_context(_Server(_SERVE_IF_FENCED, **settings))
        try:
            yield partial(_check, server, registry, folder)
        finally:
            server.unread_log()


def fenced(folder, registry):
    """The environment of a process that can reach only `registry`, and knows nothing of the user's."""
    shutil.copy(fence.__file__, folder / "sitecustomize.py")
    return {
        "PYTHONPATH": str(folder),
        fence.VARIABLE: str(registry.server_port),
        **dict.fromkeys(["HF_ENDPOINT", "OLLAMA_NATIVE_REGISTRY"], registry.url),
        **dict.fromkeys(["HOME", "HF_HOME", "HF_HUB_CACHE", "XDG_CACHE_HOME"], str(folder / "home")),
        **dict.fromkeys(["HF_TOKEN", "HF_HUB_OFFLINE", "CUDA_VISIBLE_DEVICES"], ""),
    }


def names_another_host(body, own):
    """Whether a text in it could be a model's name with a host other than the mock's, or one that it stands in for."""
    try:
        fields = json.JSONDecoder().raw_decode(body.decode("utf-8-sig", "replace").lstrip())[0]
    except (ValueError, RecursionError):
        return b"/" in body  # The server might be more lenient.
    for key, value in fields.items() if isinstance(fields, dict) else ():
        if key.lower() in ("model", "name", "from") and isinstance(value, str):
            *host, _, _ = ["", *re.sub(r"\A[a-z]+://", "", value).split("/")]
            if host[1:] not in ([], [own], ["hf.co"], [".."]):
                return True
    return False


def _check(server, registry, folder, case):
    statuses = []
    try:
        for asked in case:
            body = asked.body.replace(hints.REGISTRY.encode(), registry.host.encode())
            if asked.path in TRANSFERS and names_another_host(body, registry.host):
                return "not sent, as it names another host"
            response = server.http.request(asked.method, asked.path, content=body, headers=asked.headers)
            statuses.append(response.status_code)
            replies.check(asked, response)
            assert "fenced off" not in response.text, f"the server tried another address: {response.text}"
            if response.status_code >= 400 and asked.path == "/api/create":
                break
    finally:
        log, seen, registry.seen = server.unread_log(), registry.seen, []
        if case[0].path.startswith(_CHANGES):
            _restore(folder)
    assert not re.search("Traceback|ERROR|the worker", log), f"the server logged {log[-1500:]}"
    assert not any("image" in request.path for request in seen), "the server fetched an image"
    return str(statuses[0])


def write_store(root):
    def layer(media_type, data):
        made = media.Layer(media_type, digest_of(data), len(data))
        (root / "blobs" / made.file_name).write_bytes(data)
        return made

    (root / "blobs").mkdir(parents=True)
    layer(media.ADAPTER, tiny.file("adapter"))
    for name, parts in _MODELS.items():
        layers = [layer(media.MODEL, tiny.file(parts["model"], name)), layer(media.PARAMS, media.compact(_PARAMETERS))]
        layers += [layer(media.PROJECTOR, tiny.file("projector"))] if "projector" in parts else []
        layers += [layer(media.TEMPLATE, parts["template"].encode())] if "template" in parts else []
        config = layer(media.CONFIG, media.compact({"model_format": "gguf", **parts.get("config", {})}))
        path = root / "manifests" / "registry.ollama.ai" / "library" / name / "latest"
        path.parent.mkdir(parents=True)
        path.write_bytes(media.Manifest(config, tuple(layers)).encode())


def _restore(folder):
    """So that each input meets the same store, and can be replayed alone."""
    first, store = folder / "first", folder / "store"
    shutil.rmtree(store / "manifests")
    shutil.copytree(first / "manifests", store / "manifests")
    wanted, present = ({path.name for path in (root / "blobs").glob("sha256-*")} for root in (first, store))
    for name in present - wanted:
        (store / "blobs" / name).unlink(missing_ok=True)
    for name in wanted - present:
        shutil.copy(first / "blobs" / name, store / "blobs")
