"""Every limit on what a request or a model file may cost, and the variable that moves it.

A limit is read from the environment at each use, so a worker has those of the process that started it. That takes
about a microsecond: a loop reads its limit once, before it starts.
"""

from dataclasses import dataclass

from ollama_native import settings
from ollama_native.errors import InvalidRequestError

_MIB = 2**20
_OURS = "OLLAMA_NATIVE_"


class TooLargeError(InvalidRequestError):
    status_code = 413


class TooManyStepsError(InvalidRequestError):
    """Of a template, which may still manage fewer messages."""


@dataclass(frozen=True)
class Limit:
    variable: str
    default: int
    unit: str
    ceiling: int = 2**40
    """The most that it can be set to. Nesting has a low one, since each level takes room on a stack."""

    def value(self) -> int:
        """Raises `InvalidRequestError` if the variable cannot be read, unless it is one of Ollama's own."""
        if not self.variable.startswith(_OURS):
            return settings.count(self.variable, self.default)
        if not (text := settings.text(self.variable)):
            return self.default
        number = settings.size_bytes(text)
        if number is None or not 1 <= number <= self.ceiling:
            raise InvalidRequestError(
                f"{self.variable} is {text!r:.40}; give a number of {self.unit} from 1 to {self.ceiling:,}, "
                f"or leave it unset for {self.default:,}"
            )
        return int(number)

    @property
    def advice(self) -> str:
        """The end of each refusal."""
        return f"{self.variable} sets that limit"

    def check(self, amount: int, subject: str = "the request") -> None:
        """Raises `InvalidRequestError` if `subject` has more than is allowed."""
        if amount > (most := self.value()):
            raise InvalidRequestError(f"{subject} has {amount:,} {self.unit}, and {most:,} are allowed; {self.advice}")


BODY = Limit("OLLAMA_NATIVE_MAX_BODY", 32 * _MIB, "bytes")
"""Of a request over HTTP, also once it is unpacked."""
BODIES = Limit("OLLAMA_NATIVE_MAX_BODIES", 1024 * _MIB, "bytes")
"""Of all the requests that a server is reading or answering."""
HEADERS = Limit("OLLAMA_NATIVE_MAX_HEADERS", _MIB, "bytes")
"""Go's default. It is checked after each read from the socket, so one that is a little over may pass."""
JSON_DEPTH = Limit("OLLAMA_NATIVE_MAX_JSON_DEPTH", 100, "levels", ceiling=200)
JSON_VALUES = Limit("OLLAMA_NATIVE_MAX_JSON_VALUES", 500_000, "keys and values")
"""Three bytes of a body can stand for a hundred in memory."""

PROMPT = Limit("OLLAMA_NATIVE_MAX_PROMPT", 4 * _MIB, "bytes")
"""Of the text in a request, as UTF-8: about a million tokens. All of it is tokenised, to tell how much was cut."""
MESSAGES = Limit("OLLAMA_NATIVE_MAX_MESSAGES", 16_384, "messages")
TOOLS = Limit("OLLAMA_NATIVE_MAX_TOOLS", 2048, "tools")
INPUTS = Limit("OLLAMA_NATIVE_MAX_INPUTS", 32_768, "inputs")
"""Texts to embed, or documents to rank."""
STOPS = Limit("OLLAMA_NATIVE_MAX_STOPS", 256, "strings")
STOP_LENGTH = Limit("OLLAMA_NATIVE_MAX_STOP_LENGTH", 1024, "characters")
"""The thread that serves all requests searches for stop strings after each token."""

IMAGES = Limit("OLLAMA_NATIVE_MAX_IMAGES", 512, "images")
IMAGE_PIXELS = Limit("OLLAMA_NATIVE_MAX_IMAGE_PIXELS", 80_000_000, "pixels")
"""Of one image. The default is below the size at which Pillow warns."""
REQUEST_PIXELS = Limit("OLLAMA_NATIVE_MAX_REQUEST_PIXELS", 1_000_000_000, "pixels")
"""Of all images in a request. A file of some kilobytes can take a second to decode."""

SCHEMA_DEPTH = Limit("OLLAMA_NATIVE_MAX_SCHEMA_DEPTH", 120, "levels", ceiling=200)
"""Counted through references. llguidance recurses on the native stack, whose overflow ends the process."""
PATTERN_LENGTH = Limit("OLLAMA_NATIVE_MAX_PATTERN_LENGTH", 4096, "characters", ceiling=16_384)
"""Compiling takes time that grows with the square of the length, and cannot be interrupted."""
GRAMMAR_STEPS = Limit("OLLAMA_NATIVE_MAX_GRAMMAR_STEPS", 200_000, "steps")
"""Of turning one schema into a grammar."""
GRAMMAR_FUEL = Limit("OLLAMA_NATIVE_MAX_GRAMMAR_FUEL", 10_000_000, "units of fuel")
"""llguidance's measure of the work of compiling a grammar. The mask for one token gets a fifth of it."""

TEMPLATE_SIZE = Limit("OLLAMA_NATIVE_MAX_TEMPLATE_SIZE", 256 * 1024, "characters")
"""Of the source of a Go or Jinja template. Its tree takes a hundred times as much memory, and is kept."""
TEMPLATE_DEPTH = Limit("OLLAMA_NATIVE_MAX_TEMPLATE_DEPTH", 100, "levels", ceiling=150)
"""Of blocks and parentheses in a Go template, and of `template` calls."""
TEMPLATE_STEPS = Limit("OLLAMA_NATIVE_MAX_TEMPLATE_STEPS", 3_000_000, "steps")
"""A few seconds of work. A chat template takes some tens of steps for each message."""
TEMPLATE_OUTPUT = Limit("OLLAMA_NATIVE_MAX_TEMPLATE_OUTPUT", 16 * _MIB, "characters")
"""In the output, and in any string made on the way."""

QUEUE = Limit("OLLAMA_MAX_QUEUE", 512, "requests")
"""That wait for their turn, for all models together."""
BACKLOG = Limit("OLLAMA_NATIVE_MAX_BACKLOG", 16 * _MIB, "bytes")
"""Of memory for what the client of one stream has yet to read: about 55,000 tokens without log probabilities."""

# Far above any real model, and low enough that a damaged count cannot cost minutes or gigabytes.
GGUF_ENTRIES = Limit("OLLAMA_NATIVE_MAX_GGUF_ENTRIES", 2**18, "keys or tensors")
GGUF_ITEMS = Limit("OLLAMA_NATIVE_MAX_GGUF_ITEMS", 2**24, "items")
GGUF_VALUE = Limit("OLLAMA_NATIVE_MAX_GGUF_VALUE", 256 * _MIB, "bytes")
SAFETENSORS_HEADER = Limit("OLLAMA_NATIVE_MAX_SAFETENSORS_HEADER", 32 * _MIB, "bytes", ceiling=100_000_000)
"""The ceiling is the format's own."""
SAFETENSORS_TENSORS = Limit("OLLAMA_NATIVE_MAX_SAFETENSORS_TENSORS", 2**18, "tensors")

ALL = tuple(limit for limit in list(globals().values()) if isinstance(limit, Limit))


def check_variables() -> None:
    """For a program's start, so that a mistyped value is not first met by a request."""
    for limit in ALL:
        limit.value()
