"""A tile of a matrix in shared memory, from which each thread takes a chunk: consecutive rows of one column.

A chunk's length is odd. The threads of a warp then reach different banks, however far from their chunks they read.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

from ..._compiler.cache import remembered
from ..._coop import ptx
from ..._coop.ptx import WARP
from ..._dtypes import DTypes, int32, int64, uint32
from ..._operands.derived import words_of
from ..._operands.sink import Sink
from ..._operands.source import Source
from ..._operands.walks import Divisor
from ..._ring import StagedRing
from ..._stage import Int, Memory, State, Value, ceil_div, from_words, minimum, to_words, when, where
from ..._stage.records import Fixed, Int32, Int64
from ..tuning import Tuning
from .tiles import block_index, count_up_to, power_of_two_above

_SHARED_WORDS = 12 << 10
_THREADS_PER_LANE = 4  # at least, in a block. A tile has a spare word for each lane.
_SHORTEST_CHUNK, _SHORTEST_GOOD_CHUNK = 3, 7


class SharedWords:
    """An array of states in shared memory, with a plane for each of their words."""

    def __init__(self, dtypes: DTypes, count: int, overflow: Any = None) -> None:
        """`overflow` is global memory with room for such an array for each block, which then stands in."""
        self._dtypes, self._count, size = dtypes, count, words_of(dtypes) * count
        if overflow is None:
            self._words = ptx.shared(uint32, size)
        else:
            self._words = Memory.at(overflow.at(block_index().to(int64) * size), uint32)

    def load(self, index: Value, skip: int = 0) -> State:
        own = self._words.offset(index)
        return from_words([own.load(k * self._count + skip) for k in range(words_of(self._dtypes))], self._dtypes)

    def store(self, index: Value, state: State, skip: int = 0) -> None:
        for k, word in enumerate(to_words(state)):
            self._words.offset(index).store(k * self._count + skip, word)


@remembered
def fitted(tune: Tuning, ring: StagedRing) -> Tuning:
    """The same with `registers` as the length of a chunk, and so few threads that a tile of states fits.

    There is room left for two more states for each thread, even if they have a flag.
    """
    threads = tune.threads
    while True:
        left = _SHARED_WORDS - 2 * threads * (ring.words + 1) - most_lanes(threads) * ring.words
        chunk = (min(tune.registers, left // (threads * ring.words)) - 1) | 1
        if chunk >= min(tune.registers, _SHORTEST_GOOD_CHUNK) or threads == WARP:
            return tune._replace(threads=threads, registers=max(chunk, _SHORTEST_CHUNK))
        threads //= 2


def tile_states(tune: Tuning) -> int:
    return tune.threads * tune.registers + most_lanes(tune.threads)


def fits_shared_memory(tune: Tuning, ring: StagedRing) -> bool:
    """Only the very largest states do not."""
    return tile_states(tune) * ring.words + 2 * tune.threads * (ring.words + 1) <= _SHARED_WORDS


def most_lanes(threads: int) -> int:
    return threads // _THREADS_PER_LANE


class Tiling(NamedTuple):
    """A tile has `lanes` columns, of `height` chunks each. A matrix with one column has no coordinate for it."""

    rows: Int64
    columns: Int64
    strips: Any  # how many tiles lie side by side, as a `Divisor`
    lanes: Int32
    height: Int32
    pitch: Int32  # from one column to the next in shared memory
    reads_down: bool = False  # whether a column's items are neighbours in memory
    writes_down: bool = False
    overflow: Any = None  # for the `SharedWords` of each tile

    @classmethod
    def of(cls, tune: Tuning, rows: int, columns: int, widest: int, reads_down: bool, writes_down: bool) -> Tiling:
        if columns == 1:
            return cls(rows, None, None, Fixed(1), Fixed(tune.threads), Fixed(0))
        strips = ceil_div(columns, widest)
        lanes = ceil_div(columns, strips)
        height = tune.threads // lanes
        # The chunks that a warp has in one column take consecutive banks, and the next column starts after them.
        banks = max(1, WARP // power_of_two_above(lanes))
        pitch = (ceil_div(height * tune.registers, banks) | 1) * banks
        if pitch * lanes > tile_states(tune):
            pitch = height * tune.registers
        return cls(rows, columns, Divisor.of(strips, 2**31 - 1), lanes, height, pitch, reads_down, writes_down)

    def blocks(self, step: int) -> int:
        """If each tile starts `step` rows below the one above it."""
        return ceil_div(self.rows, step) * (ceil_div(self.columns, self.lanes) if self.columns else 1)


class ChunkTile:
    """One block's tile. This thread has chunk `rank` of column `lane`, unless it is one of a few that are left over."""

    def __init__(self, tune: Tuning, tiling: Tiling, ring: StagedRing) -> None:
        self._tiling, self.chunk, self.thread = tiling, tune.registers, ptx.special("tid.x")
        self._states = SharedWords(ring.dtypes, tile_states(tune), tiling.overflow)
        self.is_used, self._left = True, 0
        self.number = ptx.special("ctaid.x")  # from the top of the matrix
        if tiling.columns is not None:
            self.number, strip = tiling.strips.divmod(self.number)
            self.is_used, self._left = self.thread < tiling.lanes * tiling.height, strip * tiling.lanes
        self.rank, self.lane = self._spot(is_down=False)
        self._start = self.lane * tiling.pitch + self.rank * self.chunk

    def _spot(self, is_down: bool) -> tuple[Value, Int]:
        """This thread's row and column, if the threads cover the first `height` rows."""
        lanes, height = self._tiling.lanes, self._tiling.height
        if self._tiling.columns is None:
            return self.thread, 0
        number = minimum(self.thread, lanes * height - 1)
        return (number % height, number // height) if is_down else (number // lanes, number % lanes)

    def has_column(self, lane: Int) -> Any:
        return self._tiling.columns is None or self.is_used & (self._left + lane < self._tiling.columns)

    def place(self, row: Int, lane: Int) -> tuple[Int, ...]:
        return (row,) if self._tiling.columns is None else (row, self._left + lane)

    def _sweep(self, top: Value, first: Int, is_down: bool) -> tuple[Value, Int, list[Any], list[Value]]:
        """This thread's share of the tile in the order of memory, from the tile's row `first` on.

        It is a row and a lane, the places from there, and whether the matrix has each of them.
        """
        (rank, lane), height = self._spot(is_down), self._tiling.height
        size, row = height * self.chunk, top + rank
        high = where(self.has_column(lane), count_up_to(self._tiling.rows - row, size), 0)
        low = minimum(count_up_to(where(top + first > 0, top + first, 0) - row, size), high)
        steps = [k * height for k in range(self.chunk)]
        places = [(each,) if self._tiling.columns is None else (each, 0) for each in steps]
        return rank, lane, places, [(each - low).to(uint32) < (high - low).to(uint32) for each in steps]

    def fetch(self, source: Source, top: Value) -> list[Any]:
        """Starts to load the tile from row `top`, which may be negative. `fill` takes the result."""
        rank, lane, places, exist = self._sweep(top, 0, self._tiling.reads_down)
        fields = [field.moved(self.place(top + rank, lane)) for field in source.direct]
        return [
            (tuple(field.load_run(place, 1, on, fill)[0] for field, fill in zip_longest(fields, source.padding)), on)
            for place, on in zip(places, exist)
        ]

    def fill(self, source: Source, top: Value, fetched: Sequence[Any], position_of: Any) -> None:
        """Rows that the matrix lacks get `zero`. No thread may still be reading an earlier tile."""
        (rank, lane), height = self._spot(self._tiling.reads_down), self._tiling.height
        with when(self.is_used):
            for k, (item, exists) in enumerate(fetched):
                state = source.state(item, position_of(top + rank + k * height), exists)
                self._states.store(lane * self._tiling.pitch + rank + k * height, state)
        ptx.barrier()

    def state(self, rows_down: Int, skip: int = 0) -> State:
        """That of the row which is `rows_down + skip` below the top of this thread's chunk."""
        return self._states.load(self._start + rows_down, skip)

    def replace(self, states: Sequence[State]) -> None:
        """Writes this thread's chunk. Call it only where `is_used`: a spare thread shares the last one's."""
        for k, state in enumerate(states):
            self._states.store(self._start, state, k)

    def store(self, sink: Sink, top: Value, first: Int) -> None:
        """Finishes and stores the tile from its row `first` on, once all threads have written their chunks."""
        ptx.barrier()
        rank, lane, places, exist = self._sweep(top, first, self._tiling.writes_down)
        states = [self._states.load(lane * self._tiling.pitch + rank + place[0]) for place in places]
        results = sink.finished([[state] for state in states], [on.to(int32) for on in exist])
        fields = [field.moved(self.place(top + rank, lane)) for field in sink.out]
        for place, on, (values,) in zip(places, exist, results):
            for field, value in zip(fields, values, strict=True):
                field.store(place, value, on)
