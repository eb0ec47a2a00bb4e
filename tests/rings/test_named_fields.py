"""A named tuple as `dt`, as `item`, or from `finish`."""

import pickle
from typing import Any, NamedTuple

import numpy as np
import pytest

import coopkit
import rings
from coopkit._compiler.cache import PROCESS_LOCAL
from coopkit._dtypes import float32
from coopkit._ring import bind

from ..support.compiles import nothing_compiled, only_replays
from ..support.kernels import run_kernel


class Sums(NamedTuple):
    weight: Any
    moment: Any


class Reading(NamedTuple):
    value: Any
    weight: Any


class Result(NamedTuple):
    mean: Any
    weight: Any = 0


class Totals:
    dt, zero = Sums(np.float32, np.float32), (0, 0)

    def add(a, b):
        # The branches are a named tuple, one of wider fields, and a plain one.
        if a.weight == 0:
            return b if a.moment == 0 else Sums(moment=a.moment + b.moment * 1.0, weight=b.weight)
        return a.weight + b.weight, a[1] + b.moment


class WeightedMean(Totals):
    item = Reading(np.float32, np.float32)

    def lift(x):
        return Sums(x.weight, x.weight * x.value)

    def finish(total):
        return Result(total.moment / total.weight, total.weight) if total.weight else Result(0.0)


VALUES, WEIGHTS = np.float32([1, 2, 6, 4]), np.float32([1, 1, 2, 0])


def test_results_have_the_users_class_in_every_operation_and_replay(backend):
    x, index, offsets = (
        backend.to((VALUES, WEIGHTS)),
        backend.to(np.int32([0, 0, 0, 2])),
        backend.to(np.int32([0, 3, 4])),
    )
    for ring, names, expected in [
        (WeightedMean, Result, 3.75),
        (Totals, Sums, 9),
        (coopkit.raw(WeightedMean, True), Sums, 4),
    ]:
        for call in [
            lambda ring: coopkit.scatter_reduce(x, index, 3, ring),
            lambda ring: coopkit.segmented_reduce(x, offsets, ring),
            lambda ring: coopkit.ScatterPlan(index, 3).reduce(x, ring),
        ] * 2:
            assert type(result := call(ring)) is names and backend.back(result[0])[0] == expected
    assert type(coopkit.scan(x, WeightedMean)) is type(coopkit.rolling(x, 2, WeightedMean)) is Result


def test_a_named_result_serves_as_data_and_as_out_and_is_replayed(backend):
    x = backend.to((VALUES, WEIGHTS))
    first, out = coopkit.scan(x, Totals), coopkit.scan(x, Totals)
    coopkit.scan(first, Totals, out=out)
    if backend.can_replay(VALUES):
        with only_replays():
            assert coopkit.scan(first, Totals, out=out) is out
    assert backend.back(out.weight).tolist() == VALUES.cumsum().cumsum().tolist()


def test_check_ring_reads_the_names():
    coopkit.check_ring(WeightedMean, values=(VALUES, WEIGHTS + 1), gradients=True)


def test_a_redefined_class_compiles_nothing_and_is_the_one_returned():
    def define():
        class Pair(NamedTuple):
            low: Any
            high: Any

        class Range:
            dt, zero = Pair(np.float32, np.float32), Pair(np.inf, -np.inf)

            def add(a, b):
                return a if b.low > b.high else Pair(min(a.low, b.low), max(a.high, b.high))

        return Pair, Range

    for pair, ring in (define(), define()):
        assert type(result := coopkit.reduce((VALUES, VALUES), ring)) is pair and result == (1, 6)
        assert type(coopkit.scan((VALUES, VALUES), ring)) is pair
        assert PROCESS_LOCAL not in bind(ring, (float32, float32)).key
    with nothing_compiled():
        assert coopkit.reduce((VALUES, VALUES), ring).high == 6


def test_a_wrong_name_is_named():
    class Misspelt(Totals):
        def add(a, b):
            return a.weigth + b.weight, a.moment + b.moment

    with pytest.raises(coopkit.RingError, match=r"add.*weigth"):
        coopkit.reduce((VALUES, WEIGHTS), Misspelt)


def test_the_built_in_rings(backend):
    x = backend.to(VALUES)
    for ring in (rings.ArgMax, pickle.loads(pickle.dumps(rings.ArgMax(np.float32)))):
        assert backend.back(coopkit.reduce(x, ring).position) == 2
    assert backend.back(coopkit.reduce(x, rings.Welford).mean) == 3.25
    assert coopkit.reduce(x, coopkit.raw(rings.Welford, lift=True))._fields == ("count", "mean", "squares")
    assert backend.back(coopkit.scan((x, x), rings.Affine).b).tolist() == [1, 4, 30, 124]
    assert type(coopkit.reduce(x, rings.Zip(rings.ArgMax, rings.Count))) is tuple
    counts = coopkit.scatter_reduce((x, x), backend.to(np.int32([1, 1, 0, 1])), 3, rings.Count)
    assert backend.back(counts).tolist() == [1, 3, 0] and backend.back(counts).dtype == np.int64


def test_a_kernel_passes_plain_tuples_and_gets_named_ones(kernel_backend):
    members = coopkit.thread.members(WeightedMean)

    def kernel(out):
        total = members.add(members.lift((2, 1)), members.lift((5, 2)))
        out[0], out[1] = members.finish(total).mean, total.weight

    run_kernel(kernel_backend, kernel, 1, 1, out := np.zeros(2))
    assert out.tolist() == [4, 3]


@pytest.mark.parametrize("way", ["eager", "vmap", "compile"])
def test_torch_keeps_the_names_and_the_gradients(way):
    torch = pytest.importorskip("torch")

    def mean(values, weights):
        return coopkit.reduce((values, weights), WeightedMean).mean

    run = {
        "eager": mean,
        "vmap": lambda *x: torch.vmap(mean)(*(each[None] for each in x))[0],
        "compile": torch.compile(mean, fullgraph=True, backend="aot_eager"),
    }[way]
    values, weights = torch.tensor(VALUES, requires_grad=True), torch.tensor(WEIGHTS + 1)
    assert torch.autograd.grad(run(values, weights), values)[0].tolist() == ((WEIGHTS + 1) / 8).tolist()
