"""How a tile of items is dealt out to threads, given how large the ring's items and states are."""

from __future__ import annotations

from ..._compiler.cache import remembered
from ..._coop import ptx
from ..._coop.block import Block
from ..._coop.monoids import Columns
from ..._dtypes import DTypes, int32, int64
from ..._ring import StagedRing
from ..._stage import Int, Value, ceil_div, clamp
from .. import tuning
from ..tuning import Tuning

_MOST_SHARED_ROW_WORDS = 256


def power_of_two_above(number: int) -> int:
    return 1 << (max(number, 1) - 1).bit_length()


def power_of_two_below(number: int) -> int:
    return 1 << max(number, 1).bit_length() - 1


def block_index() -> Value:
    return ptx.special("ctaid.x")


def thread_index(tune: Tuning) -> Value:
    """Across the whole grid."""
    return block_index().to(int64) * tune.threads + ptx.special("tid.x")


def count_up_to(count: Value, most: Int) -> Value:
    """A 64-bit count of remaining items, cut to what matters within a tile."""
    return clamp(count, 0, most).to(int32)


@remembered
def runs_of(tune: Tuning, dtypes: DTypes, words: int) -> tuple[int, int]:
    """How many consecutive items make a thread's run, and how many runs it holds, if each takes `words` registers."""
    items = max(1, tune.registers // words)
    run = min(max(1, tune.run_bytes // max(dtype.size for dtype in dtypes)), power_of_two_below(items))
    return run, items // run


def scanned_words(ring: StagedRing) -> int:
    """The registers that a scan fills for each item."""
    return ring.input_words if ring.revisits else max(ring.words, ring.input_words)


@remembered
def columns_of(tune: Tuning, ring: StagedRing) -> tuple[Columns, int, int]:
    """A thread's columns, how many rows of them it holds, and the most lanes that share a row."""
    vector = max(1, tune.run_bytes // max(dtype.size for dtype in ring.inputs))
    words = scanned_words(ring) if ring.revisits else ring.words
    vector = min(vector, power_of_two_below(tune.vector // ring.words))
    lanes = min(tune.columns, power_of_two_below(_MOST_SHARED_ROW_WORDS // (vector * ring.words)))
    held = max(1, tune.registers // (vector * words))
    return Columns(ring, vector), min(ptx.WARP, power_of_two_below(held)) if tune.spreads else held, lanes


def lanes_for(columns: int, vector: int, most: int) -> tuple[int, int]:
    """The lanes that share a row of `columns`, and how many such strips cover it."""
    vectors = ceil_div(columns, vector)
    lanes = min(most, power_of_two_above(vectors))
    return lanes, ceil_div(vectors, lanes)


def row_lane(block: Block) -> Value:
    """This thread's number among those of the block that hold the same columns."""
    return block.thread >> ptx.lowest_bit(block.team.columns)


def is_one_thread_each(matrices: int, length: int, columns: int, vector: int) -> bool:
    """Whether columns are so many, or so short, that threads need not share them."""
    return length <= tuning.SHORT_COLUMN_ITEMS or matrices * columns >= tuning.ENOUGH_THREADS * vector
