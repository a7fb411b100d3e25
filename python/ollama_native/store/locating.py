"""From whatever a user calls a model to files that can be loaded."""

import os
from contextlib import suppress
from pathlib import Path

from ollama_native.errors import ModelFileError, NotFoundError
from ollama_native.events import Progress
from ollama_native.formats.gguf_file import read_parts
from ollama_native.request import ModelSpec
from ollama_native.store.draft import Report, drafting, silent
from ollama_native.store.local import Folder, Gguf, find_local
from ollama_native.store.names import Name
from ollama_native.store.pulling import pull
from ollama_native.store.store import Store
from ollama_native.store.weights import ORIGIN


def locate(source: str | os.PathLike[str], store: Store, progress: Report | None = None) -> ModelSpec:
    """Find a GGUF file, a safetensors folder, a stored model or an `hf.co/` repository.

    A GGUF file is used where it lies. A folder is converted, and a repository pulled, only if the store lacks it;
    otherwise `progress` hears nothing.
    """
    local = find_local(source, Path.cwd(), store)
    if isinstance(local, Gguf):
        read_parts(local.parts)
        return ModelSpec(os.fspath(source), local.parts)
    if isinstance(local, Folder):
        return _converted(local, store, progress or silent)
    return stored_or_pulled(os.fspath(source), store, progress)


def stored_or_pulled(name: str, store: Store, progress: Report | None) -> ModelSpec:
    on_hub = Name.parse(name).on_hub
    try:
        store.read(name)
    except (NotFoundError, ModelFileError) as error:
        if on_hub:
            return pull(name, store, progress)
        if isinstance(error, ModelFileError):
            raise
        raise NotFoundError(
            f"{error}; give a stored model, a GGUF file, a safetensors folder or hf.co/OWNER/NAME"
        ) from None
    return store.resolve(name)


def _converted(folder: Folder, store: Store, report: Report) -> ModelSpec:
    name = folder.name
    with suppress(NotFoundError, ModelFileError, ValueError):
        _, manifest = store.read(str(name))
        if store.json_object(manifest.config).get(ORIGIN) == folder.origin():
            return store.resolve(str(name))
    with drafting(store, name, report) as draft:
        weights = folder.convert(draft)
        spec = draft.commit(name, [weights.layer], weights.config(draft))
    report(Progress("success"))
    return spec
