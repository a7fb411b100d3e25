"""Go's `text/template` language, with the functions that Ollama adds to it."""

from ollama_native.chat.gotemplate.template import Template

__all__ = ["Template"]
