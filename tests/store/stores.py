"""Looks into a store, and writes to one as Ollama does, without our code."""

import hashlib
import json

LIBRARY = "registry.ollama.ai/library"
CONFIG = {
    "model_format": "gguf",
    "model_family": "llama",
    "model_families": ["llama"],
    "model_type": "1B",
    "file_type": "Q4_0",
}


def contents(store):
    """Every manifest, blob and leftover."""
    found = [*store.blobs.rglob("*"), *(path for path in store.manifests.rglob("*") if path.is_file())]
    found += store.own.glob("work/*")
    return sorted(path.relative_to(store.root).as_posix() for path in found)


def digest_of(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def blobs(store):
    """The content of every blob but the configs and other JSON."""
    return {data for path in store.blobs.glob("sha256-*") if not (data := path.read_bytes()).startswith(b"{")}


def write_model(store, path, config=CONFIG, **layers):
    def blob(media_type, content):
        data = content if isinstance(content, bytes) else json.dumps(content).encode() + b"\n"
        digest = hashlib.sha256(data).hexdigest()
        store.blobs.mkdir(parents=True, exist_ok=True)
        (store.blobs / f"sha256-{digest}").write_bytes(data)
        return {"mediaType": media_type, "digest": f"sha256:{digest}", "size": len(data)}

    manifest = {
        "schemaVersion": 2,
        "config": blob("application/vnd.docker.container.image.v1+json", config),
        "layers": [blob(f"application/vnd.ollama.image.{kind}", content) for kind, content in layers.items()],
    }
    target = store.manifests / path
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_text(json.dumps(manifest))
    return target
