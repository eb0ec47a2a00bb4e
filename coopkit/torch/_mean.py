"""Means: of floats, and the exact one of 64-bit integers, whose sum may not fit in any type."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torch import Tensor

from .._api.edges import map_edges
from .._torch.registration import operator, ops
from .._torch.vmap import along
from ._groups import (
    GROUPS,
    Groups,
    fake_groups,
    group_of_each_row,
    reduce_groups,
    with_dense_rows,
    with_trailing_axes,
)
from ._rings import RealSum, sum_in, typed, wide

_LOW_BITS = (1 << 32) - 1


class _Quotient(RealSum):
    def lift(self, item: Any) -> Any:
        return item[0] / self.real(max(item[1], 1))


class _Part(RealSum):
    """The columns of a row share one division."""

    def lift(self, item: Any) -> Any:
        return item[0] * (self.real(1) / self.real(item[1]))


def _fake(src: Tensor, counts: Tensor, *groups: Any) -> Tensor:
    return fake_groups(src, *groups)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.rows = inputs[0].shape[0]
    ctx.save_for_backward(*inputs[1:5])


def _backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
    return ops.spread_parts(grad, *ctx.saved_tensors, ctx.rows), *(None,) * 5


@operator(f"(Tensor src, Tensor counts, {GROUPS}) -> Tensor", _fake, _backward, _save, along(1, 0))
def group_mean(src: Tensor, counts: Tensor, index: Any, order: Any, offsets: Any, size: int) -> Tensor:
    """A 16-bit sum may overflow where the mean does not, so it is rounded only after the division."""
    ring = None if wide(src.dtype) is src.dtype else sum_in(wide(src.dtype))
    totals = reduce_groups(src, ring, Groups(index, order, offsets, size))
    return map_edges(typed(_Quotient, src.dtype), (totals, with_trailing_axes(counts, src.dim())), (None, None))


def _parts_backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
    return ops.group_mean(grad, *ctx.saved_tensors, ctx.rows), *(None,) * 5


@operator(f"(Tensor src, Tensor counts, {GROUPS}) -> Tensor", _fake, _parts_backward, _save, along(1, 0))
def spread_parts(src: Tensor, counts: Tensor, index: Any, order: Any, offsets: Any, size: int) -> Tensor:
    """Each of `size` rows gets its group's row of `src` over the group's count. It and the mean are transposes."""
    keys = group_of_each_row(Groups(index, order, offsets, src.shape[0]), size)
    fields = with_dense_rows(src), with_trailing_axes(counts, src.dim())
    return map_edges(typed(_Part, src.dtype), fields, (keys, keys))


def _halves(numbers: Tensor) -> tuple[Tensor, Tensor]:
    wide = numbers.long()
    return wide >> 32 if numbers.dtype.is_signed else (wide >> 32) & _LOW_BITS, wide & _LOW_BITS


def long_mean(
    add_up: Callable[[Tensor], Tensor], rows: Tensor, held: Tensor | None, counts: Tensor, rounding: str
) -> Tensor:
    """The high and low halves are summed apart and meet in a long division."""
    high, low = (add_up(half) for half in _halves(rows))
    if held is not None:
        held_high, held_low = _halves(held)
        high, low = high + held_high, low + held_low
    high = high + (low >> 32)
    rest = (high % counts << 32) + (low & _LOW_BITS)
    floor = (high // counts << 32) + rest // counts
    return floor if rounding == "floor" else floor + ((high < 0) & (rest % counts != 0))
