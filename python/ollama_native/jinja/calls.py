"""Finds how a model writes its calls. Our own shapes and rules come first, since they enforce the whole schema."""

from dataclasses import replace
from itertools import accumulate, product

from ollama_native.chat.reply import shapes
from ollama_native.chat.reply.json_form import atoms
from ollama_native.chat.reply.syntax import Calls, Tool
from ollama_native.jinja.framed import Framed
from ollama_native.jinja.keyed import find_keyed
from ollama_native.jinja.notations import GEMMA, PYTHONIC
from ollama_native.jinja.rendering import QUESTION
from ollama_native.jinja.samples import CALLS, SCHEMA, TOOLS, Samples, Written
from ollama_native.jinja.upstream_calls import Grammar, Parser, UpstreamCalls
from ollama_native.jinja.upstream_grammar import UpstreamGrammar

_CALL = replace(CALLS[0], id="")
_TOOLS = [Tool(call.name, SCHEMA) for call in CALLS]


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
    return find_keyed(samples, written) or UpstreamCalls(
        samples.rendering, written.lead, written.opening, written.closing, written.header, _grammar(samples, written)
    )


def _written(samples: Samples, frame: Framed, turn: str) -> Written | None:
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
    return next((Written(lead, text.rstrip()) for lead, text in found), None)


def _grammar(samples: Samples, written: Written) -> Grammar | None:
    for notation in (GEMMA, PYTHONIC):
        if written.header == notation.opening + notation.before_name and written.text.endswith(notation.closing):
            return notation
    grammar = UpstreamGrammar(samples.rendering, written.opening)
    return grammar if grammar.source({_CALL.name: SCHEMA}) else None
