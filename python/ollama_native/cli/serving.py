"""`serve`."""

from ollama_native.printable import guard_log
from ollama_native.runtime.spawning import start_spare


def serve() -> None:
    # First, so that the worker for the first request imports its modules while the server imports its own.
    start_spare()
    from ollama_native import server

    guard_log()
    server.serve()
