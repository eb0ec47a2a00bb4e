"""One call's work on a GPU: which kernels an operation takes."""

from __future__ import annotations

from collections.abc import Sequence

from .._arrays.array import Array, Arrays
from .._dtypes import int32
from .._faults import Check
from .._operands import Items, Seed, Shape
from .._ring import BoundRing
from .._stage import ceil_div, clamp
from . import tuning
from .ops import atomics, elementwise, radix_sort, reduce, scan, segment_rows, segments
from .runtime import faults
from .runtime.queue import Queue


class CudaBackend(Queue):
    reduce = reduce.reduce
    scan = scan.scan
    scale = elementwise.scale
    pack = elementwise.pack
    differences = elementwise.differences
    group = radix_sort.group

    def validate(self, checks: Sequence[Check], has_work: bool, protects_out: bool) -> None:
        """The kernels check as they go. A pass of its own comes first if none will, or if `out` must stay whole."""
        if has_work and not (protects_out and self.waits):
            return
        for fault, array, limit in checks:
            function = faults.validate(self.device, tuning.SMALL, fault, array.dtype)
            blocks = clamp(ceil_div(array.shape[0], function.threads), 1, function.resident_blocks)
            self.launch(function, blocks, [array.address, array.shape[0], limit, self.reporter()])
        self.settle()

    def segmented_reduce(self, ring: BoundRing, items: Items, offsets: Array, out: Arrays, accumulate: bool) -> None:
        (segments if items.columns == 1 else segment_rows).reduce(self, ring, items, offsets, out, accumulate)

    def segmented_scan(
        self, ring: BoundRing, items: Items, offsets: Array, out: Arrays, exclusive: bool, reverse: bool
    ) -> None:
        self.scan(
            ring, items.x, out, Shape(1, items.count, items.columns), Seed.zero(ring), exclusive, reverse, offsets
        )

    def scatter(
        self, ring: BoundRing, items: Items, index: Array, out: Arrays, accumulate: bool, deterministic: bool
    ) -> None:
        """The one place that chooses between atomics and grouping."""
        row_bytes = items.columns * ring.dtypes[0].size
        suits_atomics = row_bytes <= tuning.NARROW_ROW_BYTES or items.count * row_bytes <= tuning.ATOMICS_BYTES
        if suits_atomics and atomics.is_possible(ring, out, accumulate, deterministic):
            return atomics.scatter(
                self, ring, items, index, out, accumulate, items.count >= tuning.CACHED_ATOMICS_ITEMS
            )
        order, offsets = (
            Array(None, index.library, index.device, self.scratch(count * int32.size), (count,), int32)
            for count in (items.count, out[0].shape[0] + 1)
        )
        self.group(index, order, offsets)
        self.segmented_reduce(ring, items._replace(order=order), offsets, out, accumulate)
