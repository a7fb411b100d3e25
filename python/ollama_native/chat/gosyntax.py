"""How a model with a Go template writes its thinking and its tool calls."""

from dataclasses import replace
from functools import lru_cache, partial

from ollama_native.chat.capabilities import thinking_tags
from ollama_native.chat.goprompt import render_chat
from ollama_native.chat.gotemplate import Template
from ollama_native.chat.gotemplate.nodes import Block, Body, Fields, Pipeline, Text, walk
from ollama_native.chat.reply.json_calls import HERMES, LISTED, JsonCalls
from ollama_native.chat.reply.json_form import MARKER, envelope, words
from ollama_native.chat.reply.shapes import derive
from ollama_native.chat.reply.tagged import Tagged, Thinking


@lru_cache(maxsize=32)
def go_syntax(template: Template) -> Tagged:
    tags = thinking_tags(template)
    return Tagged(Thinking(*tags) if tags else None, _calls(template) if template.mentions("Tools") else None)


def _calls(template: Template) -> JsonCalls:
    prefix = _prefix(template.body)
    # Ollama waits for the whole prefix, but a model may space the bracket after its marker as it likes.
    opening = marker if MARKER.fullmatch(marker := prefix.removesuffix("[").rstrip()) else prefix
    if derived := derive(partial(render_chat, template)):
        # Otherwise the prefix is something that the model never writes, such as the header of its turn.
        return replace(derived, opening=opening) if opening and derived.head.startswith(opening) else derived
    text = "".join(node.text for node in walk(template.body) if isinstance(node, Text))
    return _after_prefix(opening, prefix, text) if prefix else _instructed(text)


def _prefix(body: Body) -> str:
    """Ollama's: the first text in the first `if` on `.ToolCalls`, up to a brace."""
    for node in walk(body):
        if isinstance(node, Block) and node.keyword == "if" and _names_calls(node.pipeline):
            return _first_text(node.body).replace("\r\n", "\n").partition("{")[0].strip()
    return ""


def _names_calls(condition: Pipeline) -> bool:
    operands = (operand for command in condition.commands for operand in command)
    return any(isinstance(operand, Fields) and "ToolCalls" in operand.names for operand in operands)


def _first_text(body: Body) -> str:
    for statement in body:
        if isinstance(statement, Text) and statement.text.strip():
            return statement.text
        if isinstance(statement, Block):
            return _first_text(statement.body) or _first_text(statement.otherwise)
        if isinstance(statement, Pipeline):
            break
    return ""


def _after_prefix(opening: str, prefix: str, text: str) -> JsonCalls:
    """For a template whose calls are not JSON. As in Ollama, JSON after its prefix is a call all the same."""
    closings = (word for word in words(text) if "/" in word and word.replace("/", "") == opening)
    is_list = prefix.endswith("[")
    return JsonCalls(opening, prefix, separator=", " if is_list else None, tail="]" * is_list + next(closings, ""))


def _instructed(text: str) -> JsonCalls:
    """For a template that shows no call, so that the model has only its instructions to go by."""
    if HERMES.opening in text:
        return LISTED if text.rpartition(HERMES.opening)[2].lstrip().startswith("[") else HERMES
    key = "parameters" if '"parameters"' in text and '"arguments"' not in text else "arguments"
    return JsonCalls("{", call=envelope("name", key), separator="")
