"""Templates that never name `.Messages`. They describe one turn, and run once for each."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ollama_native.chat.gotemplate import Template
from ollama_native.chat.gotemplate.nodes import Block, Body, Dot, Fields, Operand, Pipeline, Statement
from ollama_native.request import Message

_FIELDS = {"system": "System", "user": "Prompt", "assistant": "Response"}
_PRINT_RESPONSE = Pipeline(1, ((Fields(Dot(), ("Response",)),),))


def render_turns(template: Template, messages: Sequence[Message], shared: Mapping[str, object]) -> str:
    whole = template.body if template.mentions("Response") else (*template.body, _PRINT_RESPONSE)
    *earlier, last = ({**shared, **turn} for turn in _turns(messages))
    # The last turn is left open, for the model to write or finish the response.
    return template.render_parts([*((whole, turn) for turn in earlier), (_until_response(whole) or whole, last)])


def _turns(messages: Sequence[Message]) -> list[dict[str, str]]:
    turns = [dict.fromkeys(_FIELDS.values(), "")]
    for message in messages:
        asked, answered = turns[-1]["Prompt"], turns[-1]["Response"]
        if (message.role == "system" and (asked or answered)) or (message.role == "user" and answered):
            turns.append(dict.fromkeys(_FIELDS.values(), ""))
        if message.role in _FIELDS:
            turns[-1][_FIELDS[message.role]] = message.content
    return turns


def _until_response(body: Body) -> Body | None:
    """The body up to the first action that uses `.Response`, or `None` if there is none. Conditions do not count."""
    for position, statement in enumerate(body):
        if shortened := _shorten(statement):
            return (*body[:position], shortened)
    return None


def _shorten(statement: Statement) -> Statement | None:
    if isinstance(statement, Pipeline):
        return _shorten_pipeline(statement)
    if isinstance(statement, Block):
        body, otherwise = _until_response(statement.body), _until_response(statement.otherwise)
        if body or otherwise:
            return replace(statement, body=body or statement.body, otherwise=otherwise or statement.otherwise)
    return None


def _shorten_pipeline(pipeline: Pipeline) -> Pipeline | None:
    """Drops what follows `.Response`, so that `print .Response "<end>"` does not close the turn."""
    for stage, command in enumerate(pipeline.commands):
        for position, operand in enumerate(command):
            if last := _shorten_operand(operand):
                return replace(pipeline, commands=(*pipeline.commands[:stage], (*command[:position], last)))
    return None


def _shorten_operand(operand: Operand) -> Operand | None:
    if isinstance(operand, Pipeline):
        return _shorten_pipeline(operand)
    is_response = isinstance(operand, Fields) and isinstance(operand.base, Dot) and "Response" in operand.names
    return operand if is_response else None
