"""Puts scripted replies through a syntax: through its reader, and through the real guide and grammars."""

from dataclasses import replace
from functools import cache

from ollama_native.chat.reply.expecting import expectation
from ollama_native.engine.grammar import Grammars
from ollama_native.engine.guide import Guide, Vocabulary
from ollama_native.events import joined
from ollama_native.request import Request, ToolChoice, check_format
from ollama_native.tools import check_tools
from tests.grammar.spelling import END, Bytes


def tool(name, **properties):
    """All of its properties are required. A string stands for a schema of that type."""
    schemas = {key: {"type": value} if isinstance(value, str) else value for key, value in properties.items()}
    parameters = {"type": "object", "properties": schemas, "required": list(schemas)}
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


def expect(tools=(), choice=ToolChoice(), format=None, **fields):  # noqa: B008
    """`tools` and `format` are as in a request. `format` may also be a rule, given as `rule=`."""
    expected = expectation(Request(tools=check_tools(tools), tool_choice=choice, format=check_format(format)))
    return replace(expected, **{"format": fields.pop("rule", expected.format), "may_skip_thinking": False, **fields})


def read_pieces(syntax, expected, pieces):
    reader = syntax.reader(expected)
    return joined([*(part for piece in pieces for part in reader.feed(piece)), *reader.finish()])


def read(syntax, expected, text):
    """The reply as one `Text`, which is the same wherever the text is cut."""
    whole = read_pieces(syntax, expected, [text])
    for pieces in [list(text), *([text[:cut], text[cut:]] for cut in range(1, len(text)))]:
        assert read_pieces(syntax, expected, pieces) == whole, pieces
    return whole


class _Lexicon(Bytes):
    def __init__(self, special=(), words=()):
        super().__init__(special, words=words)
        self.piece = self.pieces().__getitem__
        self.grammars = Grammars(self)
        self._all = Bytes(words=[*special, *words])

    def encode(self, text):
        """Special tokens too."""
        return self._all.encode_exactly(text.encode())


vocabulary = cache(_Lexicon)


def guide(stages, lexicon):
    return Guide(stages, lexicon.grammars.compile, Vocabulary(lexicon.piece, lexicon.end_tokens))


def may_follow(guide, token):
    if not guide.matcher:
        return guide.admits(token)
    return not guide.complete and guide.matcher.allowed_prefix([token]) == 1


def allows(syntax, expected, text, special=(), words=()):
    """Whether the model could write this text, and then end."""
    if not (stages := syntax.stages(expected)):
        return True
    lexicon = vocabulary(tuple(special), tuple(words))
    led = guide(stages, lexicon)
    for token in lexicon.encode(text):
        if not may_follow(led, token):
            return False
        led.accept(token)
    return led.complete or may_follow(led, END)
