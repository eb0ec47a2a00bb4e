"""Groups edges by destination: a stable radix sort of just the bits that `size` has, ten or fewer a pass.

A pass counts each tile's digits, scans that table with the library's own scan, and moves each tile's keys to
their places. Masked edges are dropped in the first pass, and so are bad indices, which it reports.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from ..._coop.block import Block
from ..._dtypes import int32, int64, uint16
from ..._operands.faults import Fault
from ..._operands.fields import Field, field_of
from ..._operands.groups import to_starts
from ..._operands.views import View
from ..._stage import (
    Value,
    as_value,
    binary_search,
    ceil_div,
    is_within,
    loop,
    minimum,
    when,
    where,
)
from ..._stage.records import Int32, Int64
from .. import tuning
from ..grid.digits import Histogram, Reordering, offset_in_tile
from ..grid.memory import Global
from ..grid.reporter import Reporter
from ..grid.tiles import block_index, count_up_to, thread_index
from ..runtime.kernel import Kernel
from ..runtime.queue import Queue
from ..tuning import Tuning

_MOST_BITS = 10
_DIGITS = 1 << _MOST_BITS


class Pass(NamedTuple):
    keys: Field
    mask: Field | None
    is_first: bool  # and so reads the user's index
    length: Any  # of `keys`: a number in the first pass, and then where the pass before has left it
    size: Int64
    table: Any
    shift: Int32
    digits: Int32
    tiles: Int32
    reporter: Reporter
    copy: Any = None  # where the keys go as they are counted


class _Keys:
    """One tile of a pass's input."""

    def __init__(self, tune: Tuning, arguments: Pass) -> None:
        array, mask, is_first, length, size, self.table, self.shift, self.digits, self.tiles, *_ = arguments
        count = length if is_first else length.load(0).to(int64)
        self.block = Block.of(tune.threads)
        self.first = block_index().to(int64) * (tune.threads * tune.registers)
        self.count = count_up_to(count - self.first, tune.threads * tune.registers)
        self.offsets = [self.offset(tune, k) for k in range(tune.registers)]
        self.present = [offset < self.count for offset in self.offsets]
        loaded = [array.load(self.first + offset, each) for offset, each in zip(self.offsets, self.present)]
        if mask:
            self.present = [mask.load(self.first + offset, each) for offset, each in zip(self.offsets, self.present)]
        kept = [each & is_within(key, size) for each, key in zip(self.present, loaded)] if is_first else self.present
        self.keys = [where(each, key.to(int32), -1) for each, key in zip(kept, loaded)]

    def offset(self, tune: Tuning, k: Value | int) -> Value:
        return offset_in_tile(self.block, tune.registers, k)

    def digit(self, key: Value) -> Value:
        return key >> self.shift & (self.digits - 1)


class SortedKeys(NamedTuple):
    """A pass's output. After the last, only the bits below its digit are needed: in 4 bytes, 2, or none."""

    array: Any
    bytes_each: Int32

    def store(self, index: Value, key: Value, when: Value) -> None:
        Global(self.array.address, int32).store(index, key, when & (self.bytes_each == 4))
        Global(self.array.address, uint16).store(index, key, when & (self.bytes_each == 2))

    def load(self, index: Value) -> Value:
        wide, narrow = (
            Global(self.array.address, each).load(index, self.bytes_each == each.size) for each in (int32, uint16)
        )
        return wide | narrow


@Kernel
def count_digits(tune: Tuning, arguments: Pass) -> None:
    tile = _Keys(tune, arguments)
    histogram, is_bad = Histogram(tile.block, _DIGITS), as_value(False)
    for key, offset, present in zip(tile.keys, tile.offsets, tile.present):
        if arguments.copy:
            arguments.copy.store(tile.first + offset, key, present)
        is_bad |= present & (key < 0)
        histogram.add(tile.digit(key), key >= 0)
    if arguments.is_first:
        with when(is_bad, likely=False):
            for k in loop(0, tune.registers):
                edge, exists = tile.first + tile.offset(tune, k), tile.offset(tune, k) < tile.count
                with when(arguments.mask.load(edge, exists) if arguments.mask else exists):
                    arguments.reporter.check_index(Fault.INDEX, edge, arguments.keys.load(edge), arguments.size)
    histogram.store(tile.table, tile.digits, block_index(), tile.tiles)


class Move(NamedTuple):
    sorting: Pass
    new_keys: SortedKeys
    edges: Any  # None in the first pass, where they are the keys' own numbers
    new_edges: Any


@Kernel
def move_keys(tune: Tuning, arguments: Move) -> None:
    sorting, new_keys, edges, new_edges = arguments
    tile = _Keys(tune, sorting)
    ordered = Reordering(tile.block, _DIGITS, tune.registers)
    ordered.rank(tile.keys, tile.digit, tile.table, tile.digits, block_index(), tile.tiles, lambda key: key >= 0)
    keys = ordered.in_order(tile.keys)
    numbers = [tile.first + offset for offset in tile.offsets]
    own_edges = [edges.load(number, each) if edges else number.to(int32) for number, each in zip(numbers, tile.present)]
    targets = []
    for place, key in zip(ordered.outgoing, keys):
        targets.append(ordered.target(tile.digit(key), place))
        new_keys.store(targets[-1], key, place < ordered.kept)
    for place, target, edge in zip(ordered.outgoing, targets, ordered.in_order(own_edges)):
        new_edges.store(target, edge, place < ordered.kept)


class Search(NamedTuple):
    keys: SortedKeys
    table: Any
    offsets: Any
    size: Int32
    shift: Int32
    digits: Int32
    tiles: Int32


@Kernel
def find_offsets(tune: Tuning, arguments: Search) -> None:
    """The last pass's table says where each of its digits starts, and the keys' lower bits say the rest."""
    keys, table, offsets, size, shift, digits, tiles = arguments
    with when(thread_index(tune) <= size):
        group = thread_index(tune).to(int32)
        low, high = (table.load(minimum((group >> shift) + k, digits) * tiles) for k in range(2))
        mask = (1 << shift) - 1
        high = where(group & mask == 0, low, high)
        offsets.store(group, binary_search(low, high, lambda k: keys.load(k) & mask >= group & mask))


def group(
    queue: Queue, index: View, order: View, offsets: View, mask: View | None = None, *, copy: View | None = None
) -> None:
    """`order`, `offsets` and `copy` have no gaps."""
    tune, edges, size = tuning.SORT, index.shape[0], offsets.shape[0] - 1
    bits = max(1, (size - 1).bit_length())
    passes = ceil_div(bits, _MOST_BITS)
    tiles = max(1, ceil_div(edges, tune.threads * tune.registers))
    width = ceil_div(bits, passes)
    entries, last_shift = (tiles << width) + 1, (passes - 1) * width
    last_key_bytes = 0 if not last_shift else 2 if last_shift <= 16 else 4
    # Two pairs of arrays take turns, so that the last pass ends in the one with `order`.
    own_keys = queue.scratch(int32, (edges if passes > 2 else ceil_div(edges * last_key_bytes, 4),))
    other_keys, other_edges = (queue.scratch(int32, (edges * (passes > 1),)) for _ in range(2))

    keys, length, old_edges = field_of(index), edges, None
    for number in range(passes):
        table, is_first = queue.scratch(int32, (entries,)), not number
        new_keys, new_edges = (own_keys, order) if (passes - number) % 2 else (other_keys, other_edges)
        sorted_keys = SortedKeys(new_keys.data, last_key_bytes if number == passes - 1 else 4)
        kept = field_of(mask if is_first else None)
        sorting = Pass(
            keys, kept, is_first, length, size, table.data, number * width, 1 << width, tiles, queue.reporter()
        )
        queue.launch(count_digits, tune, tiles, sorting._replace(copy=copy.data) if copy and is_first else sorting)
        to_starts(queue, table)
        queue.launch(move_keys, tune, tiles, Move(sorting, sorted_keys, old_edges, new_edges.data))
        keys, length, old_edges = field_of(new_keys), table.rows(entries - 1, 1).data, new_edges.data
    search = Search(sorted_keys, table.data, offsets.data, size, last_shift, 1 << width, tiles)
    queue.launch(find_offsets, tuning.SMALL, ceil_div(size + 1, tuning.SMALL.threads), search)


def by_high_bits(queue: Queue, rows: View, values: View) -> tuple[View, View]:
    """One pass over a permutation and an int32 for each of its entries. Neighbours then lead to rows that are close."""
    tune, (count,), bits = tuning.SORT, rows.shape, tuning.PERMUTED_BITS
    tiles, shift = ceil_div(count, tune.threads * tune.registers), max(0, (count - 1).bit_length() - bits)
    table, new_rows, new_values = (queue.scratch(int32, (length,)) for length in ((tiles << bits) + 1, count, count))
    sorting = Pass(field_of(rows), None, True, count, count, table.data, shift, 1 << bits, tiles, queue.reporter())
    queue.launch(count_digits, tune, tiles, sorting)
    to_starts(queue, table)
    queue.launch(move_keys, tune, tiles, Move(sorting, SortedKeys(new_rows.data, 4), values.data, new_values.data))
    return new_rows, new_values
