"""Tool calls whose arguments are written key by key, as Qwen3-Coder's and GLM's are."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ollama_native.chat.reply.keyed_form import KeyedForm
from ollama_native.chat.reply.keyed_reader import KeyedReader
from ollama_native.chat.reply.keyed_rules import arguments_rule
from ollama_native.chat.reply.syntax import CallReader, Tool
from ollama_native.rules import OneOf, Rule, Verbatim, series


@dataclass(frozen=True)
class KeyedCalls(KeyedForm):
    """A `Calls`. Its tags and their layout are forced."""

    anywhere = True

    def trigger(self, tools: Sequence[Tool]) -> str:
        return re.escape(self.opening)

    def rule(self, tools: Sequence[Tool], *, parallel: bool) -> Rule:
        calls = (
            series(Verbatim(tool.name), self.after_name, arguments_rule(self, {} if tool.loose else tool.parameters))
            for tool in tools
        )
        return series(self.opening + self.before_name, OneOf(tuple(calls)), self.closing)

    def reader(self, tools: Sequence[Tool]) -> CallReader:
        return KeyedReader(self, tools)


QWEN = KeyedCalls(
    opening="<tool_call>",
    before_name="\n<function=",
    after_name=">\n",
    before_key="<parameter=",
    after_key=">\n",
    after_value="\n</parameter>\n",
    closing="</function>\n</tool_call>",
)
GLM = KeyedCalls(
    opening="<tool_call>",
    before_name="",
    after_name="",
    before_key="<arg_key>",
    after_key="</arg_key><arg_value>",
    after_value="</arg_value>",
    closing="</tool_call>",
)
GLM_LINES = replace(GLM, after_name="\n", after_key="</arg_key>\n<arg_value>", after_value="</arg_value>\n")
