"""`matmul` against the oracle and against NumPy.

PYTEST_DONT_REWRITE, since the asserts in rings must stay as users write them.
"""

import dataclasses
import gc
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

import coopkit
import rings
from coopkit import matmul
from coopkit._api import plain_products as plain

from ..support import cases, gpu_libraries, oracle
from ..support.cases import CHAIN, SUM, check, check_misaligned, each_case, each_field, run
from ..support.catalogue import planned_product
from ..support.oracle import assert_same
from .test_any_layout import Layout, draws, generator, placed


class Cheapest(rings.ArgMin):
    mul = staticmethod(lambda a, b: a + b)


CHEAPEST = dataclasses.replace(
    cases.ARG_MIN, ring=Cheapest(), model=dataclasses.replace(cases.ARG_MIN.model, mul=lambda a, b: (a[0] + b[0],))
)


def check_shapes(backend, case, rng, *shapes):
    for a, b in shapes:
        check(backend, matmul, case, case.draw(rng, a), case.draw(rng, b))


@pytest.mark.sanitize
def test_whole_and_cut_tiles(backend, rng):
    check_shapes(backend, CHAIN, rng, ((128, 32), (32, 128)), ((131, 37), (37, 67)))


def test_vectors(backend, rng):
    check_shapes(backend, CHAIN, rng, ((37, 300), (300,)), ((300,), (2, 300, 37)), ((900,), (900,)))


@pytest.mark.sanitize
def test_batches_of_tiny_matrices(backend, rng):
    check_shapes(backend, CHAIN, rng, ((101, 3, 3), (101, 3, 3)), ((5, 1, 16, 9), (5, 1, 9, 12)))


def test_batches_that_broadcast(backend, rng):
    check_shapes(backend, CHAIN, rng, ((3, 1, 2, 13, 9), (5, 2, 9, 11)))


@pytest.mark.sanitize
@each_case(CHAIN, CHEAPEST)
def test_a_long_k_is_split_and_joined_in_order(backend, case, rng):
    a, b = case.draw(rng, (5, 3001)), case.draw(rng, (3001, 7))
    check(backend, matmul, case, a, b, into=cases.expected_of(matmul, case, a, b) if case is CHAIN else None)


@each_case(
    SUM,
    cases.MIN_PLUS,
    cases.MAX_PLUS,
    cases.BOOLEAN,
    cases.LOG_SUM_EXP,
    CHEAPEST,
    cases.sum_of("float16"),
    cases.sum_of("complex64"),
)
def test_other_rings(backend, case, rng):
    check_shapes(backend, case, rng, ((40, 24), (24, 72)))


def test_a_state_too_large_for_a_tile_of_full_size(backend, rng):
    ring = SimpleNamespace(
        dt=(np.int64,) * 32, zero=(0,) * 32, add=lambda a, b: b if b[0] else a, mul=lambda a, b: a if b[0] else b
    )
    a, b = rng.integers(1, 9, (33, 5)), rng.integers(1, 9, (5, 34))
    assert_same(run(backend, matmul, (a,) * 32, (b,) * 32, ring), (a[:, -1:].repeat(34, axis=1),) * 32)


def test_operands_of_two_dtypes(backend, rng):
    a, b = rng.integers(-9, 9, (20, 16), np.int8), SUM.draw(rng, (16, 24))
    assert_same(run(backend, matmul, a, b), a @ b)


@draws(8)
def test_any_layout(backend, seed):
    rng = generator(backend, seed, "matmul")
    case, (rows, depth, columns) = (CHAIN, SUM)[seed % 2], rng.choice([1, 2, 7, 16, 36, 65], 3).tolist()
    batches = [(), (), (3,), (1,), (2, 3), (2, 1)]
    a, b = (case.draw(rng, batches[rng.integers(6)] + sides) for sides in ((rows, depth), (depth, columns)))
    shape = oracle.fields(oracle.matmul(a, b, case.model))[0].shape
    into, layout = case.draw(rng, shape), Layout(rng, shape)
    matmul(placed(backend, rng, a), placed(backend, rng, b), case.ring, out=layout.put(backend, into), accumulate=True)
    assert_same(layout.contents(backend), oracle.matmul(a, b, case.model, into))


def test_transposed_operands_and_results(backend, rng):
    a, b = CHAIN.draw(rng, (72, 20)), CHAIN.draw(rng, (20, 68))

    def transposed(value):
        return each_field(lambda field: backend.to(field.T).T, value)

    out = backend.to(CHAIN.draw(rng, (68, 72)))
    matmul(transposed(a), transposed(b), CHAIN.ring, out=each_field(lambda field: field.T, out))
    assert_same(each_field(np.transpose, backend.back(out)), oracle.matmul(a, b, CHAIN.model))


def test_misaligned(backend, rng):
    check_misaligned(backend, matmul, SUM, SUM.draw(rng, (40, 24)), SUM.draw(rng, (24, 72)))


@settings(max_examples=40, deadline=None, derandomize=True)
@given(mutually_broadcastable_shapes(signature=np.matmul.signature, min_side=0, max_side=5, max_dims=2))
def test_shapes_are_those_of_numpy(shapes):
    a, b = (cases.INT_SUM.draw(np.random.default_rng(k), each) for k, each in enumerate(shapes.input_shapes))
    with np.errstate(over="ignore"):
        assert_same(matmul(a, b), np.matmul(a, b))


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(17, 150), st.integers(2, 5000), st.integers(17, 150), st.data())
def test_k_may_be_cut_anywhere(rows, depth, columns, data):
    rng, cut = np.random.default_rng(depth), data.draw(st.integers(1, depth - 1))
    a, b = CHAIN.draw(rng, (rows, depth)), CHAIN.draw(rng, (depth, columns))
    out = matmul(tuple(each[:, :cut] for each in a), tuple(each[:cut] for each in b), CHAIN.ring)
    matmul(tuple(each[:, cut:] for each in a), tuple(each[cut:] for each in b), CHAIN.ring, out=out, accumulate=True)
    assert_same(out, matmul(a, b, CHAIN.ring))


def test_empty_operands(backend):
    for a, b, shape in (((3, 0), (0, 4), (3, 4)), ((0, 2), (2, 4), (0, 4)), ((0, 3, 2), (2, 4), (0, 3, 4))):
        found = run(backend, matmul, np.ones(a, np.float32), np.ones(b, np.float32), rings.MinPlus())
        assert_same(found, np.full(shape, np.inf, np.float32))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("ring", "sign"), [(rings.MinPlus, 1), (rings.MaxPlus, -1)])
def test_special_floats_stay_in_their_own_results(backend, ring, sign, dtype, rng):
    a, b = (sign * rng.choice([0.0, -0.0, 1, np.inf], shape).astype(dtype) for shape in ((37, 11), (11, 35)))
    a[5, 0] = a[-1, -1] = b[4, 7] = np.nan
    sums = sign * (a[:, :, None] + b)
    expected = sums.min(axis=1)
    expected = np.where(expected == 0, np.where(np.signbit(sums).any(axis=1), -0.0, 0.0), expected)
    found = sign * run(backend, matmul, a, b, ring)
    assert_same(found, expected.astype(dtype))
    assert_same(np.signbit(found[found == 0]), np.signbit(expected[expected == 0]))


@pytest.mark.parametrize("dtype", [np.int32, np.uint32, np.int64, np.uint64])
def test_integer_paths_saturate(backend, dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    values = [low, low + 1, low // 2 - (low < 0), max(low, -1), 0, 1, high // 2 + 1, high - 1, high]
    expected = [[high if high in (x, y) else min(max(x + y, low), high) for y in values] for x in values]
    a = np.array([values], dtype)
    assert_same(run(backend, matmul, a.T, a, rings.MinPlus()), np.array(expected, dtype))


def test_a_long_float_sum_does_not_stall():
    ones = np.broadcast_to(np.float32(1), (2, 2**24 + 2**17))
    assert_same(matmul(ones.copy(), ones.T), np.full((2, 2), 2**24 + 2**17, np.float32))


def test_the_number_of_threads_changes_no_bit(use_threads, rng):
    a, b, results = rng.random((70, 9000), np.float32), rng.random((9000, 40), np.float32), []
    for threads in (1, 3):
        use_threads(threads)
        results.append(matmul(a, b))
    assert_same(*results)


class Divisors:
    """Counts the entries of `b` that divide those of `a`. It would fail on a padding of zeros."""

    dt, zero = np.int32, 0
    add = staticmethod(lambda a, b: a + b)

    @staticmethod
    def mul(a, b):
        assert b != 0, "a divisor of 0"
        return a % b == 0


@pytest.mark.parametrize("depth", [13, 5001], ids=["whole", "in parts"])
def test_a_ring_fails_on_the_data_alone(backend, depth, rng):
    a, b = rng.integers(1, 50, (5, depth), np.int32), rng.integers(1, 5, (depth, 7), np.int32)
    assert_same(run(backend, matmul, a, b, Divisors), (a[:, :, None] % b == 0).sum(axis=1, dtype=np.int32))
    b[-1, -1] = 0
    with pytest.raises(ValueError, match=r"ring Divisors: mul .*a divisor of 0"):
        run(backend, matmul, a, b, Divisors)


class Tolled:
    """Each stop costs its own toll, and the total is then scaled."""

    dt, zero, runtime = np.float32, np.inf, ("tolls", "rate")
    add, mul = staticmethod(lambda a, b: min(a, b)), staticmethod(lambda a, b: a + b)

    def __init__(self, tolls, rate):
        self.tolls, self.rate = tolls, rate

    def lift(self, length, k):
        return length + self.tolls[k]

    def finish(self, length):
        return np.float32(length * self.rate)


def test_runtime_values_and_finish(backend, rng):
    for rate, depth in ((2.0, 13), (3.0, 13), (4.0, 5001)):
        a, b, tolls = (rng.integers(0, 999, shape).astype(np.float32) for shape in ((5, depth), (depth, 7), depth))
        found = run(backend, matmul, a, b, Tolled(backend.to(tolls), rate))
        assert_same(found, ((a + tolls)[:, :, None] + b).min(axis=1) * np.float32(rate))


@pytest.mark.parametrize(
    ("a", "b", "options", "error", "message"),
    [
        ((2, 3), (4, 2), {}, ValueError, r"inner dimensions differ: 3 in a, of shape \(2, 3\), and 4 in b"),
        ((3,), (4,), {}, ValueError, "inner dimensions differ"),
        ((2, 2, 2), (3, 2, 2), {}, ValueError, "batches .* do not broadcast"),
        ((2, 2), (), {}, ValueError, "b must have at least one dimension"),
        ((2, 2), (2, 2), {"ring": rings.Min()}, coopkit.RingError, "no member 'mul'"),
        ((2, 3), (3, 3), {}, ValueError, r"out has shape \(2, 2\), but the result has \(2, 3\)"),
        ((2, 2), (2, 2), {"accumulate": True, "out": None}, ValueError, "combines into out"),
    ],
)
def test_bad_arguments_leave_out_alone(backend, a, b, options, error, message):
    a, b, out = (backend.to(np.ones(shape, np.float32)) for shape in (a, b, (2, 2)))
    with pytest.raises(error, match=message):
        matmul(a, b, **{"out": out} | options)
    assert_same(backend.back(out), np.ones((2, 2), np.float32))


def test_other_refusals():
    a, long = np.ones((2, 2), np.float32), np.broadcast_to(np.float32(1), 2**31)
    with pytest.raises(ValueError, match="out overlaps a"):
        matmul(a, a.copy(), out=a)
    with pytest.raises(ValueError, match="has a finish"):
        matmul(a, a, Tolled(a[0], 1.0), out=a.copy(), accumulate=True)
    with pytest.raises(ValueError, match="a side of a matrix may be at most 2147483647"):
        matmul(long, long)
    for operands in ((None, a), (a, None)):
        with pytest.raises(TypeError, match="NoneType"):
            matmul(*operands)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.sampled_from([SUM, CHAIN, CHEAPEST]), *[st.integers(1, 2**power) for power in (6, 10, 31 - 1, 10)])
def test_scratch_memory_is_at_most_16_mib(case, matrices, rows, depth, columns):
    dtypes = [each.dtype for each in oracle.fields(case.draw(np.random.default_rng(0), (1,)))]
    assert (
        planned_product(case.ring, dtypes, (matrices, rows, depth), (matrices, depth, columns)).scratch_bytes
        <= 16 << 20
    )


@pytest.mark.gpu
def test_a_stream_and_a_captured_graph(rng):
    library = gpu_libraries.Torch()
    a, b = SUM.draw(rng, (20, 9000)), SUM.draw(rng, (9000, 24))
    torch, left, right = library.module, library.to(a), library.to(b)
    stream, graph = library.new_stream(), torch.cuda.CUDAGraph()
    with library.using(stream):
        library.fill_late(right, 2)
    on_stream = matmul(left, right, stream=stream)
    stream.synchronize()
    assert_same(library.back(on_stream), a @ np.full_like(b, 2))
    gc.collect()  # destroying an earlier test's graph would spoil the capture
    with torch.cuda.graph(graph):
        captured = matmul(left, right)
    right.copy_(library.to(b))
    graph.replay()
    assert_same(library.back(captured), a @ b)


@pytest.mark.gpu
@pytest.mark.parametrize(
    "shapes", [((2**16 + 1, 2), (2, 2**16 + 3)), ((2, 2**31 - 1), (2**31 - 1, 2))], ids=["wide", "deep"]
)
def test_sizes_past_32_bits(shapes):
    torch = gpu_libraries.Torch().module
    a, b = (torch.zeros(shape, dtype=torch.bool, device="cuda") for shape in shapes)
    a[-1, -1] = b[-1, -1] = True
    found = matmul(a, b, rings.Boolean)
    assert found[-1, -1] and not found.view(-1)[:-1].any()
    del a, b, found
    torch.cuda.empty_cache()


@pytest.fixture
def plain_products(monkeypatch):
    """Has small products take the methods of large ones, and counts those that do."""
    taken, multiply = [], plain._multiply
    monkeypatch.setattr(plain, "_FEWEST_PAIRS", 1)
    monkeypatch.setattr(plain, "_multiply", lambda *given: (taken.append(given), multiply(*given)))
    return taken


@pytest.mark.sanitize
@pytest.mark.parametrize("shapes", [((40, 70), (70, 33)), ((2, 1, 32, 65), (3, 65, 34))], ids=str)
def test_a_product_of_packed_bits(backend, plain_products, shapes, rng):
    a, b = (rng.random(shape) < 0.1 for shape in shapes)
    assert_same(run(backend, coopkit.matmul, a, b, rings.Boolean), a @ b)
    earlier, turned = rng.random((a @ b).shape) < 0.2, backend.to(b.T).transpose(tuple(range(b.ndim))[::-1])
    found = coopkit.matmul(backend.to(a), turned, rings.Boolean, out=backend.to(earlier), accumulate=True)
    assert_same(backend.back(found), earlier | a @ b)
    assert plain_products


@pytest.mark.sanitize
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 2e-6), (np.float64, 1e-14), (np.float16, 1e-3)])
@pytest.mark.parametrize("data", ["ordinary", "wide", "spread", "special"])
def test_a_product_of_exponentials_never_underflows(backend, plain_products, data, dtype, tolerance, rng):
    a, b = rng.normal(size=(2, 150, 40)), rng.normal(size=(40, 70))
    if data == "wide":
        a, b = 25 * a, 25 * b
    if data == "spread":  # the peaks of these lines never meet
        a[1, 140:, 0], b[1, :5] = 3000, 2000
        b[0, :5] = -4000
    if data == "special":
        a[0, 0], a[0, 1, 3], a[1, 2, 4], b[4, 0], b[:, 1] = -np.inf, np.nan, np.inf, -np.inf, -np.inf
        a[1, 7, ::2] = b[1::2, 9] = -np.inf
    a, b = a.astype(dtype), b.astype(dtype)
    with np.errstate(invalid="ignore"):
        expected = np.logaddexp.reduce(a.astype(float)[..., None] + b, axis=2)
    found = run(backend, coopkit.matmul, a, b, rings.LogSumExp)
    np.testing.assert_allclose(found, expected, tolerance, tolerance * (25 if data == "wide" else 1))
    assert plain_products and found.dtype == dtype


def test_a_ring_that_replaces_a_member_has_no_plain_product(plain_products, rng):
    class Either(rings.Boolean):
        mul = staticmethod(lambda a, b: a ^ b)

    a = rng.random((32, 32)) < 0.01
    assert_same(coopkit.matmul(a, a, Either), (a[..., None] ^ a).any(1))
    assert not plain_products
