"""A ring's members as graphs of expressions, which can be differentiated and then staged for either back end.

`tracing` reads a member's LLVM IR into a graph, `reverse` differentiates graphs, and `emission` stages them.
"""

from .cancelling import cancels
from .emission import emit
from .expressions import Expr, needed_by, number, ordered, symbol, symbols_in, value_of
from .folding import TRUE, both, compare, convert, either, is_finite, negation, plus, select, substituted, times
from .reverse import pull_back
from .rings import SymbolicRing, symbolic_ring

__all__ = [
    "TRUE",
    "Expr",
    "SymbolicRing",
    "both",
    "cancels",
    "compare",
    "convert",
    "either",
    "emit",
    "is_finite",
    "needed_by",
    "negation",
    "number",
    "ordered",
    "plus",
    "pull_back",
    "select",
    "substituted",
    "symbol",
    "symbolic_ring",
    "symbols_in",
    "times",
    "value_of",
]
