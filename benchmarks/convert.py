"""Measures the time and peak private memory of `create --quantize` from safetensors.

python -m benchmarks.convert [--model OWNER/NAME or FOLDER] [--type Q4_K_M] [--limit-mb 1500]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from ollama_native.machine import private_memory

_SAMPLE_INTERVAL_S = 0.005
_CREATE = """
import sys
from pathlib import Path
from ollama_native.store.modelfile import Modelfile
from ollama_native.store.store import Store
from ollama_native.store.creating import create
create("converted", Modelfile(sys.argv[1]), Store(Path(sys.argv[2])), quantize=sys.argv[3])
"""


def peak_private_bytes(command: list[str]) -> int:
    """The most that the command and its descendants held together. Mapped weights do not count."""
    peak = 0
    with subprocess.Popen(command) as child:
        root = psutil.Process(child.pid)
        while child.poll() is None:
            with suppress(psutil.Error):  # One of them has just ended.
                peak = max(peak, sum(private_memory(each.pid) for each in [root, *root.children(recursive=True)]))
            time.sleep(_SAMPLE_INTERVAL_S)
    if child.returncode:
        sys.exit(f"the conversion failed with status {child.returncode}")
    return peak


def checkpoint(model: str) -> Path:
    if os.path.isdir(model):
        return Path(model).absolute()
    from huggingface_hub import snapshot_download

    patterns = ["*.json", "*.jinja", "model*.safetensors"]
    return Path(snapshot_download(model, allow_patterns=patterns, ignore_patterns=["*/*"]))


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure the time and peak private memory of create --quantize.")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-1.7B-Instruct", help="a repository or a folder")
    parser.add_argument("--type", default="Q4_K_M")
    parser.add_argument("--limit-mb", type=float, default=1500, help="fail at this peak")
    arguments = parser.parse_args()
    folder, build = checkpoint(arguments.model), Path(__file__).parent.parent / "build"
    build.mkdir(exist_ok=True)
    # Not the system's temporary folder, which may be in memory.
    with tempfile.TemporaryDirectory(dir=build) as store:
        start = time.monotonic()
        peak_mb = peak_private_bytes([sys.executable, "-c", _CREATE, str(folder), store, arguments.type]) / 1e6
        seconds = time.monotonic() - start
        size_mb = max(blob.stat().st_size for blob in Path(store, "blobs").iterdir()) / 1e6
    print(f"{arguments.model} to {arguments.type} ({size_mb:,.0f} MB): {seconds:.1f} s, peak {peak_mb:,.0f} MB private")
    if peak_mb >= arguments.limit_mb:
        sys.exit(f"the peak is not under {arguments.limit_mb:,.0f} MB")


if __name__ == "__main__":
    main()
