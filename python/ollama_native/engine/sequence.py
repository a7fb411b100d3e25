"""The tokens of one request, and the places where they may be cut."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class SameBatch:
    """Tokens `start` up to `stop`, which no batch, context shift, truncation or cache boundary may separate."""

    start: int
    stop: int


@dataclass(eq=False)
class Sequence:
    tokens: list[int]
    """The prompt and then the reply, less what has been discarded."""
    spans: list[SameBatch] = field(default_factory=list)
    """They do not overlap."""

    def cut_before(self, index: int) -> int:
        """The last place to cut that is not after `index`."""
        return next((span.start for span in self.spans if span.start < index < span.stop), index)

    def cut_after(self, index: int) -> int:
        """The first place to cut that is not before `index`."""
        return next((span.stop for span in self.spans if span.start < index < span.stop), index)

    def shorten(self, num_ctx: int, keep: int) -> range:
        """Make room in a window of `num_ctx`, and return the tokens that were discarded for it.

        The first `keep` tokens stay, and as many of the last as fill half of the window after them. That is Ollama's
        rule both for a prompt that is too long and for a reply that fills the window.
        """
        last = self.cut_before(len(self.tokens) - 1)
        tail = len(self.tokens) - last
        start = self.cut_before(max(0, min(keep, last, num_ctx - tail - 1)))
        stop = self.cut_after(len(self.tokens) - (num_ctx - start + 1) // 2)
        discarded = range(start, max(start, min(stop, last)))
        del self.tokens[discarded.start : discarded.stop]
        self.spans = [
            span if span.start < start else SameBatch(span.start - len(discarded), span.stop - len(discarded))
            for span in self.spans
            if span.start not in discarded
        ]
        return discarded


def common_length(first: list[int], second: list[int], limit: int) -> int:
    """By bisection, since slices compare at the speed of C."""
    low, high = 0, min(limit, len(first), len(second))
    while low < high:
        middle = (low + high + 1) // 2
        if first[low:middle] == second[low:middle]:
            low = middle
        else:
            high = middle - 1
    return low
