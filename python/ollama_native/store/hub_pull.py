"""Makes a model of a Hugging Face repository: its weights, converted if need be, and the files that go with them."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from ollama_native import options
from ollama_native.errors import Error, ModelFileError, NetworkError
from ollama_native.events import Progress, Report
from ollama_native.formats.checkpoint import Checkpoint, description_files, safetensors_files, upstream_files
from ollama_native.formats.gguf_file import read_header, read_parts
from ollama_native.formats.stream import Stream
from ollama_native.store import gguf_choice, refusals, weights
from ollama_native.store import manifest as media
from ollama_native.store.draft import Draft, drafting
from ollama_native.store.hub import Repository
from ollama_native.store.manifest import Layer
from ollama_native.store.names import Name
from ollama_native.store.registry.crew import awaited
from ollama_native.store.registry.download import RemoteFile
from ollama_native.store.registry.downloads import Downloads, downloading
from ollama_native.store.store import Store
from ollama_native.store.weights import Weights

WORTH_A_LOOK_BYTES = 64 << 20
"""The start of a GGUF file of this size is read first, to see whether the rest is of any use."""

_LOOK_BYTES = 64 << 10
_MAX_PRESET_BYTES = 1 << 20


def pull_from_hub(name: Name, store: Store, report: Report) -> None:
    with _pulled(name, store, report) as (draft, layers, config):
        draft.commit(name, layers, config)


def mend_from_hub(name: Name, blobs: Sequence[Layer], store: Store, report: Report) -> None:
    """Most blobs are made here and not fetched, so the model is made again and only these are kept of it."""
    with _pulled(name, store, report) as (draft, layers, config):
        draft.manifest(layers, config)
        draft.mend(name, blobs)


@contextmanager
def _pulled(name: Name, store: Store, report: Report) -> Iterator[tuple[Draft, list[Layer], dict[str, Any]]]:
    step = Progress("pulling manifest")
    report(step)
    with closing(Repository(name.namespace, name.model)) as repository:
        files = awaited(repository.session, repository.files, lambda: report(step))
        with drafting(store, name, report) as draft, downloading(repository, draft) as downloads:
            yield draft, *_Pull(repository, files, draft, downloads).model(name)


class _Pull:
    def __init__(
        self, repository: Repository, files: Mapping[str, RemoteFile], draft: Draft, downloads: Downloads
    ) -> None:
        self._repository = repository
        self._files = files
        self._draft = draft
        self._downloads = downloads

    def model(self, name: Name) -> tuple[list[Layer], dict[str, Any]]:
        """Its layers, which the draft has, and its config."""
        refusals.check_files(self._files)
        parts = self._gguf_parts(name.chosen_tag)
        pulled = self._gguf(parts) if parts else self._converted(name.chosen_tag)
        projector = None if pulled.projectors else gguf_choice.projector(self._files, parts[0].name if parts else "")
        projectors = self._projectors(self._files[projector]) if projector else []
        preset = self._preset()
        own_template = any(layer.media_type == media.TEMPLATE for layer in preset)
        layers = [pulled.layer, *pulled.projectors] if own_template else pulled.layers(self._draft)
        return [*layers, *projectors, *preset], pulled.config(self._draft, projectors=projectors)

    def _gguf_parts(self, tag: str | None) -> list[RemoteFile]:
        """Empty if the model is to be converted."""
        names, label = self._files.keys(), self._repository.label
        convertible = "config.json" in names and bool(safetensors_files(names))
        if not gguf_choice.gguf_models(names):
            if not convertible:
                raise ModelFileError(f"{label} has neither GGUF files nor safetensors weights with a config.json")
            return []
        # With both kinds, the publisher's own GGUF comes first, and other types are converted.
        if convertible and tag and not gguf_choice.matching(names, tag):
            return []
        return [self._files[name] for name in gguf_choice.choose(label, names, tag)]

    def _gguf(self, parts: Sequence[RemoteFile]) -> Weights:
        origin = weights.fingerprint([part.oid for part in parts])
        if known := self._known(origin):
            return known
        first = parts[0]
        if sum(part.size for part in parts) >= WORTH_A_LOOK_BYTES and not self._repository.cached(first):
            refusals.check_gguf_start(awaited(self._repository.session, lambda: self._start_of(first), self._remind))
        if len(parts) > 1 or self._repository.cached(first) or not first.digest:
            paths = self._fetch(parts, spare=sum(part.size for part in parts))
            return Weights(weights.import_gguf(self._draft, paths), origin)
        weights.check_model(read_parts(self._fetch(parts))[0], self._draft.report)
        return Weights(self._downloads.layer(media.MODEL, first), origin)

    def _start_of(self, file: RemoteFile) -> bytes:
        """Empty after any failure, which the download will try again or explain."""
        wanted = {"Range": f"bytes=0-{_LOOK_BYTES - 1}"}
        with suppress(NetworkError), self._repository.session.stream(file.url, wanted) as response:
            return next(response.iter_bytes(_LOOK_BYTES), b"") if response.is_success else b""
        return b""

    def _remind(self) -> None:
        self._draft.report(Progress("pulling manifest"))

    def _converted(self, tag: str | None) -> Weights:
        from ollama_native.formats.converters import converter_for
        from ollama_native.formats.upstream import UpstreamConverter

        chosen_type = tag and weights.checked_type(tag)
        description = [self._files[name] for name in description_files(self._files)]
        converter = converter_for(self._checkpoint(description))
        if isinstance(converter, UpstreamConverter):
            description += [self._files[name] for name in upstream_files(self._files)]
            converter = UpstreamConverter(self._checkpoint(description))
        shards = [self._files[name] for name in converter.shards(self._files)]
        type_name = chosen_type or converter.default_type
        converter.check_type(type_name)
        origin = weights.fingerprint(type_name, [(file.name, file.oid) for file in description + shards])
        if known := self._known(origin):
            return known
        if isinstance(converter, UpstreamConverter) and not all(map(self._repository.cached, shards)):
            step = Progress("checking the model with llama.cpp's converter")
            converter.rehearse(self._draft.new_path().parent, lambda: self._draft.report(step))
        # Q8_0 from F32, at just over a quarter, is the least that a conversion writes.
        fetched = self._fetch(shards, spare=sum(shard.size for shard in shards) // 4)
        return weights.convert(self._draft, converter, fetched, type_name, origin)

    def _checkpoint(self, files: Sequence[RemoteFile]) -> Checkpoint:
        return Checkpoint(self._repository.label, {file.name: self._fetch([file], quiet=True)[0] for file in files})

    def _known(self, origin: str) -> Weights | None:
        return weights.made_from(self._draft, origin, filter(self._repository.is_named, self._draft.store.names()))

    def _projectors(self, file: RemoteFile) -> list[Layer]:
        """Empty if the file is no projector, since the model is of use without one."""
        (path,) = self._fetch([file])
        try:
            if read_header(path).architecture != "clip":
                raise ModelFileError("it is not a projector")
        except ModelFileError as error:
            self._ignore(file.name, error)
            return []
        if file.digest and not self._repository.cached(file):
            return [self._downloads.layer(media.PROJECTOR, file)]
        if file.digest and self._draft.keep(layer := Layer(media.PROJECTOR, file.digest, file.size)):
            return [layer]
        return [self._draft.add(media.PROJECTOR, Stream.of_file(path), Progress(f"copying {file.name}"))]

    def _preset(self) -> list[Layer]:
        """A file that cannot be used is left out: it may be there for another program, and the user cannot mend it."""
        layers = []
        for name, (media_type, check) in _PRESET_FILES.items():
            file = self._files.get(name)
            if file and 0 < file.size <= _MAX_PRESET_BYTES:
                data = self._fetch([file], quiet=True)[0].read_bytes()
                try:
                    check(data.decode())
                except (Error, RecursionError, ValueError) as error:
                    self._ignore(name, error)
                else:
                    layers.append(self._draft.add_bytes(media_type, data))
        return layers

    def _ignore(self, name: str, reason: Exception) -> None:
        self._draft.report(Progress(f"ignoring the repository's {name} file: {reason}"))

    def _fetch(self, files: Sequence[RemoteFile], *, spare: int = 0, quiet: bool = False) -> list[Path]:
        """Download what the user's cache lacks."""
        cached = [self._repository.cached(file) for file in files]
        missing = [file for file, path in zip(files, cached, strict=True) if not path]
        fetched = iter(self._downloads.fetch(missing, spare=spare, quiet=quiet))
        return [path or next(fetched) for path in cached]


def _check_template(text: str) -> None:
    from ollama_native.chat.gotemplate import Template

    Template(text)
    # Go reads Jinja's statements as plain text.
    if "{%" in text and "%}" in text:
        raise ValueError("it is Jinja, not a Go template")


def _check_params(text: str) -> None:
    params = json.loads(text)
    if not isinstance(params, dict):
        raise ValueError("it is not a JSON object")
    options.check(params)


_PRESET_FILES: Mapping[str, tuple[str, Callable[[str], object]]] = {
    "template": (media.TEMPLATE, _check_template),
    "system": (media.SYSTEM, str),
    "params": (media.PARAMS, _check_params),
}
