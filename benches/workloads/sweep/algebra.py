"""The built-in rings said again in torch's operations, each with inputs whose result is the same in any order."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import rings

# A tensor for each field.
State = tuple[Any, ...]
# `(source, shape, span)`, where `span` items, a number or a tensor, are combined into one result.
Sampler = Callable[[Any, tuple[int, ...], Any], State]


def _lowest(limits: Any) -> tuple[float]:
    return (-math.inf if hasattr(limits, "eps") else limits.min,)


def _highest(limits: Any) -> tuple[float]:
    return (math.inf if hasattr(limits, "eps") else limits.max,)


@dataclass(frozen=True)
class Algebra:
    # Makes the ring that coopkit is given.
    ring: Callable[[], Any]
    add: Callable[[State, State], State]
    sample: Sampler
    # The result for no items, given the `finfo` or `iinfo` of the dtype.
    empty: Callable[[Any], tuple[float, ...]]
    mul: Callable[[Any, Any], Any] | None = None
    lift: Callable[[State, Any], State] = lambda item, position: item
    finish: Callable[[State], State] = lambda total: total
    # "f" for floats, "i" for integers.
    kinds: str = "fi"
    fields: int = 1
    exact: bool = True
    # The small array that the fields of an item make up, if they are stacked, and likewise those of a result.
    item_axes: tuple[int, ...] = ()
    result_axes: tuple[int, ...] = ()
    # How many of the ring's results are compared, if not all.
    results: int | None = None


def _terms(source: Any, shape: tuple[int, ...], span: Any) -> State:
    """Whole numbers whose sums stay exact. bfloat16 counts only to 256, so long 16-bit sums are mostly of zeros."""
    if source.dtype.is_floating_point and source.dtype.itemsize == 2:
        return (source.signs(shape) * source.chance(shape, 1024 / span),)
    return (source.signs(shape) * source.whole(shape, 1, 3),)


def _signs(source: Any, shape: tuple[int, ...], span: Any) -> State:
    return (source.signs(shape),)


def _spread(source: Any, shape: tuple[int, ...], span: Any) -> State:
    """So wide that an extreme is rare, and that a few items make most of a sum of exponentials."""
    return (source.normal(shape, 8 if source.dtype.itemsize == 1 else 16),)


def _words(source: Any, shape: tuple[int, ...], span: Any) -> State:
    return (source.bits(shape),)


def _rare_bits(source: Any, shape: tuple[int, ...], span: Any) -> State:
    """Any denser and each OR would be all ones, whatever was lost."""
    return (source.bits(shape) & source.bits(shape) * source.chance(shape, 4 / span),)


def _reflections(source: Any, shape: tuple[int, ...], span: Any) -> State:
    """With slopes of 1 and -1 no item fades, and the order matters."""
    return source.signs(shape), *_terms(source, shape, span)


def _symmetries(side: int) -> Sampler:
    """Permutations with signs, which neither grow nor commute."""

    def sample(source: Any, shape: tuple[int, ...], span: Any) -> State:
        shifts, places = source.whole(shape, 0, side - 1), itertools.product(range(side), repeat=2)
        return tuple(source.signs(shape) * (shifts == (column - row) % side) for row, column in places)

    return sample


def _sum(a: State, b: State) -> State:
    return tuple(first + second for first, second in zip(a, b))


def _least(a: State, b: State) -> State:
    return (a[0].minimum(b[0]),)


def _greatest(a: State, b: State) -> State:
    return (a[0].maximum(b[0]),)


def _plus(a: Any, b: Any) -> Any:
    return a + b


def _both(a: Any, b: Any) -> Any:
    return a & b


def _arg(ring: Any, beats: Callable[[Any, Any], Any], empty: Callable[[Any], tuple[float]]) -> Algebra:
    def add(a: State, b: State) -> State:
        is_better = beats(b[0], a[0])  # a tie goes to the earlier
        return b[0].where(is_better, a[0]), b[1].where(is_better, a[1])

    def lift(item: State, position: Any) -> State:
        return item[0], position.expand_as(item[0])

    return Algebra(ring, add, _spread, lambda limits: (*empty(limits), -1), lift=lift)


def _moments(total: State) -> State:
    count, mean = total[0], total[1] / total[0]
    return count, mean, total[2] / count - mean * mean


def _matrices(side: int, is_stacked: bool) -> Algebra:
    places, axes = list(itertools.product(range(side), repeat=2)), (side, side) if is_stacked else ()

    def add(a: State, b: State) -> State:
        return tuple(sum(a[side * row + k] * b[side * k + column] for k in range(side)) for row, column in places)

    identity, ring = tuple(int(row == column) for row, column in places), lambda: rings.Matrix(rings.PlusTimes, side)
    return Algebra(ring, add, _symmetries(side), lambda _: identity, fields=side**2, item_axes=axes, result_axes=axes)


def _best_four(a: State, b: State) -> State:
    """A bitonic merge."""
    best = [first.maximum(second) for first, second in zip(a, b[::-1])]
    for low, high in (0, 2), (1, 3), (0, 1), (2, 3):
        best[low], best[high] = best[low].maximum(best[high]), best[low].minimum(best[high])
    return tuple(best)


ALGEBRAS = {
    "PlusTimes": Algebra(rings.PlusTimes, _sum, _terms, lambda _: (0,), mul=lambda a, b: a * b),
    "Product": Algebra(rings.Product, lambda a, b: (a[0] * b[0],), _signs, lambda _: (1,)),
    "Min": Algebra(rings.Min, _least, _spread, _highest),
    "Max": Algebra(rings.Max, _greatest, _spread, _lowest),
    "MinPlus": Algebra(rings.MinPlus, _least, _spread, _highest, mul=_plus),
    "MaxPlus": Algebra(rings.MaxPlus, _greatest, _spread, _lowest, mul=_plus),
    "MaxMin": Algebra(rings.MaxMin, _greatest, _spread, _lowest, mul=lambda a, b: a.minimum(b)),
    "LogSumExp": Algebra(
        rings.LogSumExp, lambda a, b: (a[0].logaddexp(b[0]),), _spread, _lowest, mul=_plus, kinds="f", exact=False
    ),
    "BitsetRing": Algebra(rings.BitsetRing, lambda a, b: (a[0] | b[0],), _rare_bits, lambda _: (0,), _both, kinds="i"),
    "XorAnd": Algebra(rings.XorAnd, lambda a, b: (a[0] ^ b[0],), _words, lambda _: (0,), _both, kinds="i"),
    "ArgMin": _arg(rings.ArgMin, lambda a, b: a < b, _highest),
    "ArgMax": _arg(rings.ArgMax, lambda a, b: a > b, _lowest),
    "Welford": Algebra(
        rings.Welford,
        _sum,
        _spread,
        lambda _: (0, math.nan, math.nan),
        lift=lambda item, position: (position.new_ones(item[0].shape), item[0], item[0] * item[0]),
        finish=_moments,
        kinds="f",
        exact=False,
    ),
    "Affine": Algebra(
        rings.Affine, lambda a, b: (a[0] * b[0], a[1] * b[0] + b[1]), _reflections, lambda _: (1, 0), fields=2
    ),
    "Matrix2": _matrices(2, is_stacked=False),
    "Stacked3": _matrices(3, is_stacked=True),
    "Top4": Algebra(
        lambda: rings.TopK(4),
        _best_four,
        _spread,
        lambda _: (-math.inf,) * 4,
        lift=lambda item, position: (item[0], *[item[0].new_full(item[0].shape, -math.inf)] * 3),
        kinds="f",
        result_axes=(4,),
        results=1,
    ),
}
