"""`plan.scan`."""

from __future__ import annotations

from .._operands.backend import Backend
from .._operands.derived import by_row
from .._operands.groups import Grouping
from .._operands.sink import Results
from .._operands.source import Items
from .._operands.views import View, Views
from .._ring import BoundRing
from .arguments import mask_for_rows
from .description import Description, Role, results_of
from .perform import operation
from .segments import count_rows


@operation(
    {
        "x": Role.ITEMS,
        "the plan": Role.INDEX,
        "the plan's offsets": Role.INDEX,
        "where": Role.MASK,
        "the plan's index": Role.INDEX,
    },
    name="plan_scan",
)
def scan_groups(
    ring: BoundRing,
    x: Views,
    order: View,
    offsets: View,
    where: View | None,
    index: View,
    exclusive: bool,
    reverse: bool,
) -> Description:
    shape, rows = x[0].shape, count_rows(x)
    if rows != index.shape[0]:
        raise ValueError(f"x has length {rows}, but index has length {index.shape[0]}")
    mask = mask_for_rows(where, rows)
    items, groups = Items(ring, x, mask and by_row(mask, shape)), Grouping(index, order, offsets)

    def plan(backend: Backend, out: Views, is_callers: bool) -> None:
        if 0 not in shape:
            backend.scan_groups(items, Results(ring, out), groups, bool(exclusive), bool(reverse))

    return Description(results_of(ring, shape), plan, may_overwrite_x=True)
