"""The `ollama` package's clients, and the transports that take their requests to this process or to a server."""
