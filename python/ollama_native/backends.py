"""Chooses and loads ggml's back ends: the best build for this CPU, and each GPU's whose driver is there."""

import ctypes
import importlib.util
import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import ollama_native._core as core
from ollama_native import settings
from ollama_native.backend_kinds import KINDS, Kind, Library

FOLDER = Path(core.__file__).with_name("_backends")
"""Beside the compiled module, which in an editable install is not beside this file."""

_PREFIX = "ollama-native-ggml-"
_WINDOWS = sys.platform == "win32"
_MISSING = re.compile(r"^([^/\s:]+): cannot open shared object file")


def load() -> tuple[Library, ...]:
    """The CPU's comes first. Call this once."""
    paths = {
        path.stem.removeprefix(_PREFIX): path
        for path in sorted(FOLDER.glob(f"{_PREFIX}*"))
        if path.suffix in (".so", ".dll")
    }
    libraries = [_load_cpu({name: path for name, path in paths.items() if name.startswith("cpu")})]
    for kind in KINDS:
        libraries += [_load_gpu(name, path) for name, path in paths.items() if name.partition("_v")[0] == kind]
    if other := settings.text("GGML_BACKEND_PATH"):
        libraries.append(_load_other(Path(other)))
    return tuple(libraries)


def build_note() -> str:
    """Which GPU toolkit the build took, and why."""
    return (FOLDER / "build.txt").read_text(encoding="utf-8").strip()


def _load_cpu(variants: Mapping[str, Path]) -> Library:
    scores = {name: _score(path) for name, path in variants.items()}
    if not any(scores.values()):
        raise ImportError(f"{FOLDER} has no library for this CPU; install ollama-native again")
    best = max(scores, key=scores.__getitem__)
    return Library(best, core.load_backend(variants[best]).features, devices=1)


def _score(path: Path) -> int:
    """0 if this CPU cannot run it. A build for one machine does not say."""
    try:
        return int(getattr(ctypes.CDLL(str(path)), "ggml_backend_score", lambda: 1)())
    except OSError:
        return 0


def _load_gpu(build: str, path: Path) -> Library:
    name, _, cuda_version = build.partition("_v")
    kind = KINDS[name]
    if variable := _turned_off_by(name):
        return Library(name, problem=f"{variable} turns {kind.title} off; unset it", is_turned_off=True)
    # The vendor's libraries take hundreds of megabytes, and are of no use without this one.
    if kind.driver_library and not _opens(kind.driver_library):
        return Library(name, problem=f"{kind.driver_library} is missing; install {kind.driver}")
    try:
        _open_with_dependencies(path, kind, cuda_version)
    except OSError as error:
        remedy = f"pip install 'ollama-native[cuda{cuda_version}]'" if cuda_version else f"{kind.title}'s libraries"
        return Library(name, problem=f"{error}; {'run' if cuda_version else 'install'} {remedy}")
    try:
        loaded = core.load_backend(path)
    except RuntimeError as error:
        return Library(name, problem=f"{kind.title} did not start ({error}); install or update {kind.driver}")
    if loaded.devices:
        return Library(name, loaded.features, loaded.devices)
    if variable := next((variable for variable in kind.selectors if variable in os.environ), ""):
        problem = f"{variable} is {os.environ[variable]!r:.40}, which leaves {kind.title} no device; unset it"
        return Library(name, loaded.features, problem=problem, is_turned_off=os.environ[variable] in ("", "-1"))
    cause = f" ({loaded.complaint})" if loaded.complaint else ""
    return Library(name, loaded.features, problem=f"{kind.title} found no GPU{cause}; install or update {kind.driver}")


def _load_other(path: Path) -> Library:
    """A back end that was built apart, against our ggml."""
    try:
        loaded = core.load_backend(path)
    except RuntimeError as error:
        return Library(path.stem, problem=f"{error}; correct or unset GGML_BACKEND_PATH")
    return Library(path.stem, loaded.features, loaded.devices, "" if loaded.devices else f"{path} found no device")


def _turned_off_by(name: str) -> str:
    # Ollama's values are such as cpu, cpu_avx2, cuda_v12 and rocm.
    wanted = settings.text("OLLAMA_LLM_LIBRARY").lower().partition("_")[0].replace("rocm", "hip")
    if wanted in ("cpu", *KINDS) and wanted != name:
        return "OLLAMA_LLM_LIBRARY"
    return "OLLAMA_VULKAN" if name == "vulkan" and not settings.flag("OLLAMA_VULKAN", default=True) else ""


def _opens(library: str | Path) -> bool:
    try:
        ctypes.CDLL(str(library))
    except OSError:
        return False
    return True


def _open_with_dependencies(path: Path, kind: Kind, cuda_version: str) -> None:
    """A library that is open already serves whatever needs one of its name, wherever it lies."""
    packaged = list(_nvidia_folders()) if cuda_version else []
    roots = (Path(os.path.expandvars(root)) for root in kind.roots)
    parts = ("bin", "bin/x64") if _WINDOWS else ("lib", "lib64")
    folders = [*packaged, *(root / part for root in roots if root.is_absolute() for part in parts)]
    if sys.platform == "win32":
        for folder in filter(Path.is_dir, folders):
            os.add_dll_directory(str(folder))
    # NVIDIA's packages come before the system's copies, because torch may be imported later and expects them.
    for stem in ("cudart", "cublasLt", "cublas"):
        _open_from(packaged, f"{stem}64_{cuda_version}*.dll" if _WINDOWS else f"lib{stem}.so.{cuda_version}*")
    supplied = set()
    while True:
        try:
            ctypes.CDLL(str(path))
            return
        except OSError as error:
            missing = _MISSING.match(str(error))
            if not missing:
                raise
            if missing[1] in supplied or not _open_from(folders, missing[1]):
                raise OSError(f"{missing[1]} is missing") from None
            supplied.add(missing[1])


def _open_from(folders: list[Path], pattern: str) -> bool:
    return any(_opens(path) for folder in folders for path in sorted(folder.glob(pattern)))


def _nvidia_folders() -> Iterator[Path]:
    with suppress(ValueError):
        package = importlib.util.find_spec("nvidia")
        for root in (package and package.submodule_search_locations) or ():
            for pattern in ("*/bin", "*/bin/x86_64") if _WINDOWS else ("*/lib",):
                yield from sorted(Path(root).glob(pattern))
