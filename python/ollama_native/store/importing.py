"""Makes the layers that hold tensors: weights, projectors, an adapter and a draft model."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ollama_native.errors import Error, InvalidRequestError, ModelFileError
from ollama_native.events import Progress
from ollama_native.formats import gguf_writer
from ollama_native.formats.adapter import check_adapter
from ollama_native.formats.checkpoint import Checkpoint
from ollama_native.formats.gguf_file import read_header, read_parts
from ollama_native.formats.library.text import translate
from ollama_native.store import damage, weights
from ollama_native.store import manifest as media
from ollama_native.store.contents import strings
from ollama_native.store.digests import digests
from ollama_native.store.draft import Draft
from ollama_native.store.inputs import Inputs, Source
from ollama_native.store.local import Gguf
from ollama_native.store.manifest import Layer
from ollama_native.store.weights import Weights

_KINDS = {"model": media.MODEL, "mmproj": media.PROJECTOR, "adapter": media.ADAPTER}
_NAMED_FORMATS = {
    "gemma4": "gemma4",
    "laguna": "laguna",
    **dict.fromkeys(("nemotron_h", "nemotron_h_moe", "nemotron_h_omni"), "nemotron-3-nano"),
}
"""The architectures that Ollama gives a renderer and a parser when it imports them."""


@dataclass
class Assembly:
    """A model on its way to a manifest."""

    layers: list[Layer]
    config: dict[str, Any]

    def of_type(self, media_type: str) -> list[Layer]:
        return [layer for layer in self.layers if layer.media_type == media_type]

    def put(self, media_type: str, *layers: Layer) -> None:
        """In place of all layers of that type. Weights stay first."""
        kept = [layer for layer in self.layers if layer.media_type != media_type]
        self.layers = [*layers, *kept] if media_type == media.MODEL else [*kept, *layers]


def assemble(draft: Draft, inputs: Inputs, quantize: str | None, draft_quantize: str | None) -> Assembly:
    """Everything of the base model, if there is one, with the files of `inputs` in their places."""
    if draft_quantize and not inputs.draft:
        raise InvalidRequestError("draft_quantize needs a DRAFT model")
    if any(isinstance(source, Gguf) for source in (*inputs.sources, inputs.adapter, inputs.draft)):
        draft.report(Progress("parsing GGUF"))
    for path in inputs.names:  # So that no delete removes an upload while it is read.
        if not draft.keep(Layer.of_blob(path)):
            raise ModelFileError(f"{path} is damaged in the store; POST it to /api/blobs again")
    models, projectors, adapter = _sorted_out(inputs)
    importer = _Importer(draft)
    importer.recognise([*projectors, adapter, *([] if quantize else models), None if draft_quantize else inputs.draft])
    model = importer.imported(models[0], quantize) if models else importer.inherited(inputs.base, quantize)
    if projectors:
        importer.add_projectors(model, projectors)
    if adapter:
        model.put(media.ADAPTER, importer.adapter(adapter, model.of_type(media.MODEL)))
    if inputs.draft:
        model.put(media.DRAFT, importer.draft_model(inputs.draft, draft_quantize, model.of_type(media.MODEL)))
    return model


def _sorted_out(inputs: Inputs) -> tuple[list[Source], list[Gguf], Gguf | Checkpoint | None]:
    """The new weights, if any, the projectors and the adapter."""
    kinds = [(source, _kind(source)) for source in inputs.sources]
    models = [source for source, kind in kinds if kind == media.MODEL]
    projectors, in_from = (
        [source for source, kind in kinds if kind == wanted and isinstance(source, Gguf)]
        for wanted in (media.PROJECTOR, media.ADAPTER)
    )
    adapters = [*in_from, *filter(None, [inputs.adapter])]
    labels = [*filter(None, [inputs.base]), *map(_label, models)]
    if not labels:
        raise ModelFileError(
            f"{_label(inputs.sources[0])} is not a model, but {'a projector' if projectors else 'an adapter'}; "
            "give the model that it belongs to in a FROM as well"
        )
    if len(labels) > 1:
        raise InvalidRequestError(f"{labels[0]} and {labels[1]} are both models; give one, and at most its projector")
    if len(adapters) > 1:
        raise InvalidRequestError("only one adapter is currently supported")
    return models, projectors, next(iter(adapters), None)


def _kind(source: Source) -> str:
    if not isinstance(source, Gguf):
        return media.MODEL
    kind = weights.kind_of(read_parts(source.parts)[0])
    if kind not in _KINDS:
        raise ModelFileError(f"{_label(source)} is not a model, but a GGUF file of type {kind}")
    return _KINDS[kind]


def _label(source: Source) -> str:
    return str(source.parts[0]) if isinstance(source, Gguf) else source.checkpoint.label


class _Importer:
    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self._digests: dict[Path, str] = {}

    def recognise(self, sources: Sequence[object]) -> None:
        """Hash the files that the store may have already. The others are hashed while they are copied."""
        paths = [source.parts[0] for source in sources if isinstance(source, Gguf) and len(source.parts) == 1]
        outside = [path for path in paths if not self._blob_digest(path)]
        sizes = _blob_sizes(self._draft.store.blobs) if outside else set()
        self._digests = digests([path for path in outside if path.stat().st_size in sizes], self._draft.report)

    def imported(self, source: Source, type_name: str | None) -> Assembly:
        made = self.weights(source, type_name)
        config = made.config(self._draft)
        if named := _NAMED_FORMATS.get(config["model_family"]):
            config |= {"renderer": named, "parser": named}
        return Assembly([made.layer, *made.projectors], config)

    def inherited(self, name: str, type_name: str | None) -> Assembly:
        store = self._draft.store
        spelling, manifest = store.read(name)
        if lost := next((layer for layer in manifest.blobs if not self._draft.keep(layer)), None):
            if store.has(lost):
                raise damage.refusal(store.blob_path(lost))
            raise Error(f"model '{name}' was removed or replaced just now; try again")
        layers = [replace(layer, parent=str(spelling)) for layer in manifest.layers]
        model = Assembly(layers, store.json_object(manifest.config))
        if type_name:
            made = self.weights(Gguf(store.resolve(name).weights), type_name)
            if made.layer.digest not in [layer.digest for layer in layers]:
                model.put(media.MODEL, made.layer)
                model.config |= made.config(self._draft, model.of_type(media.PROJECTOR))
        return model

    def weights(self, source: Source, type_name: str | None) -> Weights:
        if not isinstance(source, Gguf):
            source = replace(source, type_name=type_name or source.type_name)
            return weights.from_checkpoint(self._draft, source.checkpoint, source.type_name, source.origin())
        parts = read_parts(source.parts)
        weights.check_model(parts[0], self._draft.report)
        if type_name in (None, parts[0].file_type):
            return Weights(self.copied(source.parts, media.MODEL))
        assert type_name
        return Weights(weights.quantized(self._draft, parts, type_name))

    def add_projectors(self, model: Assembly, projectors: Sequence[Gguf]) -> None:
        layers = [self.copied(projector.parts, media.PROJECTOR) for projector in projectors]
        model.put(media.PROJECTOR, *layers)
        families = [*strings(model.config.get("model_families")), *weights.families(self._draft, layers)]
        model.config["model_families"] = list(dict.fromkeys(families))

    def adapter(self, source: Gguf | Checkpoint, main: Sequence[Layer]) -> Layer:
        headers = [read_header(self._draft.path_of(layer)) for layer in main]
        parts = sorted(headers, key=lambda part: not part.architecture)  # Only the first part of a split model has one.
        base = [translate(parts).header()]
        if isinstance(source, Gguf):
            check_adapter(read_header(source.parts[0]), base)
            return self.copied(source.parts, media.ADAPTER)
        from ollama_native.formats.peft import convert_adapter

        return self._draft.add(media.ADAPTER, convert_adapter(source, base), Progress("converting adapter"))

    def draft_model(self, source: Source, type_name: str | None, main: Sequence[Layer]) -> Layer:
        if _kind(source) != media.MODEL:
            raise InvalidRequestError(f"DRAFT must be a model, and {_label(source)} is not")
        layer = self.weights(source, type_name).layer
        if layer.digest in [part.digest for part in main]:
            raise InvalidRequestError("DRAFT must be a smaller model, not the same as FROM")
        return replace(layer, media_type=media.DRAFT)

    def copied(self, paths: Sequence[Path], media_type: str) -> Layer:
        """As one blob, since Ollama cannot load a split file."""
        first = paths[0]
        if len(paths) == 1 and (digest := self._digests.get(first) or self._blob_digest(first)):
            layer = Layer(media_type, digest, first.stat().st_size)
            if self._draft.keep(layer):
                return layer
            if self._blob_digest(first):  # A copy would give the damage a digest of its own.
                raise damage.refusal(first)
        step = Progress("merging parts" if len(paths) > 1 else f"copying {first.name}")
        return self._draft.add(media_type, gguf_writer.merge(read_parts(paths)), step)

    def _blob_digest(self, path: Path) -> str | None:
        """An upload is a blob already, and so is the FROM that `show --modelfile` prints."""
        in_store = path.parent == self._draft.store.blobs and media.DIGEST.fullmatch(path.name)
        return path.name.replace("-", ":") if in_store else None


def _blob_sizes(folder: Path) -> set[int]:
    sizes = set()
    for path in folder.glob("sha256-*"):
        with suppress(OSError):  # Pruned meanwhile.
            sizes.add(path.stat().st_size)
    return sizes
