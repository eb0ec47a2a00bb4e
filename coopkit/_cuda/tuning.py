"""The kernels' shapes, from sweeps of `python tools/tune.py` on an H200, and the sizes at which strategies change."""

from __future__ import annotations

from typing import NamedTuple


class Tuning(NamedTuple):
    threads: int
    registers: int = 16  # how many a thread fills with items at once
    run_bytes: int = 16  # of each array, how many consecutive bytes a thread takes
    resident: int = 1  # blocks that must fit on a multiprocessor, which caps the registers
    waves: int = 1  # blocks launched, as a multiple of those that run at once
    prefetch: int = 0  # how many tiles ahead to fetch into L2
    radix_bits: int = 5  # of the look-back's tree
    columns: int = 32  # the most lanes that share a row


SMALL = Tuning(threads=256)
REDUCE = Tuning(threads=256, registers=32, resident=4)
REDUCE_IN_ORDER = Tuning(threads=256, registers=32, run_bytes=32, resident=3)
REDUCE_COLUMNS = Tuning(threads=256, registers=32)
SCAN = Tuning(threads=256, registers=48, resident=3, prefetch=192)
SCAN_COLUMNS = Tuning(threads=256, registers=64, resident=2, radix_bits=3, columns=4)
SCALE = Tuning(threads=256, registers=4)
SEGMENTS = Tuning(threads=256, resident=4)
GATHERED_SEGMENTS = Tuning(threads=256, registers=8, resident=4)
SEGMENT_ROWS = Tuning(threads=256, registers=24, resident=4, waves=2, radix_bits=4)
SORT = Tuning(threads=512, resident=2)
ATOMICS = Tuning(threads=128)
CACHED_ATOMICS = Tuning(threads=512, resident=3, waves=2)

# Up to this many bytes, a reduction gains from not pushing other data out of the cache; beyond, it loses.
STREAMED_BYTES = 256 << 20
# Up to this many bytes of input, atomics beat grouping even when many items collide.
ATOMICS_BYTES = 16 << 20
# Rows up to this size cost less to add atomically than to sort.
NARROW_ROW_BYTES = 32
# From this many items on, a block gathers its own repeats of a destination in shared memory first.
CACHED_ATOMICS_ITEMS = 1 << 17
