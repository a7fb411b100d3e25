"""Keeps a server and its children from reaching any address but that of the mock.

`serving.py` copies this file to a `sitecustomize.py` on their path, so it runs before any of their own code.
"""

import os
import sys

VARIABLE = "FUZZ_ALLOWED_PORT"
_HOST = "127.0.0.1"


def refuse_others(event, arguments):
    if event in ("socket.connect", "socket.sendto", "socket.sendmsg"):
        is_allowed = arguments[1] in [None, (_HOST, int(os.environ[VARIABLE]))]  # `None` on a connected socket
    elif event in ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr"):
        is_allowed = arguments[0] in (_HOST, _HOST.encode())
    else:
        return
    if not is_allowed:
        raise PermissionError(f"fenced off: {event} {arguments}")


if __name__ == "sitecustomize":
    sys.addaudithook(refuse_others)
