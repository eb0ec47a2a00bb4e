"""`scan` and `segmented_scan` in one pass: warps scan, then the block, and a look-back supplies the rest."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from ..._arrays.array import Array, Arrays
from ..._coop import block as blocks
from ..._coop import ptx, warp
from ..._coop.block import Block
from ..._coop.monoids import Monoid, Segmented
from ..._coop.ptx import WARP
from ..._coop.warp import Runs
from ..._dtypes import DType, bool_, int32, int64
from ..._operands import Seed, SeedTypes, Shape, addresses, read_seed
from ..._ring import BoundRing
from ..._stage import Int, State, Value, Var, ceil_div, choose, clamp, loop, minimum, when, where
from ..._stage.function import Arguments
from .. import tuning
from ..grid.boundaries import Boundaries
from ..grid.mailbox import LookBack
from ..grid.memory import Fields, all_aligned, load_runs, store_runs
from ..grid.tiles import (
    Strip,
    block_index,
    columns_of,
    count_up_to,
    lanes_for,
    lift_or_zero,
    padding,
    row_lane,
    runs_of,
    thread_index,
)
from ..runtime.kernel import Kernel
from ..runtime.queue import Queue
from ..tuning import Tuning
from .reduce import is_one_thread_each


class Options(NamedTuple):
    seed: SeedTypes
    exclusive: bool
    reverse: bool
    offsets: DType | None  # segments come from an array of this type
    has_rows: bool  # or else they are the rows of a matrix, laid end to end

    @property
    def is_segmented(self) -> bool:
        return self.has_rows or self.offsets is not None


def _scan_tile(
    inner: Monoid,
    runs: Runs,
    heads: list[list[Value]] | None,
    seed: State,
    block: Block,
    look_back: LookBack,
    sequence: Int,
    tile: Value,
    options: Options,
) -> Runs:
    """Runs are given and returned in memory order. `heads` marks the items that a scan starts afresh at."""
    monoid = inner if heads is None else Segmented(inner)
    if heads is not None:
        runs = [[(head, *state) for head, state in zip(*pair)] for pair in zip(heads, runs)]
    order = -1 if options.reverse else 1
    scanned, total = warp.scan(monoid, [run[::order] for run in runs], block.team, options.exclusive)
    before, total = blocks.scan_warps(monoid, total, block)
    with when(block.warp == block.warps - 1):
        look_back.publish(block, sequence, tile, total)
    prefix = monoid.add(look_back.prefix(block, sequence, tile), before)
    scanned = [
        run[::order] for run in blocks.prepend(monoid, monoid.add(seed, prefix) if heads is None else prefix, scanned)
    ]
    if heads is None:
        return scanned
    return [
        [where(head, inner.zero(), state[1:]) if options.exclusive else state[1:] for head, state in zip(*pair)]
        for pair in zip(heads, scanned)
    ]


def _geometry(tune: Tuning, ring: BoundRing, options: Options) -> tuple[int, int]:
    return runs_of(tune, ring.inputs + ring.outputs, max(ring.words, ring.input_words) + options.is_segmented)


def _read_operands(
    arguments: Arguments, ring: BoundRing, options: Options
) -> tuple[Fields, Fields, Callable[[Int], State], Boundaries | None]:
    """The words that `scan` gives both kernels first."""
    x, out = arguments.arrays(ring.inputs), arguments.arrays(ring.outputs)
    initial = read_seed(arguments, ring, options.seed)
    return x, out, initial, Boundaries(arguments, options.offsets) if options.offsets else None


def _rows_and_positions(start: Value, run: int, length: Value) -> list[tuple[Value, Value]]:
    places = [(start // length, start % length)]
    for _ in range(run - 1):
        row, position = places[-1]
        wraps = position + 1 == length
        places.append((row + wraps.to(int64), where(wraps, 0, position + 1)))
    return places


@Kernel
def scan_items(arguments: Arguments, tune: Tuning, ring: BoundRing, options: Options) -> None:
    """Along the last axis."""
    x, out, initial, boundaries = _read_operands(arguments, ring, options)
    rows, length = arguments.integers(2)
    look_back = LookBack(arguments, Segmented(ring) if options.is_segmented else ring, tune.radix_bits)
    block = Block.of(tune.threads)
    tile = block_index()
    run, runs = _geometry(tune, ring, options)
    size, items = tune.threads * run * runs, rows * length if options.has_rows else length

    # A reverse scan mirrors whole tiles, so that its runs stay aligned; its first tile is the ragged one.
    first = (look_back.tiles - 1 - tile if options.reverse else tile).to(int64) * size
    offsets = [((block.warp * runs + k) * WARP + block.team.lane) * run for k in range(runs)]
    if options.reverse:
        offsets = [size - run - offset for offset in offsets]
    count = count_up_to(items - first, size)
    starts = [first + each for each in offsets]
    counts = [count - each for each in offsets]
    is_whole = count & (run - 1) == 0
    loaded = load_runs(x, starts, counts, run, all_aligned(x, run) & is_whole, padding(ring))
    if tune.prefetch:
        ahead = first + (-tune.prefetch if options.reverse else tune.prefetch) * size
        with when(block.thread == 0):
            for array in x:
                array.prefetch(clamp(ahead, 0, items), clamp(ahead + size, 0, items))

    heads, positions = None, [[start + k for k in range(run)] for start in starts]
    if options.has_rows:
        places = [_rows_and_positions(start, run, length) for start in starts]
        positions = [[position for _, position in each] for each in places]
        heads = [[position == (length - 1 if options.reverse else 0) for position in each] for each in positions]
    elif boundaries:
        marks = boundaries.mark(block, first + int(options.reverse), size, size)
        heads = [[marks.load(offset + k) for k in range(run)] for offset in offsets]
    states = [
        [lift_or_zero(ring, item, position, left > k) for k, (item, position) in enumerate(zip(*pair))]
        for left, *pair in zip(counts, loaded, positions)
    ]

    scanned = _scan_tile(ring, states, heads, initial(0), block, look_back, 0, tile, options)
    if options.has_rows:
        scanned = [
            [ring.add(initial(minimum(row, rows - 1)), state) for (row, _), state in zip(*pair)]
            for pair in zip(places, scanned)
        ]
    finished = [[ring.finish(state) for state in each] for each in scanned]
    store_runs(out, starts, counts, finished, all_aligned(out, run) & is_whole)


@Kernel
def scan_columns(arguments: Arguments, tune: Tuning, ring: BoundRing, options: Options) -> None:
    """Along any other axis. A tile is a strip of `lanes` threads' columns; with no lanes, a thread walks alone."""
    x, out, initial, boundaries = _read_operands(arguments, ring, options)
    outer, length, inner = arguments.integers(3)
    lanes, strips = arguments.integers(2, int32)
    monoid, held, most_lanes = columns_of(tune, ring)
    look_back = LookBack(arguments, Segmented(monoid) if boundaries else monoid, tune.radix_bits)

    def load(strip: Strip, matrix: Value, rows: list[Value]) -> list[State]:
        wanted = [(row >= 0) & (row < length) for row in rows]
        items = strip.load(x, [matrix * length + row for row in rows], wanted)
        return list(map(strip.lift, items, rows, wanted))

    def store(strip: Strip, matrix: Value, rows: list[Value], states: list[State]) -> None:
        wanted = [(row >= 0) & (row < length) for row in rows]
        strip.store(out, [matrix * length + row for row in rows], wanted, states)

    def by_blocks() -> None:
        block = Block.of(tune.threads, columns=lanes, most_columns=most_lanes)
        # All sequences advance together, so the tile before this one has usually posted long ago.
        sequences = outer.to(int32) * strips
        tile, sequence = block_index() // sequences, block_index() % sequences
        matrix = (sequence // strips).to(int64)
        strip = Strip(ring, monoid, inner, block.slot(sequence % strips))
        size, offset = tune.threads // lanes * held, row_lane(block) * held
        first = length - (tile + 1).to(int64) * size if options.reverse else tile.to(int64) * size
        if options.reverse:
            offset = size - held - offset
        rows = [first + offset + k for k in range(held)]
        states, heads = load(strip, matrix, rows), None
        if boundaries:
            marks = boundaries.mark(block, first + int(options.reverse), size, tune.threads * held)
            heads = [[marks.load(offset + k) for k in range(held)]]
        scanned = _scan_tile(
            monoid, [states], heads, strip.seed(initial, matrix), block, look_back, sequence, tile, options
        )
        top = ptx.computed_here(rows[0])  # cheaper than keeping every row's address in registers
        store(strip, matrix, [top + k for k in range(held)], scanned[0])

    def by_threads() -> None:
        matrix = thread_index(tune) // strips
        strip = Strip(ring, monoid, inner, thread_index(tune) % strips)
        with when(matrix < outer):
            running, batch = Var(strip.seed(initial, matrix)), max(1, held // 2)
            for start in loop(0, length, batch):
                rows = [length - 1 - start - k if options.reverse else start + k for k in range(batch)]
                totals = [running.value]
                for state in load(strip, matrix, rows):
                    totals.append(monoid.add(totals[-1], state))
                running.value = totals[-1]
                store(strip, matrix, rows, totals[:-1] if options.exclusive else totals[1:])

    choose(not boundaries and lanes == 0, by_threads, by_blocks)


def scan(
    queue: Queue,
    ring: BoundRing,
    x: Arrays,
    out: Arrays,
    shape: Shape,
    seed: Seed,
    exclusive: bool,
    reverse: bool,
    offsets: Array | None = None,
) -> None:
    options = Options(
        seed.types, exclusive, reverse, offsets.dtype if offsets else None, shape.inner == 1 and shape.outer > 1
    )
    words, flag = [*addresses(x), *addresses(out), *seed.words], (bool_,) * options.is_segmented
    if offsets is not None:
        words += [offsets.address, offsets.shape[0]]
    if shape.inner == 1:
        tune = tuning.SCAN
        function = scan_items(queue.device, tune, ring, options)
        run, runs = _geometry(tune, ring, options)
        tiles = ceil_div(shape.outer * shape.length, tune.threads * run * runs)
        look_back = queue.look_back(flag + ring.dtypes, tune.radix_bits, tiles)
        return queue.launch(function, tiles, [*words, shape.outer, shape.length, *look_back])

    tune = tuning.SCAN_COLUMNS
    function = scan_columns(queue.device, tune, ring, options)
    monoid, held, most_lanes = columns_of(tune, ring)
    if offsets is None and is_one_thread_each(shape, monoid.count):
        lanes, strips, tiles = 0, ceil_div(shape.inner, monoid.count), 1
        count = ceil_div(shape.outer * strips, tune.threads)
    else:
        lanes, strips = lanes_for(shape.inner, monoid.count, most_lanes)
        tiles = ceil_div(shape.length, tune.threads // lanes * held)
        count = shape.outer * strips * tiles
    look_back = queue.look_back(flag + monoid.dtypes, tune.radix_bits, tiles, shape.outer * strips * lanes)
    queue.launch(function, count, [*words, *shape, lanes, strips, *look_back])
