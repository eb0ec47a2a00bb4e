"""From a user's plain class to functions that staged code can call."""

from .binding import bind, describe
from .bound import BoundRing
from .definition import Definition, RingError

__all__ = ["BoundRing", "Definition", "RingError", "bind", "describe"]
