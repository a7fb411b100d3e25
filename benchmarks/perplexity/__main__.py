"""The command line. The table's rows are printed, and added to a file, as they come."""

import argparse
import platform
import sys
from collections.abc import Sequence
from datetime import datetime
from functools import partial

from benchmarks.perplexity import files, scoring
from benchmarks.perplexity.comparison import compare
from benchmarks.race import machine
from benchmarks.race.errors import RaceError
from ollama_native.errors import Error
from ollama_native.native import core

_TOLERANCE = 0.005
_HEAD = """\
| Type | Model | Of that type | Tokens | Upstream | Ours | Change | Standard error | Unrounded | Change from it |
| --- | --- | ---: | ---: | ---: | ---: | ---: | ---: | ---: | ---: |"""


def parse(words: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.perplexity",
        description="Perplexity, ours against upstream's. The method is in benchmarks/perplexity/__init__.py.",
    )
    types, sets = list(files.SUBJECTS), core.kernel_sets()
    if not sets:
        parser.error("none of our kernels runs on this CPU")
    add = parser.add_argument
    add("--types", nargs="+", choices=types, default=types, metavar="TYPE", help=f"any of: {' '.join(types)}")
    add("--kernels", choices=sets, default=sets[0], help="our set of kernels (default: %(default)s)")
    add("--windows", type=int, help=f"of {scoring.WINDOW_TOKENS} tokens (default: enough to resolve 0.5%%)")
    add("--prepare", action="store_true", help="only make the files")
    arguments = parser.parse_args(words)
    if arguments.windows is not None and arguments.windows < 1:
        parser.error("--windows must be at least 1")
    return arguments


def measure(type_name: str, kernels: str, windows: int | None) -> tuple[str, float]:
    """A row of the table, and the change in it."""
    subject, gguf = files.SUBJECTS[type_name], files.gguf(type_name)
    score = partial(scoring.score_apart, windows=windows or subject.windows)
    ours = score(gguf, kernel_set=kernels)
    found = compare(ours, score(gguf, kernel_set="off"))
    with files.as_floats(gguf) as floats:
        exact = compare(ours, score(floats, kernel_set="off"))
    row = (
        f"| {type_name} | {subject.title} | {files.share_of_type(gguf, type_name):.0%} | {found.tokens:,} "
        f"| {found.upstream:.3f} | {found.ours:.3f} | {found.change:+.2%} | {found.standard_error:.2%} "
        f"| {exact.upstream:.3f} | {exact.change:+.2%} |"
    )
    return row, found.change


def run(arguments: argparse.Namespace) -> list[str]:
    """Returns the types that are beyond the tolerance."""
    started, beyond = datetime.now(), []
    with (files.OUTPUT / f"{started:%Y%m%d-%H%M%S}.md").open("w", buffering=1) as copy:

        def show(text: str) -> None:
            for output in sys.stdout, copy:
                print(text, file=output, flush=True)

        show(
            f"Our {arguments.kernels} kernels against upstream's on the language reference of Python "
            f"{platform.python_version()}. {machine.cpu_name()}, {started:%Y-%m-%d}.\n\n{_HEAD}"
        )
        for type_name in arguments.types:
            row, change = measure(type_name, arguments.kernels, arguments.windows)
            show(row)
            if not change <= _TOLERANCE:  # also true of NaN
                beyond.append(type_name)
    return beyond


def main() -> int:
    arguments = parse(sys.argv[1:])
    try:
        for type_name in arguments.types:
            files.gguf(type_name)
        beyond = [] if arguments.prepare else run(arguments)
    except (RaceError, Error) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    if beyond:
        print(f"More than {_TOLERANCE:.1%} above upstream: {', '.join(beyond)}", file=sys.stderr)
    return 1 if beyond else 0


if __name__ == "__main__":
    sys.exit(main())
