"""Puts the input, the model and the output together."""

import asyncio
import sys
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path

from ollama_native import limits
from ollama_native.cli.batch.display import batch_progress
from ollama_native.cli.batch.lines import Line, open_input, read_lines
from ollama_native.cli.batch.results import Result, Results, open_results
from ollama_native.cli.batch.running import Runner
from ollama_native.cli.connection import Connection
from ollama_native.cli.target import Target
from ollama_native.cli.terminal import print_note, reason
from ollama_native.errors import Error

_NOTED_FAILURES = 5


def run_batch(source: Path, output: Path | None, model: str, parallel: int) -> None:
    """Raises `Error` at the end if any line has failed, in this run or an earlier one."""
    limits.check_variables()
    output = None if str(output) == "-" else output
    with open_input(source) as file:
        total = sum(1 for _ in read_lines(file, model))
        lines = read_lines(file, model)
        with open_results(output, lines) as results:
            if results.count:
                print_note(f"{output} already has {results.count:,} of the {total:,} results")
            try:
                if results.count < total:
                    _finish(lines, results, total, model, parallel, may_draw=bool(output) or not sys.stdout.isatty())
            finally:
                if output and 0 < results.count < total:
                    print_note(f"{output} has {results.count:,} of the {total:,} results; the same command carries on")
    if results.failures:
        raise Error(f'{results.failures:,} of {total:,} requests failed; their results have an "error"')


def _finish(lines: Iterator[Line], results: Results, total: int, model: str, parallel: int, *, may_draw: bool) -> None:
    if model:
        with closing(Target.find(model, pull=True)) as target:
            connection, model = target.connection, target.name
    else:
        connection = Connection.find()
    with batch_progress(total, results.count, may_draw=may_draw) as show:

        def deliver(result: Result) -> None:
            results.add(result)
            if result.error and results.failures <= _NOTED_FAILURES:
                print_note(f"line {result.line}: {reason(result.error):.300}")
            show(results.count, results.failures)

        asyncio.run(_run(connection, model, parallel, lines, deliver))


async def _run(
    connection: Connection, model: str, parallel: int, lines: Iterator[Line], deliver: Callable[[Result], None]
) -> None:
    transport = connection.open_async(parallel)
    try:
        await Runner(transport, model, parallel, is_remote=connection.url is not None).run(lines, deliver)
    finally:
        await transport.close()
