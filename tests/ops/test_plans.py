"""`ScatterPlan` against the oracle."""

import pickle

import numpy as np
import pytest

from coopkit import ScatterPlan, scale

from ..support import cases, oracle
from ..support.cases import CHAIN, SUM, check, check_misaligned, each_case, plan_reduce, sized
from ..support.groupings import indices, skewed_index
from ..support.oracle import assert_same


def test_counts(backend, rng):
    for items, size in ((0, 3), (1, 1), (5000, 1), (5000, 1024), (20_011, 5000), (300, 90_000)):
        for index in indices(rng, items, size):
            plan = ScatterPlan(backend.to(index), size)
            assert plan.size == size
            assert_same(backend.back(plan.counts), np.bincount(index, minlength=size))


def test_no_groups(backend):
    plan = ScatterPlan(backend.to(np.int64([])), 0)
    assert_same(backend.back(plan.counts), np.int64([]))
    assert_same(backend.back(plan.reduce(backend.to(np.float32([])))), np.float32([]))


def test_one_plan_serves_every_ring_and_width(backend, rng):
    index = skewed_index(rng, 700, 200)
    plan = ScatterPlan(backend.to(index), 200)
    for case, row in ((SUM, ()), (CHAIN, (3,)), (SUM, (72,)), (cases.ARG_MIN, ()), (CHAIN, ()), (SUM, (2, 4))):
        x = case.draw(rng, (700, *row))
        assert_same(
            backend.back(plan.reduce(backend.to(x), case.ring)), oracle.scatter_reduce(x, index, 200, case.model)
        )


def test_a_plan_outlives_changes_to_its_index(backend):
    index, x = backend.to(np.int64([1, 0, 1])), backend.to(np.float32([1, 2, 4]))
    plan = ScatterPlan(index, 2)
    scale(index, 0, out=index)
    assert_same(backend.back(plan.reduce(x)), np.float32([2, 5]))


def test_a_host_plan_pickles():
    plan = pickle.loads(pickle.dumps(ScatterPlan([1, 0, 1], 2)))
    assert_same(plan.reduce(np.float32([1, 2, 4])), np.float32([2, 5]))


@each_case(SUM, CHAIN)
@pytest.mark.parametrize("uses", ["gather", "weights", "gather-weights"])
def test_gather_and_weights(backend, case, uses, rng):
    rows = [(), (3,), (4,), (64,), (130,), (1030,)] if uses == "gather-weights" else [(), (8,)]
    for row in rows:
        edges = min(sized(backend, 20_011, 100_003), sized(backend, 50_000, 600_000) // max(row, default=1))
        x = case.draw(rng, (57 if "gather" in uses else edges, *row))
        options = {"gather": rng.integers(0, 57, edges), "weights": case.draw(rng, (edges,))}
        options = {name: value for name, value in options.items() if name in uses}
        check(backend, plan_reduce, case, x, skewed_index(rng, edges, 90), 90, **options)


@each_case(SUM, CHAIN)
def test_weights_match_the_leading_dimensions(backend, case, rng):
    for row, per_edge in (
        ((4, 16), (4,)),
        ((4, 16), (4, 1)),
        ((4, 16), ()),
        ((3, 5), (3,)),
        ((2, 6), (2,)),
        ((5, 206), (5,)),
        ((4, 2), (4, 2)),
        ((64,), (64,)),
        ((3,), (1,)),
    ):
        edges = min(1001, 40_000 // np.prod(row))
        options = {"gather": rng.integers(0, 57, edges), "weights": case.draw(rng, (edges, *per_edge))}
        check(backend, plan_reduce, case, case.draw(rng, (57, *row)), skewed_index(rng, edges, 30), 30, **options)


def test_positions_are_edge_numbers_under_gather(backend, rng):
    x, gather = cases.ARG_MIN.draw(rng, (57, 4)), rng.integers(0, 57, 3000, np.int32)
    check(backend, plan_reduce, cases.ARG_MIN, x, skewed_index(rng, 3000, 90), 90, gather=gather)


def test_accumulate_combines_on_the_left(backend, rng):
    for row in ((), (8,)):
        x, into = CHAIN.draw(rng, (9001, *row)), CHAIN.draw(rng, (90, *row))
        check(backend, plan_reduce, CHAIN, x, skewed_index(rng, 9001, 90), 90, into=into)


def test_misaligned(backend, rng):
    for row in ((), (4,), (64,)):
        options = {"gather": rng.integers(0, 57, 901), "weights": SUM.draw(rng, (901,))}
        for shifts in ((1, 0), (0, 1)):
            x, index = SUM.draw(rng, (57, *row)), skewed_index(rng, 901, 30)
            check_misaligned(backend, plan_reduce, SUM, x, index, 30, shifts=shifts, **options)
