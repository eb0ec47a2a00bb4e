"""What NumPy's functions mean for small arrays. Here those are NumPy's own arrays of `Item`s, so it does the indexing.

The same code runs twice: with no builder to find the type of the result, and then to emit it. Whatever it raises is
the cause of a refusal.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.np.numpy_support import as_dtype, from_dtype

from ..failures import fail_if
from ..routines import PICK_BYTES
from .kinds import MOST_ITEMS, Vectorized

Items = np.ndarray


@dataclass(frozen=True, eq=False)
class Item:
    """A number that is known only at run time."""

    kind: Any
    llvm: Any


def _elementwise(function: Callable[..., Item], *operands: Any) -> Any:
    try:
        return np.frompyfunc(function, len(operands), 1)(*operands)
    except ValueError:
        np.broadcast_shapes(*map(np.shape, operands))  # whose complaint names the shapes
        raise


def _shape(shape: Any) -> tuple[int, ...]:
    sides = shape if isinstance(shape, tuple) else (shape,)
    if not all(isinstance(each, int) for each in sides):
        raise TypeError("a shape must be a constant")
    if np.prod(sides) > MOST_ITEMS:
        raise ValueError(f"an array of shape {sides} has more than {MOST_ITEMS} items")
    return sides


def common_type(*operands: Any) -> Any:
    """As in NumPy, where a Python integer takes the dtype of the others. One that does not fit that widens it."""
    first = [np.asarray(each, object).flat[0] for each in operands]
    typed, numbers = (
        [as_dtype(x.kind) for x in first if isinstance(x, Item)],
        [x for x in first if not isinstance(x, Item)],
    )
    dtype = np.result_type(*typed, *[type(each)(0) for each in numbers])
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        typed += [np.min_scalar_type(each) for each in numbers if not limits.min <= each <= limits.max]
        dtype = np.result_type(dtype, *typed)
    if (
        dtype.kind == "f"
        and typed
        and all(each.kind in "biu" for each in typed)
        and all(isinstance(x, int) for x in numbers)
    ):
        raise TypeError(
            "it mixes uint64 with a signed integer, which would be computed in float64; convert one of them"
        )
    return from_dtype(dtype)


class Scalars:
    """Arithmetic on items, by the rules of the rest of a ring's code."""

    def __init__(self, typing: Any, context: Any = None, builder: Any = None) -> None:
        self._typing, self._context, self._builder = typing, context, builder
        self._signature = functools.cache(lambda function, *kinds: typing.resolve_function_type(function, kinds, {}))

    def cast(self, x: Any, kind: Any) -> Any:
        if isinstance(x, Items):
            return _elementwise(lambda each: self.cast(each, kind), x)
        if not isinstance(x, Item):
            own = types.uint64 if isinstance(x, int) and x >= 2**63 else self._typing.resolve_value_type(x)
            x = Item(own, self._builder and self._context.get_constant(own, x))
        if isinstance(x.kind, types.Complex) and not isinstance(kind, types.Complex):
            raise TypeError(f"a complex number does not fit {kind}")
        return Item(kind, self._builder and self._context.cast(self._builder, x.llvm, x.kind, kind))

    def call(self, function: Any, *items: Item) -> Item:
        function = function if isinstance(function, types.Type) else self._typing.resolve_value_type(function)
        signature = self._signature(function, *[each.kind for each in items])
        if signature is None or not isinstance(signature.return_type, types.Number | types.Boolean):
            raise TypeError(f"it does not take {', '.join(str(each.kind) for each in items)}")
        if self._builder is None:
            return Item(signature.return_type, None)
        is_packed = isinstance(signature.args[0], types.BaseTuple)  # as `*arguments` are
        values = [self.cast(*each).llvm for each in zip(items, signature.args[0] if is_packed else signature.args)]
        values = [cgutils.make_anonymous_struct(self._builder, values)] if is_packed else values
        return Item(signature.return_type, self._context.get_function(function, signature)(self._builder, values))

    def select(self, condition: Item, a: Item, b: Item) -> Item:
        return Item(a.kind, self._builder and self._builder.select(condition.llvm, a.llvm, b.llvm))

    def fail_if(self, condition: Item, kind: type, message: str) -> None:
        if self._builder:
            fail_if(self._context, self._builder, condition.llvm, kind, message)

    def each(self, function: Any, *operands: Any) -> Any:
        """Numba would widen small integers, where NumPy keeps their dtype."""
        kind = common_type(*operands)

        def of_items(*items: Any) -> Item:
            result = self.call(function, *[self.cast(each, kind) for each in items])
            is_narrower = isinstance(kind, types.Integer | types.Boolean) and isinstance(result.kind, types.Integer)
            return self.cast(result, kind) if is_narrower else result

        return _elementwise(of_items, *operands)


class Operations(Scalars):
    """Each public method is NumPy's function of its name. `extremes` are a ring's `min` and `max`."""

    extremes: Any

    def array(self, x: Any, dtype: Any = None) -> Any:
        items = np.array(x, object)
        if not all(isinstance(each, Item | int) for each in items.flat):
            raise ValueError("its rows must be numbers, and of one length")
        return self.cast(items, dtype or common_type(*items.flat))

    asarray = copy = array

    def astype(self, x: Any, dtype: Any) -> Any:
        return self.array(x, dtype)

    def full(self, shape: Any, fill_value: Any, dtype: Any = None) -> Any:
        return np.broadcast_to(np.array(self.array(fill_value, dtype), object), _shape(shape))

    def zeros(self, shape: Any, dtype: Any = types.float64) -> Any:
        return self.full(shape, 0, dtype)

    empty = zeros

    def ones(self, shape: Any, dtype: Any = types.float64) -> Any:
        return self.full(shape, 1, dtype)

    def full_like(self, a: Items, fill_value: Any, dtype: Any = None) -> Any:
        return self.full(a.shape, fill_value, dtype or common_type(a))

    def zeros_like(self, a: Items, dtype: Any = None) -> Any:
        return self.full_like(a, 0, dtype)

    empty_like = zeros_like

    def ones_like(self, a: Items, dtype: Any = None) -> Any:
        return self.full_like(a, 1, dtype)

    def eye(self, N: Any, M: Any = None, k: Any = 0, dtype: Any = types.float64) -> Any:
        rows, columns = _shape((N, N if M is None else M))
        return self.array(np.eye(rows, columns, k, int).tolist(), dtype)

    def identity(self, n: Any, dtype: Any = types.float64) -> Any:
        return self.eye(n, dtype=dtype)

    def vectorize(self, pyfunc: Any) -> Vectorized:
        return Vectorized(pyfunc)

    def transpose(self, a: Items) -> Items:
        return a.T

    def reshape(self, a: Items, *shape: Any) -> Items:
        return a.reshape(_shape(shape if len(shape) > 1 else shape[0]))

    def ravel(self, a: Items) -> Items:
        return a.ravel()

    flatten = ravel

    def concatenate(self, arrays: Any, axis: Any = 0) -> Any:
        return self.array(np.concatenate([self.array(each) for each in arrays], axis))

    def stack(self, arrays: Any, axis: Any = 0) -> Any:
        return self.array(np.stack([self.array(each) for each in arrays], axis))

    def where(self, condition: Any, a: Any, b: Any) -> Any:
        kind = common_type(a, b)
        return _elementwise(self.select, self.cast(condition, types.boolean), self.cast(a, kind), self.cast(b, kind))

    def _fold(self, function: Any, a: Any, axis: Any) -> Any:
        return np.frompyfunc(functools.partial(self.each, function), 2, 1).reduce(
            self.array(a).ravel() if axis is None else self.array(a), axis or 0
        )

    def _widened(self, a: Any) -> Any:
        return self.array(a, from_dtype(np.zeros(1, as_dtype(common_type(self.array(a)))).sum().dtype))

    def sum(self, a: Any, axis: Any = None) -> Any:
        return self._fold(operator.add, self._widened(a), axis)

    def prod(self, a: Any, axis: Any = None) -> Any:
        return self._fold(operator.mul, self._widened(a), axis)

    def min(self, a: Any, axis: Any = None) -> Any:
        return self._fold(self.extremes[0], a, axis)

    def max(self, a: Any, axis: Any = None) -> Any:
        return self._fold(self.extremes[1], a, axis)

    def any(self, a: Any, axis: Any = None) -> Any:
        return self._fold(operator.or_, self.array(a, types.boolean), axis)

    def all(self, a: Any, axis: Any = None) -> Any:
        return self._fold(operator.and_, self.array(a, types.boolean), axis)

    def trace(self, a: Items) -> Any:
        return self.sum(a.diagonal())

    def outer(self, a: Any, b: Any) -> Any:
        return self.each(operator.mul, self.array(a).reshape(-1, 1), self.array(b).ravel())

    def matmul(self, a: Items, b: Items) -> Any:
        if not (np.ndim(a) and np.ndim(b)) or a.shape[-1] != b.shape[0]:
            raise ValueError(f"shapes {np.shape(a)} and {np.shape(b)} have no matrix product")
        products = self.each(operator.mul, a[..., None] if b.ndim > 1 else a, b)
        return self._fold(operator.add, products, a.ndim - 1)

    dot = matmul

    def sort(self, a: Any, axis: Any = -1) -> Any:
        """A network of insertions, with NaN last."""
        lines = np.moveaxis(self.array(a), axis, 0).copy()
        for k in (k for last in range(1, len(lines)) for k in range(last, 0, -1)):
            low, high = lines[k - 1], lines[k]
            swaps = self.each(operator.or_, self.each(operator.gt, low, high), self.each(operator.ne, low, low))
            lines[k - 1], lines[k] = self.where(swaps, high, low), self.where(swaps, low, high)
        return np.moveaxis(lines, 0, axis)

    def _size(self, x: Item) -> Item:
        """As an integer, since a backward pass takes a comparison of floats for a kink, and a pivot makes none."""
        size = self.call(abs, x)
        bits = size.kind.bitwidth
        return Item(
            types.Integer.from_bitwidth(bits), self._builder and self._builder.bitcast(size.llvm, ir.IntType(bits))
        )

    def solve(self, a: Items, b: Items) -> Any:
        """Gauss-Jordan elimination with partial pivoting. A singular matrix divides by zero."""
        if np.ndim(a) != 2 or not a.shape[0] == a.shape[1] == np.shape(b)[0]:
            raise ValueError(f"a matrix of shape {np.shape(a)} is not square, or does not fit {np.shape(b)}")
        kind, size = common_type(a, b), len(a)
        rows = self.array(
            np.column_stack((a, b)), kind if isinstance(kind, types.Float | types.Complex) else types.float64
        )
        for k in range(size):
            own = rows[:, k:]  # the columns before these are no longer read
            for other in range(k + 1, size):
                swaps = self.call(operator.gt, self._size(own[other, 0]), self._size(own[k, 0]))
                own[k], own[other] = self.where(swaps, own[other], own[k]), self.where(swaps, own[k], own[other])
            own[k, 1:] = self.each(operator.mul, own[k, 1:], self.each(operator.truediv, 1, own[k, 0]))
            for other in (each for each in range(size) if each != k):
                own[other, 1:] = self.each(
                    operator.sub, own[other, 1:], self.each(operator.mul, own[other, 0], own[k, 1:])
                )
        return rows[:, size:].reshape(b.shape)

    def inv(self, a: Items) -> Any:
        return self.solve(a, self.eye(len(a), dtype=common_type(a)))

    def _cases(self, a: Items, index: Any) -> list[tuple[Item, tuple[Any, ...]]]:
        """Each constant index that this one may be, with the condition that it is."""
        parts = index if isinstance(index, tuple) else (index,)
        if Ellipsis in [each for each in parts if not isinstance(each, Items)]:
            raise TypeError("an index may not have ... in it")
        sides, always = iter(a.shape), self.cast(True, types.boolean)
        choices: list[list[tuple[Item, Any]]] = []
        for part in parts:
            side = 0 if part is None else next(sides, None)
            if side is None:
                raise IndexError(f"an array of shape {a.shape} has too few axes for this index")
            if part is None or isinstance(part, slice) or (type(part) is int and -side <= part < side):
                choices.append([(always, part)])
            elif type(part) is int or isinstance(getattr(part, "kind", None), types.Integer):
                choices.append(self._places(part, side))
            else:
                raise TypeError("an index must be made of integers and constant slices")
        both = functools.partial(self.call, operator.and_)
        return [
            (functools.reduce(both, flags), case)
            for flags, case in (zip(*each) for each in itertools.product(*choices))
        ]

    def place(self, index: Any, side: int) -> Item:
        """Counted from the start, and checked."""
        is_signed = not isinstance(index, Item) or index.kind.signed
        place, length = self.cast(index, types.uint64), self.cast(side, types.uint64)
        if is_signed:
            is_negative = self.call(operator.lt, self.cast(index, types.int64), self.cast(0, types.int64))
            place = self.select(is_negative, self.call(operator.add, place, length), place)
        self.fail_if(self.call(operator.ge, place, length), IndexError, "an index is out of its array's bounds")
        return place

    def _places(self, index: Any, side: int) -> list[tuple[Item, int]]:
        place = self.place(index, side)
        return [(self.call(operator.eq, place, self.cast(k, types.uint64)), k) for k in range(side)]

    def _shifted_out(self, a: Items, index: Item) -> Item:
        """An item of a vector of integers that fit one word together. That takes a shift, and not a choice each."""
        kind = a[0].kind
        if not self._builder:
            return Item(kind, None)
        builder, word = self._builder, ir.IntType(32 if kind.bitwidth * len(a) <= 32 else 64)
        shift = builder.mul(builder.trunc(self.place(index, len(a)).llvm, word), word(kind.bitwidth))
        return Item(kind, builder.trunc(builder.lshr(self._word(a, word.width), shift), a[0].llvm.type))

    def _word(self, items: Any, bits: int = 32) -> Any:
        builder, word = self._builder, ir.IntType(bits)
        parts = [
            builder.shl(builder.zext(each.llvm, word), word(k * each.kind.bitwidth)) for k, each in enumerate(items)
        ]
        return functools.reduce(builder.or_, parts, word(0))

    def _picked_bytes(self, a: Items, index: Items) -> Items:
        """As the states of an automaton are composed. A GPU picks four at a time."""
        builder, word, picked = self._builder, ir.IntType(32), list[Item]()
        pick = cgutils.get_or_insert_function(builder.module, ir.FunctionType(word, [word] * 3), PICK_BYTES)
        pick.attributes |= {"readnone", "nounwind"}
        places = [self.cast(self.place(each, len(a)), types.uint8) for each in index]
        for first in range(0, len(places), 4):
            found = builder.call(pick, [self._word(each) for each in (a[:4], a[4:], places[first : first + 4])])
            picked += [
                Item(a[0].kind, builder.trunc(builder.lshr(found, word(8 * k)), ir.IntType(8))) for k in range(4)
            ]
        return np.array(picked[: len(index)], object)

    def getitem(self, a: Items, index: Any) -> Any:
        if isinstance(index, Items):
            is_bytes = isinstance(kind := a.flat[0].kind, types.Integer) and kind.bitwidth == 8 and a.shape <= (8,)
            if is_bytes and a.ndim == index.ndim == 1 and self._builder and isinstance(index[0].kind, types.Integer):
                return self._picked_bytes(a, index)
            return self.array([self.getitem(a, each) for each in index])
        is_integers = a.ndim == 1 and all(isinstance(getattr(each, "kind", 0), types.Integer) for each in (a[0], index))
        if is_integers and a[0].kind.bitwidth <= 16 and a[0].kind.bitwidth * len(a) <= 64:
            return self._shifted_out(a, index)
        (_, first), *others = self._cases(a, index)
        return functools.reduce(lambda found, case: self.where(case[0], a[case[1]], found), others, a[first])

    def setitem(self, a: Items, index: Any, value: Any) -> Items:
        """The array as it is afterwards."""
        result, value, cases = a.copy(), self.array(value, common_type(a)), self._cases(a, index)
        for condition, case in cases:
            fitted = np.broadcast_to(np.array(value, object), np.shape(a[case]))[()]
            result[case] = self.where(condition, fitted, a[case]) if len(cases) > 1 else fitted
        return result

    def in_place(self, function: Any, a: Items, b: Any) -> Items:
        result = self.matmul(a, b) if function is operator.matmul else self.each(function, a, b)
        if not np.can_cast(as_dtype(common_type(result)), as_dtype(common_type(a)), "same_kind"):
            raise TypeError(f"its result is {common_type(result)}, which the array cannot hold")
        return self.setitem(a, slice(None), result)
