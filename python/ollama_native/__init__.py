"""Ollama as a Python package: run GGUF models in this process, or serve them over HTTP."""

__version__ = "0.1.0"
