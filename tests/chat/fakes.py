"""Stand-ins for the native tokenizer and Jinja engine."""

from ollama_native.chat.layout import Layout
from ollama_native.chat.reply.tagged import Tagged
from ollama_native.errors import InvalidRequestError


class CharacterTokenizer:
    """A token for each character. It remembers what it was asked to encode."""

    def __init__(self):
        self.encoded = []

    def encode(self, pieces):
        self.encoded.append(list(pieces))
        return [ord(character) for text, _ in pieces for character in text]

    encode_bare = encode

    def wrap(self, tokens):
        return tokens

    def decode(self, tokens):
        if min(tokens) < 0:
            raise InvalidRequestError(f"no token has the id {min(tokens)}")
        return "".join(map(chr, tokens))


def jinja(messages, tools, think):
    pieces = [piece for m in messages for piece in [(f"[{m.role}]", False), (m.content, m.role == "user")]]
    return [*pieces, ("[think]" if think else "[go]", False)]


jinja.source = "{{ messages }}"
jinja.layout = lambda: Layout(jinja, Tagged())
