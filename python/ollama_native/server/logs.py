"""The server's log, as text or as lines of JSON, and what is known of the request that is being answered."""

import json
import logging
import secrets
import sys
from contextvars import ContextVar
from datetime import datetime, timezone
from typing import Any

from ollama_native import settings
from ollama_native.errors import InvalidRequestError
from ollama_native.printable import harmless

FORMAT = "OLLAMA_NATIVE_LOG_FORMAT"

entry: ContextVar[dict[str, Any]] = ContextVar("entry")
"""The fields of the current request's line. Its tasks and threads share the one dictionary."""


def new_request_id() -> str:
    return f"req_{secrets.token_hex(12)}"


def request_id() -> str:
    return entry.get({}).get("request_id") or new_request_id()


def note(**fields: object) -> None:
    """Only names and numbers: the message of an error may quote a prompt."""
    entry.get({}).update(fields)


def add(**counts: int) -> None:
    """A request with several choices is several calls."""
    fields = entry.get({})
    fields.update({name: fields.get(name, 0) + count for name, count in counts.items()})


def is_json() -> bool:
    if (wanted := settings.text(FORMAT).lower()) not in ("", "text", "json"):
        raise InvalidRequestError(f"{FORMAT} is {wanted!r:.40}; give text or json")
    return wanted == "json"


def configure() -> None:
    """For a process that only serves. A program that has set up logging keeps its own handlers."""
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Json() if is_json() else _Text())
    logging.basicConfig(handlers=[handler])
    logging.captureWarnings(True)
    logging.getLogger(__package__).setLevel(logging.INFO if is_json() or settings.debug() else logging.WARNING)


def announce(message: str) -> None:
    """A line that is written whatever the level, since scripts wait for it."""
    record = logging.LogRecord(__name__, logging.INFO, "", 0, message, None, None)
    print(_Json().format(record) if is_json() else message, file=sys.stderr, flush=True)


class _Text(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = (f"{name}={value}" for name, value in getattr(record, "fields", {}).items())
        return harmless(" ".join([super().format(record), *fields]))


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, timezone.utc).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage().strip(),
            "request_id": entry.get({}).get("request_id"),
            "traceback": self.formatException(record.exc_info) if record.exc_info else None,
            **getattr(record, "fields", {}),
        }
        return json.dumps({name: value for name, value in line.items() if value is not None})
