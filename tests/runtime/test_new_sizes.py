"""A call with sizes that were never seen takes its plan from a trace, and gets the one that planning would give."""

import operator
import random
from unittest import mock

import numpy as np
import pytest

import coopkit
import rings
from coopkit._cuda.runtime.program import GpuProgram
from coopkit._run import perform
from coopkit._stage.sizes import Trace, gcd

from ..support import oracle
from ..support.backward import Gradients, Operands, backward
from ..support.cases import SUM
from ..support.edges import take_rows
from ..support.oracle import assert_same


def _offsets(rows, groups):
    return np.linspace(0, rows, groups + 1).astype(np.int64)


def _gradient(on, operation, ring, x, rows, results=False, **others):
    """Of `x`, for a result of this many `rows`."""
    x, options = (
        x.astype(np.float32),
        {name: others.pop(name) for name in ("size", "axis", "keepdims") if name in others},
    )
    cotangent, out = on(np.ones((rows, *x.shape[1:]), np.float32)), on(np.empty_like(x))
    operands = Operands(on(x), **{name: on(each) for name, each in others.items()})
    backward(operation, ring, operands, (on(x),) * results, (cotangent,), Gradients((out,)), **options)
    return out


# Each takes a way to place arrays, a matrix, an index for its rows, and the number of groups.
CALLS = {
    "reduce": lambda on, x, index, size: coopkit.reduce(on(x)),
    "row sums": lambda on, x, index, size: coopkit.reduce(on(x), axis=1),
    "column sums": lambda on, x, index, size: coopkit.reduce(on(x), axis=0),
    "scan": lambda on, x, index, size: coopkit.scan(on(x[:, 0])),
    "scan in place": lambda on, x, index, size: coopkit.scan(own := on(x.copy()), axis=0, out=own),
    "pairs": lambda on, x, index, size: coopkit.scan(on((x[:, 0], x[:, -1])), rings.Affine),
    "scale": lambda on, x, index, size: coopkit.scale(on(x), 3, out=on(x.copy())),
    "scatter_add": lambda on, x, index, size: coopkit.scatter_add(on(x), on(index), size),
    "plan": lambda on, x, index, size: coopkit.ScatterPlan(on(index), size).reduce(on(x)),
    "plan's scan": lambda on, x, index, size: coopkit.ScatterPlan(on(index), size).scan(on(x[:, 0])),
    "segments": lambda on, x, index, size: coopkit.segmented_reduce(on(x[:, 0]), on(_offsets(len(x), size))),
    "segmented_scan": lambda on, x, index, size: coopkit.segmented_scan(on(x[:, 0]), on(_offsets(len(x), size))),
    "spmv": lambda on, x, index, size: coopkit.spmv(on((_offsets(len(x), size), index, x[:, 0])), on(x[:size])),
    "matmul": lambda on, x, index, size: coopkit.matmul(on(x), on(x[: x.shape[1]].T @ x[: x.shape[1]])),
    "matmul's long k": lambda on, x, index, size: coopkit.matmul(on(x.T), on(x)),
    "rolling": lambda on, x, index, size: coopkit.rolling(on(x[:, 0]), size),
    "rolling down segments": lambda on, x, index, size: coopkit.rolling(on(x), 5, offsets=on(_offsets(len(x), size))),
    "take_rows": lambda on, x, index, size: take_rows(on(x[:size]), on(index)),
    "scan's gradient": lambda on, x, index, size: _gradient(on, "scan", rings.Max, x, len(x), True, axis=0),
    "scatter's gradient": lambda on, x, index, size: _gradient(
        on, "scatter_reduce", rings.Max, x, size, index=index, size=size
    ),
    "a tree's gradient": lambda on, x, index, size: _gradient(
        on, "segmented_reduce", rings.Product, 1 + x / 99, size, offsets=_offsets(len(x), size)
    ),
    "a dense tree's gradient": lambda on, x, index, size: _gradient(
        on, "reduce", rings.Product, 1 + x / 9999, 1, axis=0, keepdims=True
    ),
    "spmv's gradient": lambda on, x, index, size: _gradient(
        on, "spmv", None, x[:size], size, offsets=_offsets(len(x), size), gather=index
    ),
}


def operands(rng, rows, columns, size):
    return rng.integers(0, 9, (rows, columns), np.int32), rng.integers(0, size, rows), int(size)


@pytest.fixture
def plans():
    with mock.patch.object(perform, "plan_and_run", autospec=True, side_effect=perform.plan_and_run) as counted:
        yield counted


@pytest.mark.parametrize("name", CALLS)
def test_most_new_sizes_need_no_planning_and_give_the_same(backend, plans, name, rng):
    if not backend.can_replay(np.ones(1)):
        pytest.skip("these arrays are planned for on every call")
    cases = [operands(rng, rows, 8, rows // 9) for rows in range(1201, 1400, 13)]
    results = [backend.back(CALLS[name](backend.to, *case)) for case in cases]
    assert plans.call_count <= len(cases) // 2
    for case, result in list(zip(cases, results))[-3:]:
        perform.recordings.clear()
        assert_same(result, backend.back(CALLS[name](backend.to, *case)))


@pytest.mark.parametrize("name", CALLS)
def test_derived_launches_are_the_planned_ones_word_for_word(name, rng, monkeypatch):
    """Across the sizes at which strategies change. Nothing is compiled or run."""
    from coopkit._cuda.runtime.launcher import Function

    from ..support.emulator import device

    class Card(device.EmulatedDevice):
        def load(self, *kernel):
            return Function(hash(kernel), kernel[1].threads, 12)

    runs = []
    monkeypatch.setitem(device.gpu.gpus, device.ORDINAL, device.gpu.Gpu(Card()))
    monkeypatch.setattr(GpuProgram, "run", lambda self, words, *_, **__: runs.append(list(words)))

    def on(value):
        return tuple(map(on, value)) if isinstance(value, tuple) else device.empty(value.shape, value.dtype)

    rows = np.exp(rng.uniform(0, 11, 120)).astype(int)
    cases = [(each, rng.choice([1, 3, 4, 16]), rng.integers(1, each + 1)) for each in rows]

    def launches(forgets):
        runs.clear()
        for rows, columns, size in cases:
            if forgets:
                perform.recordings.clear()
            CALLS[name](on, np.empty((rows, columns), np.int32), np.empty(rows, np.int64), int(size))
        return runs[:]

    assert launches(forgets=False) == launches(forgets=True)


def test_errors_name_the_new_sizes(backend, plans, rng):
    for rows in (20, 21, 22, 23):
        x, index, size = operands(rng, rows, 4, rows // 2)
        expected = oracle.scatter_reduce(x, index, size, SUM.model)
        assert_same(backend.back(coopkit.scatter_add(*backend.to((x, index)), size)), expected.astype(np.int64))
    x, index, size = operands(rng, 30, 4, 17)
    index[28] = 17
    with pytest.raises(IndexError, match=r"index\[28\] = 17 is out of range for size 17"):
        coopkit.scatter_add(*backend.to((x, index)), size)
    with pytest.raises(ValueError, match="x has length 29, but index has length 30"):
        coopkit.scatter_add(*backend.to((x[1:], index)), size)
    with pytest.raises(ValueError, match="size must be from 0"):
        coopkit.scatter_add(*backend.to((x, index)), -1)


def test_an_overlap_is_judged_by_the_new_sizes(backend):
    x = backend.to(np.ones(128, np.int32))
    for length in (20, 24, 28):
        coopkit.scale(x[:length], 1, out=x[32 : 32 + length])
    with pytest.raises(ValueError, match="out overlaps x"):
        coopkit.scale(x[:36], 1, out=x[32:68])
    with pytest.raises(ValueError, match="out has shape"):
        coopkit.scale(x[:16], 1, out=x[32:52])


STEPS = [
    *(operator.add, operator.sub, operator.mul, operator.and_, operator.or_, min, max, gcd),
    lambda a, b: a // b if b else -a,
    lambda a, b: a % b if b else abs(a),
    lambda a, b: (a << (b & 3)) + (1 << (a & 1)) + (b >> 1),
    lambda a, b: a.bit_length() + (a == b),
    lambda a, b: len(range(a & 3)) + b,
    lambda a, b: {0: 5, 1: 7}.get(a & 1) * b,
]


@pytest.mark.parametrize("seed", range(5))
def test_a_trace_gives_what_its_code_gives_or_nothing(seed):
    draw, answered = random.Random(seed), 0
    for _ in range(60):
        steps = [(draw.choice(STEPS), draw.randrange(5 + k), draw.randrange(5 + k)) for k in range(6)]

        def work(*inputs, steps=steps):
            numbers = [*inputs, 0, 1]
            for step, a, b in steps:
                numbers.append(step(numbers[a], numbers[b]))
            return tuple(numbers[-3:])

        trace = Trace()
        formula = trace.function(work(*[trace.input(draw.randrange(-3, 9)) for _ in range(3)]))
        for inputs in ([draw.randrange(-3, 9) for _ in range(3)] for _ in range(20)):
            assert formula(*inputs) in (None, work(*inputs))
            answered += formula(*inputs) is not None
    assert answered > 100


def test_a_named_tuple_of_new_sizes_beside_another_array(backend):
    for columns in (2, 3, 5):
        x = coopkit.scan(backend.to((np.full((2, columns), 0.5), np.ones((2, columns)))), rings.Affine(), axis=0)
        total = coopkit.reduce(x, rings.Affine(), axis=0, initial=(1, backend.to(np.full(columns, 8.0))))
        assert_same(backend.back(total)[1], np.full(columns, 2.75))
