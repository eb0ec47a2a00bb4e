"""Groups edges by destination: a stable radix sort of just the bits that `size` has, ten or fewer a pass.

A pass counts each tile's digits, scans that table with the library's own scan, and moves each tile's keys to
their places. Bad indices are reported and dropped in the first pass.
"""

from __future__ import annotations

import itertools

from ..._arrays.array import Array
from ..._coop import block as blocks
from ..._coop import ptx
from ..._coop.block import Block
from ..._coop.ptx import WARP
from ..._dtypes import DType, int32, int64, uint16, uint32
from ..._faults import Fault
from ..._operands import Seed, Shape
from ..._ring import BoundRing, bind
from ..._stage import (
    Memory,
    State,
    Value,
    Var,
    as_value,
    binary_search,
    ceil_div,
    is_within,
    loop,
    minimum,
    when,
    where,
)
from ..._stage.function import Arguments
from .. import tuning
from ..grid.memory import Global
from ..grid.tiles import block_index, count_up_to, thread_index
from ..runtime.faults import Reporter
from ..runtime.kernel import Kernel
from ..runtime.queue import Queue
from ..tuning import Tuning
from .scan import scan

_MOST_BITS = 10
_DIGITS = 1 << _MOST_BITS


class _Keys:
    """One tile of a pass's input. A warp holds consecutive keys, 32 at a time."""

    def __init__(self, arguments: Arguments, tune: Tuning, index: DType | None) -> None:
        """`index` is the dtype of the user's array in the first pass, and None in the later ones."""
        self.array, self.size = arguments.array(index or int32), arguments.integer()
        count = arguments.integer() if index else arguments.array(int32).load(0).to(int64)
        self.table = arguments.array(int32)
        self.shift, self.digits, self.tiles = arguments.integers(3, int32)
        self.block = Block.of(tune.threads)
        self.first = block_index().to(int64) * (tune.threads * tune.registers)
        self.count = count_up_to(count - self.first, tune.threads * tune.registers)
        self.offsets = [self.offset(tune, k) for k in range(tune.registers)]
        self.present = [offset < self.count for offset in self.offsets]
        loaded = [self.array.load(self.first + offset, each) for offset, each in zip(self.offsets, self.present)]
        kept = [each & is_within(key, self.size) for each, key in zip(self.present, loaded)] if index else self.present
        self.keys = [where(each, key.to(int32), -1) for each, key in zip(kept, loaded)]

    def offset(self, tune: Tuning, k: Value | int) -> Value:
        return (self.block.warp * tune.registers + k) * WARP + self.block.team.lane

    def digit(self, key: Value) -> Value:
        return key >> self.shift & (self.digits - 1)

    def entry(self, digit: Value) -> Value:
        """The table is ordered by digit and then by tile, as the sorted keys will be."""
        return digit * self.tiles + block_index()


class _SortedKeys:
    """A pass's output. After the last, only the bits below its digit are needed: in 4 bytes, 2, or none."""

    def __init__(self, arguments: Arguments) -> None:
        self._wide, self._bytes = arguments.array(int32), arguments.integer(int32)
        self._narrow = Global(self._wide.address, uint16)

    def store(self, index: Value, key: Value, when: Value) -> None:
        self._wide.store(index, key, when & (self._bytes == 4))
        self._narrow.store(index, key, when & (self._bytes == 2))

    def load(self, index: Value) -> Value:
        return self._wide.load(index, self._bytes == 4) | self._narrow.load(index, self._bytes == 2)


@Kernel
def count_digits(arguments: Arguments, tune: Tuning, index: DType | None) -> None:
    tile, reporter = _Keys(arguments, tune, index), Reporter(arguments)
    counts, thread = ptx.shared(int32, _DIGITS), tile.block.thread
    for first in range(0, _DIGITS, tune.threads):
        counts.store(thread + first, 0)
    ptx.barrier()
    is_bad = as_value(False)
    for key, present in zip(tile.keys, tile.present):
        is_bad |= present & (key < 0)
        with when(key >= 0):
            counts.update("add", tile.digit(key), 1)
    if index:
        with when(is_bad, likely=False):
            for k in loop(0, tune.registers):
                with when(tile.offset(tune, k) < tile.count):
                    edge = tile.first + tile.offset(tune, k)
                    reporter.check_index(Fault.INDEX, edge, tile.array.load(edge), tile.size)
    ptx.barrier()
    for digit in loop(thread, tile.digits, tune.threads):
        tile.table.store(tile.entry(digit), counts.load(digit))
    # One entry more, where the exclusive scan leaves the number of keys.
    tile.table.store(tile.digits * tile.tiles, 0, (thread == 0) & (block_index() == 0))


def _ranks_in_warp(tile: _Keys, counters: Memory) -> list[Value]:
    """For each key, how many of the warp's earlier keys have its digit. Leaves the warp's counts in `counters`."""
    lanes_below, ranks = (as_value(1, uint32) << tile.block.team.lane.to(uint32)) - 1, []
    for key in tile.keys:
        digit = tile.digit(key)
        rank = Var(counters.load(digit).to(int32))
        ptx.warp_barrier()
        counters.view(uint32).update("add", digit >> 1, where(key >= 0, 1 << 16 * (digit & 1), 0))
        ptx.warp_barrier()
        # Most of a warp's digits differ, and only those that met another need to be told apart.
        has_peers = (key >= 0) & (counters.load(digit).to(int32) > rank.value + 1)
        with when(ptx.ballot(has_peers) != 0):
            peers = ptx.lanes_with_same(where(has_peers, digit, -1))
            rank.value += where(has_peers, ptx.count_bits(peers & lanes_below), 0)
        ranks.append(rank.value)
    return ranks


@Kernel
def move_keys(arguments: Arguments, tune: Tuning, index: DType | None, sums: BoundRing) -> None:
    """Keys are put in order in shared memory first, so that those of one digit leave together."""
    tile = _Keys(arguments, tune, index)
    new_keys, (edges, new_edges) = _SortedKeys(arguments), arguments.arrays((int32, int32))
    block, pairs = tile.block, _DIGITS // 2
    held = pairs // tune.threads
    # First a 16-bit counter for each warp and digit, which threads sum two at a time; later the exchange.
    shared = ptx.shared(int32, max(block.warps * pairs, tune.threads * tune.registers))
    counters = shared.view(uint16).offset(block.warp * _DIGITS)
    shifts = ptx.shared(int32, _DIGITS)
    digits = [block.thread * 2 * held + k for k in range(2 * held)]
    starts = [tile.table.load(tile.entry(digit), digit < tile.digits) for digit in digits]
    for k in range(pairs // WARP):
        shared.store(block.warp * pairs + k * WARP + block.team.lane, 0)
    ptx.warp_barrier()
    ranks = _ranks_in_warp(tile, counters)
    ptx.barrier()

    slots = [[warp * pairs + block.thread * held + k for warp in range(block.warps)] for k in range(held)]
    totals = [sum(map(shared.load, each), as_value(0)) for each in slots]
    counts: list[State] = [(half,) for total in totals for half in (total & 0xFFFF, total >> 16)]
    firsts, (kept,) = blocks.scan(sums, counts, block, exclusive=True)
    for k, each in enumerate(slots):
        running = firsts[2 * k][0] | firsts[2 * k + 1][0] << 16
        for slot in each:
            count = shared.load(slot)
            shared.store(slot, running)
            running += count
    for digit, start, (first,) in zip(digits, starts, firsts):
        shifts.store(digit, start - first)
    ptx.barrier()
    places = [rank + counters.load(tile.digit(key)).to(int32) for key, rank in zip(tile.keys, ranks)]
    places = [where(key >= 0, place, -1) for key, place in zip(tile.keys, places)]
    outgoing = [k * tune.threads + block.thread for k in range(tune.registers)]

    def share(values: list[Value]) -> None:
        ptx.barrier()
        for place, value in zip(places, values):
            with when(place >= 0):
                shared.store(place, value)
        ptx.barrier()

    share(tile.keys)
    numbers = [tile.first + offset for offset in tile.offsets]
    own_edges = numbers if index else [edges.load(number, each) for number, each in zip(numbers, tile.present)]
    targets = []
    for place in outgoing:
        key = shared.load(place)
        targets.append(shifts.load(tile.digit(key)) + place)
        new_keys.store(targets[-1], key, place < kept)
    share(own_edges)
    for place, target in zip(outgoing, targets):
        new_edges.store(target, shared.load(place), place < kept)


@Kernel
def find_offsets(arguments: Arguments, tune: Tuning) -> None:
    """The last pass's table says where each of its digits starts, and the keys' lower bits say the rest."""
    keys = _SortedKeys(arguments)
    table = arguments.array(int32)
    offsets = arguments.array(int32)
    size, shift, digits, tiles = arguments.integers(4, int32)
    with when(thread_index(tune) <= size):
        group = thread_index(tune).to(int32)
        low, high = (table.load(minimum((group >> shift) + k, digits) * tiles) for k in range(2))
        mask = (1 << shift) - 1
        high = where(group & mask == 0, low, high)
        offsets.store(group, binary_search(low, high, lambda k: keys.load(k) & mask >= group & mask))


def group(queue: Queue, index: Array, order: Array, offsets: Array) -> None:
    tune, device, edges, size = tuning.SORT, queue.device, index.shape[0], offsets.shape[0] - 1
    bits = max(1, (size - 1).bit_length())
    passes = ceil_div(bits, _MOST_BITS)
    tiles = max(1, ceil_div(edges, tune.threads * tune.registers))
    width, sums = ceil_div(bits, passes), bind(None, (int32,), True)
    entries, last_shift = (tiles << width) + 1, (passes - 1) * width
    last_key_bytes = 0 if not last_shift else 2 if last_shift <= 16 else 4
    # Two pairs of arrays take turns, so that the last pass ends in the one with `order`.
    sizes = [entries * 4] * passes + [edges * (4 if passes > 2 else last_key_bytes)] + [edges * 4 * (passes > 1)] * 2
    *starts, total = itertools.accumulate((ceil_div(each, 256) * 256 for each in sizes), initial=0)
    scratch = queue.scratch(total)
    *tables, own_keys, other_keys, other_edges = (scratch + start for start in starts)

    keys, count, old_edges = index.address, edges, 0
    for number, address in enumerate(tables):
        table = Array(None, index.library, index.device, address, (entries,), int32)
        new_keys, new_edges = (own_keys, order.address) if (passes - number) % 2 else (other_keys, other_edges)
        sorted_keys = [new_keys, last_key_bytes if number == passes - 1 else 4]
        words = [keys, size, count, address, number * width, 1 << width, tiles]
        variant = None if number else index.dtype
        queue.launch(count_digits(device, tune, variant), tiles, [*words, queue.reporter()])
        scan(queue, sums, [table], [table], Shape(1, entries, 1), Seed.zero(sums), exclusive=True, reverse=False)
        queue.launch(move_keys(device, tune, variant, sums), tiles, [*words, *sorted_keys, old_edges, new_edges])
        keys, count, old_edges = new_keys, address + (entries - 1) * int32.size, new_edges
    function = find_offsets(device, tuning.SMALL)
    words = [*sorted_keys, tables[-1], offsets.address, size, last_shift, 1 << width, tiles]
    queue.launch(function, ceil_div(size + 1, function.threads), words)
