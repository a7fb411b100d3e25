"""Tool calls whose arguments are written key by key, between tags."""

from dataclasses import dataclass

from ollama_native.chat.reply.keyed_values import written
from ollama_native.request import ToolCall


@dataclass(frozen=True)
class KeyedCalls:
    opening: str
    before_name: str
    after_name: str
    before_key: str
    after_key: str
    after_value: str
    closing: str
    anywhere = True

    def write(self, call: ToolCall) -> str:
        pairs = (
            f"{self.before_key}{k}{self.after_key}{written(v)}{self.after_value}" for k, v in call.arguments.items()
        )
        return "".join([self.opening, self.before_name, call.name, self.after_name, *pairs, self.closing])


QWEN = KeyedCalls(
    "<tool_call>", "\n<function=", ">\n", "<parameter=", ">\n", "\n</parameter>\n", "</function>\n</tool_call>"
)
GLM = KeyedCalls("<tool_call>", "", "", "<arg_key>", "</arg_key><arg_value>", "</arg_value>", "</tool_call>")
GLM_LINES = KeyedCalls(
    "<tool_call>", "", "\n", "<arg_key>", "</arg_key>\n<arg_value>", "</arg_value>\n", "</tool_call>"
)
