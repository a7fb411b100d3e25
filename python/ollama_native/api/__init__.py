"""Ollama's routes apart from any transport. The server and the in-process client both answer from this description."""
