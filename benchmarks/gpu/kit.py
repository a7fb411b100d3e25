"""What a machine without a network needs beside our own files. `benchmarks.gpu.pack` makes it."""

import hashlib
import os
import tarfile
from pathlib import Path

from benchmarks.race.errors import RaceError

ROOT = Path(__file__).resolve().parents[2]
FOLDER = ROOT / "build" / "gpu" / "kit"
UPSTREAM = FOLDER / "upstream.tar.xz"
"""llama.cpp twice, patched and not. Each tree has the stamp that tells `fetch.py` to leave it alone."""
WHEELS = FOLDER / "wheels"
PATCHED, PRISTINE = "vendor/ggml/llama.cpp", "build/peers/llama.cpp"


def unpack() -> None:
    """Unless there is no kit, or `fetch.py` can do without it."""
    has_archive = os.environ.get("OLLAMA_NATIVE_ARCHIVE") or any(ROOT.glob("build/downloads/*.tar.gz"))
    if has_archive or not UPSTREAM.exists():
        return
    stamp, digest = FOLDER.with_name("unpacked"), hashlib.sha256(UPSTREAM.read_bytes()).hexdigest()
    if stamp.exists() and stamp.read_text() == digest:
        return
    try:
        with tarfile.open(UPSTREAM) as tar:
            for member in tar:
                path = (ROOT / member.name).resolve()
                file = tar.extractfile(member)
                if not file or not any(path.is_relative_to((ROOT / tree).resolve()) for tree in (PATCHED, PRISTINE)):
                    raise tarfile.TarError(f"{member.name} does not belong in it")
                content = file.read()
                # Only what differs is written, so that a newer kit recompiles little.
                if not path.is_file() or path.read_bytes() != content:
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.write_bytes(content)
    except (tarfile.TarError, EOFError) as error:
        raise RaceError(f"{UPSTREAM} is damaged ({error}); pack it again") from None
    stamp.write_text(digest)
