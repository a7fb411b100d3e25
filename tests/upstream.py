"""Vendors' chat templates and vocabularies, from the source archive of the pinned llama.cpp."""

import subprocess
import sys
import tarfile
from functools import cache

from filelock import FileLock

from tests.models import ROOT

_FOLDER = ROOT / "build" / "upstream-models"
_INSIDE = "/vendor/llama.cpp/models/"
_FIND_ARCHIVE = "import fetch; print(fetch.archive())"


@cache
def models():
    """Upstream's `models` folder, which is unpacked once for each pin."""
    pin, stamp = (ROOT / "vendor" / "ggml" / "pin.txt").read_text(), _FOLDER / "pin.txt"
    with FileLock(f"{_FOLDER}.lock"):
        if not stamp.exists() or stamp.read_text() != pin:
            _unpack()
            stamp.write_text(pin)
    return _FOLDER


def template(name):
    return (models() / "templates" / f"{name}.jinja").read_text(encoding="utf-8")


def template_names():
    return sorted(path.stem for path in (models() / "templates").glob("*.jinja"))


def _unpack():
    archive = subprocess.check_output(
        [sys.executable, "-B", "-c", _FIND_ARCHIVE], cwd=ROOT / "vendor" / "ggml", text=True
    )
    with tarfile.open(archive.splitlines()[-1]) as tar:
        for member in tar:
            if member.isfile() and (name := member.name.partition(_INSIDE)[2]).endswith((".jinja", ".gguf")):
                (_FOLDER / name).parent.mkdir(parents=True, exist_ok=True)
                (_FOLDER / name).write_bytes(tar.extractfile(member).read())
