"""Keeps a server and its children from reaching any address but some ports of loopback.

`serving.py` copies this file to a `sitecustomize.py` on their path, so it runs before any of their own code.
"""

import os
import sys

VARIABLE = "FENCE_ALLOWED_PORTS"
"""Separated by commas."""
_HOST = "127.0.0.1"


def refuse_others(event, arguments):
    if event in ("socket.connect", "socket.sendto", "socket.sendmsg"):
        allowed = [(_HOST, int(port)) for port in os.environ[VARIABLE].split(",")]
        is_allowed = arguments[1] in [None, *allowed]  # `None` on a connected socket
    elif event in ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr"):
        is_allowed = arguments[0] in (_HOST, _HOST.encode())
    else:
        return
    if not is_allowed:
        raise PermissionError(f"fenced off: {event} {arguments}")


if __name__ == "sitecustomize":
    sys.addaudithook(refuse_others)
