"""Turns the replies of one run into its figure."""

from collections.abc import Sequence
from itertools import pairwise

from benchmarks.race.clients import Reply
from benchmarks.race.errors import RaceError, UnfitReplyError


def seconds(replies: Sequence[Reply]) -> float:
    """From the first request to the end of the last reply."""
    return max(reply.ended_at for reply in replies) - min(reply.sent_at for reply in replies)


def prefill_rate(replies: Sequence[Reply]) -> float:
    """Prompt tokens a second, for replies of one token."""
    return sum(reply.counts.prompt for reply in replies) / seconds(replies)


def stream_rate(replies: Sequence[Reply]) -> float:
    """The tokens after the first, over the time from the first text to the end. The prompt's time is left out."""
    [reply] = replies
    if len(reply.text_at) < 2:
        raise RaceError("did not stream its reply")
    return (reply.counts.generated - 1) / (reply.ended_at - reply.text_at[0])


def total_rate(replies: Sequence[Reply]) -> float:
    """New tokens a second, the prompts' time included."""
    return sum(reply.counts.generated for reply in replies) / seconds(replies)


def replies_a_minute(replies: Sequence[Reply]) -> float:
    return 60 * len(replies) / seconds(replies)


def longest_pause(replies: Sequence[Reply]) -> float:
    """The longest wait between two pieces of the first reply while the second was being made, in seconds."""
    stream, other = replies
    if not stream.text_at or stream.text_at[0] > other.sent_at or stream.ended_at < other.ended_at:
        raise UnfitReplyError("the stream did not run for as long as the prompt was read")
    waits = pairwise([*stream.text_at, stream.ended_at])
    return max(end - start for start, end in waits if end > other.sent_at and start < other.ended_at)
