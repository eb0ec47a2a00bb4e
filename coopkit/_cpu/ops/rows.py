"""What the CPU loops share: segment bounds, rows of items, and rows of running totals."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from llvmlite import ir

from ..._dtypes import DType, int32, int64
from ..._operands import ItemTypes, StagedItems, load, store
from ..._ring import BoundRing
from ..._ring.facts import NATIVE
from ..._stage import Int, Memory, State, Value, Var, as_value, binary_search, choose, emitter, loop, minimum, when
from ..._stage.function import Arguments

# Totals restart this often and are then added up themselves, which keeps long float sums accurate.
ROWS_PER_SUBTOTAL = 512
COLUMNS_PER_TASK = 1024
CACHE_LINE = 64


def add(ring: BoundRing, a: State, b: State) -> State:
    """`ring.add`, without Numba's detour through 64 bits, which lengthens every step and keeps sums out of vectors."""
    if all(name and dtype.is_integer for name, dtype in zip(ring.native, ring.dtypes)):
        return tuple(NATIVE[str(name)](x, y) for name, x, y in zip(ring.native, a, b))
    return ring.add(a, b)


def plain_loop(start: Int, stop: Int, step: int = 1) -> Iterator[Value]:
    """A `loop` that the compiler neither unrolls nor vectorises, for where that would cost more than it saves."""
    builder = emitter().builder
    for counter in loop(start, stop, step):
        yield counter
        latch = builder.block
    module = builder.module
    hints = [["llvm.loop.unroll.disable"], ["llvm.loop.isvectorized", ir.IntType(32)(1)]]
    node = module.add_metadata([f"loop {len(module.metadata)}", *map(module.add_metadata, hints)])
    node.operands = (node, *node.operands[1:])  # LLVM knows a loop's hints by their reference to themselves
    latch.terminator.set_metadata("llvm.loop", node)


def local_states(ring: BoundRing, count: int) -> list[Memory]:
    """States on the stack. Reading back a vector that straddles two cache lines would stall."""
    arrays = [Memory.local(dtype, count) for dtype in ring.dtypes]
    for array in arrays:
        array.pointer.align = CACHE_LINE
    return arrays


class Segments:
    """Segments from `offsets`, or without them, all of one length."""

    def __init__(self, arguments: Arguments, offsets: DType | None) -> None:
        self.offsets = arguments.array(offsets) if offsets else None
        self.length = None if offsets else arguments.integer()
        self.count = arguments.integer()

    def start(self, segment: Value) -> Value:
        return self.offsets.load(segment).to(int64) if self.offsets else segment * self.length

    def position(self, segment: Value, item: Value) -> Value:
        """Where an item lies along the input's axis."""
        return item if self.offsets else item - segment * self.length

    def first_where(self, is_past: Callable[[Value], Value]) -> Value:
        """The first segment for which `is_past` holds, or the count."""
        return binary_search(as_value(0, int64), self.count, is_past)


class Totals:
    """A state for each column of a task, or a single one in registers if the rows have one column."""

    def __init__(self, ring: BoundRing, width: Value | None) -> None:
        self._ring = ring
        self._single = Var(ring.zero())
        self._row = [] if width is None else local_states(ring, COLUMNS_PER_TASK)

    def __getitem__(self, k: Int) -> State:
        return load(self._row, k) if self._row else self._single.value

    def __setitem__(self, k: Int, state: State) -> None:
        if self._row:
            store(self._row, k, state)
        else:
            self._single.value = state

    def add(self, k: Int, state: State) -> None:
        self[k] = add(self._ring, self[k], state)


class Columns:
    """The columns of one task: a block of them, or all if `block` is None. `k` counts from the first."""

    def __init__(self, ring: BoundRing, total: Value, block: Value | None, is_wide: bool) -> None:
        self._ring = ring
        self.total: Int = total.to(int64) if is_wide else 1
        self.first: Int = 0
        self.width: Int = self.total if is_wide else None
        if is_wide and block is not None:
            self.first = block * COLUMNS_PER_TASK
            self.width = minimum(self.total - self.first, COLUMNS_PER_TASK)

    def __iter__(self) -> Any:
        return iter([0]) if self.width is None else loop(0, self.width)

    def index(self, row: Int, k: Int) -> Int:
        return row * self.total + self.first + k

    def totals(self) -> Totals:
        return Totals(self._ring, self.width)

    def prefetch(self, arrays: Sequence[Memory], row: Value) -> None:
        """The hardware cannot foresee which row an index leads to, but follows once it has the row's start."""
        for array in arrays:
            for k in loop(0, minimum(self.width, 512 // array.dtype.size), CACHE_LINE // array.dtype.size):
                array.prefetch(self.index(row, k))


class Rows(StagedItems):
    def __init__(self, arguments: Arguments, ring: BoundRing, types: ItemTypes) -> None:
        super().__init__(arguments, ring, types)
        self._ring = ring
        self.is_indirect = bool(self.order or self.gather)

    def visit(self, item: Value, position: Value, columns: Columns, use: Callable[[Int, State], None]) -> None:
        """Calls `use(k, state)` for the item's state in each column."""
        edge, row = self._locate(item)
        position = self.position(edge, row) if self.is_indirect else position

        def visit_with(weight: Callable[[Int], State | None]) -> None:
            for k in columns:
                use(k, self._ring.lift(load(self.x, columns.index(row, k)), position, weight(k)))

        def one_weight() -> None:
            weight = load(self.weights, edge) if self.weights else None
            visit_with(lambda k: weight)

        def weight_per_head() -> None:
            first = edge * self.heads
            visit_with(lambda k: load(self.weights, first + (columns.first + k).to(int32) // self.columns_per_head))

        choose(not self.weights or columns.width is None or self.heads == 1, one_weight, weight_per_head)

    def prefetch(self, item: Value, columns: Columns) -> None:
        if self.is_indirect:
            with when(item < self.count):
                columns.prefetch(self.x, self._locate(item)[1])

    def _locate(self, item: Value) -> tuple[Value, Value]:
        edge = self.order.load(item).to(int64) if self.order else item
        return edge, self.gather.load(edge).to(int64) if self.gather else edge
