"""Plans one call's work on a GPU: which kernels an operation takes."""

from __future__ import annotations

from collections.abc import Sequence

from .._dtypes import int32
from .._operands.faults import Check
from .._operands.sink import Results
from .._operands.source import Items
from .._operands.views import View
from . import tuning
from .ops import atomics, elementwise, radix_sort, reduce, scan, segment_rows, segments, validate
from .runtime.queue import Queue


class CudaBackend(Queue):
    reduce = reduce.reduce
    scan = scan.scan
    scale = elementwise.scale
    differences = elementwise.differences
    group = radix_sort.group

    def validate(self, checks: Sequence[Check], is_left_to_work: bool, protects_out: bool) -> None:
        if is_left_to_work and not (protects_out and self.waits):
            return
        for check in checks:
            validate.validate(self, check)
        self.settle()

    def segmented_reduce(self, items: Items, offsets: View, results: Results) -> None:
        (segments if items.columns == 1 else segment_rows).reduce(self, items, offsets, results)

    def scatter(self, items: Items, index: View, results: Results, deterministic: bool) -> None:
        """The one place that chooses between atomics and grouping."""
        row_bytes = items.columns * items.ring.dtypes[0].size
        suits_atomics = row_bytes <= tuning.NARROW_ROW_BYTES or items.edges * row_bytes <= tuning.ATOMICS_BYTES
        if suits_atomics and atomics.is_possible(results, deterministic):
            return atomics.scatter(self, items, index, results, items.edges >= tuning.CACHED_ATOMICS_ITEMS)
        order, offsets = self.scratch(int32, index.shape), self.scratch(int32, (results.out[0].shape[0] + 1,))
        self.group(index, order, offsets, items.mask)
        self.segmented_reduce(items._replace(order=order, mask=None), offsets, results)
