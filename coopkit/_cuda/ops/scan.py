"""`scan` and `segmented_scan` in one pass. This picks the kernel that suits how the two arrays lie."""

from __future__ import annotations

import math

from ..._operands.sink import Results
from ..._operands.source import Items
from ..._operands.views import Arrangement, Axes, View, arrange
from .. import tuning
from ..grid.patches import Sweep, Sweeps
from ..runtime.queue import Queue
from . import scan_columns, scan_rows, scan_warp_rows, walks
from .scan_tile import Direction


def scan(
    queue: Queue,
    items: Items,
    results: Results,
    along: Axes,
    exclusive: bool,
    reverse: bool,
    offsets: View | None = None,
) -> None:
    direction, length = Direction(exclusive, reverse), math.prod([items.x[0].shape[axis] for axis in along])
    if walks.try_scan(queue, items, results, along, direction, offsets):
        return None
    by_x, by_out = arrange(items.x, along), arrange(results.out, along)
    # Rows laid end to end have no place for segments within them.
    is_flat = not by_out.inner and not (offsets and by_out.outer)
    rows = by_out._replace(along=along)
    if is_flat and not (by_x.inner or offsets) and scan_warp_rows.try_scan(queue, items, results, rows, direction):
        return None
    if is_flat and (not by_x.inner or length <= tuning.FEW_STREAMS):
        return scan_rows.scan(queue, items, results, rows, direction, offsets)
    sweeps = Sweeps(*[Sweep.AS_HELD if each.inner else Sweep.DOWN for each in (by_x, by_out)])
    axes = by_out if by_out.inner else by_x if by_x.inner else Arrangement((), along, by_out.outer)
    scan_columns.scan(queue, items, results, axes._replace(along=along), direction, offsets, sweeps)
