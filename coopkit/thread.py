"""What a single thread calls, inside a `@cuda.jit` kernel."""

from __future__ import annotations

from typing import Any

from ._bindings.members import make_members

__all__ = ["members"]


def members(ring: Any) -> Any:
    """The ring's own functions: `m.zero()`, `m.lift(x[, position])`, `m.add(a, b)`, `m.mul(a, b)` and `m.finish(s)`.

    The last three also take tuples of values, item by item. A `lift` or `finish` that the ring lacks only converts.
    """
    return make_members(ring)
