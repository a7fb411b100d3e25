"""Makes the weights layer of a model from GGUF files, or from a checkpoint along with its projector."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ollama_native import refusals
from ollama_native.errors import Error, InvalidRequestError, ModelFileError
from ollama_native.events import Progress, Report
from ollama_native.formats import ggml_types, gguf_writer
from ollama_native.formats.checkpoint import Checkpoint
from ollama_native.formats.gguf_file import Header, read_header, read_parts
from ollama_native.formats.library.text import FAMILIES, translate
from ollama_native.store import manifest as media
from ollama_native.store import stand_in
from ollama_native.store.contents import strings
from ollama_native.store.draft import Draft
from ollama_native.store.manifest import Layer, Manifest
from ollama_native.store.names import Name
from ollama_native.wire import units

if TYPE_CHECKING:
    from ollama_native.formats.convert import Converter
    from ollama_native.formats.converters import AnyConverter
    from ollama_native.formats.upstream import UpstreamConverter

ORIGIN = "ollama_native_origin"
"""A key of ours in the config, which Ollama ignores: the fingerprint of what the weights were made from."""
_OWN_PROJECTORS = "ollama_native_projectors"
"""The digests of those that were made with the weights. A model that inherits the config may have others."""

_CONVERTER_VERSION = 1
"""Raise this when a fix changes what conversion writes, so that the next pull converts again."""
_TYPE_ALIASES = {"Q3_K": "Q3_K_M", "Q4_K": "Q4_K_M", "Q5_K": "Q5_K_M"}


@dataclass(frozen=True)
class Weights:
    layer: Layer
    origin: str = ""
    projectors: tuple[Layer, ...] = ()
    """Converted from the same checkpoint."""

    def layers(self, draft: Draft) -> list[Layer]:
        """Those of a model that has no template of its own."""
        return [self.layer, *self.projectors, *stand_in_layers(draft, self.layer)]

    def config(self, draft: Draft, projectors: Sequence[Layer] = ()) -> dict[str, Any]:
        header = read_header(draft.path_of(self.layer))
        return {
            "model_format": "gguf",
            "model_family": header.architecture,
            "model_families": list(
                dict.fromkeys([header.architecture, *families(draft, projectors or self.projectors)])
            ),
            "model_type": units.count(header.parameters),
            "file_type": header.file_type,
            "architecture": "amd64",
            "os": "linux",
            ORIGIN: self.origin,
            **({_OWN_PROJECTORS: [layer.digest for layer in self.projectors]} if self.projectors else {}),
        }


def families(draft: Draft, layers: Sequence[Layer]) -> list[str]:
    return [read_header(draft.path_of(layer)).architecture for layer in layers]


def stand_in_layers(draft: Draft, weights: Layer) -> list[Layer]:
    """The template layer that lets an Ollama without Jinja format this model's chats, if there can be one."""
    try:
        template = stand_in.for_model(read_header(draft.path_of(weights)))
    except ModelFileError:  # An inherited file may have tensor types that only a newer Ollama knows.
        return []
    if not template:
        return []
    draft.report(Progress("using autodetected template jinja"))
    return [draft.add_bytes(media.TEMPLATE, template.encode())]


def fingerprint(*facts: object) -> str:
    return hashlib.sha256(repr((_CONVERTER_VERSION, *facts)).encode()).hexdigest()


def made_from(draft: Draft, origin: str, names: Iterable[Name]) -> Weights | None:
    """Weights with this fingerprint under one of `names`, kept for the draft.

    A pulled or imported config can claim any fingerprint. So if a stranger could work this one out, `names` must be
    only those whose models are trusted.
    """
    store = draft.store
    for name in names:
        with suppress(KeyError, OSError, ValueError):
            manifest = Manifest.decode(store.manifest_path(name).read_bytes())
            config = store.json_object(manifest.config)
            if config.get(ORIGIN) == origin:
                (model,) = manifest.of_type(media.MODEL)
                present = {layer.digest: layer for layer in manifest.of_type(media.PROJECTOR)}
                found = model, *(present[digest] for digest in strings(config.get(_OWN_PROJECTORS)))
                if all(map(draft.keep, found)):
                    model, *projectors = (Layer(layer.media_type, layer.digest, layer.size) for layer in found)
                    return Weights(model, origin, tuple(projectors))
    return None


def checked_type(text: str) -> str:
    """The name of a type that weights can be converted to, from a tag in any case."""
    name = _TYPE_ALIASES.get(text.upper(), text.upper())
    if name in ggml_types.ONE_PASS_TYPES:
        return name
    from ollama_native.native import core

    known = list(dict.fromkeys([*ggml_types.ONE_PASS_TYPES, *core.quantization_types()]))
    if name not in known:
        raise InvalidRequestError(f'unknown weight type "{text}"; the types are {", ".join(known)}')
    return name


def from_checkpoint(draft: Draft, checkpoint: Checkpoint, type_name: str | None, origin: str) -> Weights:
    """Converted only if the store has no weights of this `origin`. Without a type, the usual one for its kind."""
    from ollama_native.formats.converters import converter_for

    if known := made_from(draft, origin, draft.store.names()):
        return known
    converter = converter_for(checkpoint)
    shards = [checkpoint.files[name] for name in converter.shards(checkpoint.files)]
    return convert(draft, converter, shards, type_name or converter.default_type, origin)


def convert(draft: Draft, converter: AnyConverter, shards: Sequence[Path], type_name: str, origin: str) -> Weights:
    from ollama_native.formats.upstream import UpstreamConverter

    if isinstance(converter, UpstreamConverter):
        return _convert_with_upstream(draft, converter, shards, type_name, origin)
    converter.check_type(type_name)
    tower = converter.projector(shards, type_name)
    for warning in converter.warnings:
        draft.report(Progress(f"warning: {warning}"))
    projectors = (draft.add(media.PROJECTOR, tower, Progress("converting the vision tower")),) if tower else ()
    return Weights(_text_weights(draft, converter, shards, type_name), origin, projectors)


def _text_weights(draft: Draft, converter: Converter, shards: Sequence[Path], type_name: str) -> Layer:
    if type_name in ggml_types.ONE_PASS_TYPES:
        return draft.add(media.MODEL, converter.convert(shards, type_name), Progress(f"converting to {type_name}"))
    lossless = draft.save(converter.convert(shards, None), draft.new_path(), Progress("converting to GGUF"))
    return _quantize(draft, read_header(lossless), type_name)


def _convert_with_upstream(
    draft: Draft, converter: UpstreamConverter, shards: Sequence[Path], type_name: str, origin: str
) -> Weights:
    direct = type_name if type_name in ggml_types.ONE_PASS_TYPES else None
    status = f"converting to {direct or 'GGUF'} with llama.cpp's converter"

    def waiting(completed: int, total: int) -> None:
        draft.need_room(0 if completed else total)
        draft.report(Progress(status, None, total, completed))

    try:
        model, tower = converter.convert(draft.new_path().parent, shards, direct, waiting)
    except Error:
        draft.need_room(1 << 20)  # On a full disk the child cannot even say what went wrong.
        raise
    tower = _loadable_tower(converter, model, tower)
    for warning in converter.warnings:
        draft.report(Progress(f"warning: {warning}"))
    layer = draft.adopt(media.MODEL, model) if direct else _quantize(draft, read_header(model), type_name)
    return Weights(layer, origin, (draft.adopt(media.PROJECTOR, tower),) if tower else ())


def _loadable_tower(converter: UpstreamConverter, model: Path, tower: Path | None) -> Path | None:
    """Raises unless the model loads. Upstream's converter does not notice a tensor that is missing."""
    from ollama_native.native import core

    fault = "llama.cpp cannot load what its converter made of it"
    try:
        core.Model([model], dry_run=True)
    except (RuntimeError, ValueError) as error:
        raise converter.checkpoint.error(f"{fault}: {error}") from None
    try:
        if tower:
            core.measure_projector(tower)
    except (RuntimeError, ValueError) as error:
        converter.leave_out_tower(f"{fault}: {error}")
        return None
    return tower


def import_gguf(draft: Draft, paths: Sequence[Path]) -> Layer:
    """Copy a model into the draft as one file, since Ollama cannot load a split one."""
    draft.report(Progress("parsing GGUF"))
    parts = read_parts(paths)
    check_model(parts[0], draft.report)
    return draft.add(media.MODEL, gguf_writer.merge(parts), Progress(f"copying {paths[0].name}"))


def quantized(draft: Draft, parts: Sequence[Header], type_name: str) -> Layer:
    if parts[0].file_type not in ggml_types.FLOATS:
        raise InvalidRequestError(
            f"quantization is only supported for F16, BF16 and F32 models, and this one is {parts[0].file_type}; "
            f"start from those, or from safetensors with a tag, as in FROM hf.co/OWNER/NAME:{type_name}"
        )
    if reason := _why_unknown(parts[0]):
        raise ModelFileError(f"cannot quantize to {type_name}: {reason}")
    if (view := translate(parts)).is_translated:
        # llama.cpp gets the text model as it knows it. The result has the old layout again, which Ollama runs too.
        text = read_header(draft.save(view.write(), draft.new_path(), Progress("translating GGUF")))
        smaller = read_header(_quantized_file(draft, text, type_name))
        text.path.unlink()
        return draft.add(media.MODEL, view.restore(smaller), Progress("writing GGUF"))
    if len(parts) > 1:
        parts = [read_header(draft.save(gguf_writer.merge(parts), draft.new_path(), Progress("merging parts")))]
    return _quantize(draft, parts[0], type_name)


def kind_of(header: Header) -> str:
    """Such as "model", "mmproj" or "adapter"."""
    architecture, metadata = header.architecture, header.metadata
    kind = str(metadata.get("general.type", "model"))
    sees_only = f"{architecture}.vision.block_count" in metadata and not metadata.get(f"{architecture}.block_count")
    return "mmproj" if architecture == "clip" or kind == "projector" or sees_only else kind


def check_model(header: Header, report: Report) -> None:
    """An unknown architecture may run in Ollama, which shares the store, so it gets only a warning."""
    refusals.check_architecture(header.architecture)
    if (kind := kind_of(header)) != "model":
        raise ModelFileError(f"{header.path.name} is not a model, but a GGUF file of type {kind}")
    if not header.architecture:
        raise ModelFileError(f"{header.path.name} is not a model: it names no architecture")
    if reason := _why_unknown(header):
        report(Progress(f"warning: {reason}"))


def _why_unknown(header: Header) -> str | None:
    from ollama_native.native import core

    if header.architecture in (*core.architectures(), *FAMILIES):
        return None
    return f'the model has the unknown architecture "{header.architecture}"; a newer ollama-native may run it'


def _quantize(draft: Draft, source: Header, type_name: str) -> Layer:
    return draft.adopt(media.MODEL, _quantized_file(draft, source, type_name))


def _quantized_file(draft: Draft, source: Header, type_name: str) -> Path:
    from ollama_native.native import core

    draft.report(Progress(f"quantizing {source.file_type} model to {type_name}"))
    target = draft.new_path()
    try:
        core.quantize(str(source.path), str(target), type_name)
    except (RuntimeError, ValueError) as error:
        draft.need_room(1 << 20)  # llama.cpp reports a full disk only as a failed stream.
        raise ModelFileError(f"cannot quantize to {type_name}: {error}") from None
    return target
