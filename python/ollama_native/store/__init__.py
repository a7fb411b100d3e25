"""Models on disk in Ollama's layout, and the ways to get them there."""
