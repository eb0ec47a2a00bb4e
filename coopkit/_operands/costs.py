"""About how many instructions a ring's code takes, for the choices that depend on that."""

from __future__ import annotations

import re
from collections.abc import Callable

from .._compiler import optimised_ir
from .._compiler.cache import cached, remembered
from .._ring import StagedRing
from .._ring.runtime import leave_unknown
from .._stage import State
from .._stage.function import Arguments
from .fields import load, store

_NOT_ARITHMETIC = re.compile(r"= (load|getelementptr|inttoptr|bitcast|[sz]ext|trunc|phi)\b")
_INSTRUCTIONS_PER_CALL = 20  # of a function such as `exp`
_INSTRUCTIONS_PER_EXTREME = 2  # beyond the first, in a float's `min` or `max`, for NaN and the sign of zero


def cost_of_adding(ring: StagedRing, what: str, state: Callable[[Arguments], State]) -> int:
    """Of making `state`, which `what` names, and adding it to a total."""

    def body(arguments: Arguments) -> None:
        leave_unknown(arguments, ring.runtime)
        totals = arguments.arrays(ring.dtypes)
        store(totals, 0, ring.add(load(totals, 0), state(arguments)))

    def count() -> int:
        lines = [line for line in optimised_ir(body).splitlines() if re.match(r"\s+%\S+ = ", line)]
        calls = [line for line in lines if re.search(r"call .*@(?!llvm\.(.?m(in|ax)|f?abs|fmuladd))", line)]
        extremes = [line for line in lines if re.search(r"@llvm\.m(in|ax)imum", line)]
        more = _INSTRUCTIONS_PER_CALL * len(calls) + _INSTRUCTIONS_PER_EXTREME * len(extremes)
        return sum(not _NOT_ARITHMETIC.search(line) for line in lines) + more

    return int(cached(f"cost of a {what} {ring.key}", count))


@remembered
def cost_of_add(ring: StagedRing) -> int:
    return cost_of_adding(ring, "state", lambda arguments: load(arguments.arrays(ring.dtypes), 0))
