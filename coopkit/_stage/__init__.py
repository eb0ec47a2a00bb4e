"""Staged code: Python that runs once, at compile time, and leaves LLVM IR behind.

Python's own `if`, `for` and tuples therefore cost nothing at run time: loops unroll and tuples stay in
registers. `when`, `loop` and `Var` are their run-time counterparts. Arithmetic keeps its width, where Numba's
would widen every int32 to 64 bits.
"""

from .emitter import Emitter, emitter, emitting
from .flow import Var, binary_search, choose, doubling, loop, plain_loop, repeat, when
from .memory import Memory
from .values import (
    Bool,
    Int,
    State,
    Value,
    as_value,
    bitcast,
    ceil_div,
    clamp,
    constant,
    from_words,
    invert,
    is_within,
    maximum,
    minimum,
    to_words,
    where,
)

__all__ = [
    "Bool",
    "Emitter",
    "Int",
    "Memory",
    "State",
    "Value",
    "Var",
    "as_value",
    "binary_search",
    "bitcast",
    "ceil_div",
    "choose",
    "clamp",
    "constant",
    "doubling",
    "emitter",
    "emitting",
    "from_words",
    "invert",
    "is_within",
    "loop",
    "maximum",
    "minimum",
    "plain_loop",
    "repeat",
    "to_words",
    "when",
    "where",
]
