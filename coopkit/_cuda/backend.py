"""Plans one call's work on a GPU: which kernels an operation takes."""

from __future__ import annotations

from collections.abc import Sequence

from .._coop.ptx import WARP
from .._dtypes import int32
from .._operands import groups
from .._operands.faults import Check, Fault
from .._operands.lookups import as_gather
from .._operands.sink import Results
from .._operands.source import Items
from .._operands.views import Axes, View, Views, fastest_last
from .._stage import ceil_div
from . import tuning
from .ops import (
    atomics,
    chains,
    each,
    elementwise,
    group_tables,
    line_tiles,
    map_rows,
    matmul,
    radix_sort,
    reduce,
    rolling,
    scan,
    segment_rows,
    segments,
    shared_tables,
    sort_pairs,
    validate,
)
from .runtime.queue import Queue


class CudaBackend(Queue):
    on_gpu, lanes = True, WARP
    scan = scan.scan
    cut_lines, walk_lines = line_tiles.cut_lines, line_tiles.walk_lines
    cut_chain, carry = chains.cut_chain, chains.carry
    scan_groups = group_tables.scan_groups
    matmul = matmul.matmul
    rolling = rolling.rolling
    for_each = each.for_each
    sort_pairs = sort_pairs.sort_pairs
    group = radix_sort.group

    def validate(self, checks: Sequence[Check], is_left_to_work: bool, protects_out: bool) -> None:
        if is_left_to_work and not (protects_out and self.waits):
            return
        for check in checks:
            validate.validate(self, check)
        self.settle()

    def reduce(self, items: Items, results: Results, along: Axes) -> None:
        if not (any(each.indirection for each in items.x) and map_rows.try_reduce(self, items, results, along)):
            reduce.reduce(self, items, results, along)

    def scale(self, items: Items, results: Results, alpha: Views = ()) -> None:
        gathers_rows = items.columns > 1 and any(each.indirection for each in items.x)
        # A tile of rows pays only if each row of the result lies in one piece.
        if gathers_rows and items.edges >= tuning.FEWEST_MAPPED_ROWS and fastest_last(results.out)[0] == 0:
            return map_rows.map_rows(self, items, results)
        elementwise.scale(self, items, results, alpha)

    def segmented_reduce(self, items: Items, offsets: View, results: Results) -> None:
        (segments if items.columns == 1 else segment_rows).reduce(self, as_gather(items), offsets, results)

    def permute(self, values: View, rows: View, out: View) -> None:
        """Single items that are written all over more memory than the cache holds would each cost a read too."""
        if out.size * out.dtype.size > tuning.CACHED_RESULT_BYTES:
            rows, values = radix_sort.by_high_bits(self, rows, values)
        groups.permute(self, values, rows, out)

    def scatter(self, items: Items, index: View, results: Results, deterministic: bool) -> None:
        """The one place that chooses between atomics, tables and grouping."""
        if shared_tables.suits(items, size := results.out[0].shape[0]):
            return group_tables.add_up_tables(
                self, items, shared_tables.total_blocks(self, items, index, size), results
            )
        if atomics.is_possible(results, deterministic) and _suits_atomics(items, results.out[0]):
            is_large = items.edges * items.columns * atomics.added_dtype(items.ring).size > tuning.ATOMICS_BYTES
            lines = ceil_div(results.out[0].size * results.out[0].dtype.size, tuning.LINE_BYTES)
            is_crowded = items.edges >= tuning.CACHED_ATOMICS_ITEMS or items.edges >= lines * tuning.CROWDED_LINE_ROWS
            return atomics.scatter(self, items, index, results, is_large or is_crowded)
        if items.columns == 1 and (way := group_tables.way_for(items, size)):
            if not self.are_indices_checked:
                validate.validate(self, Check(Fault.INDEX, index, size, items.mask))
            return group_tables.reduce(self, way, items, index, results)
        order, offsets = self.scratch(int32, index.shape), self.scratch(int32, (size + 1,))
        self.group(index, order, offsets, items.mask)
        self.segmented_reduce(items._replace(order=order, mask=None), offsets, results)


def _suits_atomics(items: Items, out: View) -> bool:
    size = atomics.added_dtype(items.ring).size
    row_bytes = items.columns * size
    if size > out.dtype.size and out.size > tuning.CACHED_RESULT_BYTES // size:  # too much scratch memory
        return False
    if row_bytes <= tuning.NARROW_ROW_BYTES or items.edges * row_bytes <= tuning.ATOMICS_BYTES:
        return True
    # Grouping reads whole rows at random, which wastes most of each access unless their items are neighbours.
    if atomics.is_transposed(items):
        return True
    is_in_cache = out.size * size <= tuning.CACHED_RESULT_BYTES
    has_many_groups = out.shape[0] >= tuning.FEWEST_GROUPS_FOR_ATOMICS
    return has_many_groups and is_in_cache and items.edges * row_bytes <= tuning.ATOMICS_IN_CACHE_BYTES
