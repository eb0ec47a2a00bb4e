"""The right answers: plain left-to-right loops on the host, a range of outputs to a thread."""

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from benches._arrays import Arrays, each, fields
from benches._compile import compiled, jit, load, store
from benches._rings import Subject
from benches._threads import for_ranges, share

_CHUNK = 1 << 18


def _flat(arrays: Arrays) -> Arrays:
    return each(lambda array: array.reshape(-1), arrays)


def _shape(arrays: Arrays) -> tuple[int, ...]:
    return fields(arrays)[0].shape


def _widened(dtype: np.dtype) -> np.dtype:
    return np.promote_types(dtype, np.float64) if dtype.kind in "fc" else dtype


class Oracle:
    """Each method takes and returns host arrays, and means what coopkit's function of that name means."""

    def __init__(self, subject: Subject) -> None:
        self._ring = subject.ring
        # Sequential float32 sums drift, so inputs that round are worked in double precision.
        self._dt = subject.dt if subject.exact else each(_widened, subject.dt)
        self._zero = self._constant(self._ring.zero)
        add = compiled(self._ring.add)

        @jit
        def fold(x: Any, offsets: Any, width: int, zero: Any, out: Any, first: int, last: int) -> None:
            for group in range(first, last):
                for f in range(width):
                    store(out, group * width + f, load(zero, 0))
                for row in range(offsets[group], offsets[group + 1]):
                    for f in range(width):
                        store(out, group * width + f, add(load(out, group * width + f), load(x, row * width + f)))

        @jit
        def scan(x: Any, carry: Any, width: int, out: Any, start: int, stop: int) -> None:
            for at in range(start, start + width):
                store(out, at, add(load(carry, at - start), load(x, at)))
            for at in range(start + width, stop):
                store(out, at, add(load(out, at - width), load(x, at)))

        @jit
        def scatter(x: Any, index: Any, width: int, out: Any, first: int, last: int) -> None:
            for row in range(index.size):
                group = index[row]
                if first <= group < last:
                    for f in range(width):
                        store(out, group * width + f, add(load(out, group * width + f), load(x, row * width + f)))

        @jit
        def scan_groups(x: Any, index: Any, totals: Any, out: Any, first: int, last: int) -> None:
            for row in range(index.size):
                if first <= index[row] < last:
                    store(totals, index[row], add(load(totals, index[row]), load(x, row)))
                    store(out, row, load(totals, index[row]))

        @jit
        def prepend(x: Any, distance: int, later: Any, out: Any, start: int, stop: int) -> None:
            for at in range(start, stop):
                store(out, at, load(later, at))
                if at >= distance:
                    store(out, at, add(load(x, at - distance), load(later, at)))

        @jit
        def ranges(x: Any, starts: Any, zero: Any, fronts: Any, back: Any, out: Any) -> None:
            """A queue of two stacks: the totals up to `split`, and one total of the items after it."""
            split = -1
            for at in range(starts.size):
                store(back, 0, add(load(back, 0), load(x, at)))
                if starts[at] > split:
                    split = at
                    store(back, 0, load(zero, 0))
                    store(fronts, at, load(x, at))
                    for earlier in range(at - 1, starts[at] - 1, -1):
                        store(fronts, earlier, add(load(x, earlier), load(fronts, earlier + 1)))
                store(out, at, add(load(fronts, starts[at]), load(back, 0)))

        self._ranges_loop = ranges
        self._fold_loop, self._scan_loop, self._scatter_loop = fold, scan, scatter
        self._groups_loop, self._prepend_loop = scan_groups, prepend
        if not getattr(self._ring, "mul", None):
            return
        mul = compiled(self._ring.mul)

        @jit
        def scale(alpha: Any, x: Any, out: Any, start: int, stop: int) -> None:
            for at in range(start, stop):
                store(out, at, mul(load(alpha, 0), load(x, at)))

        @jit
        def spmv(offsets: Any, columns: Any, values: Any, x: Any, width: int, out: Any, first: int, last: int) -> None:
            for row in range(first, last):
                for entry in range(offsets[row], offsets[row + 1]):
                    weight, source = load(values, entry), columns[entry] * width
                    for f in range(width):
                        store(out, row * width + f, add(load(out, row * width + f), mul(weight, load(x, source + f))))

        self._scale_loop, self._spmv_loop = scale, spmv

    def reduce(self, x: Arrays) -> Arrays:
        count = _shape(x)[0]
        totals = self._fold(self._lifted(x), np.append(np.arange(0, count, _CHUNK), count))
        return self._finished(self._fold(totals, np.array([0, _shape(totals)[0]])))

    def segmented_reduce(self, x: Arrays, offsets: np.ndarray) -> Arrays:
        return self._finished(self._fold(self._lifted(x), offsets))

    def scan(self, x: Arrays, axis: int = 0) -> Arrays:
        shape = _shape(x)
        x, out = self._lifted(x, axis), self._empty(shape)
        for outer in np.ndindex(shape[:axis]):
            self._scan_rows(each(lambda a: a[outer], x), each(lambda a: a[outer], out))  # noqa: B023
        return self._finished(out)

    def scatter_reduce(self, x: Arrays, index: np.ndarray, size: int) -> Arrays:
        trailing = _shape(x)[1:]
        out = self._zeros((size, *trailing))
        loop = functools.partial(self._scatter_loop, _flat(self._lifted(x)), index, math.prod(trailing), _flat(out))
        for_ranges(loop, size, share(size, 1))  # every range reads the whole index
        return self._finished(out)

    def scan_groups(self, x: Arrays, index: np.ndarray, size: int) -> Arrays:
        out = self._empty(index.shape)
        loop = functools.partial(self._groups_loop, self._lifted(x), index, self._zeros((size,)), out)
        for_ranges(loop, size, share(size, 1))
        return self._finished(out)

    def rolling(self, x: Arrays, window: int) -> Arrays:
        """Of a vector. Windows of twice the width, or of one item more, are made from narrower ones."""
        items = totals = self._lifted(x)
        width = 1
        for bit in f"{window:b}"[1:]:
            for earlier, gain in [(totals, width), (items, 1)][: 1 + int(bit)]:
                later, totals = totals, self._empty(_shape(x))
                for_ranges(functools.partial(self._prepend_loop, earlier, width, later, totals), _shape(x)[0])
                width += gain
        return self._finished(totals)

    def ranges(self, x: Arrays, starts: np.ndarray) -> Arrays:
        """Of a vector: the total from `starts[i]` to `i`. The starts never decrease."""
        fronts, out = self._empty(_shape(x)), self._empty(_shape(x))
        self._ranges_loop(self._lifted(x), starts, self._zero, fronts, self._zeros((1,)), out)
        return self._finished(out)

    def scale(self, x: Arrays, alpha: Any) -> Arrays:
        out = self._empty(_shape(x))
        loop = functools.partial(self._scale_loop, self._constant(alpha), _flat(self._cast(x)), _flat(out))
        for_ranges(loop, math.prod(_shape(x)))
        return out

    def spmv(self, offsets: np.ndarray, columns: np.ndarray, values: Arrays, x: Arrays) -> Arrays:
        rows, trailing = offsets.size - 1, _shape(x)[1:]
        out = self._zeros((rows, *trailing))
        operands = offsets, columns, self._cast(values), _flat(self._cast(x)), math.prod(trailing), _flat(out)
        for_ranges(functools.partial(self._spmv_loop, *operands), rows, share(rows))
        return out

    def _fold(self, x: Arrays, offsets: np.ndarray) -> Arrays:
        groups, trailing = offsets.size - 1, _shape(x)[1:]
        out = self._empty((groups, *trailing))
        operands = _flat(x), offsets.astype(np.int64, copy=False), math.prod(trailing), self._zero, _flat(out)
        for_ranges(functools.partial(self._fold_loop, *operands), groups, share(groups))
        return out

    def _scan_rows(self, x: Arrays, out: Arrays) -> None:
        """Scan over axis 0: chunk totals, a scan of those, then each chunk from its carry."""
        rows, width = _shape(x)[0], math.prod(_shape(x)[1:])
        step = max(1, _CHUNK // width)
        totals = _flat(self._fold(x, np.append(np.arange(0, rows, step), rows)))
        carries = self._zeros((_shape(totals)[0] + width,))
        self._scan_loop(totals, carries, width, each(lambda a: a[width:], carries), 0, _shape(totals)[0])

        def scan_chunk(start: int, stop: int) -> None:
            carry = each(lambda a: a[start // step * width :], carries)
            self._scan_loop(_flat(x), carry, width, _flat(out), start * width, stop * width)

        for_ranges(scan_chunk, rows, step)

    def _lifted(self, x: Arrays, axis: int = 0) -> Arrays:
        lift = getattr(self._ring, "lift", None)
        if not lift:
            return self._cast(x)
        x = each(lambda a: a.astype(_widened(a.dtype), copy=False), x)
        shape, out = _shape(x), self._empty(_shape(x))
        stride, length = math.prod(shape[axis + 1 :]), shape[axis]
        for_ranges(functools.partial(_map_loop(lift), _flat(x), stride, length, _flat(out)), math.prod(shape))
        return out

    def _finished(self, totals: Arrays) -> Arrays:
        finish = getattr(self._ring, "finish", None)
        if not finish:
            return totals
        probe = compiled(finish)(each(lambda a: a.flat[0], totals))
        out = each(lambda value: np.empty(_shape(totals), np.asarray(value).dtype), probe)
        for_ranges(functools.partial(_map_loop(finish), _flat(totals), 1, 1, _flat(out)), math.prod(_shape(totals)))
        return out

    def _by_field(self, make: Callable[[Any, np.dtype], np.ndarray], values: Any) -> Arrays:
        if isinstance(self._dt, tuple):
            return tuple(make(value, dtype) for value, dtype in zip(values, self._dt))
        return make(values, self._dt)

    def _cast(self, x: Arrays) -> Arrays:
        return self._by_field(np.asarray, x)

    def _constant(self, value: Any) -> Arrays:
        return self._by_field(lambda part, dtype: np.array([part]).astype(dtype), value)

    def _empty(self, shape: tuple[int, ...]) -> Arrays:
        return each(lambda dtype: np.empty(shape, dtype), self._dt)

    def _zeros(self, shape: tuple[int, ...]) -> Arrays:
        out = self._empty(shape)
        for array, zero in zip(fields(_flat(out)), fields(self._zero)):
            for_ranges(lambda start, stop: array[start:stop].fill(zero[0]), array.size)  # noqa: B023
        return out


@functools.cache
def _map_loop(function: Any) -> Callable[..., None]:
    """A loop that applies a `lift` or a `finish`, with the item's position if it asks for one."""
    apply = compiled(function)
    plain = function if inspect.ismethod(function) else getattr(function, "py_func", function)
    wants_position = len(inspect.signature(plain).parameters) == 2
    call = apply if wants_position else jit(lambda item, position: apply(item))

    @jit
    def loop(x: Any, stride: int, length: int, out: Any, start: int, stop: int) -> None:
        for at in range(start, stop):
            store(out, at, call(load(x, at), at // stride % length))

    return loop
