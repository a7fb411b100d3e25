"""Ollama's dialect, shared by the in-process client and the server: its bodies in, its replies out."""
