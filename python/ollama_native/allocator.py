"""Makes glibc give the memory of large requests back to the system. With another C library it does nothing."""

import sys
from functools import cache

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
# Above the 256 KiB that asyncio allocates for each read, which would otherwise be mapped each time.
_LARGE_BYTES = 2**20


def map_large_blocks() -> None:
    """Left to itself, glibc learns to keep freed blocks of up to 32 MiB, several for each thread that has used any.

    This holds for the whole process, so it is for the server's alone.
    """
    if mallopt := getattr(_library(), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, _LARGE_BYTES)
        mallopt(_M_TRIM_THRESHOLD, 4 * _LARGE_BYTES)


def trim() -> None:
    """Returns the free pages that lie between blocks in use. It takes some milliseconds."""
    if malloc_trim := getattr(_library(), "malloc_trim", None):
        malloc_trim(0)


@cache
def _library() -> object:
    if sys.platform != "linux":
        return None
    import ctypes

    return ctypes.CDLL(None)
