"""The list of tools that Qwen3 and GLM were both trained on."""

from ollama_native.chat.layout import Tools
from ollama_native.chat.reply.json_form import as_json

_INTRODUCTION = """\
# Tools

You may call one or more functions to assist with the user query.

You are provided with function signatures within <tools></tools> XML tags:"""


def signatures(tools: Tools) -> str:
    return "\n".join([_INTRODUCTION, "<tools>", *map(as_json, tools), "</tools>"])
