"""From whatever a user calls a model to files that can be loaded."""

import os
from contextlib import suppress
from pathlib import Path

from ollama_native.errors import ModelFileError, NotFoundError
from ollama_native.events import Progress, Report
from ollama_native.formats.gguf_file import read_parts
from ollama_native.request import ModelSpec
from ollama_native.store.draft import drafting
from ollama_native.store.local import Folder, Gguf, find_local, projector_beside
from ollama_native.store.names import Name
from ollama_native.store.pulling import pull
from ollama_native.store.reporting import silent
from ollama_native.store.store import Store
from ollama_native.store.weights import ORIGIN, from_checkpoint

SOURCES = "a stored model, a GGUF file, a safetensors folder or hf.co/OWNER/NAME"


def locate(source: str | os.PathLike[str], store: Store, progress: Report | None = None) -> ModelSpec:
    """Find a GGUF file, a safetensors folder, a stored model or an `hf.co/` repository.

    A GGUF file is used where it lies. A folder is converted, and a repository pulled, only if the store lacks it;
    otherwise `progress` hears nothing.
    """
    local = find_local(source, Path.cwd(), store)
    if isinstance(local, Gguf):
        read_parts(local.parts)
        projector = projector_beside(local)
        return ModelSpec(os.fspath(source), local.parts, projectors=projector.parts if projector else ())
    if isinstance(local, Folder):
        return _converted(local, store, progress or silent)
    name = os.fspath(source)
    if not is_stored(name, store):
        if not Name.parse(name).on_hub:
            raise NotFoundError(f"model '{name}' not found; give {SOURCES}")
        pull(name, store, progress)
    return store.resolve(name)


def is_stored(name: str, store: Store) -> bool:
    """False also for a damaged model from the Hub, which a pull mends."""
    try:
        store.read(name)
    except NotFoundError:
        return False
    except ModelFileError:
        if not Name.parse(name).on_hub:
            raise
        return False
    return True


def _converted(folder: Folder, store: Store, report: Report) -> ModelSpec:
    name = folder.name
    with suppress(NotFoundError, ModelFileError, ValueError):
        _, manifest = store.read(str(name))
        if store.json_object(manifest.config).get(ORIGIN) == folder.origin():
            return store.resolve(str(name))
    with drafting(store, name, report) as draft:
        weights = from_checkpoint(draft, folder.checkpoint, folder.type_name, folder.origin())
        draft.commit(name, weights.layers(draft), weights.config(draft))
    report(Progress("success"))
    return store.resolve(str(name))
