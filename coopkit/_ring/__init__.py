"""From a user's plain class to functions that staged code can call."""

from .binding import bind, describe
from .bound import BoundRing
from .definition import Definition, RingError
from .staged import StagedRing

__all__ = ["BoundRing", "Definition", "RingError", "StagedRing", "bind", "describe"]
