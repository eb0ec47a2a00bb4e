"""`rolling`, with a chunk for each thread. `_operands/windows.py` has the method.

A window that is small beside a tile takes one launch: each tile starts with a *halo* of rows that it only reads. For a
wider one, a first launch totals the chunks, those totals are rolled, and a last launch loads the far tile too.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from ..._coop import ptx
from ..._coop.monoids import fold
from ..._dtypes import int64, uint32
from ..._operands.fields import fields_of, load, store
from ..._operands.sink import Results, Sink
from ..._operands.source import Items, Source
from ..._operands.stored import Stored, stored_of
from ..._operands.views import Arrangement, View, arrange
from ..._operands.windows import arrange_lines, roll_chunks, scratch_states
from ..._stage import Int, State, Value, Var, ceil_div, doubling, loop, maximum, when, where
from ..._stage.records import Int32, Int64
from .. import tuning
from ..grid.chunks import ChunkTile, SharedWords, Tiling, fits_shared_memory, fitted, most_lanes, tile_states
from ..grid.heads import EvenHeads, every, head_bits
from ..runtime.kernel import Kernel
from ..runtime.queue import Queue
from ..tuning import Tuning
from .mark_heads import marked_heads


class Lines(NamedTuple):
    source: Source  # by row and column, with the lines end to end
    ring: Stored
    heads: Any  # unless each column is one line
    tiling: Tiling
    window: Int64
    loose: Int32  # how many items of a middle come before its whole chunks


class _Chunk:
    """This thread's chunk of a tile that starts at row `top`."""

    def __init__(self, tile: ChunkTile, lines: Lines, top: Value) -> None:
        self._tile, self._lines, self._top, self._ring = tile, lines, top, lines.ring
        self._fetched = tile.fetch(lines.source, top)

    def _position_of(self, row: Value) -> Value:
        heads = self._lines.heads
        return heads.length.divmod(row)[1] if isinstance(heads, EvenHeads) else row

    def share(self) -> None:
        self._tile.fill(self._lines.source, self._top, self._fetched, self._position_of)

    def rows_from(self, first: Int) -> Callable[[Int], State]:
        """Reads up to a chunk's length of states, from `first` rows below the top of this one."""
        tile, heads, rows = self._tile, self._lines.heads, self._lines.tiling.rows
        bits = heads and head_bits(heads, self._top + (tile.rank * tile.chunk + first), rows)

        def state(k: Int) -> State:
            own = tile.state(first, k) if isinstance(k, int) else tile.state(first + k)
            return (bits >> k & 1 != 0, *own) if heads else own

        return state

    def loose_total(self, first: Int) -> State:
        total, state = Var(self._ring.zero()), self.rows_from(first)
        for k in loop(0, self._lines.loose):
            total.value = self._ring.add(total.value, state(k))
        return total.value

    def prefixes(self, cuts: Value | None = None) -> list[State]:
        """A window shorter than a chunk cuts it into smaller ones, and `cuts` has a bit for the top of each."""
        state = self.rows_from(0)
        totals = [state(0)]
        for k in range(1, self._tile.chunk):
            own = state(k)
            totals.append(where(cuts is not None and cuts & 1 << k != 0, own, self._ring.add(totals[-1], own)))
        return totals

    def windows(self, far: Int, middle: State, prefixes: list[State], cuts: Value | None = None) -> list[State]:
        """The far chunk starts `far` rows below this one."""
        ring, state, suffix, totals = self._ring, self.rows_from(far), middle, []
        for k in reversed(range(self._tile.chunk)):
            totals.append(ring.add(suffix, prefixes[k])[bool(self._lines.heads) :])
            if k:
                suffix = where(cuts is not None and cuts & 1 << k != 0, ring.zero(), ring.add(state(k), suffix))
        return totals[::-1]


class Near(NamedTuple):
    lines: Lines
    sink: Sink
    halo: Int32
    whole: Int32  # chunks in a middle
    cuts: Int32  # None unless the window is shorter than a chunk


def _chunks_before(tune: Tuning, tile: ChunkTile, lines: Lines, total: State, count: Value) -> State:
    """The total of the `count` chunks above this thread's. Each round doubles how many a thread has added up."""
    ring, shared = lines.ring, SharedWords(lines.ring.dtypes, 2 * tune.threads)
    found, own, passed, side = Var(ring.zero()), Var(total), Var(1), Var(0)

    def above(chunks: Value) -> State:
        return shared.load(side.value + maximum(tile.thread - chunks * lines.tiling.lanes, 0))

    for span in doubling(1, count + 1):
        shared.store(side.value + tile.thread, own.value)
        ptx.barrier()
        with when(count & span != 0):
            found.value = ring.add(above(passed.value), found.value)
            passed.value += span
        own.value = ring.add(above(span), own.value)
        side.value ^= tune.threads
    return found.value


@Kernel
def roll_near(tune: Tuning, arguments: Near) -> None:
    lines, sink, halo, whole, cuts = arguments
    tile, window = ChunkTile(tune, lines.tiling, lines.source.ring), lines.window.to(halo.dtype)
    top = tile.number.to(int64) * (lines.tiling.height * tile.chunk - halo) - halo
    own = _Chunk(tile, lines, top)
    own.share()
    prefixes = own.prefixes(cuts)
    before = _chunks_before(tune, tile, lines, prefixes[-1], whole) if cuts is None else None
    totals = [Var(each[bool(lines.heads) :]) for each in prefixes]
    with when(tile.rank * tile.chunk >= window):
        middle = own.loose_total(tile.chunk - window)
        middle = lines.ring.add(middle, before) if before else middle
        for total, each in zip(totals, own.windows(-window, middle, prefixes, cuts)):
            total.value = each
    ptx.barrier()
    with when(tile.is_used):
        tile.replace([each.value for each in totals])
    tile.store(sink, top, halo)


class Chunks(NamedTuple):
    lines: Lines
    totals: Any  # by chunk and column: of each chunk, or for `roll_far` of `whole` chunks up to it
    tails: Any  # likewise, of each chunk's last `loose` items
    count: Int64
    sink: Any = None
    whole: Int64 = None


@Kernel
def total_chunks(tune: Tuning, arguments: Chunks) -> None:
    lines, tile = arguments.lines, ChunkTile(tune, arguments.lines.tiling, arguments.lines.source.ring)
    first = tile.number.to(int64) * lines.tiling.height
    own, place = _Chunk(tile, lines, first * tile.chunk), tile.place(first + tile.rank, tile.lane)
    own.share()
    with when((place[0] < arguments.count) & tile.has_column(tile.lane)):
        store(arguments.totals, place, fold(lines.ring, list(map(own.rows_from(0), range(tile.chunk)))))
        store(arguments.tails, place, own.loose_total(tile.chunk - lines.loose))


@Kernel
def roll_far(tune: Tuning, arguments: Chunks) -> None:
    lines, totals, tails, count, sink, whole = arguments
    ring, tile = lines.ring, ChunkTile(tune, lines.tiling, lines.source.ring)
    first = tile.number.to(int64) * lines.tiling.height
    top, number = first * tile.chunk, first + tile.rank
    own, far = _Chunk(tile, lines, top), _Chunk(tile, lines, top - lines.window)

    def stored(fields: Any, back: Int) -> State:
        exists = (number >= back) & (number < count) & tile.has_column(tile.lane)
        return where(exists, load(fields, tile.place(number - back, tile.lane), exists), ring.zero())

    tail, before = stored(tails, whole + 1), stored(totals, 1)
    own.share()
    prefixes = own.prefixes()
    ptx.barrier()
    far.share()
    with when(tile.is_used):
        tile.replace(far.windows(0, ring.add(tail, before), prefixes))
    tile.store(sink, top, 0)


def _halo(tune: Tuning, tiling: Tiling, window: int) -> int:
    """Whole chunks. With one column it keeps each tile on a line of the cache."""
    rows = ceil_div(window, tune.registers) * tune.registers
    return rows if tiling.columns else ceil_div(rows, ptx.WARP) * ptx.WARP


def _tiling(tune: Tuning, rows: int, columns: int, window: int, *are_down: bool) -> tuple[Tiling, bool]:
    """Also whether a halo will do. Narrower tiles are taller, and so lose less to it, but suit the memory less."""
    chunks = ceil_div(rows, tune.registers) + ceil_div(window, tune.registers)
    widest = 1 if all(are_down) else tuning.TURNED_LANES if any(are_down) else tune.columns
    widest = min(max(widest, tune.threads // chunks), most_lanes(tune.threads))
    lanes = widest
    while True:
        tiling = Tiling.of(tune, rows, columns, lanes, *are_down)
        halo, size = _halo(tune, tiling, window), tiling.height * tune.registers
        if halo * tuning.ROWS_PER_HALO <= size or halo + rows <= size:
            return tiling, True
        if lanes <= tuning.FEWEST_LANES:
            return (tiling, True) if 2 * halo <= size else (Tiling.of(tune, rows, columns, widest, *are_down), False)
        lanes = max(lanes // 2, tuning.FEWEST_LANES)


def rolling(queue: Queue, items: Items, results: Results, axis: int, window: int, offsets: View | None = None) -> None:
    axes, shape = arrange_lines(items, results, axis, offsets is not None), items.x[0].shape
    if shape[axis] <= tuning.FEW_ROWS and not offsets:  # a tile would be nearly empty
        axes = Arrangement(axes.outer + axes.inner, axes.along, ())
    count, length, columns = axes.sizes(shape)
    rows = count * length
    groups = (axes.outer + axes.along, axes.inner)[: 2 if columns > 1 else 1]
    heads = marked_heads(queue, offsets, rows) if offsets else EvenHeads.of(length, rows) if count > 1 else None
    are_down = [not arrange(each, axes.along).inner for each in (items.x, results.out)]
    for own in (tuning.ROLLING, tuning.ROLLING_FAR):
        tiling, is_near = _tiling(tune := fitted(own, items.ring), rows, columns, window, *are_down)
        if is_near:
            break
    chunk = tune.registers
    halo = _halo(tune, tiling, window) if is_near else 0
    blocks = tiling.blocks(tiling.height * chunk - halo)
    if not fits_shared_memory(tune, items.ring):
        tiling = tiling._replace(overflow=queue.scratch(uint32, (blocks, tile_states(tune), items.ring.words)).data)
    # The last part of a chunk that a short window cuts may be shorter still, and then has a middle.
    loose = window % chunk if window >= chunk else window - 1 - (chunk - 1) % window
    ring, sink = stored_of(items.ring, heads is not None), results.sink(queue, *groups)
    lines, whole = Lines(items.direct(*groups), ring, heads, tiling, window, loose), window // chunk - 1
    if is_near:
        arguments = Near(lines, sink, halo, whole, every(window) if window < chunk else None)
        return queue.launch(roll_near, tune, blocks, arguments)
    count, by_chunk = ceil_div(rows, chunk), ((0,), (1,))[: len(groups)]
    totals, tails = (scratch_states(queue, ring, (count, columns)) for _ in range(2))
    chunks = Chunks(lines, fields_of(totals, *by_chunk), fields_of(tails, *by_chunk), count)
    queue.launch(total_chunks, tune, blocks, chunks)
    rolled = fields_of(roll_chunks(queue, ring, totals, whole), *by_chunk)
    queue.launch(roll_far, tune, blocks, chunks._replace(totals=rolled, sink=sink, whole=whole))
