"""What holds for every reader of replies."""

import json
import re
from typing import NamedTuple

from ollama_native.events import Text, joined

_WORD = re.compile("[\u4e00-\u4e0f]")


class Reply(NamedTuple):
    form: str
    asked: dict
    """The arguments of `tests.chat.replies.expect`."""
    pieces: list[str]
    meant: Text | None
    """What the pieces say, unless they were spoiled."""
    cut: bool = False


def prose(chance):
    """Of characters that nothing else in a reply has, so that each can be followed."""
    return " ".join(chance.some(lambda: chr(0x4E00 + chance.randrange(16)) * 2, 3, 1))


def check_reply(syntax, expected, reply):
    """Returns the reply as one `Text`."""

    def read(pieces):
        reader = syntax.reader(expected)
        return joined([*(part for piece in pieces for part in reader.feed(piece)), *reader.finish(cut=reply.cut)])

    text = "".join(reply.pieces)
    whole = read([text])
    assert read(reply.pieces) == whole, "the result depends on where the text is cut"
    assert read(text) == whole, "the result differs when the text comes by characters"
    assert {call.name for call in whole.tool_calls} <= {tool.name for tool in expected.tools}
    assert all(isinstance(call.arguments, dict) for call in whole.tool_calls)
    json.dumps([call.arguments for call in whole.tool_calls], allow_nan=False, ensure_ascii=False).encode()
    assert len(whole.thinking + whole.text) <= len(text), "text was invented"
    if reply.meant:
        assert (whole.thinking.strip(), whole.tool_calls) == (reply.meant.thinking, reply.meant.tool_calls), whole
        assert _WORD.findall(whole.text) == _WORD.findall(reply.meant.text), whole
        assert not _WORD.sub("", whole.text).strip(), whole
    return whole


def outcome(whole):
    return "calls" if whole.tool_calls else "thinking" if whole.thinking else "content"
