"""Sends a stored model to the registry that its name points to."""

from contextlib import closing

from ollama_native.errors import InvalidRequestError
from ollama_native.events import Progress, Report
from ollama_native.store.names import Name
from ollama_native.store.reporting import silent
from ollama_native.store.store import Store


def push(name: str, store: Store, progress: Report | None = None, *, insecure: bool = False) -> None:
    """Upload the blobs that the registry lacks, and then the manifest. `insecure` reaches it by plain HTTP.

    `progress` is called on this thread. An exception from it cancels the push and passes through.
    """
    from ollama_native.store.registry.client import Registry
    from ollama_native.store.registry.crew import awaited
    from ollama_native.store.registry.upload import Upload

    report = progress or silent
    if Name.parse(name).on_hub:
        raise InvalidRequestError(
            f"cannot push '{name}': Hugging Face takes no pushes; copy the model to a name in a registry first"
        )
    report(Progress("retrieving manifest"))
    spelling, _ = store.read(name)
    # Sent as it is stored, so that the model has the same id wherever it is pulled.
    data, manifest = store.read_manifest(spelling)
    with closing(Registry(name, insecure=insecure)) as registry:
        registry.name = spelling
        for layer in manifest.blobs:
            Upload(registry, layer, store.blob_path(layer)).run(report)
        step = Progress("pushing manifest")
        report(step)
        awaited(registry.session, lambda: registry.put_manifest(data), lambda: report(step))
    report(Progress("success"))
