"""Windows by time, on either back end.

Time is cut into stretches as long as the window, and the rows of one stretch and one segment are a *block*. A window
is then a prefix of its last row's block, behind a suffix of the block before. Two scans total those, and a map joins
them.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from .._compiler.cache import remembered
from .._coop.monoids import Segmented
from .._dtypes import bool_, float64, int32, int64, uint8, uint64
from .._ring import StagedRing
from .._stage import Int, State, Value, as_value, choose, clamp, emitter, maximum, minimum, when, where
from .._stage.records import Int64
from .bundles import scratch_fields
from .derived import Sum, number_like, words_of
from .fields import Field, field_of
from .groups import number_segments
from .lookups import Relifted
from .searches import Question, offsets_of_sorted, place_dtype, search_all
from .sink import Results
from .source import Items
from .stored import Stored
from .views import View

# The bits of a row's mark: it starts its block, it ends it, its window has a suffix, and it lies in a segment.
_HEAD, _TAIL, _HAS_SUFFIX, _IS_INSIDE = 1, 2, 4, 8
_LAST_CODE = 1 << 39
_NO_DATE = -(2**63)


class _Ticks(NamedTuple):
    """Integers and dates, as uint64s, in which no difference overflows."""

    window: Any
    reciprocal: Any  # 2^64 over the window, rounded down
    are_dates: bool

    def read(self, time: Value) -> Value:
        return time.to(uint64) if time.dtype.kind == "u" else (time.to(int64) ^ _NO_DATE).to(uint64)

    def is_missing(self, time: Value) -> Any:
        return time == 0 if self.are_dates else False

    def has_left(self, earlier: Value, time: Value) -> Value:
        return time - earlier >= self.window  # type: ignore[no-any-return]

    def shares_block_with(self, time: Value) -> Callable[[Value], Value]:
        """A GPU would take longer over one division than over all the rest."""
        builder, wide = emitter().builder, ir.IntType(128)
        product = builder.mul(builder.zext(time.llvm, wide), builder.zext(self.reciprocal.llvm, wide))
        rest = time - Value(builder.trunc(builder.lshr(product, wide(64)), time.llvm.type), uint64) * self.window
        start = time - where(rest >= self.window, rest - self.window, rest)
        return lambda other: (other >= start) & (other - start < self.window)


class _Floats(NamedTuple):
    window: Any

    def read(self, time: Value) -> Value:
        return time.to(float64)

    def is_missing(self, time: Value) -> Any:
        return ~(time - time == 0)

    def _stretch(self, time: Value) -> Value:
        """Rounding matters only to times at its very ends, so those lie away from round numbers."""
        scaled = time * (1 / self.window) + (math.sqrt(2) - 1)
        return Value(emitter().call("llvm.floor.f64", ir.DoubleType(), [scaled.llvm]), float64)

    def has_left(self, earlier: Value, time: Value) -> Value:
        is_too_old = (earlier <= time - self.window) & (earlier < time)
        return is_too_old | (self._stretch(time) - self._stretch(earlier) > 1)  # type: ignore[no-any-return]

    def shares_block_with(self, time: Value) -> Callable[[Value], Value]:
        def shares(other: Value) -> Value:
            is_apart = self.has_left(minimum(other, time), maximum(other, time))
            return (self._stretch(other) == self._stretch(time)) & ~is_apart  # type: ignore[no-any-return]

        return shares


class Times(NamedTuple):
    by: View
    clock: _Ticks | _Floats
    rows: View | None = None  # the caller's numbers for the rows, if they have been sorted

    @classmethod
    def of(cls, by: View, window: Any, are_dates: bool) -> Times:
        """`window` is positive."""
        if by.dtype.kind == "f":
            return cls(by, _Floats(np.float64(window)))
        ticks = math.ceil(min(window if isinstance(window, float) else int(window), 2**64 - 1))
        return cls(by, _Ticks(np.uint64(ticks), np.uint64((2**64 - 1) // ticks), are_dates))


@dataclass(frozen=True)
class _BadTimes:
    """It reports as a ring that fails does. Of several codes a GPU keeps the lowest, and the host the highest."""

    on_gpu: bool

    def code(self, row: Value, is_missing: Any) -> Value:
        number = 2 * row.to(int64) + where(is_missing, 1, 2)
        return number if self.on_gpu else _LAST_CODE - number  # type: ignore[no-any-return]

    def error(self, code: int) -> Exception:
        row, is_known = divmod((code if self.on_gpu else _LAST_CODE - code) - 1, 2)
        if not is_known:
            return ValueError(f"by[{row}] is missing or infinite; fill it, or drop its row")
        return ValueError(
            f"by[{row}] is earlier than the time before it in its segment or group; sort the rows by time"
        )


_BAD_TIMES = _BadTimes(False), _BadTimes(True)


class _Windows(NamedTuple):
    """The searches for the first row of each window."""

    times: Field
    clock: Any
    length: Int64
    segments: Field | None  # of each row, or -1
    offsets: Field | None
    rows: Field | None
    starts: Any
    marks: Any
    bad_times: _BadTimes
    faults: Any  # None if the times have been checked

    def _time(self, row: Value) -> Value:
        return self.clock.read(self.times.load(row))  # type: ignore[no-any-return]

    def _segment(self, row: Value) -> tuple[Any, Any, Any]:
        """Whether the row is in one, and the first and the last row of that, or else the row itself."""
        last = self.length.to(row.dtype) - 1
        if not (self.segments and self.offsets):
            return True, as_value(0, row.dtype), last
        is_inside = (segment := self.segments.load(row)) >= 0
        first, stop = (self.offsets.load(segment + k, is_inside).to(row.dtype) for k in range(2))
        return is_inside, where(is_inside, clamp(first, 0, row), row), clamp(stop - 1, row, last)

    def ask(self, row: Value) -> Question:
        time = self._time(row)
        return self._segment(row)[1], row, lambda other: self.clock.has_left(self._time(other), time)

    def answer(self, row: Value, start: Value, exists: Any) -> None:
        time, (is_inside, first, last) = self._time(row), self._segment(row)
        earlier, later = self._time(maximum(row - 1, first)), self._time(minimum(row + 1, last))
        is_in_block = self.clock.shares_block_with(time)
        flags = (
            (row == first) | ~is_in_block(earlier),
            (row == last) | ~is_in_block(later),
            ~is_in_block(self._time(start)),
        )
        mark = sum(
            [where(flag, bit, 0) for flag, bit in zip((*flags, is_inside), (_HEAD, _TAIL, _HAS_SUFFIX, _IS_INSIDE))]
        )
        self.starts.store(row, start, exists)
        self.marks.store(row, as_value(mark).to(uint8), exists)
        if self.faults:
            is_missing = self.clock.is_missing(time)
            with when(((time < earlier) | is_missing) & is_inside & exists, likely=False):
                self.faults.report_failure(self.bad_times.code(self.rows.load(row) if self.rows else row, is_missing))


class Blocks(NamedTuple):
    starts: View  # the first row of each row's window
    marks: View


def find_blocks(backend: Any, times: Times, offsets: View | None, is_partial: bool, checks: bool) -> Blocks:
    (length,), bad_times, segments = times.by.shape, _BAD_TIMES[backend.on_gpu], None
    if offsets:
        number_segments(backend, offsets, is_partial, segments := backend.scratch(int32, (length,)))
    blocks = Blocks(backend.scratch(place_dtype(length), (length,)), backend.scratch(uint8, (length,)))
    fields, faults = map(field_of, (segments, offsets, times.rows)), backend.failures(bad_times) if checks else None
    record = field_of(times.by), times.clock, length, *fields, blocks.starts.data, blocks.marks.data, bad_times, faults
    search_all(backend, _Windows._make(record), length, blocks.starts.dtype)
    return blocks


class _InBlocks(Stored):
    """Scans each block. An item ends in its position, whether it counts, and its row's mark."""

    has_lift = has_finish = True

    def __init__(self, ring: StagedRing, reverse: bool) -> None:
        super().__init__(ring, True)
        self._ring, self._reverse, self.key = ring, reverse, f"in blocks {reverse} {ring.key}"
        self._monoid = Segmented(_Flipped(ring) if reverse else ring)  # type: ignore[arg-type]
        self.inputs, self.outputs, self.lift_may_loop = (*ring.inputs, uint8), ring.dtypes, ring.lift_may_loop
        self.input_words = words_of(self.inputs)

    def lift(self, item: State, position: Int, weight: State | None = None) -> State:
        ring, (*x, place, is_kept, mark) = self._ring, item
        counts = is_kept.to(bool_) & (mark & _IS_INSIDE != 0)
        if ring.lift_may_loop:
            state = choose(counts, lambda: ring.lift(tuple(x), place), ring.zero)
        else:
            state = where(counts, ring.lift(tuple(x), place), ring.zero())
        return mark & (_TAIL if self._reverse else _HEAD) != 0, *state

    def finish(self, state: State) -> State:
        return state[1:]


class _Flipped:
    """A scan from the end puts each item on the right, and a suffix needs it on the left."""

    def __init__(self, ring: StagedRing) -> None:
        self.dtypes, self.zero, self.add = ring.dtypes, ring.zero, lambda a, b: ring.add(b, a)


class _Joined(Relifted):
    """An item is the total of a suffix, that of a prefix, and a mark."""

    def __init__(self, ring: StagedRing) -> None:
        super().__init__(ring, ())
        self.inputs, self.input_words, self.lift_may_loop = ring.dtypes * 2, 2 * ring.words, False

    def lift(self, item: State, position: Int, weight: State | None = None) -> State:
        ring, count = self._ring, len(self.dtypes)
        return ring.add(where(item[-1] & _HAS_SUFFIX != 0, item[:count], ring.zero()), item[count:-1])


_in_blocks, _joined = remembered(_InBlocks), remembered(_Joined)


def roll_blocks(backend: Any, items: Items, results: Results, axis: int, blocks: Blocks) -> None:
    ring, shape = items.ring, items.x[0].shape
    across = tuple([each for each in range(len(shape)) if each != axis])
    places = items.positions.repeated(across, shape) if items.positions else View.counting(shape, (axis,))
    marks, mask = blocks.marks.repeated(across, shape), items.mask or number_like(np.True_, shape, bool_)
    fields, totals = [*items.x, places if ring.lift_takes_position else number_like(0, shape), mask, marks], []
    for reverse in (True, False):
        scanned, out = _in_blocks(ring, reverse), scratch_fields(backend, ring.dtypes, shape)
        backend.scan(Items(scanned, fields), Results.starting(scanned, out), (axis,), False, reverse)
        totals += [each.with_first(axis).through(blocks.starts) if reverse else each.with_first(axis) for each in out]
    joined, out = _joined(ring), [each.with_first(axis) for each in results.out]
    backend.scale(Items(joined, [*totals, marks.with_first(axis)]), Results(joined, out))


class _Flags(Sum):
    """1 for each mark that has all of some bits."""

    def __init__(self, bits: int, dtype: Any) -> None:
        super().__init__((uint8,), (dtype,))
        self.key, self._bits = f"flags {bits} {dtype}", bits

    def lift(self, item: State, position: Int, weight: State | None = None) -> State:
        return ((item[0] & self._bits == self._bits).to(self.dtypes[0]),)


_flags = remembered(_Flags)


def offsets_of_blocks(backend: Any, blocks: Blocks, segments: View | None) -> View:
    """There are as many as rows, and the last ones are empty."""
    rows, dtype = blocks.starts.size, blocks.starts.dtype
    heads, numbers = _flags(_HEAD | _IS_INSIDE, dtype), backend.scratch(dtype, (rows,))
    results = Results(heads, [numbers], [View.of_number(dtype.numpy.type(-1), dtype)])
    backend.scan(Items(heads, [blocks.marks]), results, (0,), False, False)
    return offsets_of_sorted(backend, numbers, rows, segments and segments.rows(segments.shape[0] - 1, 1))


def has_suffix(backend: Any, blocks: Blocks) -> View:
    """For each row."""
    ring, flags = _flags(_HAS_SUFFIX, bool_), backend.scratch(bool_, blocks.marks.shape)
    backend.scale(Items(ring, [blocks.marks]), Results(ring, [flags]))
    return flags  # type: ignore[no-any-return]
