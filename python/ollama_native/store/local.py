"""Models that lie outside the store: GGUF files and safetensors folders."""

import hashlib
import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from ollama_native.errors import InvalidRequestError, ModelFileError
from ollama_native.formats import ggml_types, gguf_file
from ollama_native.formats.checkpoint import ADAPTER_CONFIG, Checkpoint, safetensors_files
from ollama_native.store import gguf_choice, weights
from ollama_native.store.names import DEFAULT_HOST, DEFAULT_TAG, Name
from ollama_native.store.refusals import check_files
from ollama_native.store.store import Store

_PATH = re.compile(r"^([./~\\]|[A-Za-z]:[/\\])|\\|/$|\.(gguf|safetensors)$", re.IGNORECASE)
_HUB = re.compile(r"(https?://)?(hf|huggingface)\.co/", re.IGNORECASE)
_FOLDER_TAGS = (*ggml_types.FILE_TYPES, DEFAULT_TAG.upper())


@dataclass(frozen=True)
class Gguf:
    parts: tuple[Path, ...]
    folder: Path | None = field(default=None, compare=False)
    """The folder that it was picked from, if the user named a folder."""


@dataclass(frozen=True)
class Folder:
    """A safetensors checkpoint, and the type that was asked for."""

    path: Path
    type_name: str | None

    @property
    def name(self) -> Name:
        """Where its conversion is kept. The hash tells apart folders of one name."""
        readable = re.sub(r"[^\w.-]+", "-", self.path.name, flags=re.ASCII).strip(".-")[:60] or "model"
        unique = hashlib.sha256(os.fsencode(self.path)).hexdigest()[:8]
        return Name(DEFAULT_HOST, "converted", f"{readable}-{unique}", self.type_name or DEFAULT_TAG)

    @property
    def checkpoint(self) -> Checkpoint:
        return Checkpoint.in_folder(self.path)

    def origin(self) -> str:
        """Changes when a file does. Hashing the weights would cost as much as converting them."""
        stats = {name: path.stat() for name, path in self.checkpoint.files.items()}
        files = [(name, stat.st_size, stat.st_mtime_ns) for name, stat in stats.items()]
        return weights.fingerprint(str(self.path), self.type_name, files)


def find_local(source: str | os.PathLike[str], directory: Path, store: Store) -> Gguf | Folder | None:
    """The model at `source`, which may be relative to `directory`. `None` means that `source` is a name.

    Text that could be either is a path only if a model lies there, so a stray file cannot hide a stored model.
    """
    text = os.fspath(source)
    name = Name.match(text) if isinstance(source, str) else None
    if not text or (name and name.on_hub):
        return None
    if isinstance(source, str) and _HUB.match(text):
        raise InvalidRequestError(f"invalid model name {text!r:.120}; a name on the Hub is hf.co/OWNER/NAME[:TAG]")
    surely_path = not isinstance(source, str) or bool(_PATH.search(text))
    path, tag = directory / os.path.expanduser(text), None
    if not os.path.exists(path) and ":" in path.name:
        folder, _, suffix = str(path).rpartition(":")
        if os.path.isdir(folder) and (surely_path or name is None or suffix.upper() in _FOLDER_TAGS):
            path, tag = Path(folder), None if suffix.lower() == DEFAULT_TAG else suffix
    if os.path.isfile(path) and path.suffix == ".safetensors":
        path = path.parent
    if os.path.isdir(path):
        found = _in_folder(path, tag)
        if found is None and surely_path and (path / ADAPTER_CONFIG).exists():
            raise ModelFileError(f"{path} is a LoRA adapter; in a Modelfile, give it to ADAPTER and its base to FROM")
        if found is None and (surely_path or name is None or (path / "pytorch_model.bin").exists()):
            raise ModelFileError(f"{path} has neither GGUF files nor safetensors weights")
        return found
    if name and not os.path.exists(path) and os.path.isfile(store.manifest_path(store.spelling(name))):
        return None  # Even if it ends in `.gguf`.
    if surely_path or is_gguf(path) or (name is None and "/" in text):
        return Gguf(gguf_file.parts(path))
    return None


def projector_beside(model: Gguf) -> Gguf | None:
    """Only if the user named a folder: one who names a file gets just that."""
    if model.folder is None:
        return None
    name = gguf_choice.projector([path.name for path in model.folder.glob("*")], model.parts[0].name)
    return Gguf((model.folder / name,)) if name else None


def _in_folder(folder: Path, tag: str | None) -> Gguf | Folder | None:
    names = [path.name for path in folder.glob("*")]
    check_files(names)
    if safetensors_files(names) or "model.safetensors.index.json" in names:
        return Folder(folder.resolve(), weights.checked_type(tag) if tag else None)
    if gguf_choice.gguf_models(names):
        return Gguf(tuple(folder / name for name in gguf_choice.choose(str(folder), names, tag)), folder)
    return None


def is_gguf(path: Path) -> bool:
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return False
    with path.open("rb") as file:
        return file.read(len(gguf_file.MAGIC)) == gguf_file.MAGIC
