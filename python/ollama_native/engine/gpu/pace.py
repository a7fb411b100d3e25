"""Sizes prefill chunks for a device on which much of a chunk's time does not depend on its size."""

import math
from typing import NamedTuple

from ollama_native.engine.pace import Pace, turn_s

LEAST_TOKENS, FIRST_TOKENS = 64, 128
DOUBLING_DEPTH_TOKENS = 8192
LONGEST_CHUNK = 3
"""A chunk may always take so many times its fixed part.

Weights that stay on the CPU are sent to the GPU for each chunk. That alone can outlast a turn, and a smaller chunk
would then slow the prompt down and spare nobody a wait.
"""


class _Chunk(NamedTuple):
    tokens: int
    depth: int
    elapsed_s: float

    @property
    def tokens_per_s(self) -> float:
        return self.tokens / self.elapsed_s


class GpuPace(Pace):
    """Sizes are powers of two, so that one chunk after another has the same shape."""

    def __init__(self) -> None:
        self._last = self._quickest = _Chunk(0, 0, math.inf)
        self._fixed_s = math.inf
        self._offered_tokens = FIRST_TOKENS

    def prefill_tokens(self, depth: int, *, streaming: bool) -> int:
        if self._last.tokens:
            allowed_s = max(turn_s(streaming=streaming), LONGEST_CHUNK * self._fixed_s)
            slowing = max(1, (DOUBLING_DEPTH_TOKENS + depth) / (DOUBLING_DEPTH_TOKENS + self._last.depth))
            tokens = max(LEAST_TOKENS, int(self._last.tokens_per_s / slowing * allowed_s))
            self._offered_tokens = 1 << (tokens.bit_length() - 1)
        return self._offered_tokens

    def record(self, tokens: int, depth: int, elapsed_s: float) -> None:
        if tokens < LEAST_TOKENS or elapsed_s <= 0:
            return
        chunk, last, quickest = _Chunk(tokens, depth, elapsed_s), self._last, self._quickest
        if elapsed_s < quickest.elapsed_s:
            self._quickest, self._fixed_s = chunk, min(self._fixed_s, elapsed_s)
        elif tokens >= 2 * quickest.tokens:
            token_s = (elapsed_s - quickest.elapsed_s) / (tokens - quickest.tokens)
            self._fixed_s = quickest.elapsed_s - quickest.tokens * token_s
        # The short end of a prompt leaves the device half idle, which says nothing about a full chunk.
        is_end = tokens < min(last.tokens, self._offered_tokens) and elapsed_s <= last.elapsed_s
        if not is_end or chunk.tokens_per_s > last.tokens_per_s:
            self._last = chunk
