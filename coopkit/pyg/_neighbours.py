"""What the layers do with each target's neighbours: sums, extremes and attention. None stores an edge's features."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._api.gathers import lift_fields, reduce_fields
from .._torch.calls import with_dense_rows
from ..torch._groups import Groups, apply, widened
from ..torch._rings import FLOATS, Max, PlusTimes, Typed, by_dtype
from ..torch._softmax import softmax
from ._graph import Graph


class _Sum(PlusTimes):
    @staticmethod
    def lift(x: Any) -> Any:
        """With this, the items and the weights may be wider than the result."""
        return x


class _Largest(Typed):
    """It also counts the items that equal it, which share its gradient equally. No items give 0."""

    zero = (-math.inf, 0)
    commutative = associative = True
    is_negated = False

    def _set_dtype(self, dtype: np.dtype) -> None:
        self.dt = dtype.type, np.int32

    def lift(self, x: Any) -> Any:
        return -x if self.is_negated else x, 1

    @staticmethod
    def add(a: Any, b: Any) -> Any:
        return _with_ties(a, b)

    @staticmethod
    def add_vjp(a: Any, b: Any, g: Any) -> Any:
        peak, count = _with_ties(a, b)
        real = type(peak)
        each = g[0] / real(count)
        return (each * real(a[1] if a[0] == peak else 0), 0), (each * real(b[1] if b[0] == peak else 0), 0)

    def finish(self, total: Any) -> Any:
        peak, count = total
        return type(peak)(0) if (count == 0) & (peak == peak) else -peak if self.is_negated else peak


def _with_ties(a: Any, b: Any) -> Any:
    peak = max(a[0], b[0])
    return peak, np.int32((a[1] if a[0] == peak else 0) + (b[1] if b[0] == peak else 0))


class _Smallest(_Largest):
    is_negated = True


class _Score(Max):
    """The leaky ReLU of the logits of an edge's source, its target and itself. One with no source gets -inf."""

    def __init__(self, slope: float) -> None:
        self.slope = slope

    def lift(self, x: Any) -> Any:
        total = x[0] + x[1] + x[2]
        return total if total > type(total)(0) else total * type(total)(self.slope)


_SUMS, _LARGEST, _SMALLEST = by_dtype(_Sum, FLOATS), _Largest(), _Smallest()


def _reduce(x: Tensor, ring: Any, graph: Graph, initial: Tensor | None = None) -> Tensor:
    rows, gather, sorting = (with_dense_rows(x),), (graph.sources,), (graph.back_order, graph.back_offsets)
    operands = rows, None, graph.offsets, gather, graph.weights, None, initial, graph.targets, sorting
    return apply(reduce_fields, ring, operands, (0,), False, False)


def sum_neighbours(x: Tensor, graph: Graph, dtype: torch.dtype, bias: Tensor | None = None) -> Tensor:
    """With the graph's weights, if it has any. The result has `dtype`, or what that and the bias's promote to."""
    if bias is not None and bias.dtype is not dtype:
        dtype = torch.promote_types(dtype, bias.dtype)
        bias = bias.to(dtype)
    return _reduce(x, _SUMS[dtype], graph, bias)


def extreme_neighbours(x: Tensor, graph: Graph, largest: bool) -> Tensor:
    return _reduce(x, _LARGEST if largest else _SMALLEST, graph)


def attention(by_source: Tensor, by_target: Any, by_edge: Any, slope: float, graph: Graph) -> Tensor:
    """The share of each edge and head, in at least float32. All logits have a column for each head, or are None."""
    logits = tuple([0.0 if each is None else widened(each) for each in (by_source, by_target, by_edge)])
    gather, sortings = (graph.sources, graph.targets), (graph.back_order, graph.back_offsets, None, graph.offsets)
    choices = 0, None if by_target is None else 1, None
    scores = apply(lift_fields, _Score(slope), (logits, gather, sortings), choices, False, True)
    return softmax(scores, Groups(graph.targets, None, graph.offsets, graph.offsets.shape[0] - 1))
