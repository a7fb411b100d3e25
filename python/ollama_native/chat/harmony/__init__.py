"""Harmony, the format of gpt-oss: a reply is several messages, each on a channel or addressed to a tool."""

from ollama_native.chat.harmony.prompt import Prompts
from ollama_native.chat.harmony.reader import HarmonyReader
from ollama_native.chat.harmony.stages import stages
from ollama_native.chat.layout import Layout, PieceRenderer


class _Syntax:
    reader = HarmonyReader
    stages = staticmethod(stages)


def layout(render: PieceRenderer) -> Layout:
    """Over a Go or Jinja template that writes Harmony, and ends with `<|start|>assistant`."""
    return Layout(Prompts(render), _Syntax(), takes_tools=True, thinks=True)
