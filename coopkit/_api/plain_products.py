"""Large products of `rings.Boolean` and of `rings.LogSumExp`, made of cheaper products.

The factors and the results come as views with an entry for each pair, in which `k` is the last axis.
"""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from .._dtypes import DType, bool_, uint32
from .._operands.backend import Backend
from .._operands.each import Batch
from .._operands.fields import Field, field_of
from .._operands.products import LONGEST_PART, pairs_of, redone
from .._operands.sink import Results
from .._operands.source import Items
from .._operands.views import View, fastest_last
from .._operands.walks import Divisor
from .._ring import BoundRing, StagedRing, bind
from .._stage import as_value, ceil_div, where
from .._stage.records import Int64

# With a shorter side, or fewer pairs, preparing the factors would take longer than it saves.
_SHORTEST_SIDE, _FEWEST_PAIRS = 32, 1 << 22
_WORD_BITS = 32


def try_plain_product(backend: Backend, pairs: Items, results: Results, ring: BoundRing) -> bool:
    """False if the ring offers none, or it would not pay."""
    (a, *_), b, shape = pairs.x, pairs.x[-1], pairs.x[0].shape
    method = None if ring.has_lift or ring.has_finish else ring.definition.offered_product
    if method is None or len(shape) < 3 or min(shape[-3:]) < _SHORTEST_SIDE or math.prod(shape) < _FEWEST_PAIRS:
        return False
    is_short = shape[-1] <= LONGEST_PART  # a tile that is done again takes all of `k`
    if method == "bits" and a.dtype is b.dtype is bool_ is ring.outputs[0]:
        _of_bits(backend, a, b, results)
    elif method == "exponentials" and a.dtype.kind == b.dtype.kind == "f" and not results.initial and is_short:
        _of_exponentials(backend, pairs, results, ring.field_dtypes[0])
    else:
        return False
    return True


def _multiply(backend: Backend, ring: Any, a: View, b: View, results: Results) -> None:
    pairs = pairs_of(bind(ring, (b.dtype,), (a.dtype,)), (a.dtype,))
    backend.matmul(Items(pairs, [a, b]), Results(pairs, results.out, results.initial))


def _distinct(factors: View) -> View:
    """With length 1 along the axes that only the other side has."""
    return factors._replace(shape=(*factors.compact().shape[:-1], factors.shape[-1]))


class _SharedBit:
    dt, zero = np.uint32, 0
    add = staticmethod(lambda a, b: a | b)
    mul = staticmethod(lambda a, b: a & b)
    finish = staticmethod(lambda total: total != 0)


class Packing(NamedTuple):
    flags: Field  # by line and `k`
    words: Field  # likewise
    depth: Int64
    faster: Divisor  # the count of the coordinate that neighbouring numbers differ in
    is_along_k: bool


def pack_bits(packing: Packing, batch: Batch) -> None:
    for number, exists in batch:
        slow, fast = packing.faster.divmod(number)
        (line, place), word = (slow, fast) if packing.is_along_k else (fast, slow), as_value(0, uint32)
        for bit in range(_WORD_BITS):
            k = place * _WORD_BITS + bit
            word |= where(packing.flags.load((line, k), (k < packing.depth) & exists), as_value(1 << bit, uint32), 0)
        packing.words.store((line, place), word, exists)


def _packed(backend: Backend, factors: View) -> View:
    flags, k = _distinct(factors), len(factors.shape) - 1
    lines, count, is_along_k = flags.shape[:-1], ceil_div(flags.shape[-1], _WORD_BITS), fastest_last([flags])[-1] == k
    words = (
        backend.scratch(uint32, (*lines, count))
        if is_along_k
        else backend.scratch(uint32, (count, *lines)).with_last(0)
    )
    fields = [field_of(each, tuple(range(k)), (k,)) for each in (flags, words)]
    faster = Divisor.of(count if is_along_k else math.prod(lines), words.size)
    backend.for_each(
        pack_bits, words.size, Packing(fields[0], fields[1], flags.shape[-1], faster, is_along_k), weight=_WORD_BITS
    )
    return words.broadcast((*factors.shape[:-1], count))


def _of_bits(backend: Backend, a: View, b: View, results: Results) -> None:
    a, b = _packed(backend, a), _packed(backend, b)
    out, initial = ([each._replace(shape=a.shape) for each in own] for own in (results.out, results.initial))
    _multiply(backend, _SharedBit, a, b, Results(results.ring, out, initial))


@functools.cache
def _rescaling(dtype: DType) -> tuple[Any, Any, Any]:
    """The rings that find a line's peak, take the exponentials below it, and take the logarithm of a product."""
    real, limits = dtype.numpy.type, np.finfo(dtype.numpy)
    # A peak becomes 2^headroom, so that terms far below the peaks' product still count, and yet no sum overflows.
    headroom = (limits.maxexp - LONGEST_PART.bit_length() - 2) // 2
    raised, lowered, offset = real(2.0**headroom), real(4.0**-headroom), real(headroom * math.log(4))
    # Beside a sum of this size, all the terms that underflowed are less than a rounding error.
    least = real(float(limits.tiny) * 2.0**headroom * LONGEST_PART / float(limits.eps))

    def shift(peak: Any) -> Any:
        return peak if abs(peak) < math.inf else real(0)

    class Peak:
        dt, zero = real, -math.inf
        add = staticmethod(lambda a, b: np.maximum(a, b))

    class Exponential(Peak):
        @staticmethod
        def lift(item: Any) -> Any:
            root = np.exp((real(item[0]) - shift(item[1])) * real(0.5))
            return root * raised * root

    class Logarithm:
        dt, zero = (real, np.bool_), (0, False)
        add = staticmethod(lambda a, b: a)

        @staticmethod
        def lift(item: Any) -> Any:
            total, of_a, of_b = item
            has_no_terms = total == 0 and min(of_a, of_b) == -math.inf
            logarithm = np.log(total * lowered) if total > 1 else np.log(total) - offset
            return logarithm + (shift(of_a) + shift(of_b)), not (least <= total < math.inf or has_no_terms)

    return Peak, Exponential, Logarithm


def _map(backend: Backend, ring: Any, x: list[View], out: list[View]) -> None:
    bound = bind(ring, tuple([each.dtype for each in x]))
    backend.scale(Items(bound, x), Results(bound, out))


def _of_exponentials(backend: Backend, pairs: Items, results: Results, dtype: DType) -> None:
    """Each line is scaled by its peak. The tiles in which a sum is then too small, or not finite, are done again."""
    (peak, exponential, logarithm), (out,), shape = _rescaling(dtype), results.out, pairs.x[0].shape
    k, factors, peaks = len(shape) - 1, [], []
    for side in map(_distinct, pairs.x):
        top, scaled = backend.scratch(dtype, (*side.shape[:-1], 1)), backend.scratch(dtype, side.shape)
        largest: StagedRing = bind(peak, (side.dtype,))
        backend.reduce(Items(largest, [side]), Results.starting(largest, [top.broadcast(side.shape)]), (k,))
        _map(backend, exponential, [side, top.broadcast(side.shape)], [scaled])
        factors.append(scaled.broadcast(shape))
        peaks.append(top.broadcast(shape))
    sums, flags = (backend.scratch(each, (*shape[:-1], 1)).broadcast(shape) for each in (dtype, bool_))
    _multiply(backend, None, factors[0], factors[1], Results(results.ring, [sums]))
    _map(backend, logarithm, [each.without((k,)) for each in (sums, *peaks)], [out.without((k,)), flags.without((k,))])
    again = redone(pairs.ring)
    backend.matmul(Items(again, [*pairs.x, flags]), Results(again, results.out))
