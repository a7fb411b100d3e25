"""Brings a Hugging Face repository into the store."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from ollama_native.errors import InvalidRequestError, ModelFileError
from ollama_native.events import Progress
from ollama_native.formats.checkpoint import Checkpoint, description_files, safetensors_files
from ollama_native.formats.gguf_file import read_parts
from ollama_native.request import ModelSpec
from ollama_native.store import gguf_choice, weights
from ollama_native.store import manifest as media
from ollama_native.store.draft import Draft, Report, drafting, silent
from ollama_native.store.manifest import Layer
from ollama_native.store.names import Name
from ollama_native.store.store import Store
from ollama_native.store.weights import Weights

if TYPE_CHECKING:
    from ollama_native.store.hub import HubFile, Repository


def pull(name: str, store: Store, progress: Report | None = None) -> ModelSpec:
    """Download `hf.co/owner/name[:tag]`, converting it if need be. Unchanged weights are not fetched again.

    An exception from `progress` cancels the pull and passes through. A pull that fails stores nothing.
    """
    parsed, report = Name.parse(name), progress or silent
    if not parsed.on_hub:
        raise InvalidRequestError(
            f"cannot pull '{name}': only Hugging Face names, hf.co/OWNER/NAME[:TAG], can be pulled; "
            "GGUF files, safetensors folders and models that Ollama has pulled also work"
        )
    from ollama_native.store.hub import Repository

    report(Progress("pulling manifest"))
    with closing(Repository(parsed.namespace, parsed.model)) as repository:
        files = repository.files()
        with drafting(store, parsed, report) as draft:
            pulled = _Pull(repository, files, draft).weights(parsed.chosen_tag)
            spec = draft.commit(parsed, [pulled.layer], pulled.config(draft))
    report(Progress("success"))
    return spec


class _Pull:
    def __init__(self, repository: Repository, files: Mapping[str, HubFile], draft: Draft) -> None:
        self._repository = repository
        self._files = files
        self._draft = draft

    def weights(self, tag: str | None) -> Weights:
        names, label = self._files.keys(), self._repository.label
        convertible = "config.json" in names and bool(safetensors_files(names))
        if not gguf_choice.gguf_models(names):
            if not convertible:
                raise ModelFileError(f"{label} has neither GGUF files nor safetensors weights with a config.json")
            return self._converted(tag)
        # With both kinds, the publisher's own GGUF comes first, and other types are converted.
        if convertible and tag and not gguf_choice.matching(names, tag):
            return self._converted(tag)
        return self._gguf([self._files[name] for name in gguf_choice.choose(label, names, tag)])

    def _gguf(self, parts: Sequence[HubFile]) -> Weights:
        origin = weights.fingerprint([part.oid for part in parts])
        if known := weights.made_from(self._draft.store, origin):
            return known
        first = parts[0]
        if len(parts) > 1 or self._repository.cached(first) or not first.sha256:
            return Weights(
                weights.import_gguf(self._draft, self._fetch(parts, spare=sum(p.size for p in parts))), origin
            )
        layer = Layer(media.MODEL, f"sha256:{first.sha256}", first.size)
        if not self._draft.store.has(layer):
            (path,) = self._fetch(parts)
            weights.check_runnable(read_parts([path])[0])
            self._draft.adopt(media.MODEL, path, first.sha256)
        return Weights(layer, origin)

    def _converted(self, tag: str | None) -> Weights:
        from ollama_native.formats.convert import Converter

        chosen_type = tag and weights.checked_type(tag)
        description = [self._files[name] for name in description_files(self._files)]
        paths = {file.name: self._fetch_one(file, None) for file in description}
        converter = Converter(Checkpoint(self._repository.label, paths))
        shards = [self._files[name] for name in converter.shards(self._files)]
        type_name = chosen_type or converter.default_type
        origin = weights.fingerprint(type_name, [(file.name, file.oid) for file in description + shards])
        if known := weights.made_from(self._draft.store, origin):
            return known
        # Q8_0 from F32, at just over a quarter, is the least that a conversion writes.
        fetched = self._fetch(shards, spare=sum(shard.size for shard in shards) // 4)
        return Weights(weights.convert(self._draft, converter, fetched, type_name), origin)

    def _fetch(self, files: Sequence[HubFile], spare: int = 0) -> list[Path]:
        """Download what the user's cache lacks, unless that would leave less than `spare` bytes for the next step."""
        self._draft.need_room(spare + sum(file.size for file in files if not self._repository.cached(file)))
        return [
            self._fetch_one(file, Progress(f"pulling {file.name}", file.sha256 and f"sha256:{file.sha256}"))
            for file in files
        ]

    def _fetch_one(self, file: HubFile, step: Progress | None) -> Path:
        if cached := self._repository.cached(file):
            return cached
        return self._draft.save(self._repository.download(file), self._draft.new_path(Path(file.name).name), step)
