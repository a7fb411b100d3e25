"""What `bench` prints."""

import json
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import fields
from typing import Any

from ollama_native import __version__, machine, settings
from ollama_native.cli.bench.schedule import CLIENTS, SMALLEST_WINDOW_TOKENS, Row, Schedule
from ollama_native.cli.bench.trials import Trials
from ollama_native.cli.connection import Connection
from ollama_native.cli.doctor.hardware import cpu_name
from ollama_native.cli.listing import aligned
from ollama_native.cli.terminal import print_note
from ollama_native.errors import Error, InvalidRequestError
from ollama_native.events import Progress, Report
from ollama_native.library import Model
from ollama_native.options import LoadOptions, check
from ollama_native.progress import terminal_progress
from ollama_native.store.locating import locate
from ollama_native.store.modelfile import typed_parameter
from ollama_native.store.store import Store

# Nothing is drafted, so a draft model would only take memory.
_OPTIONS = [option.name for option in fields(LoadOptions) if option.name != "draft_model"]


def bench(name: str, seconds: int, assignments: Sequence[str], *, as_json: bool) -> None:
    options = check(dict(map(_option, assignments)))
    _note_a_server()
    # The prompts are the same each time, and nothing that the user has saved should make way for them.
    os.environ[settings.PROMPT_CACHE] = "0"
    with terminal_progress(plain=True) as show, ThreadPoolExecutor(max(CLIENTS)) as clients:
        spec = locate(name, Store(), show)
        show(Progress("loading the model"))
        started = time.perf_counter()
        # On Ctrl-C the model closes first, which ends the clients' requests.
        with Model(spec, **options) as model:
            setting = {
                "model": name,
                "version": __version__,
                "backend": model.backend,
                "cpu": cpu_name(),
                "threads": LoadOptions.of(spec.preset.options, options).num_thread or machine.cores(),
                "num_ctx": model.num_ctx,
                "options": options,
                "load_seconds": time.perf_counter() - started,
            }
            rows = _measure(model, Trials(model, clients), seconds, show)
    measured = [row for row in rows if row.trials]
    if as_json:
        print(json.dumps({**setting, "results": list(map(_as_json, measured))}, indent=2), flush=True)
    else:
        print(*_header(setting), "", *_table(measured), sep="\n", flush=True)
    if left_out := [_title(row, sized=False) for row in rows if not row.trials]:
        print_note(f"raise --seconds to measure these too: {'; '.join(left_out)}")


def _measure(model: Model, trials: Trials, seconds: int, show: Report) -> list[Row]:
    if model.num_ctx < SMALLEST_WINDOW_TOKENS:
        raise InvalidRequestError(
            f"num_ctx is {model.num_ctx}; to measure, it must be {SMALLEST_WINDOW_TOKENS} or more"
        )
    show(Progress("warming up"))
    schedule = Schedule(trials, model.num_ctx, seconds, lambda row: show(Progress(f"measuring {_title(row)}")))
    if model.is_embedding or model.is_reranker:
        return list(schedule.for_encoder("rerank" if model.is_reranker else "embed"))
    return sorted(schedule.for_text(), key=lambda row: row.work == "decode")


def _option(assignment: str) -> tuple[str, Any]:
    name, equals, text = assignment.partition("=")
    if not equals or name not in _OPTIONS:
        raise InvalidRequestError(f"--option is {assignment!r:.60}; give NAME=VALUE for one of {', '.join(_OPTIONS)}")
    return name, typed_parameter(name, text)


def _note_a_server() -> None:
    with suppress(Error, OSError), Connection.find() as connection:
        if connection.is_far:
            print_note(f"this measures this machine, not the server at {connection.url}")
        elif loaded := [model["name"] for model in connection.models("ps")]:
            print_note(f"the server holds {', '.join(loaded)}, which may leave less memory; `stop` unloads a model")


def _title(row: Row, *, sized: bool = True) -> str:
    if row.work == "prefill":
        return f"prefill, {row.tokens} tokens"
    if row.work == "decode":
        return f"decode, {row.requests} client{'s' * (row.requests > 1)}" + f" x {row.tokens} tokens" * sized
    return f"{row.work}, {row.requests} text{'s' * (row.requests > 1)} x {row.tokens} tokens"


def _header(setting: Mapping[str, Any]) -> list[str]:
    options = {"num_ctx": setting["num_ctx"], "num_thread": setting["threads"], **setting["options"]}
    return aligned(
        [
            ("Model", setting["model"]),
            ("Runs on", setting["backend"]),
            ("CPU", setting["cpu"]),
            ("Options", " ".join(f"{name}={value}" for name, value in options.items())),
            ("Loaded in", _time(setting["load_seconds"])),
        ]
    )


def _table(rows: Sequence[Row]) -> Iterator[str]:
    cells = [(_title(row), _number(row.rate), _spread(row), str(len(row.trials)), _meaning(row)) for row in rows]
    yield from aligned([("WORK", "TOKENS/S", "SPREAD", "RUNS", "THAT IS"), *cells])


def _spread(row: Row) -> str:
    return f"{(max(row.rates) - min(row.rates)) / row.rate:.0%}" if len(row.trials) > 1 else "-"


def _meaning(row: Row) -> str:
    if row.work == "prefill":
        return f"{_time(row.seconds)} to the first token"
    if row.requests == 1:
        return f"{_time(1 / row.rate)} a token" if row.work == "decode" else f"{_time(row.seconds)} a text"
    if row.work == "decode":
        return f"{_number(row.rate / row.requests)} tokens/s for each"
    return f"{_number(row.requests / row.seconds)} texts/s"


def _as_json(row: Row) -> dict[str, Any]:
    return {
        "work": row.work,
        "requests": row.requests,
        "tokens": row.tokens,
        "tokens_per_second": row.rate,
        "runs": [{"tokens": trial.tokens, "seconds": trial.seconds} for trial in row.trials],
    }


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _time(seconds: float) -> str:
    return f"{_number(seconds)} s" if seconds >= 1 else f"{_number(1000 * seconds)} ms"
