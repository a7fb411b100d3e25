"""Sends huge requests to a server under a memory cap, then requests of the usual size and of ten times that.

    python -m benchmarks.growth [--store FOLDER] [--only WORD]

Linux only. Exits with status 1 if a huge request takes over 300 MB, over 5 s to refuse or 10 s to answer, holds another
client up for over 1 s or gets a 5xx, or if time or memory grows faster than the size.
"""

import argparse
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.growth import huge, scaling
from benchmarks.growth.serving import copy_models
from ollama_native import settings
from ollama_native.store.store import Store


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--store", type=Path, default=settings.models_dir(), help="where three small models are kept")
    parser.add_argument("--only", default="", metavar="WORD", help="run the rows whose names hold this")
    arguments = parser.parse_args()
    with TemporaryDirectory() as folder:
        store = Store(Path(folder, "models"))
        copy_models(Store(arguments.store), store)
        broken = [*huge.run(store, arguments.only), *scaling.run(store, arguments.only)]
    for line in broken:
        print(f"Broken: {line}", file=sys.stderr)
    return int(bool(broken))


if __name__ == "__main__":
    sys.exit(main())
