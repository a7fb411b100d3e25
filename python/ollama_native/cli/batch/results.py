"""The output: a JSON object for each line of the input. It is also the only record of how far a run has come."""

import json
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from ollama_native.cli.batch.lines import Line
from ollama_native.cli.terminal import reason
from ollama_native.client.transport import Json
from ollama_native.errors import Error, InvalidRequestError
from ollama_native.store.workspace import file_lock

_OPENING = b'{"line":'


@dataclass(frozen=True)
class Result:
    line: int
    record: bytes
    error: Error | None = None

    @classmethod
    def of(cls, line: Line, label: str | int | None, outcome: Json | Error) -> "Result":
        error = outcome if isinstance(outcome, Error) else None
        record = {
            "line": line.number,
            "digest": line.digest,
            **({} if label is None else {"id": label}),
            **({"error": reason(error), "status": error.status_code} if error else {"response": outcome}),
        }
        text = json.dumps(record, ensure_ascii=False, separators=(",", ":"))
        # A lone surrogate, which an id may hold, becomes the escape that JSON has for it.
        return cls(line.number, text.encode(errors="backslashreplace") + b"\n", error)


class Results:
    def __init__(self, file: IO[bytes] | None) -> None:
        """Without a file they go to standard output."""
        self._file = file
        self.count = self.failures = 0

    def add(self, result: Result) -> None:
        if self._file:
            self._file.write(result.record)
            self._file.flush()
        else:
            # In ASCII, which no locale spoils and no terminal obeys.
            print(json.dumps(json.loads(result.record), separators=(",", ":")), flush=True)
        self.count += 1
        self.failures += result.error is not None


@contextmanager
def open_results(path: Path | None, lines: Iterator[Line]) -> Iterator[Results]:
    """Takes from `lines` those that the file already answers. If it answers others, it is refused and left as it is."""
    if path is None:
        yield Results(None)
        return
    if path.exists() and not path.is_file():
        raise InvalidRequestError(f"{path} is not a file; leave OUTPUT out to write to standard output")
    with path.open("a+b") as file, _alone(path):
        results = Results(file)
        file.seek(0)
        for record in file:
            if _is_torn(record):
                file.truncate(file.tell() - len(record))
                break
            results.failures += "error" in _checked(record, next(lines, None), path)
            results.count += 1
        file.seek(0, os.SEEK_END)
        yield results
        os.fsync(file.fileno())


def _is_torn(record: bytes) -> bool:
    """A kill leaves the start of a record, and a power cut may leave zeros."""
    start = record.partition(b"\0")[0][: len(_OPENING)]
    return not record.endswith(b"\n") and _OPENING.startswith(start) and bool(start or not record.strip(b"\0"))


def _checked(record: bytes, line: Line | None, path: Path) -> Json:
    try:
        fields: Json = json.loads(record)
        number, digest = fields["line"], fields["digest"]
    except (ValueError, LookupError, TypeError, RecursionError):
        fault = "holds a line that is no result of a batch"
    else:
        if line and (number, digest) == (line.number, line.digest):
            return fields
        place = f"from line {line.number}" if line else "after the last line"
        fault = f"holds the results of another input or --model, {place} on"
    raise InvalidRequestError(f"{path} {fault}; name another output, or remove it to start again")


@contextmanager
def _alone(path: Path) -> Iterator[None]:
    lock = Path(f"{path.resolve()}.lock")
    with ExitStack() as stack:
        try:
            held = file_lock(lock).acquire(timeout=0)
        except TimeoutError:
            raise InvalidRequestError(f"another batch is writing {path}; wait for it, or name another output") from None
        stack.callback(_remove, lock)
        stack.enter_context(held)
        yield


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()
