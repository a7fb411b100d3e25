"""Picks one model from a repository or folder of GGUF files, by tag."""

import re
from collections.abc import Collection

from ollama_native.errors import ModelFileError, NotFoundError
from ollama_native.formats.gguf_file import SPLIT_NAME, part_names

_COMPANION = re.compile(r"mmproj|(^|[/_.-])imatrix\.gguf$|(^|/)(\._|mtp-)", re.IGNORECASE)
_PROJECTOR = re.compile(r"(.*/)?(?!\._)[^/]*mmproj[^/]*\.gguf", re.IGNORECASE)
_TYPE = re.compile(r"(?<![A-Z0-9])((?:UD-)?[IT]?Q\d(?:_[A-Z0-9]{1,3})*|BF16|FP?16|FP?32|MXFP4(?:_MOE)?)(?![A-Z0-9])")
_PREFERRED = ("Q4_K_M", "Q4_K_S", "Q4_0", "IQ4_XS", "Q5_K_M", "Q5_K_S", "Q6_K", "Q8_0", "F16", "BF16", "F32")
_PREFERRED_PROJECTORS = ("F16", "BF16", "F32", "Q8_0")


def gguf_models(names: Collection[str]) -> dict[str, list[str]]:
    """Each model's files, under its name without the part number and suffix. Projectors and the like are left out."""
    models: dict[str, list[str]] = {}
    for name in sorted(names):
        if name.lower().endswith(".gguf") and not _COMPANION.search(name):
            split = SPLIT_NAME.fullmatch(name)
            models.setdefault(split["stem"] if split else name[: -len(".gguf")], part_names(name))
    return models


def matching(names: Collection[str], tag: str) -> list[str]:
    """The files of the model that has this type or file name. Empty if there is no such model."""
    models, wanted = gguf_models(names), tag.upper().removesuffix(".GGUF")
    for spell in _tag, _file_name, lambda stem: _tag(stem).removeprefix("UD-"):
        if stems := [stem for stem in models if spell(stem) == wanted]:
            return models[min(stems, key=len)]
    return []


def choose(label: str, names: Collection[str], tag: str | None) -> list[str]:
    """The files for `tag`. Without one: Q4_K_M as in Ollama, else the nearest common type, else the first."""
    models = gguf_models(names)
    files = next(filter(None, (matching(names, option) for option in ([tag] if tag else _PREFERRED))), None)
    if tag and not files:
        tags = ", ".join(sorted({_tag(stem) for stem in models}))
        raise NotFoundError(f'{label} has no tag "{tag}"; its tags are {tags}')
    files = files or next(iter(models.values()))
    for name in files:
        if name not in names:
            raise ModelFileError(f"{label} is incomplete: {name} is missing")
    return files


def projector(names: Collection[str], model: str) -> str | None:
    """The projector for the file `model`: the one named most like it, in the smallest type that loses nothing."""

    def rank(name: str) -> tuple[int, int, str]:
        kind = _tag(name[: -len(".gguf")])
        place = _PREFERRED_PROJECTORS.index(kind) if kind in _PREFERRED_PROJECTORS else len(_PREFERRED_PROJECTORS)
        return -len(_words(name) & _words(model)), place, name

    return min((name for name in names if _PROJECTOR.fullmatch(name)), key=rank, default=None)


def _words(name: str) -> set[str]:
    return set(re.findall("[A-Z0-9]+", _TYPE.sub("", name.upper())))


def _file_name(stem: str) -> str:
    return stem.rpartition("/")[2].upper()


def _tag(stem: str) -> str:
    types: list[str] = _TYPE.findall(stem.upper())
    return types[-1].replace("FP16", "F16").replace("FP32", "F32") if types else _file_name(stem)
