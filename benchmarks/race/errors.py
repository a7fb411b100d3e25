"""The ways in which a race goes wrong."""


class RaceError(Exception):
    """A peer cannot be installed, a server failed, or a contestant did not do the work that was set."""


class EndedEarlyError(RaceError):
    """The model chose to end a reply before the limit, so the run is not comparable and must be repeated."""
