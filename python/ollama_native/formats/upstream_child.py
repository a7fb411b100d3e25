"""The program of the process that runs llama.cpp's converter. No other process imports this file."""

import errno
import json
import os
import sys
import sysconfig
import threading
import traceback
from collections.abc import Callable, Mapping
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn

from ollama_native.platforms import take_standard_input

_FLAGS = {"vocabulary": ["--vocab-only"], "model": [], "projector": ["--mmproj"]}
_OWN_CODE = "the checkpoint needs its own Python code, which is never run"
_PICKLE = "it needs a pickled file, and those are never loaded"
_NETWORK = "it needs files from the network, and may use only the checkpoint's"
_FORBIDDEN_EVENTS = {
    "pickle.find_class": _PICKLE,
    **{f"socket.{call}": _NETWORK for call in ("connect", "getaddrinfo", "gethostbyname", "sendmsg", "sendto")},
}
_MACHINE_FACTS = (os.devnull, "/proc/cpuinfo", "/proc/meminfo", "/proc/self/maps", "/sys/devices", "/sys/fs/cgroup")


class _Refused(Exception):
    pass


class _Outside(PermissionError):
    pass


def main() -> NoReturn:
    threading.Thread(target=_exit_with_parent, args=(take_standard_input(),), daemon=True).start()
    job = json.loads(Path("job.json").read_bytes())
    outcome = _convert(job["tree"], job["checkpoint"], job["outputs"])
    Path(job["outcome"]).write_text(json.dumps(outcome))
    os._exit(0)  # Unloading torch would take another second.


def _convert(tree: str, checkpoint: str, outputs: Mapping[str, tuple[str, str]]) -> tuple[str, str]:
    sys.path.insert(0, tree)
    try:
        _confine()
        script = import_module("convert_hf_to_gguf")
        _confine_reading(tree, checkpoint)
    except Exception as error:
        return "machine", f"{_explain(error)}; run `pip install --upgrade 'ollama-native[convert]'`"
    for kind, (path, type_name) in outputs.items():
        sys.argv = ["convert_hf_to_gguf.py", checkpoint, "--outfile", path, "--outtype", type_name.lower()]
        sys.argv += _FLAGS[kind]
        try:
            if kind == "projector":
                _mend_pixtral()
            script.main()
        except (Exception, SystemExit) as error:
            if _is_machines_fault(error):
                return "machine", _explain(error)
            # Without weights, some families fail for that reason alone.
            if kind != "vocabulary" or isinstance(error, NotImplementedError | SystemExit) or _refusal(error):
                return "projector" if kind == "projector" else "checkpoint", _explain(error)
    return "", ""


def _confine() -> None:
    """Upstream trusts a checkpoint's code for many families, and unpickles or downloads files for a few."""
    sys.addaudithook(_audit)
    import_module("torch").load = _refusing(_PICKLE)  # type: ignore[attr-defined]
    import_module("transformers.dynamic_module_utils").get_cached_module_file = _refusing(_OWN_CODE)  # type: ignore[attr-defined]
    transformers = import_module("transformers")
    # Where transformers has a class of its own for the checkpoint, this makes it use that.
    for loader in transformers.AutoConfig, transformers.AutoTokenizer:
        loader.from_pretrained = staticmethod(_distrusting(loader.from_pretrained))


def _confine_reading(tree: str, checkpoint: str) -> None:
    """Upstream joins names from a checkpoint's JSON to paths, and what it reads may end up in the model."""
    # Not all of the search path, which may hold the folder that the user started us in.
    packages = [folder for folder in sys.path if os.path.basename(folder) in ("site-packages", "dist-packages")]
    libraries = [sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")]
    places = [".", tree, *libraries, *packages, *map(str, Path(checkpoint).rglob("*")), *_MACHINE_FACTS]
    allowed = {Path(os.path.realpath(place)) for place in places}

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and not isinstance(arguments[0], int) and not arguments[2] & os.O_WRONLY:
            path = Path(os.path.realpath(os.fsdecode(arguments[0])))
            # The error that libraries expect when they probe for something optional.
            if allowed.isdisjoint([path, *path.parents]) and path.suffix not in (".py", ".pyc"):
                raise _Outside(errno.EACCES, "it names a file that is not the checkpoint's")

    sys.addaudithook(audit)


def _mend_pixtral() -> None:
    """Its projector needs one row of the text model's embeddings, which upstream filters out before it takes that."""
    tower = import_module("conversion.llava").LlavaVisionModel
    kept = tower.filter_tensors
    tower.filter_tensors = staticmethod(lambda item: item if item[0].endswith("embed_tokens.weight") else kept(item))


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event in _FORBIDDEN_EVENTS:
        raise _Refused(_FORBIDDEN_EVENTS[event])


def _refusing(reason: str) -> Callable[..., NoReturn]:
    def refuse(*arguments: object, **keywords: object) -> NoReturn:
        raise _Refused(reason)

    return refuse


def _distrusting(load: Callable[..., object]) -> Callable[..., object]:
    return lambda *arguments, **keywords: load(*arguments, **keywords | {"trust_remote_code": False})


def _refusal(error: BaseException) -> str:
    if isinstance(error, _Refused):
        return str(error)
    if isinstance(error, _Outside):
        return str(error.strerror)
    return _OWN_CODE if "trust_remote_code" in str(error) else ""


def _is_machines_fault(error: BaseException) -> bool:
    """NumPy reports a full disk, and torch a lack of memory, only in words."""
    if isinstance(error, OSError) and not isinstance(error, FileNotFoundError | _Outside):
        return error.errno is not None or "requested and" in str(error)
    return isinstance(error, ImportError | MemoryError) or "allocate memory" in str(error)


def _explain(error: BaseException) -> str:
    if refusal := _refusal(error):
        return refusal
    if isinstance(error, SystemExit):
        return "it does not know this architecture"
    if "pre-tokenizer was not recognized" in str(error):
        return "it does not know how this tokenizer splits text"
    place = traceback.extract_tb(error.__traceback__)[-1]
    words = " ".join(str(error).split()).rstrip(".") or f"at {Path(place.filename).name}:{place.lineno}"
    return f"{type(error).__name__}: {words:.400}"


def _exit_with_parent(pipe: int) -> NoReturn:
    """The parent writes nothing, so this returns when it has gone."""
    os.read(pipe, 1)
    os._exit(1)
