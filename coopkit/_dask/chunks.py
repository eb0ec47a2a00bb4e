"""What a task does with its chunks. A *partial* is what a call on a raw ring gives: an array, or a tuple of them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from dask.core import flatten

from .._compiler.cache import remembered
from .._dtypes import int64
from .._op.record import filled
from .._operands.lookups import Relifted
from .._ring import BoundRing
from .._ring.forms import Raw
from .._run.operation import Description, OperandKind, Operation, operations
from .._run.perform import Arguments, run
from .._stage import Int, State


def raw(ring: Any, keeps_lift: bool) -> Any:
    if isinstance(ring, Raw):
        ring, keeps_lift = ring.ring, keeps_lift and ring.keeps_lift
    return None if ring is None else Raw(ring, keeps_lift)


class _Placed(Relifted):
    """Its items end in their positions."""

    def __init__(self, ring: BoundRing) -> None:
        super().__init__(ring, ())
        self._bound, self.finish_takes_item = ring, ring.finish_takes_item
        self.inputs, self.input_words = (*ring.inputs, int64), ring.input_words + int64.words
        del self.finish

    def lift(self, item: State, position: Int, weight: State | None = None) -> State:
        return self._bound.lift(item[:-1], item[-1])

    def finish(self, state: State, item: State = ()) -> State:
        return self._bound.finish(state, item[:-1])


_placed = remembered(_Placed)


@functools.cache
def _with_positions(operation: Operation) -> Operation:
    """The same operation, whose last operand has the positions that `lift` is told."""

    def describe(ring: BoundRing, x: Any, *arguments: Any) -> Description:
        count = len(operation.kinds) - 1
        others, positions, options = arguments[:count], arguments[count], arguments[count + 1 :]
        placed = operation.description(_placed(ring), [[*x, *positions], *others], options)
        return placed._replace(forward=operation.description(ring, [x, *others], options).forward)

    derived = operation.derive(describe, "the positions")
    derived.is_derived = False  # its ring is bound, and its results are packed, as the operation's own are
    return derived


def each_field(function: Callable[..., Any], *partials: Any) -> Any:
    return tuple(map(function, *partials)) if isinstance(partials[0], tuple) else function(*partials)


@dataclass(frozen=True)
class ChunkCall:
    """An operation by its name. The `layout` is that of its operands, and then of any positions."""

    name: str
    ring: Any
    layout: Arguments
    options: Arguments
    flips: int | None = None  # an axis to reverse

    def __call__(self, *chunks: Any, initial: Any = None) -> Any:
        # Operands that were NumPy's follow the first one that is not, as onto a GPU.
        like = next((each for each in chunks if not isinstance(each, np.ndarray | np.generic)), np.empty(0))
        arrays = [np.asarray(each, like=like) for each in chunks]
        arrays = arrays if self.flips is None else [np.flip(each, self.flips) for each in arrays]
        operation, (*operands, positions) = operations[self.name], filled(self.layout, iter(arrays))
        if initial is not None:
            operands[list(operation.kinds.values()).index(OperandKind.STATE)] = initial
        if positions:
            operation, operands = _with_positions(operation), [*operands, positions]
        return run(operation, self.ring, tuple(operands), self.options, None, True)


def reduced(x: Any, ring: Any, axis: Any, keepdims: bool, initial: Any = None) -> Any:
    return run(operations["reduce"], ring, (x, initial, None), (axis, keepdims), None, True)


def merged(ring: Any, partials: Any, axis: tuple[int], keepdims: bool, computing_meta: bool = False) -> Any:
    """A step of Dask's tree, which lists the partials in their order."""
    if computing_meta:
        return partials
    return reduced(each_field(lambda *own: np.concatenate(own, axis[0]), *flatten([partials])), ring, axis, True)


def finished(total: Any, ring: Any, items: Any, state_axes: int) -> Any:
    """A reduction of no items from `total`. A field of `items` is a number, or an item's dtype and axes."""
    first = total[0] if isinstance(total, tuple) else total
    shape: Sequence[int] = first.shape[: first.ndim - state_axes]

    def blank(item: Any) -> Any:
        return np.empty_like(first, item[0], shape=(0, *shape, *item[1])) if isinstance(item, list) else item

    return reduced(each_field(blank, items), ring, 0, False, total)
