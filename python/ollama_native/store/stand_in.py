"""A Go template that stands in for a model's Jinja, for versions of Ollama that cannot read Jinja."""

import hashlib

_HEADING = "{{{{/* Stands in for the model's Jinja template, which ollama-native uses until this is edited. {} */}}}}"


def is_stand_in(template: str) -> bool:
    """Whether the template layer is to be passed over. Any edit makes it the user's own."""
    _, end, body = template.partition("*/}}")
    return bool(end) and template == _signed(body)


def _signed(body: str) -> str:
    return _HEADING.format(hashlib.sha256(body.encode(errors="replace")).hexdigest()[:8]) + body
