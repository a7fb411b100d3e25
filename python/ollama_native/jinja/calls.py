"""Finds how a model writes its calls. Our own shapes and rules come first, since they enforce the whole schema."""

from dataclasses import replace
from itertools import accumulate, product
from os.path import commonprefix
from typing import NamedTuple

from ollama_native.chat.reply import shapes
from ollama_native.chat.reply.json_form import atoms
from ollama_native.chat.reply.keyed_calls import KeyedCalls
from ollama_native.chat.reply.syntax import Calls, Tool
from ollama_native.jinja.framed import Framed
from ollama_native.jinja.notations import GEMMA, PYTHONIC
from ollama_native.jinja.rendering import QUESTION
from ollama_native.jinja.samples import CALLS, SCHEMA, TOOLS, Samples
from ollama_native.jinja.upstream_calls import Grammar, Parser, UpstreamCalls
from ollama_native.jinja.upstream_grammar import UpstreamGrammar
from ollama_native.request import ToolCall

_CALL = replace(CALLS[0], id="")
_TOOLS = [Tool(call.name, SCHEMA) for call in CALLS]
_AWKWARD = ToolCall("sample_alpha", {"amount": [4217], "subject": 'a <b>\n& "c"'})


class _Written(NamedTuple):
    """The sample call, as upstream's parser takes it."""

    lead: str
    text: str

    @property
    def header(self) -> str:
        return self.text.partition(_CALL.name)[0]

    @property
    def opening(self) -> str:
        line = self.header.partition("\n")[0]
        return line[: line.rfind(">") + 1] or line

    @property
    def closing(self) -> str:
        ends = atoms(self.text)
        return ends[-1] if self.text.count(ends[-1]) == 1 else "".join(ends[-3:])


def find_calls(samples: Samples, frame: Framed) -> Calls | None:
    """`None` unless the template shows the tools, and a call can be read back."""
    if _CALL.name not in samples.rendering.text([QUESTION], TOOLS, True):
        return None
    if calls := shapes.derive(samples.rendering.text):
        return calls
    turn = samples.turn(calls=CALLS[:1])
    # LFM2's first templates leave it to the caller to write the calls into the content.
    written = _written(samples, frame, turn if _CALL.name in turn else PYTHONIC.write([_CALL]))
    if not (written and written.opening):
        return None
    return _keyed(samples, written) or UpstreamCalls(
        samples.rendering, written.lead, written.opening, written.closing, written.header, _grammar(samples, written)
    )


def _written(samples: Samples, frame: Framed, turn: str) -> _Written | None:
    """The shortest part of the turn that upstream reads as the call."""
    tags = (frame.thinking.opening, frame.thinking.closing) if frame.thinking else ("", "")
    before = turn.partition(_CALL.name)[0]
    ends = [before.rfind(tag) + len(tag) for tag in (tags[1], *frame.endings) if tag and tag in before]
    text = turn[max(ends, default=0) :].lstrip()
    lead = turn.removesuffix(text)
    leads = dict.fromkeys([lead, lead.strip().removeprefix(tags[0]), tags[1], ""])
    parsers = {lead: Parser(samples.rendering, lead, _TOOLS) for lead in leads}
    prefixes = [prefix for prefix in accumulate(atoms(text)) if "north" in prefix]
    found = (pair for pair in product(leads, prefixes) if parsers[pair[0]].calls(pair[1]) == (_CALL,))
    return next((_Written(lead, text.rstrip()) for lead, text in found), None)


def _keyed(samples: Samples, written: _Written) -> KeyedCalls | None:
    """If it writes just what the template does, for awkward values and for a second call too."""
    before_first, _, rest = written.text.partition(_CALL.name)[2].partition("amount")
    after_key, _, rest = rest.partition("4217")
    between, _, rest = rest.partition("subject")
    before_key = "".join(reversed(commonprefix([atoms(before_first)[::-1], atoms(between)[::-1]])))
    after_value = between.removesuffix(before_key)
    form = KeyedCalls(
        opening=written.opening,
        before_name=written.header.removeprefix(written.opening),
        after_name=before_first.removesuffix(before_key),
        before_key=before_key,
        after_key=after_key,
        after_value=after_value,
        closing=rest.partition("north")[2].removeprefix(after_value),
    )
    if not (before_key.strip() and after_value.strip() and form.closing.strip()):
        return None
    calls = (_AWKWARD, CALLS[1])
    rest = samples.turn(calls=calls).partition(form.write(calls[0]))[2]
    return form if rest.lstrip().startswith(form.write(calls[1])) else None


def _grammar(samples: Samples, written: _Written) -> Grammar | None:
    for notation in (GEMMA, PYTHONIC):
        if written.header == notation.opening + notation.before_name and written.text.endswith(notation.closing):
            return notation
    grammar = UpstreamGrammar(samples.rendering, written.opening)
    return grammar if grammar.source({_CALL.name: SCHEMA}) else None
