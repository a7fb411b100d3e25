"""Brings a model into the store, from a registry or from Hugging Face."""

from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from ollama_native.errors import NetworkError
from ollama_native.events import Progress, Report
from ollama_native.store import manifest as media
from ollama_native.store.draft import drafting
from ollama_native.store.manifest import Layer, Manifest
from ollama_native.store.names import Name
from ollama_native.store.refusals import check_manifest
from ollama_native.store.reporting import silent
from ollama_native.store.store import Store

_MAX_CONFIG_BYTES = 1 << 20


def pull(name: str, store: Store, progress: Report | None = None, *, insecure: bool = False) -> None:
    """Download what the store lacks of a model. `insecure` reaches its registry by plain HTTP.

    `progress` is called on this thread, even while the network is silent. An exception from it cancels the pull and
    passes through. A pull that fails registers nothing, and the next one resumes it.
    """
    parsed, report = Name.parse(name), progress or silent
    # The imports wait until here because most callers find their model stored, and httpx is slow to load.
    if parsed.on_hub:
        from ollama_native.store.hub_pull import pull_from_hub

        pull_from_hub(parsed, store, report)
    else:
        _pull_from_registry(name, store, report, insecure)
    report(Progress("success"))


def mend(name: Name, blobs: Sequence[Layer], store: Store, report: Report, *, insecure: bool = False) -> None:
    """Fetch these blobs of a stored model again. Of those from the Hub, some may no longer be had."""
    from ollama_native.store.hub_pull import mend_from_hub
    from ollama_native.store.registry.client import Registry
    from ollama_native.store.registry.downloads import downloading

    if name.on_hub:
        mend_from_hub(name, blobs, store, report)
        return
    with (
        closing(Registry(str(name), insecure=insecure)) as registry,
        drafting(store, name, report) as draft,
        downloading(registry, draft) as downloads,
    ):
        files = [registry.blob(layer) for layer in blobs]
        downloads.fetch(files)
        draft.mend(name, [downloads.layer("", file) for file in files])


def _pull_from_registry(name: str, store: Store, report: Report, insecure: bool) -> None:
    from ollama_native.store.registry.client import Registry
    from ollama_native.store.registry.crew import awaited
    from ollama_native.store.registry.downloads import downloading

    with closing(Registry(name, insecure=insecure)) as registry:
        step = Progress("pulling manifest")
        report(step)
        data = awaited(registry.session, registry.manifest, lambda: report(step))
        manifest = _checked(data)
        layers = manifest.blobs
        files = [registry.blob(layer) for layer in layers]
        with drafting(store, registry.name, report) as draft, downloading(registry, draft) as downloads:
            first = [registry.blob(manifest.config)] if manifest.config.size < _MAX_CONFIG_BYTES else []
            check_manifest(manifest, _config(downloads.fetch(first, quiet=True)))
            downloads.fetch(files)
            # Each was checked as it came. Clients know this status as the end of the downloads.
            report(Progress("verifying sha256 digest"))
            for layer, file in zip(layers, files, strict=True):
                downloads.layer(layer.media_type, file)
            draft.publish(registry.name, data)


def _checked(data: bytes) -> Manifest:
    try:
        manifest = Manifest.decode(data)
        if any(not 0 <= layer.size < 1 << 63 or layer.digest != layer.digest.lower() for layer in manifest.blobs):
            raise ValueError("invalid layer")
    except ValueError:
        raise NetworkError("pull model manifest: the registry's reply is not the manifest of a model") from None
    return manifest


def _config(paths: list[Path]) -> dict[str, Any]:
    """Empty unless there is one and it can be read. The pull itself needs nothing of it."""
    with suppress(ValueError):
        if paths and isinstance(config := media.parse_json(paths[0].read_bytes()), dict):
            return config
    return {}
