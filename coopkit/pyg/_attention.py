"""GAT's attention: a softmax, over each target's edges, of the leaky ReLU of scores that are never stored.

An edge's score is the sum of a logit of its source and, where they are given, one of its target and one of its own.
"""

from __future__ import annotations

import functools
import math
from typing import Any

import torch
from torch import Tensor

from .._api.edges import map_edges, reduce_edges
from .._torch.registration import operator, ops
from .._torch.vmap import along
from ..torch._rings import Exponentials, RealSum, sum_in, wide
from ._graph import STRUCTURE

_LOGITS = "Tensor by_source, Tensor? by_target, Tensor? by_edge"


class _Scored:
    """For rings whose items end in the three logits of an edge."""

    real: Any

    def __init__(self, dtype: torch.dtype, slope: float) -> None:
        super().__init__(dtype)  # type: ignore[call-arg]
        self.slope = self.real(slope)

    def total(self, item: Any) -> Any:
        return item[-3] + item[-2] + item[-1]

    def steepness(self, item: Any) -> Any:
        return self.real(1) if self.total(item) > self.real(0) else self.slope

    def score(self, item: Any) -> Any:
        return self.total(item) * self.steepness(item)


class _Exponentials(_Scored, Exponentials):
    def lift(self, item: Any) -> Any:
        return self.score(item), self.real(1)


class _Share(_Scored, RealSum):
    def lift(self, item: Any) -> Any:
        peak, total = item[0], item[1]
        return math.exp(self.score(item) - peak) / total


class _TargetGradient(_Scored, RealSum):
    """Gives the mean of a target's cotangents, weighted by the shares, and the gradient of the target's logit."""

    zero = (0, 0, 0)
    commutative = associative = True

    def __init__(self, dtype: torch.dtype, slope: float) -> None:
        super().__init__(dtype, slope)
        self.dt = (self.real,) * 3

    def lift(self, item: Any) -> Any:
        share, cotangent = item[0], item[1]
        steep_share = share * self.steepness(item)
        return share * cotangent, steep_share * cotangent, steep_share

    @staticmethod
    def add(a: Any, b: Any) -> Any:
        return a[0] + b[0], a[1] + b[1], a[2] + b[2]

    @staticmethod
    def finish(totals: Any) -> Any:
        return totals[0], totals[1] - totals[0] * totals[2]


class _EdgeGradient(_Scored, RealSum):
    def lift(self, item: Any) -> Any:
        share, cotangent, mean = item[0], item[1], item[2]
        return share * (cotangent - mean) * self.steepness(item)


@functools.lru_cache(maxsize=256)
def _ring(kind: type, dtype: torch.dtype, slope: float) -> Any:
    return kind(dtype, slope)


def _fields(by_source: Tensor, by_target: Any, by_edge: Any, structure: Any) -> tuple[Any, Any]:
    """The logits, with a number for each that is missing, and their indices."""
    logits = by_source, 0.0 if by_target is None else by_target, 0.0 if by_edge is None else by_edge
    return logits, (structure[1], None if by_target is None else structure[2], None)


def _fake(by_source: Tensor, by_target: Any, by_edge: Any, slope: float, *structure: Any) -> Tensor:
    return by_source.new_empty((structure[1].shape[0], *by_source.shape[1:]), dtype=wide(by_source.dtype))


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.slope = inputs[3]
    ctx.save_for_backward(output, *inputs[:3], *inputs[4:])


def _composed_gradients(grad: Tensor, shares: Tensor, logits: Any, slope: float, structure: Any) -> tuple[Tensor, ...]:
    """What `graph_attention_gradients` gives, by steps that torch can differentiate again."""
    sources, targets = structure[1].clamp(min=0), structure[2]  # a skipped edge has a share of 0, and so adds nothing
    by_source, by_target, own = logits
    totals = by_source[sources] + (0 if by_target is None else by_target[targets]) + (0 if own is None else own)

    def summed(by_edge: Tensor, index: Tensor, offsets: Tensor) -> Tensor:
        return by_edge.new_zeros((offsets.shape[0] - 1, *by_edge.shape[1:])).index_add(0, index, by_edge)

    scores = shares * (grad - summed(shares * grad, targets, structure[0])[targets])
    by_edge = torch.where(totals > 0, scores, scores * slope)
    return summed(by_edge, sources, structure[3]), summed(by_edge, targets, structure[0]), by_edge


def _backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
    shares, *saved = ctx.saved_tensors
    logits, structure = saved[:3], saved[3:]
    if torch.is_grad_enabled():
        gradients = _composed_gradients(grad, shares, logits, ctx.slope, structure)
    else:
        gradients = ops.graph_attention_gradients(grad, shares, *logits, ctx.slope, *structure)
    return *[each if is_wanted else None for each, is_wanted in zip(gradients, ctx.needs_input_grad)], *(None,) * 7


@operator(f"({_LOGITS}, float slope, {STRUCTURE}) -> Tensor", _fake, _backward, _save, along(1, 0, 1, 2))
def graph_attention(by_source: Tensor, by_target: Any, by_edge: Any, slope: float, *structure: Any) -> Tensor:
    """The share of each edge and head, in at least float32. All logits have a column for each head."""
    logits, indices = _fields(by_source, by_target, by_edge, structure)
    form, offsets, targets = (wide(by_source.dtype), slope), structure[0], structure[2]
    peaks, totals = reduce_edges(_ring(_Exponentials, *form), logits, indices, offsets)
    return map_edges(_ring(_Share, *form), (peaks, totals, *logits), (targets, targets, *indices))


def _gradients_fake(grad: Tensor, shares: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    counts = rest[7].shape[0] - 1, rest[4].shape[0] - 1, shares.shape[0]
    return tuple([shares.new_empty((count, *shares.shape[1:])) for count in counts])


@operator(
    f"(Tensor grad, Tensor shares, {_LOGITS}, float slope, {STRUCTURE}) -> (Tensor, Tensor, Tensor)",
    _gradients_fake,
    batch=along(1, 0, 1, 2, 3, 4),
)
def graph_attention_gradients(
    grad: Tensor, shares: Tensor, by_source: Tensor, by_target: Any, by_edge: Any, slope: float, *structure: Any
) -> tuple[Tensor, Tensor, Tensor]:
    """Those of the logits of sources, of targets and of edges."""
    logits, indices = _fields(by_source, by_target, by_edge, structure)
    form, (offsets, _, targets, back_offsets, back_order, _) = (shares.dtype, slope), structure
    means, of_targets = reduce_edges(
        _ring(_TargetGradient, *form), (shares, grad, *logits), (None, None, *indices), offsets
    )
    of_edges = map_edges(_ring(_EdgeGradient, *form), (shares, grad, means, *logits), (None, None, targets, *indices))
    return reduce_edges(sum_in(shares.dtype), (of_edges,), (back_order,), back_offsets), of_targets, of_edges
