"""GPU cooperative primitives over user-defined semirings."""

from typing import Any

from . import atomic, block, compat, grid, testing, thread, warp
from ._api.chains import chain
from ._api.dense import reduce, scale
from ._api.matrices import matmul
from ._api.plan import ScatterPlan
from ._api.scans import scan, segmented_scan
from ._api.scatter import scatter_add, scatter_reduce
from ._api.segments import segmented_reduce
from ._api.sparse import spmv
from ._api.windows import rolling
from ._check_ring.laws import check_ring
from ._compiler.integers import mulmod
from ._cuda.runtime.gpu import synchronize
from ._ring import RingError
from ._ring.binding import Raw as _Raw

__version__ = "0.3.0"
__all__ = [
    "RingError",
    "ScatterPlan",
    "atomic",
    "block",
    "chain",
    "check_ring",
    "compat",
    "grid",
    "matmul",
    "mulmod",
    "raw",
    "reduce",
    "rolling",
    "scale",
    "scan",
    "scatter_add",
    "scatter_reduce",
    "segmented_reduce",
    "segmented_scan",
    "spmv",
    "synchronize",
    "testing",
    "thread",
    "warp",
]


def raw(ring: Any, lift: bool = False) -> Any:
    """`ring` without its `finish`, and without its `lift` unless `lift=True`: the form that merges partial results."""
    return None if ring is None else _Raw(ring, bool(lift))
