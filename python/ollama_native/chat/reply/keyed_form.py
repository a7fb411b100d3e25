"""How a call is written key by key, between tags."""

import re
from dataclasses import dataclass

from ollama_native.chat.reply.json_form import as_json
from ollama_native.request import ToolCall


@dataclass(frozen=True)
class KeyedForm:
    """The texts around the name, the keys and the values. A string has no quotes, and any other value is JSON."""

    opening: str
    before_name: str
    after_name: str
    before_key: str
    after_key: str
    after_value: str
    closing: str

    @property
    def key_ends(self) -> str:
        """The characters that no key can hold, as the inside of a regular expression's class."""
        return rf"<>\n{re.escape(self.after_key.strip()[:1])}"

    @property
    def value_end(self) -> str:
        """The tag that no string can hold."""
        return self.after_value.strip()

    @property
    def padding(self) -> tuple[str, str]:
        """The whitespace before and after a value that is no part of it."""
        return self.after_key[len(self.after_key.rstrip()) :], self.after_value.partition(self.value_end)[0]

    def write(self, call: ToolCall) -> str:
        parts = [self.opening, self.before_name, call.name, self.after_name]
        for key, value in call.arguments.items():
            text = value if isinstance(value, str) else as_json(value)
            parts += [self.before_key, key, self.after_key, text, self.after_value]
        return "".join([*parts, self.closing])
