"""A Modelfile is read or refused with its line, and what was read is written so that it reads back the same."""

import json
import re
import tempfile
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from ollama_native import options
from ollama_native.errors import InvalidRequestError
from ollama_native.request import Message
from ollama_native.store.modelfile import Modelfile, render

_SCRAPS = ['"', '""', '"""', '"""\n', "<<EOF", "EOF", "\nEOF\n", "EOF1", "\r\n", "\r", "#", "FROM x", "\nSYSTEM "]
_TEXTS = ["FROM", "ADAPTER", "DRAFT", "TEMPLATE", "SYSTEM", "LICENSE", "RENDERER", "PARSER", "MESSAGE user"]


def draw(chance):
    if chance.one_in(4):
        text = partial(chance.text, _SCRAPS, valid=True)
        messages = chance.some(lambda: Message(chance.choice(["system", "user", "assistant"]), text()), 2)
        stops = {"stop": tuple(chance.some(text, 2, 1))}
        return Modelfile(text() or "x", Path("/"), text(), text(), stops, messages, chance.some(text, 2))
    lines = ["FROM base", *chance.some(lambda: _command(chance), 5)]
    chance.shuffle(lines)
    text = chance.choice(["\n", "\n", "\r\n", "\r"]).join(lines)
    text = chance.mutated(text, _SCRAPS) if chance.one_in(3) else text
    if chance.one_in(4):
        data = text.encode(chance.choice(["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "latin-1"]), "replace")
        return chance.damaged(data) if chance.one_in(3) else data
    return text


@contextmanager
def checking():
    with tempfile.TemporaryDirectory() as folder:
        yield partial(_check, Path(folder, "Modelfile"))


def _command(chance):
    kind = chance.randrange(8)
    if kind == 0:
        return chance.choice(["", "# A comment", "REQUIRES v0.14.0-rc.1", "PARAMETER numa 1", "MESSAGE tool x"])
    if kind < 4:
        name = chance.choice(list(options.DEFAULTS))
        values = {bool: ["true", "F"], dict: ['{"1": -2.5}', f'{{"{chance.number()}": {json.dumps(chance.number())}}}']}
        value = chance.choice([*values.get(type(options.DEFAULTS[name]), ["1", chance.number()]), chance.text()])
        return f"PARAMETER {name} {chance.choice([value, value, json.dumps(chance.json())])}"
    keyword = chance.choice([str, str.lower])(chance.choice(_TEXTS)) + chance.choice(" \t\xa0")
    return keyword + chance.choice(["x{}", '"{}"', '"""{}"""', "<<EOF\n{}\nEOF"]).format(chance.text(_SCRAPS))


def _check(path, case):
    try:
        if isinstance(case, bytes):
            path.write_bytes(case)
            case = Modelfile.read(path)
        elif isinstance(case, str):
            case = Modelfile.parse(case)
    except InvalidRequestError as error:
        assert re.match(r"\(line [1-9]\d*\): |no FROM line|.* is not a Modelfile", str(error)), error  # noqa: PT017
        return "refused"
    json.dumps(case.parameters, allow_nan=False)
    for name in "", "model":
        assert Modelfile.parse(render(case, name), case.directory) == replace(case, warnings=[])
    return "read"
