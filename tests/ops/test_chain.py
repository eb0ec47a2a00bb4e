"""`chain`, against a loop of products."""

import math

import numpy as np
import pytest

import coopkit
import rings
from coopkit._cuda import tuning

from ..support import cases
from ..support.cases import check, each_case, run
from ..support.oracle import assert_same

pytestmark = pytest.mark.sanitize


@pytest.fixture
def in_parts(monkeypatch):
    monkeypatch.setattr(tuning, "SHORTEST_CUT_CHAIN", 8)
    monkeypatch.setattr(tuning, "SHORTEST_CHAIN_PART", 2)


def check_chain(backend, case, start, transitions, emissions=None, where=None, reverse=False):
    """The arguments are shapes."""
    rng = np.random.default_rng(1)
    options = {"emissions": emissions and case.draw(rng, emissions), "where": where and rng.random(where) < 0.6}
    check(backend, coopkit.chain, case, case.draw(rng, start), case.draw(rng, transitions), reverse=reverse, **options)


@each_case(cases.INT_SUM, cases.MIN_PLUS, cases.MAX_MIN, cases.BOOLEAN, cases.LOG_SUM_EXP, cases.CHAIN)
@pytest.mark.parametrize("size", [3, 32])
def test_rings(backend, case, size):
    case = cases.sum_of("uint32", rings.PlusTimes(np.uint32)) if case is cases.INT_SUM else case
    check_chain(backend, case, (3, size), (size, size), (3, 6, size), (3, 6))


@each_case(cases.MAX_PLUS, cases.CHAIN)
@pytest.mark.parametrize("size", [1, 2, 7, 16, 45, 130])
def test_any_size_with_a_matrix_for_each_step(backend, case, size):
    check_chain(backend, case, (size,), (2, 3, size, size), reverse=size % 2 == 1)


def test_the_largest_size(backend):
    check_chain(backend, cases.MIN_PLUS, (1024,), (1024, 1024), (2, 1024))


@pytest.mark.parametrize(
    "shapes",
    [
        [(4,), (4, 4), None, (5,)],
        [(2, 1, 4), (3, 1, 4, 4), (5, 1)],
        [(1,), (5, 1, 1), (37, 1, 4), (37, 1)],
        [(0, 4), (5, 4, 4)],
        [(4,), (0, 4, 4)],
        [(0,), (5, 0, 0)],
    ],
    ids=str,
)
def test_shapes_broadcast(backend, shapes):
    check_chain(backend, cases.MAX_PLUS, *shapes)


@each_case(cases.MAX_PLUS, cases.LOG_SUM_EXP)
@pytest.mark.parametrize("reverse", [False, True])
def test_few_long_sequences_are_cut_into_parts(backend, in_parts, case, reverse):
    check_chain(backend, case, (2, 3), (2, 43, 3, 3), (43, 3), (2, 43), reverse)
    check_chain(backend, case, (5,), (29, 5, 5), reverse=reverse)


def test_parts_never_multiply_by_zero(backend, in_parts):
    class Shortest:
        dt, zero, one = np.int32, 2**31 - 1, 0
        add, mul = staticmethod(lambda a, b: min(a, b)), staticmethod(lambda a, b: a + b)

    found = run(backend, coopkit.chain, np.int32([0, 5]), np.ones((31, 2, 2), np.int32), Shortest)
    assert_same(found, np.repeat(np.arange(1, 32, dtype=np.int32), 2).reshape(31, 2))


def test_operands_promote_and_any_layout_serves(backend):
    rng = np.random.default_rng(0)
    start, matrices, out = rng.random(8), rng.random((8, 8, 5), np.float32), backend.to(np.zeros((8, 5)))
    given = backend.to(matrices).transpose((2, 1, 0)) if backend.name == "cpu" else backend.to(matrices.T)
    into = out.T if backend.name == "cpu" else backend.to(np.zeros((5, 8)))
    assert coopkit.chain(backend.to(start), given, out=into) is into
    assert_same(backend.back(into), np.stack([start := start @ each for each in matrices.T]), 1e-12)


def test_forbidden_transitions_make_no_nan(backend):
    moves = np.where(np.eye(4, k=1), 0, -math.inf).astype(np.float32)
    start = np.float32([0, -math.inf, -math.inf, -math.inf])
    found = run(backend, coopkit.chain, start, moves, rings.LogSumExp(), emissions=np.zeros((5, 4), np.float32))
    assert_same(found, np.where(np.eye(5, 4, k=1), 0, -math.inf).astype(np.float32))


def test_a_member_that_raises_counts_only_in_a_step_that_is_kept(backend):
    class NoDebts:
        dt, zero = np.float32, 0
        add = staticmethod(lambda a, b: a + b)

        def mul(self, a, b):
            if b < 0:
                raise ValueError("a debt")
            return a * b

    start, matrices = np.ones(3, np.float32), np.float32([1, -1, 1])[:, None, None] * np.eye(3, dtype=np.float32)
    found = run(backend, coopkit.chain, start, matrices, NoDebts(), where=np.array([True, False, True]))
    assert_same(found, np.ones((3, 3), np.float32))
    with pytest.raises(ValueError, match="mul raised ValueError: a debt"):
        run(backend, coopkit.chain, start, matrices, NoDebts())


class Lifting:
    dt, zero = np.float64, 0
    add, mul, lift = (staticmethod(each) for each in (lambda a, b: a + b, lambda a, b: a * b, lambda x: x * x))


@pytest.mark.parametrize(
    "shapes, ring, error, message",
    [
        ([(3,), (2, 3, 4)], None, ValueError, r"square matrix, but has shape \(2, 3, 4\)"),
        ([(3,), (3, 3)], None, ValueError, "number of steps"),
        ([(4,), (2, 3, 3)], None, ValueError, r"start has shape \(4,\), transitions has shape \(2, 3, 3\)"),
        ([(3,), (2, 3, 3), (5, 3)], None, ValueError, r"emissions has shape \(5, 3\)"),
        ([(1025,), (1, 1, 1)], None, ValueError, "K = 1025 states; the limit is 1024"),
        ([(3,), (2, 3, 3)], rings.Max(), coopkit.RingError, "no member 'mul'"),
        ([(3,), (2, 3, 3)], Lifting, coopkit.RingError, "has a lift or a finish"),
        ([(3,), (2, 3, 3)], rings.MaxPlus(np.float32), TypeError, "does not cast safely"),
    ],
)
def test_bad_input_is_named(shapes, ring, error, message):
    start, transitions, *emissions = map(np.ones, shapes)
    with pytest.raises(error, match=message):
        coopkit.chain(start, transitions, ring, emissions=emissions[0] if emissions else None)
