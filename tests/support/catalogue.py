"""Every kernel of the GPU back end, with options as calls would pass them."""

import numpy as np

import rings
from coopkit._cuda import tuning
from coopkit._cuda.ops import atomics, elementwise, radix_sort, reduce, scan, segment_rows, segments
from coopkit._cuda.ops.segment_rows import Weighting
from coopkit._cuda.runtime import faults
from coopkit._dtypes import as_dtype, float32, int32, int64
from coopkit._faults import Fault
from coopkit._operands import ItemTypes
from coopkit._ring import bind


def bound(ring, *dtypes):
    return bind(ring, tuple(map(as_dtype, dtypes)), on_gpu=True)


def ring_kernels(ring):
    """The kernels that any ring can use."""
    seed = (None,) * len(ring.dtypes)
    forwards = scan.Options(seed, False, False, None, False)
    return {
        "reduce": (reduce.reduce_rows, tuning.REDUCE if ring.commutative else tuning.REDUCE_IN_ORDER, ring, seed),
        "reduce-columns": (reduce.reduce_columns, tuning.REDUCE_COLUMNS, ring, seed),
        "scan": (scan.scan_items, tuning.SCAN, ring, forwards),
        "scan-rows": (scan.scan_items, tuning.SCAN, ring, forwards._replace(has_rows=True, exclusive=True)),
        "scan-segments": (scan.scan_items, tuning.SCAN, ring, forwards._replace(offsets=int64, reverse=True)),
        "scan-columns": (scan.scan_columns, tuning.SCAN_COLUMNS, ring, forwards),
        "segments": (segments.reduce_segments, tuning.SEGMENTS, ring, ItemTypes(), int32, False),
        "plan-rows": (
            segment_rows.reduce_segment_rows,
            tuning.SEGMENT_ROWS,
            ring,
            ItemTypes(True),
            int32,
            False,
            Weighting.NOTHING,
        ),
    }


def all_kernels():
    sums, counts = bound(rings.PlusTimes(), np.float32), bound(None, np.int32)
    matrix = ItemTypes(False, int32, (float32,), Fault.COLUMNS)
    return ring_kernels(sums) | {
        "scale": (elementwise.scale_items, tuning.SCALE, sums, (None,)),
        "fill": (elementwise.fill_with_zero, tuning.SMALL, sums),
        "pack": (elementwise.pack_items, tuning.SMALL, float32),
        "differences": (elementwise.subtract_neighbours, tuning.SMALL),
        "validate": (faults.validate, tuning.SMALL, Fault.OFFSETS, int64),
        "spmv": (segments.reduce_segments, tuning.GATHERED_SEGMENTS, sums, matrix, int32, False),
        "spmv-rows": (
            segment_rows.reduce_segment_rows,
            tuning.SEGMENT_ROWS,
            sums,
            matrix,
            int32,
            False,
            Weighting.EDGE,
        ),
        "atomics": (atomics.add_pieces, tuning.ATOMICS, sums, int32),
        "cached-atomics": (atomics.add_pieces_through_cache, tuning.CACHED_ATOMICS, sums, int64),
        "count-digits": (radix_sort.count_digits, tuning.SORT, int64),
        "move-first": (radix_sort.move_keys, tuning.SORT, int32, counts),
        "move": (radix_sort.move_keys, tuning.SORT, None, counts),
        "offsets": (radix_sort.find_offsets, tuning.SMALL),
    }
