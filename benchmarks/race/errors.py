"""The ways in which a race goes wrong."""


class RaceError(Exception):
    """A peer cannot be installed, a server failed, or a contestant did not do the work that was set."""


class UnfitReplyError(RaceError):
    """The model's choice of words, such as an early end or a loop, made a run other work. It must be repeated."""
