"""Combines a run of consecutive items into one total for each column."""

from __future__ import annotations

from functools import partial

from ..._dtypes import uint8
from ..._operands.fields import load, store
from ..._ring import StagedRing
from ..._stage import Int, Memory, State, Value, Var, emitter, loop, minimum, plain_loop, repeat, when
from .rows import CACHE_LINE, ROWS_PER_SUBTOTAL, Columns, Rows, Totals, add, is_one_instruction, local_states

_LANES, _SCALAR_LANES = 64, 4
_FEWEST_VECTOR_LANES = 8
# Lanes of such a state would not fit the registers. It keeps one total instead, for so many subtotals' worth of items.
_LARGE_STATE_WORDS, _LONGER_CHAIN = 12, 8
_SHORT_RUN = 32
_NARROW_ROW = 16
_BYTES_AHEAD = 2048
_PREFETCH_DISTANCE = 8


def _compiler_vectorises(ring: StagedRing, rows: Rows) -> bool:
    """Vector gathers are left out, because most processors do them more slowly than single loads."""
    return is_one_instruction(ring) and all(dtype.kind != "c" for dtype in ring.dtypes) and not rows.is_indirect


def _lanes(ring: StagedRing, rows: Rows) -> int:
    """Among how many running totals, at least, a long column is shared out."""
    if _compiler_vectorises(ring, rows):
        return _FEWEST_VECTOR_LANES
    if ring.commutative and ring.words >= _LARGE_STATE_WORDS:
        return _LONGER_CHAIN
    return 1 if not ring.commutative else _SCALAR_LANES if rows.is_indirect else _LANES


def longest_simple_run(ring: StagedRing, rows: Rows, is_wide: bool) -> int:
    """Up to here `fold_simply` is as fast and as accurate as `fold`."""
    return ROWS_PER_SUBTOTAL * _FEWEST_VECTOR_LANES if _compiler_vectorises(ring, rows) and not is_wide else _SHORT_RUN


def fold_simply(ring: StagedRing, rows: Rows, columns: Columns, first: Value, stop: Value) -> Totals:
    """`fold` in one loop, without subtotals."""
    totals = columns.totals()
    vectorises = columns.width is None and _compiler_vectorises(ring, rows)

    def add_in_any_order(k: Int, state: State) -> None:
        totals[k] = _add_in_any_order(ring, totals[k], state)

    for k in columns:
        totals[k] = ring.zero()
    if (
        columns.width is None and rows.is_indirect and is_one_instruction(ring)
    ):  # so cheap that counting the turns shows
        begin, first = first, stop - (stop - first) % 2
        for start in plain_loop(begin, first, 2):
            rows.visit(start, columns, totals.add)
            rows.visit(start + 1, columns, totals.add)
    for item in (loop if vectorises else plain_loop)(first, stop):
        if columns.width is not None:
            rows.prefetch(item + _PREFETCH_DISTANCE, columns)
        rows.visit(item, columns, add_in_any_order if vectorises else totals.add)
    return totals


def _add_in_any_order(ring: StagedRing, a: State, b: State) -> State:
    """Lets the compiler keep a float sum in vector registers, as it does an integer one unasked."""
    return tuple(
        Value(emitter().builder.fadd(x.llvm, y.llvm, flags=("reassoc",)), x.dtype) if x.dtype.kind == "f" else exact
        for x, y, exact in zip(a, b, add(ring, a, b))
    )


def _add_to_lane(ring: StagedRing, lanes: list[Memory], lane: Value, k: Int, state: State) -> None:
    store(lanes, lane, add(ring, load(lanes, lane), state))


def _fold_column(ring: StagedRing, rows: Rows, columns: Columns, first: Value, stop: Value) -> Totals:
    """Independent lanes do not wait for each other, but they reorder the items."""
    if not ring.commutative or _compiler_vectorises(ring, rows) or ring.words >= _LARGE_STATE_WORDS:
        return fold_simply(ring, rows, columns, first, stop)
    total, done = columns.totals(), Var(first)

    def fold_in_vectors() -> None:
        lanes = local_states(ring, _LANES)
        done.value = stop - (stop - first) % _LANES
        for lane in loop(0, _LANES):
            store(lanes, lane, ring.zero())
        for start in loop(first, done.value, _LANES):
            # The hardware's own prefetch stops at each page.
            for field in (each for each in rows.source.x if each.is_consecutive):
                for offset in range(0, _LANES * field.dtype.size, CACHE_LINE):
                    field.data.offset(start - rows.base).view(uint8).prefetch(offset + _BYTES_AHEAD)
            for lane in loop(0, _LANES):
                rows.visit(start + lane, columns, partial(_add_to_lane, ring, lanes, lane))
        for start in plain_loop(0, _LANES, _SCALAR_LANES):
            a, b, c, d = (load(lanes, start + lane) for lane in range(_SCALAR_LANES))
            total.add(0, add(ring, add(ring, a, b), add(ring, c, d)))

    def fold_in_registers() -> None:
        lanes = [columns.totals() for _ in range(_SCALAR_LANES)]
        begin, done.value = done.value, stop - (stop - done.value) % _SCALAR_LANES
        for start in plain_loop(begin, done.value, _SCALAR_LANES):
            for offset, lane in enumerate(lanes):
                rows.visit(start + offset, columns, lane.add)
        for lane in lanes:
            total.add(0, lane[0])

    if not rows.is_indirect:
        with when(stop - first >= 4 * _LANES):
            fold_in_vectors()
    if len(ring.dtypes) == 1:
        fold_in_registers()
    total.add(0, fold_simply(ring, rows, columns, done.value, stop)[0])
    return total


def _fold_narrow_rows(ring: StagedRing, rows: Rows, width: Value, totals: Totals, first: Value, stop: Value) -> Value:
    """Takes `_LANES` rows at a time as one long row, which fills the vectors. Returns the first row left over."""
    x, end = [field.data for field in rows.source.x], stop - (stop - first) % _LANES
    lanes = local_states(ring, _LANES * _NARROW_ROW)
    for lane in loop(0, _LANES * width):
        store(lanes, lane, ring.zero())
    for start in loop(first - rows.base, end - rows.base, _LANES):
        for lane in loop(0, _LANES * width):
            state = ring.lift(load(x, start * width + lane), start + lane // width)
            _add_to_lane(ring, lanes, lane, 0, state)
    for row in loop(0, _LANES):
        for k in loop(0, width):
            totals.add(k, load(lanes, row * width + k))
    return end


def fold(ring: StagedRing, rows: Rows, columns: Columns, first: Value, stop: Value) -> Totals:
    """The totals of the items from `first` to `stop`."""
    totals = columns.totals()
    for k in columns:
        totals[k] = ring.zero()
    done = Var(first)
    has_no_gaps = ring.commutative and columns.width is not None and rows.has_no_gaps(columns.total)
    if has_no_gaps is not False:
        for _ in repeat(lambda: has_no_gaps & (columns.total <= _NARROW_ROW) & (stop - done.value >= 4 * _LANES)):
            end = minimum(done.value + _LANES * ROWS_PER_SUBTOTAL, stop)
            done.value = _fold_narrow_rows(ring, rows, columns.total, totals, done.value, end)
    step = ROWS_PER_SUBTOTAL * (_lanes(ring, rows) if columns.width is None else 1)
    for start in loop(done.value, stop, step):
        end = minimum(start + step, stop)
        subtotals = (_fold_column if columns.width is None else fold_simply)(ring, rows, columns, start, end)
        for k in columns:
            totals.add(k, subtotals[k])
    return totals
