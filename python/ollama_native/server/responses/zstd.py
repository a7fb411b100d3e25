"""Request bodies that are compressed with Zstandard, as Codex can send them."""

from ollama_native import limits
from ollama_native.errors import InvalidRequestError

MAGIC = b"\x28\xb5\x2f\xfd"
"""Opens every frame, and no JSON."""

_STEP_BYTES = 1 << 20


def unpack(body: bytes) -> bytes:
    """Step by step, since a frame need not state its size, and a few kilobytes can stand for gigabytes."""
    import zstandard

    limit = limits.BODY.value()
    unpacked = bytearray()
    try:
        with zstandard.ZstdDecompressor().stream_reader(body, read_across_frames=True) as reader:
            while len(unpacked) <= limit and (step := reader.read(_STEP_BYTES)):
                unpacked += step
    except zstandard.ZstdError as error:
        raise InvalidRequestError(f"the request body is not valid zstd: {error}") from None
    if len(unpacked) > limit:
        raise limits.TooLargeError(f"the request body unpacks to over {limit} bytes; {limits.BODY.advice}")
    return bytes(unpacked)
