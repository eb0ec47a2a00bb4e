"""Expressions fold as they are built, keep their values, and are safe to run on anything."""

import gc
import math

import numpy as np
import pytest

from coopkit._dtypes import bfloat16, bool_, float16, float32, float64, int8, int32, int64, uint8, uint64
from coopkit._gradients.symbolic import (
    both,
    convert,
    is_finite,
    negation,
    number,
    plus,
    pull_back,
    select,
    symbol,
    symbols_in,
    times,
    value_of,
)
from coopkit._gradients.symbolic.folding import arithmetic, compare

from ..support.expressions import evaluate, on_both

X, Y, C = symbol("x", float32), symbol("y", float32), symbol("c", bool_)
ZERO, ONE = number(0, float32), number(1, float32)


def test_equal_expressions_are_one_object():
    assert times(X, plus(X, Y)) is times(symbol("x", float32), plus(X, Y))
    assert number(math.nan, float32) is number(math.nan, float32)
    assert number(-0.0, float32) is not ZERO and symbol("x", float64) is not X
    with pytest.raises(AttributeError):
        X.dtype = float64


def test_what_folds():
    assert plus(X, ZERO) is plus(ZERO, X) is times(ONE, X) is times(X, ONE) is select(C, X, X) is X
    assert times(ZERO, X) is times(X, ZERO) is ZERO
    assert times(select(C, ONE, ZERO), X) is times(X, select(C, ONE, ZERO)) is select(C, X, ZERO)
    assert plus(select(C, ONE, ZERO), select(negation(C), ONE, ZERO)) is ONE
    assert both(C, is_finite(convert(symbol("n", int64), float32))) is negation(negation(C)) is C
    assert convert(convert(X, float64), float32) is X and convert(convert(X, float16), float32) is not X
    assert symbols_in([select(number(True, bool_), X, Y), times(ZERO, Y)]) == {X}
    assert value_of(X) is None and value_of(convert(number(1 + 3 * 2**-8, float32), bfloat16)) == 1 + 2**-6
    assert value_of(number(200, int8)) == -56


def test_a_deep_graph_needs_no_recursion():
    total = X
    for k in range(20_000):
        total = arithmetic("fadd", total, number(k + 1, float32))
    assert pull_back([total], [ONE], [X, Y]) == (ONE, ZERO) and symbols_in([total]) == {X}
    assert len(repr(total)) < 200
    del total
    gc.collect()


@on_both
def test_a_cotangent_of_zero_hides_any_partial(on_gpu):
    columns = {X: [0, 0, 0, 2, math.nan], Y: [math.nan, math.inf, 3, math.inf, 0]}
    product, finite, rounded = evaluate(
        [times(X, Y), is_finite(Y), convert(convert(plus(X, number(2049, float32)), float16), float64)], columns, on_gpu
    )
    np.testing.assert_array_equal(product, [0, 0, 0, math.inf, math.nan])
    assert finite.tolist() == [False, False, True, False, True] and rounded[:4].tolist() == [2048, 2048, 2048, 2052]


@on_both
@pytest.mark.parametrize("dtype", [int8, int32, int64])
def test_integer_constants_fold_to_what_the_instructions_give(dtype, on_gpu):
    low, high = int(np.iinfo(dtype.numpy).min), int(np.iinfo(dtype.numpy).max)
    pairs = [(a, b) for a in (low, -7, -1, 0, 5, high) for b in (low, -2, -1, 1, 3, 7, high)]
    builders = [
        *[
            lambda a, b, op=op: arithmetic(op, a, b)
            for op in ["add", "sub", "mul", "and", "or", "xor", "sdiv", "srem", "udiv", "urem"]
        ],
        *[
            lambda a, b, op=op: arithmetic(op, a, arithmetic("and", b, number(7, dtype)))
            for op in ("shl", "lshr", "ashr")
        ],
        *[
            lambda a, b, test=test: compare(test, a, b)
            for test in ["eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge"]
        ],
        *[lambda a, b, to=to: convert(a, to) for to in (bool_, uint8, uint64, float32)],
    ]
    a, b = symbol("a", dtype), symbol("b", dtype)
    found = evaluate([build(a, b) for build in builders], dict(zip((a, b), zip(*pairs))), on_gpu)
    for build, results in zip(builders, found):
        assert results.tolist() == [value_of(build(number(x, dtype), number(y, dtype))) for x, y in pairs], build(a, b)


@on_both
def test_float_comparisons_fold_to_what_the_instructions_give(on_gpu):
    pairs = [(a, b) for a in (math.nan, -math.inf, -0.0, 1) for b in (math.nan, 0.0, 1)]
    tests = ["ord", "uno", *[order + name for order in "ou" for name in ("eq", "ne", "lt", "le", "gt", "ge")]]
    found = evaluate([compare(test, X, Y) for test in tests], dict(zip((X, Y), zip(*pairs))), on_gpu)
    for test, results in zip(tests, found):
        assert results.tolist() == [value_of(compare(test, number(a, float32), b)) for a, b in pairs], test


@on_both
def test_a_division_by_zero_does_not_trap(on_gpu):
    a, b = symbol("a", int64), symbol("b", int64)
    found = evaluate([arithmetic(op, a, b) for op in ("sdiv", "srem", "udiv", "urem")], {a: [5, 9], b: [0, 2]}, on_gpu)
    assert [each[1] for each in found] == [4, 1, 4, 1]
