"""Times the reading of long replies, in pieces of four characters, for each syntax and for upstream's parser alone.

    python -m benchmarks.parsers [--sizes 10000 100000] [--rounds 3] [--limit 20]

Upstream's parser is given the whole reply so far after each piece, as its own server does. A run that has not ended
after `--limit` seconds is stopped, and reported with the share of the reply that it had read.
"""

import argparse
import json
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from pathlib import Path

from benchmarks.race import models
from ollama_native.chat import harmony
from ollama_native.chat.gosyntax import go_syntax
from ollama_native.chat.gotemplate import Template
from ollama_native.chat.named import PARSERS
from ollama_native.chat.reply.expecting import expectation
from ollama_native.chat.reply.keyed_calls import QWEN
from ollama_native.chat.reply.syntax import Syntax
from ollama_native.events import joined
from ollama_native.jinja import JinjaTemplate
from ollama_native.jinja.rendering import Rendering
from ollama_native.native import core
from ollama_native.request import Request, ToolCall

PIECE = 4
SENTENCE = 'If a < b, then {x} is "done", and so on. '
SCHEMA = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
TOOLS = ({"type": "function", "function": {"name": "note", "parameters": SCHEMA}},)
EXPECTED = replace(expectation(Request(tools=TOOLS)), think=True)
GO_TEMPLATE = (
    "{{ .Tools }}{{ range .Messages }}{{ if .Thinking }}<think>{{ .Thinking }}</think>{{ end }}{{ .Content }}"
    '{{ range .ToolCalls }}<tool_call>\n{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}\n'
    "</tool_call>{{ end }}<|im_end|>{{ end }}"
)
REPLIES = ("plain text", "thinking", "one long call", "many calls")

Read = Callable[[list[str], int], str]
"""Reads the pieces, which hold so many calls, and says how long that took."""


@dataclass(frozen=True)
class Style:
    """How a model writes each part of a reply."""

    call: Callable[[str], str]
    thinking: str = "<think>\n{}\n</think>\n\n"
    content: str = "{}"
    between_calls: str = "\n"

    def reply(self, kind: str, size: int) -> tuple[str, int]:
        """The text, and the number of its calls."""
        long = (SENTENCE * (size // len(SENTENCE) + 1))[:size]
        if kind == "plain text":
            return self.content.format(long), 0
        if kind == "thinking":
            return self.thinking.format(long) + self.content.format("Done."), 0
        if kind == "one long call":
            return self.call(long), 1
        count = max(size // len(self.call(SENTENCE) + self.between_calls), 1)
        return self.between_calls.join([self.call(SENTENCE)] * count), count


HERMES = Style(lambda text: f"<tool_call>\n{json.dumps({'name': 'note', 'arguments': {'text': text}})}\n</tool_call>")
KEYED = Style(lambda text: QWEN.write(ToolCall("note", {"text": text})))
GEMMA = Style(
    lambda text: f'<|tool_call>call:note{{text:<|"|>{text}<|"|>}}<tool_call|>',
    thinking="<|channel>thought\n{}<channel|>",
    between_calls="",
)
HARMONY = Style(
    lambda text: f"<|channel|>commentary to=functions.note<|message|>{json.dumps({'text': text})}",
    thinking="<|channel|>analysis<|message|>{}<|end|><|start|>assistant",
    content="<|channel|>final<|message|>{}",
    between_calls="<|end|><|start|>assistant",
)


def ours(syntax: Syntax, rounds: int, pieces: list[str], calls: int) -> str:
    times = []
    for _ in range(rounds):
        start, reader = time.perf_counter(), syntax.reader(EXPECTED)
        parts = [*(part for piece in pieces for part in reader.feed(piece)), *reader.finish()]
        times.append(time.perf_counter() - start)
        _check(len(joined(parts).tool_calls), calls)
    return f"{min(times) * 1000:,.1f}"


def upstreams(format: core.ChatFormat, limit_s: float, pieces: list[str], calls: int) -> str:
    start, text = time.perf_counter(), ""
    for done, piece in enumerate(pieces):
        if time.perf_counter() - start > limit_s:
            return f"> {limit_s * 1000:,.0f} ({done / len(pieces):.0%} read)"
        text += piece
        reply = format.parse(text, partial=True)
    elapsed = time.perf_counter() - start
    _check(len(reply.calls), calls)
    return f"{elapsed * 1000:,.1f}"


def _check(found: int, calls: int) -> None:
    if found != calls:
        raise SystemExit(f"{found} of {calls} calls were read")


def readers(model: core.Model, rounds: int, limit_s: float) -> Iterator[tuple[str, Style, Read]]:
    yield "Go template, JSON", HERMES, partial(ours, go_syntax(Template(GO_TEMPLATE)), rounds)
    yield "Keyed (qwen3.5)", KEYED, partial(ours, PARSERS["qwen3.5"], rounds)
    yield "Harmony", HARMONY, partial(ours, harmony.layout(lambda *_: []).syntax, rounds)
    templates = {"Qwen3": ("Qwen-Qwen3-0.6B", HERMES), "Gemma 4": ("google-gemma-4-31B-it", GEMMA)}
    for label, (name, style) in templates.items():
        # By name, so that mypy does not follow it into the tests, which have no annotations.
        source = import_module("tests.upstream").template(name)
        yield f"Jinja, {label}", style, partial(ours, JinjaTemplate(model, source).layout().syntax, rounds)
        format = Rendering(model, source).format({"note": SCHEMA})
        yield f"Upstream alone, {label}", style, partial(upstreams, format, limit_s)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sizes", type=int, nargs="+", default=[10_000, 100_000], help="of a reply, in characters")
    parser.add_argument("--rounds", type=int, default=3, help="of our readers, of which the best counts")
    parser.add_argument("--limit", type=float, default=20, help="in seconds, for one reply through upstream's parser")
    parser.add_argument("--gguf", type=Path, help="any model, whose first and last token the templates get")
    arguments = parser.parse_args()
    model = core.Model([arguments.gguf or models.fetch(models.SOURCES["135m"]).gguf], dry_run=True)
    print(f"| Reader, in ms | Characters | {' | '.join(REPLIES)} |\n|---|{'--:|' * (len(REPLIES) + 1)}")
    for label, style, read in readers(model, arguments.rounds, arguments.limit):
        for size in arguments.sizes:
            replies = (style.reply(kind, size) for kind in REPLIES)
            cells = (read([text[at : at + PIECE] for at in range(0, len(text), PIECE)], n) for text, n in replies)
            print(f"| {label} | {size:,} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
