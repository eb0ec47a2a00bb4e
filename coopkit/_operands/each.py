"""Steps that take each of some numbers on its own, and so are written once for both back ends."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from .._coop import ptx
from .._stage import Bool, Value, emitter

# A few of the numbers, and whether each exists. A step is quickest if it loads for all of them before it stores.
Batch: TypeAlias = Sequence[tuple[Value, Bool]]
Step: TypeAlias = Callable[[Any, Batch], None]  # takes its record first


def in_any_lane(condition: Value) -> Value:
    """For a loop or a branch that the whole warp takes. Lanes that left a loop apart would stay apart."""
    return ptx.ballot(condition) != 0 if emitter().on_gpu else condition
