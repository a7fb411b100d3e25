"""`serve`."""

from pathlib import Path

from ollama_native.runtime.spawning import start_spare


def serve(*, tls_cert: Path | None = None, tls_key: Path | None = None) -> None:
    # First, so that the worker for the first request imports its modules while the server imports its own.
    start_spare()
    from ollama_native import server

    server.serve(tls_cert=tls_cert, tls_key=tls_key)
