"""One view of the arrays of NumPy, torch, CuPy, Numba and anything with their protocols."""

from .array import HOST, Array, Arrays, Library
from .libraries import view

__all__ = ["HOST", "Array", "Arrays", "Library", "view"]
