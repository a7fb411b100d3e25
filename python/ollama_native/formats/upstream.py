"""Converts a checkpoint with llama.cpp's own converter, which needs torch and so the `convert` extra."""

import ast
import json
import math
import os
import re
import shutil
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from ollama_native.errors import Error
from ollama_native.formats import ggml_types, upstream_process
from ollama_native.formats.checkpoint import INDEX, Checkpoint, safetensors_files
from ollama_native.formats.gguf_file import read_header
from ollama_native.formats.pooling import read_pooling
from ollama_native.formats.safetensors_file import StoredTensor, read_tensors

_PACKAGES = ("torch", "transformers", "sentencepiece")
_PARTS = ("text_config", "llm_config", "lm_config", "language_config", "thinker_config")
"""Where a multimodal config may nest the settings of its text model."""
_TOKENIZER_ARGUMENTS = ("tokenizer_config.json", "special_tokens_map.json")
"""transformers passes their entries to a tokenizer, which opens some as files, in code that the child cannot watch."""
_TEXT_KEYS = re.compile(r".*_tokens?|chat_template|added_tokens_decoder|auto_map")


class Converted(NamedTuple):
    model: Path
    projector: Path | None


class UpstreamConverter:
    """It works in an empty `folder`, and calls `waiting` all the while. An exception from that ends the work."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.checkpoint = checkpoint
        self.warnings: list[str] = []
        configs, stated = list(_configs(checkpoint.config)), checkpoint.architecture
        names = {stated, *(config["architectures"][0] for config in configs if config.get("architectures"))}
        if names.isdisjoint(_architectures()):
            raise checkpoint.error(
                f'unknown architecture "{stated}": neither our converter nor llama.cpp\'s knows it; '
                "use another model, such as qwen3 or gemma3, or a newer ollama-native"
            )
        if not all(map(find_spec, _PACKAGES)):
            raise checkpoint.error(
                f'the architecture "{stated}" needs llama.cpp\'s converter; '
                "run `pip install 'ollama-native[convert]'`, or use a GGUF file of the model"
            )
        self._sees = any("vision_config" in config for config in configs)
        # Upstream would drop a module after the pooling without a word.
        pools = read_pooling(checkpoint, allow_dense=False) is not None
        self.default_type = "F16" if pools or re.search("Bert|berta|SequenceClassification", stated) else "Q8_0"

    def check_type(self, type_name: str) -> None:
        """Whether upstream keeps weights that are quantised already shows only in what it writes."""

    def shards(self, names: Collection[str]) -> list[str]:
        with self.checkpoint.reading():
            return self.checkpoint.shards(names)

    def rehearse(self, folder: Path, waiting: Callable[[], None]) -> None:
        """Raises what can be found without the weights, such as a tokenizer that upstream does not know."""
        self._run(self._staged(folder, {}), {"vocabulary": (folder / "vocabulary.gguf", "F16")}, waiting)

    def convert(
        self, folder: Path, shards: Sequence[Path], type_name: str | None, waiting: Callable[[int, int], None]
    ) -> Converted:
        """In one of `ggml_types.ONE_PASS_TYPES`; `None` keeps the checkpoint's own precision.

        `waiting` is given the bytes so far and about how many there will be, first of all before any is written.
        """
        tensors = {path: read_tensors(path) for path in shards}
        values = Counter[str]()
        for tensor in (tensor for each in tensors.values() for tensor in each.values()):
            values[tensor.dtype if tensor.dtype in ggml_types.FLOATS else "BF16"] += math.prod(tensor.shape)
        if not values:
            raise self.checkpoint.error("its safetensors files hold no tensors")
        stored = values.most_common(1)[0][0]
        wide = type_name if type_name in ggml_types.FLOATS else "F16"
        type_name = type_name or stored
        model, projector = folder / "model.gguf", folder / "projector.gguf"
        outputs = {"model": (model, type_name)}
        if self._sees:
            outputs["projector"] = projector, wide if stored == "F32" else stored
        kind = ggml_types.BY_NAME[type_name]
        total = values.total() * kind.block_bytes // kind.block_values

        def tell() -> None:
            waiting(min(total, sum(path.stat().st_size for path, _ in outputs.values() if path.exists())), total)

        tell()
        why_blind = self._run(self._staged(folder, tensors), outputs, tell)
        waiting(total, total)
        return Converted(model, projector if self._sees and self._is_usable(projector, why_blind) else None)

    def leave_out_tower(self, reason: str) -> None:
        self.warnings.append(f"the vision tower is left out, so the model will read text only: {reason}")

    def _is_usable(self, projector: Path, failure: str) -> bool:
        """The text model is of use without its tower, so it is not refused for the tower's sake."""
        # A text-only fine-tune that keeps its base's config gives at most one tensor, a row of its embeddings.
        if not failure and len(read_header(projector).tensors) < 2:
            failure = "the checkpoint has no weights for it"
        if failure:
            self.leave_out_tower(failure)
        return not failure

    def _staged(self, folder: Path, shards: Mapping[Path, Mapping[str, StoredTensor]]) -> Path:
        """A folder with nothing but the files that we know: no code, no pickle, and nothing that points outside."""
        # Upstream names the model after its folder.
        staged = folder / "source" / (re.sub(r"[^\w.-]+", "-", Path(self.checkpoint.label).name).strip(".") or "model")
        staged.mkdir(parents=True)
        files = self.checkpoint.files
        left_out = {INDEX, *safetensors_files(files)}
        numbered = {f"model-{n:05}-of-{len(shards):05}.safetensors": path for n, path in enumerate(shards, 1)}
        if len(shards) > 1:
            weight_map = {tensor: name for name, path in numbered.items() for tensor in shards[path]}
            (staged / INDEX).write_text(json.dumps({"weight_map": weight_map}))
        elif shards:
            numbered = {"model.safetensors": next(iter(shards))}
        for name, path in ({name: files[name] for name in files.keys() - left_out} | numbered).items():
            if name in _TOKENIZER_ARGUMENTS:
                (staged / name).write_text(json.dumps(_without_paths(self.checkpoint, name)))
            else:
                _link(path, staged / name)
        return staged

    def _run(self, staged: Path, outputs: Mapping[str, tuple[Path, str]], waiting: Callable[[], None]) -> str:
        """Returns why the projector could not be written, if so."""
        outcome = upstream_process.run(tree(), staged, outputs, waiting)
        reason = outcome.reason.replace(str(staged), self.checkpoint.label)
        if outcome.fault in ("", "projector"):
            return reason
        error = self.checkpoint.error(f"llama.cpp's converter failed: {reason}; use a GGUF file of the model")
        # A pull discards its downloads only if they are to blame.
        raise error if outcome.fault == "checkpoint" else Error(str(error))


def tree() -> Path:
    """The build installs it beside the native module, which an editable install keeps apart from this file."""
    spec = find_spec("ollama_native._core")
    if not (spec and spec.origin and (found := Path(spec.origin).with_name("llama-cpp")).is_dir()):
        raise Error("this installation lacks llama.cpp's converter; install ollama-native again")
    return found


def _architectures() -> Collection[str]:
    """Read from upstream's table, since importing that would load torch."""
    for node in ast.parse((tree() / "conversion" / "__init__.py").read_bytes()).body:
        if isinstance(node, ast.AnnAssign) and ast.unparse(node.target) == "TEXT_MODEL_MAP" and node.value:
            return frozenset(ast.literal_eval(node.value))
    raise Error(f"the converter in {tree()} has no table of architectures; install ollama-native again")


def _configs(config: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    yield config
    for key in _PARTS:
        if config.get(key):
            yield from _configs(config[key])


def _without_paths(checkpoint: Checkpoint, name: str) -> dict[str, Any]:
    """They are dropped and not refused, since many a real file names a path on its author's machine."""
    with checkpoint.reading():
        entries = checkpoint.json(name).items()
        return {key: value for key, value in entries if _TEXT_KEYS.fullmatch(key) or not _names_a_path(value)}


def _names_a_path(value: object) -> bool:
    """A bare name is harmless, as it can only mean a file in the child's own folder."""
    pending = [value]
    while pending:
        if isinstance(item := pending.pop(), str) and re.search(r"[/\\]|^\w:", item):
            return True
        pending += item.values() if isinstance(item, dict) else item if isinstance(item, list) else ()
    return False


def _link(source: Path, target: Path) -> None:
    target.parent.mkdir(exist_ok=True)
    for link in os.symlink, os.link:  # Windows may allow neither.
        with suppress(OSError):
            return link(source.resolve(), target)
    shutil.copyfile(source, target)
    return None
