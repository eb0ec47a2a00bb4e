"""Kernels whose threads need nothing from each other's results."""

from __future__ import annotations

import itertools
import math
from typing import Any, NamedTuple

from ..._compiler.cache import remembered
from ..._coop import ptx
from ..._coop.load_store import VECTOR_BYTES, store_runs
from ..._coop.ptx import WARP
from ..._dtypes import int64
from ..._operands.fields import all_allow, fields_of, load
from ..._operands.lookups import streaming
from ..._operands.sink import Results, Sink
from ..._operands.source import Items, Source
from ..._operands.views import INT32_LIMIT, Arrangement, Axes, View, Views, fastest_last
from ..._operands.walks import Divisor, merged_axes
from ..._ring import StagedRing
from ..._stage import ceil_div, when
from ..._stage.records import Int64, Pointer
from .. import tuning
from ..grid.patches import Patch, Sweep, Sweeps
from ..grid.strips import Strip
from ..grid.tiles import block_index, columns_of, count_up_to, runs_of, thread_index
from ..runtime.kernel import Kernel
from ..runtime.queue import Queue
from ..tuning import Tuning

_RUNS_TO_FILL = 4  # by each thread


@remembered
def _geometry(tune: Tuning, ring: StagedRing) -> tuple[int, int]:
    """Narrow items are packed several to a register."""
    packed = 4 // min(4, max(dtype.size for dtype in ring.inputs))
    return runs_of(tune._replace(registers=tune.registers * packed), ring.inputs + ring.outputs, ring.words)


def _tile_items(tune: Tuning, ring: StagedRing) -> int:
    return tune.threads * math.prod(_geometry(tune, ring))


class Scaling(NamedTuple):
    source: Source  # by row and item
    sink: Sink
    alpha: Any
    length: Int64
    tiles: Divisor | None  # of each row, unless all the items are one


@Kernel
def scale_items(tune: Tuning, arguments: Scaling) -> None:
    source, sink, alpha, length, tiles = arguments
    ring, factor = source.ring, load(alpha, 0)
    row, tile = tiles.divmod(block_index()) if tiles else (0, block_index())
    (run, runs), first = _geometry(tune, ring), tile.to(int64) * _tile_items(tune, ring)
    count = count_up_to(length - first, _tile_items(tune, ring))
    offsets = [(k * tune.threads + ptx.special("tid.x")) * run for k in range(runs)]
    starts, counts = [first + each for each in offsets], [count - each for each in offsets]
    is_whole = count & (run - 1) == 0
    states = [
        [source.mapped(factor, item, left > k) for k, item in enumerate(items)]
        for items, left in zip(source.row(row).load(starts, counts, run, is_whole), counts)
    ]
    sink.at(row).store_runs(starts, counts, states, is_whole)


class Transposing(NamedTuple):
    """The source's columns are contiguous, and the sink's rows."""

    source: Source  # by matrix, row and column
    sink: Sink
    alpha: Any
    sweeps: Sweeps
    matrices: Int64
    length: Int64
    columns: Int64
    # Warps take their patches down a band, then across the matrix, and then band by band. So the two halves of a sector
    # that lies between patches are written at about the same time, and it need not be read from memory first.
    down: Divisor
    across: Divisor
    bands: Divisor


@Kernel
def scale_patches(tune: Tuning, arguments: Transposing) -> None:
    source, sink, alpha, sweeps, matrices, length, columns, down, across, bands = arguments
    ring, factor = source.ring, load(alpha, 0)
    monoid, held, _ = columns_of(tune, ring)
    area = sweeps.exchange_area(tune.threads, held)
    rest, patch_number = down.divmod(thread_index(tune) >> 5)
    rest, warp = across.divmod(rest)
    matrix, band = bands.divmod(rest)
    top = (band * down.value + patch_number).to(int64) * held
    with when(matrix < matrices):
        strip = Strip.alone(
            tune, monoid, columns, warp * WARP + (ptx.special("tid.x") & (WARP - 1)), across.value * WARP
        )
        patch = Patch(strip, sweeps, area, WARP, held, top, length, may_start_above=False)
        patch.store(sink.at(matrix), patch.mapped(source, factor, patch.load(source.at(matrix).x)))


def _scale_across(queue: Queue, items: Items, results: Results, alpha: Any, axes: Arrangement) -> None:
    matrices, length, columns = axes.sizes(items.x[0].shape)
    is_short = length <= tuning.FEW_STREAMS
    tune, sweeps = (tuning.SCALE_FEW_ROWS, Sweeps()) if is_short else (tuning.SCALE_PATCHES, Sweeps(Sweep.DOWN))
    monoid, held, _ = columns_of(tune, items.ring)
    across, bands = ceil_div(columns, monoid.count * WARP), ceil_div(length, held * tuning.PATCHES_DOWN_A_BAND)
    bands = 1 if bands <= 2 else bands  # short columns are read whole
    down = ceil_div(length, held * bands)
    blocks = ceil_div(matrices * bands * across * down * WARP, tune.threads)
    divisors = [Divisor.of(each, blocks * tune.threads // WARP) for each in (down, across, bands)]
    source, sink = items.direct(*axes), results.sink(queue, *axes)
    queue.launch(
        scale_patches, tune, blocks, Transposing(source, sink, alpha, sweeps, matrices, length, columns, *divisors)
    )


def scale(queue: Queue, items: Items, results: Results, alpha: Views = ()) -> None:
    shape, factor = items.x[0].shape, fields_of(alpha, ())
    by_x, axes = fastest_last(items.x), fastest_last(results.out)
    if axes and not any(each.strides[axes[-1]] for each in items.x if type(each.data) is Pointer):
        by_x = axes  # a result's row repeats what is read
    columns: Axes = ()  # the result's fastest axes, until they hold too many items to read in turn
    for axis in itertools.takewhile(lambda axis: axis != by_x[-1], reversed(axes)):
        columns = (axis, *columns)
        if math.prod([shape[each] for each in columns]) <= tuning.FEW_STREAMS:
            continue
        split = max(map(by_x.index, columns))
        across = Arrangement(tuple([each for each in by_x[:split] if each not in columns]), by_x[split + 1 :], columns)
        if max(across.sizes(shape)[1:]) <= INT32_LIMIT // 2:
            return _scale_across(queue, items, results, factor, across)
    items = items if alpha else streaming(items, axes)
    # Where rows are long, and not one after the other in every field, a block finds its row once for all its items.
    by_rows = len(axes) > 1 and shape[axes[-1]] >= tuning.MAPPED_ROW_ITEMS and _has_gaps(items.x, axes)
    groups = (axes[:-1], axes[-1:]) if by_rows else ((), axes)
    rows, length = (math.prod([shape[axis] for axis in group]) for group in groups)
    source, sink = items.direct(*groups), results.sink(queue, *groups)
    run = _geometry(tuning.SCALE, items.ring)[0]
    # The cache joins single loads well, and single stores only if neighbouring threads make them.
    tune = tuning.SCALE if sink.out.has_vectors(run) else tuning.SCALE_SPREAD
    if by_rows:
        tune = tuning.SCALE_ROWS if tune is tuning.SCALE and not length % run else tuning.SCALE_ROWS_SPREAD
    tiles = ceil_div(length, _tile_items(tune, items.ring))
    divisor = Divisor.of(tiles, rows * tiles) if by_rows else None
    queue.launch(scale_items, tune, rows * tiles, Scaling(source, sink, factor, length, divisor))


def _has_gaps(x: Views, axes: Axes) -> bool:
    return any(len(merged_axes(each.shape, each.strides, axes[-2:])) > 1 for each in x)


class Filling(NamedTuple):
    sink: Sink
    items: Int64


@Kernel
def fill_with_zero(tune: Tuning, arguments: Filling) -> None:
    """The array may be wider than the ring's field."""
    sink, items = arguments
    run = VECTOR_BYTES // sink.out[0].dtype.size
    starts = [
        ((block_index().to(int64) * _RUNS_TO_FILL + k) * tune.threads + ptx.special("tid.x")) * run
        for k in range(_RUNS_TO_FILL)
    ]
    counts, zeros = [count_up_to(items - start, run) for start in starts], [[sink.ring.zero()] * run] * _RUNS_TO_FILL
    store_runs(sink.out, starts, counts, zeros, all_allow(sink.out, run) & (items & (run - 1) == 0))


def fill(queue: Queue, results: Results) -> None:
    (out,), tune = results.out, tuning.SMALL
    blocks = ceil_div(out.size * out.dtype.size, tune.threads * _RUNS_TO_FILL * VECTOR_BYTES)
    queue.launch(fill_with_zero, tune, blocks, Filling(results.sink(queue, fastest_last(results.out)), out.size))


class Narrowing(NamedTuple):
    totals: Any  # wider than the ring's fields
    sink: Sink
    items: Int64


@Kernel
def narrow_totals(tune: Tuning, arguments: Narrowing) -> None:
    (totals, sink, items), item = arguments, thread_index(tune)
    with when(item < items):
        sink.write(item, sink.ring.cast(load(totals, item)))


def narrow(queue: Queue, totals: View, results: Results) -> None:
    axes = tuple(range(len(totals.shape)))
    arguments = Narrowing(fields_of([totals], axes), results.sink(queue, axes), totals.size)
    queue.launch(narrow_totals, tuning.SMALL, ceil_div(totals.size, tuning.SMALL.threads), arguments)
