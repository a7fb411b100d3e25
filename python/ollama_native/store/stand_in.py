"""A Go template that stands in for a model's Jinja, since Ollama before 0.30 would leave its chats unformatted.

It is derived by watching what the Jinja puts between the messages of sample conversations, so it needs no list of
known templates. We store it and never render it.
"""

import hashlib
import itertools
import json
import re
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from ollama_native.formats.gguf_file import Header
from ollama_native.request import Message

Render: TypeAlias = Callable[[Sequence[Message]], str | None]
"""The Jinja's prompt for a conversation, or `None` if it refuses the conversation."""
_Joints: TypeAlias = dict[tuple[str, str], str]
"""The text between two roles. The role "" is the start or the end of the prompt."""

_HEADING = "{{{{/* Stands in for the model's Jinja template, which ollama-native uses until this is edited. {} */}}}}"
_ROLES = {"s": "system", "u": "user", "a": "assistant"}
_SAMPLES = ("u", "su", "uau", "au", "sau", "uasu", "usu")
_CHECKS = ("u", "su", "uauau", "suauau")


def is_stand_in(template: str) -> bool:
    """Whether the template layer is to be passed over. Any edit makes it the user's own."""
    _, end, body = template.partition("*/}}")
    return bool(end) and template == _signed(body)


def for_model(header: Header) -> str | None:
    """`None` unless the file is a text model that loads here, with a Jinja that `derive` can follow."""
    source = header.metadata.get("tokenizer.chat_template")
    if not source or not isinstance(source, str) or f"{header.architecture}.pooling_type" in header.metadata:
        return None
    from ollama_native.chat.budgeted import budgeted
    from ollama_native.native import core

    try:
        jinja = budgeted(core.Model([header.path], dry_run=True), source)
    except (RuntimeError, ValueError):
        return None

    def render(messages: Sequence[Message]) -> str | None:
        document = json.dumps([{"role": message.role, "content": message.content} for message in messages])
        try:
            return "".join(text for text, _ in jinja.render(document))
        except (RuntimeError, ValueError):
            return None

    return derive(render)


def derive(jinja: Render) -> str | None:
    """A Go template, if one of this form gives exactly the Jinja's prompts for other, longer conversations too."""
    from ollama_native.chat.goprompt import render_chat
    from ollama_native.chat.gotemplate import Template

    joints: _Joints = {}
    for roles in _SAMPLES:
        joints = _joints(roles, jinja) | joints
    if not {("", "user"), ("user", "assistant")} <= joints.keys():
        return None
    source = _signed(_body(joints))
    template = Template(source)
    for roles in _CHECKS:
        messages = _conversation(roles, 'Turn {}: "café" <b>&</b>\n\nand more.')
        if jinja(messages) not in (None, render_chat(template, messages)):
            return None
    return source


def _conversation(roles: str, content: str) -> list[Message]:
    return [Message(_ROLES[role], content.format(index)) for index, role in enumerate(roles)]


def _joints(roles: str, jinja: Render) -> _Joints:
    """Empty if the Jinja refuses the conversation, or drops, repeats or moves a message."""
    messages = _conversation(roles, "Sample{}Text")
    pieces = re.split(r"(Sample\dText)", jinja(messages) or "")
    if pieces[1::2] != [message.content for message in messages]:
        return {}
    neighbours = itertools.pairwise(["", *(message.role for message in messages), ""])
    return dict(zip(neighbours, pieces[::2], strict=True))


def _body(joints: Mapping[tuple[str, str], str]) -> str:
    def joint(before: str, after: str) -> str:
        # Where the Jinja has no place for a system message, it becomes a part of the user's.
        as_user = ("user" if before == "system" else before, "user" if after == "system" else after)
        return json.dumps(joints.get((before, after), joints.get(as_user, "\n\n")), ensure_ascii=False)

    cases = "{{- else ".join(
        f'if eq $turn "{before}>{after}" }}}}{{{{ {joint(before, after)} }}}}\n'
        for before, after in itertools.permutations(["", *_ROLES.values()], 2)
        if after
    )
    return (
        '\n{{- $last := "" }}\n'
        "{{- range .Messages }}\n"
        '{{- $role := "user" }}{{ if eq .Role "system" "assistant" }}{{ $role = .Role }}{{ end }}\n'
        '{{- $turn := print $last ">" $role }}\n'
        "{{- " + cases + '{{- else }}{{ "\\n\\n" }}\n'
        "{{- end }}{{ .Content }}{{ $last = $role }}\n"
        "{{- end }}\n"
        '{{- if ne $last "assistant" }}{{ ' + joint("user", "") + " }}{{ end }}"
    )


def _signed(body: str) -> str:
    return _HEADING.format(hashlib.sha256(body.encode(errors="replace")).hexdigest()[:8]) + body
