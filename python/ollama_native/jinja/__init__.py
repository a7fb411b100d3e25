"""Chats through the Jinja template in a weights file."""

from ollama_native.jinja.template import JinjaTemplate

__all__ = ["JinjaTemplate"]
