"""The HTTP server: Ollama's routes, OpenAI's and Anthropic's, over models that run in worker processes."""

from ollama_native.server.main import serve

__all__ = ["serve"]
