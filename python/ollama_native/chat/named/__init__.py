"""The renderers and parsers that a manifest can ask for by name."""

from collections.abc import Mapping

from ollama_native.chat.layout import Renderer
from ollama_native.chat.named import glm46, glm47, qwen3, qwen3_coder, qwen3_vl, qwen35
from ollama_native.chat.reply.tagged import Tagged

__all__ = ["PARSERS", "RENDERERS"]

RENDERERS: Mapping[str, Renderer] = {
    "glm-4.6": glm46.render,
    "glm-4.7": glm47.render,
    "qwen3": qwen3.render,
    "qwen3-coder": qwen3_coder.render,
    "qwen3-thinking": qwen3.render_thinking,
    "qwen3-vl-instruct": qwen3_vl.render_instruct,
    "qwen3-vl-thinking": qwen3_vl.render_thinking,
    "qwen3.5": qwen35.render,
}
PARSERS: Mapping[str, Tagged] = {
    "glm-4.6": glm46.PARSER,
    "glm-4.7": glm47.PARSER,
    "passthrough": Tagged(),
    "qwen3": qwen3.PARSER,
    "qwen3-coder": qwen3_coder.PARSER,
    "qwen3-thinking": qwen3.THINKING_PARSER,
    "qwen3-vl-instruct": qwen3.PARSER,
    "qwen3-vl-thinking": qwen3.THINKING_PARSER,
    "qwen3.5": qwen35.PARSER,
}
