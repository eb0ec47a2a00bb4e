"""cuda.coop's prefix callbacks, which give a scan the prefix of each tile."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from numba import TypingError, types

from .. import _compiler
from .._bindings.operands import is_array
from .._bindings.scopes import Scope, trap_if
from .._compiler import ArrayValue
from .._compiler.jit import jit
from .._coop import ptx
from .._coop.block import SharedStates
from .._coop.ptx import WARP
from .._stage import State, when


@dataclass
class StatefulFunction:
    """`op` is a class whose `__call__` takes a pointer to the state, of the Numba type `dtype`, and a tile's total."""

    op: Any
    dtype: Any


class Callback:
    def __init__(self, function: Any) -> None:
        if not isinstance(function, StatefulFunction):
            raise TypeError(f"a prefix callback must be a StatefulFunction, not {function!r}")
        self._state_type, self._jitted = function.dtype, jit(function.op.__call__)

    def require_state(self, kind: Any) -> None:
        if not is_array(kind) or str(kind.dtype) != str(self._state_type):
            raise TypingError(f"this scan's last argument is a local array of one {self._state_type}, not {kind}")

    def prefix(self, scope: Scope, state: ArrayValue, total: State) -> State:
        """As in CUB, the first warp calls, and the answer of its first lane counts."""
        (value,) = total
        arguments = types.CPointer(state.kind.dtype), _compiler.type_of(value)
        compiled = _compiler.compile_function(self._jitted, arguments)
        answer = SharedStates((value.dtype,), 1)
        ptx.barrier()  # in a loop, the call before may still be reading the answer
        with when(scope.rank() < WARP):
            prefix, status = _compiler.call_compiled(compiled, [state, value])
            trap_if(status != 0, "a prefix callback failed")
            with when(scope.rank() == 0):
                answer[0] = (prefix,)
        ptx.barrier()
        return answer[0]
