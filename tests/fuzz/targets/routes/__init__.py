"""No request to the real server gets a 5xx or goes unanswered, and errors and streams have their dialect's shape."""

from tests.fuzz.targets.routes.requests import draw
from tests.fuzz.targets.routes.serving import checking

__all__ = ["checking", "draw"]
