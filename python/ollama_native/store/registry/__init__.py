"""Transfers to and from Ollama's kind of registry. The Hugging Face Hub shares the session and the downloader."""
