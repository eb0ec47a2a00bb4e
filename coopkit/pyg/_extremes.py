"""The largest or smallest of each target's neighbours. Those that tie for it share its gradient equally."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._api.edges import reduce_edges
from .._torch.registration import operator, ops
from .._torch.vmap import along
from ..torch._groups import with_dense_rows
from ..torch._rings import RealSum, typed
from ._graph import STRUCTURE

_NO_GRADIENTS = (None,) * 7


class _Largest(RealSum):
    """It also counts the items that equal it. No items give 0, and the count 1, which can be divided by."""

    zero = (-math.inf, 0)
    commutative = associative = True
    sign = 1

    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__(dtype)
        self.dt = dtype, np.int32

    def lift(self, x: Any) -> Any:
        return x if self.sign > 0 else -x, 1

    @staticmethod
    def add(a: Any, b: Any) -> Any:
        return max(a[0], b[0]), (a[1] if a[0] >= b[0] else 0) + (b[1] if b[0] >= a[0] else 0)

    def finish(self, total: Any) -> Any:
        value, count = total
        is_empty = (count == 0) & (value == value)
        return self.real(0) if is_empty else value if self.sign > 0 else -value, np.int32(1) if is_empty else count


class _Smallest(_Largest):
    sign = -1


class _OfTies(RealSum):
    def lift(self, item: Any) -> Any:
        return self.real(item[0] == item[1]) * item[2]


def _extreme_fake(x: Tensor, largest: bool, *structure: Any) -> tuple[Tensor, Tensor]:
    shape = (structure[0].shape[0] - 1, *x.shape[1:])
    return x.new_empty(shape), x.new_empty(shape, dtype=torch.int32)


def _extreme_save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(inputs[0], *output, *inputs[2:])


def _extreme_backward(ctx: Any, grad: Tensor, _: Any) -> tuple[Any, ...]:
    x, extremes, counts, *structure = ctx.saved_tensors
    return ops.graph_ties(grad / counts, x.detach(), extremes.detach(), True, *structure), *_NO_GRADIENTS


@operator(
    f"(Tensor x, bool largest, {STRUCTURE}) -> (Tensor, Tensor)",
    _extreme_fake,
    _extreme_backward,
    _extreme_save,
    along(1, 0),
)
def graph_extreme(x: Tensor, largest: bool, *structure: Any) -> tuple[Tensor, Tensor]:
    """The extremes, and how many neighbours attain each."""
    ring = typed(_Largest if largest else _Smallest, x.dtype)
    return reduce_edges(ring, (with_dense_rows(x),), (structure[1],), structure[0])  # type: ignore[no-any-return]


def _ties_fake(values: Tensor, x: Tensor, extremes: Tensor, back: bool, *structure: Any) -> Tensor:
    return values.new_empty((x if back else extremes).shape)


def _ties_save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.back = inputs[3]
    ctx.save_for_backward(*inputs[1:3], *inputs[4:])


def _ties_backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
    x, extremes, *structure = ctx.saved_tensors
    return ops.graph_ties(grad, x, extremes, not ctx.back, *structure), None, None, *_NO_GRADIENTS


@operator(
    f"(Tensor values, Tensor x, Tensor extremes, bool back, {STRUCTURE}) -> Tensor",
    _ties_fake,
    _ties_backward,
    _ties_save,
    along(1, 0, 1, 2),
)
def graph_ties(values: Tensor, x: Tensor, extremes: Tensor, back: bool, *structure: Any) -> Tensor:
    """Each target's sum of its sources' `values`, over the edges that attain its extreme. With `back`, the reverse."""
    offsets, sources, targets, back_offsets, back_order, _ = structure
    fields, ring = tuple(map(with_dense_rows, (x, extremes, values))), typed(_OfTies, values.dtype)
    if back:
        return reduce_edges(ring, fields, (sources, targets, targets), back_offsets, back_order)
    return reduce_edges(ring, fields, (sources, targets, sources), offsets)
