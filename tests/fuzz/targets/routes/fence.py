"""Keeps a server and its children from reaching any address but those of the mocks.

`serving.py` copies this file to a `sitecustomize.py` on their path, so it runs before any of their own code.
"""

import os
import sys

VARIABLE = "FUZZ_ALLOWED_PORTS"
_HOST = "127.0.0.1"


def refuse_others(event, arguments):
    ports = [int(port) for port in os.environ[VARIABLE].split(",")] if event.startswith("socket.") else ()
    if event in ("socket.connect", "socket.sendto"):
        is_allowed = arguments[1] in [(_HOST, port) for port in ports]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        is_allowed = arguments[0] in (_HOST, _HOST.encode())
    else:
        return
    if not is_allowed:
        raise PermissionError(f"fenced off: {event} {arguments[-1]}")


if __name__ == "sitecustomize":
    sys.addaudithook(refuse_others)
