"""`plan.reduce` with a gather for each field, and with plans as gathers: both passes, on every back end."""

import numpy as np
import pyarrow as pa
import pytest

import coopkit
import rings
from coopkit._api.gathers import reduce_fields
from coopkit._op.backward import backward_of
from coopkit._run.perform import run

from ..support.groupings import plan_parts
from ..support.tape import cotangents_of, pull_back, taped
from .own_rings import Extremes, Pair

pytestmark = pytest.mark.sanitize

f32, EDGES, GROUPS = np.float32, 200, 11


class Attention:
    """A mean of values, weighted by a score of the source, the target and the edge."""

    dt, zero, fields = (f32, f32), (0, 0), 3

    def lift(self, item, position):
        source, target, edge = item
        weight = np.exp(source * target + edge) * (1 + position % 2)
        return weight * source, weight

    def add(self, a, b):
        return a[0] + b[0], a[1] + b[1]

    def finish(self, total):
        return total[0] / total[1] if total[1] > 0 else f32(0)


class Sums:
    dt, zero = (np.float64, np.float64), (0, 0)

    def add(a, b):
        return a[0] + b[0], a[1] + b[1]


def loop(ring, x, gather, index, weights, where):
    """The last field of each group's result, in each column."""
    columns = np.broadcast_shapes(*[each.shape[1:] for each in x])
    found = np.zeros((GROUPS, *columns), object)
    for group, *column in np.ndindex(found.shape):
        total = None
        for edge in np.flatnonzero((index == group) & where):
            rows = [each[edge if own is None else own[edge]] for each, own in zip(x, gather)]
            item = tuple(np.broadcast_to(each, columns)[tuple(column)] for each in rows)
            item = ring.mul(tuple(each[edge] for each in weights), item) if weights else item
            item = ring.lift(item, edge) if hasattr(ring, "lift") else item
            total = item if total is None else ring.add(total, item)
        total = ring.zero if total is None else total
        found[(group, *column)] = ring.finish(total) if hasattr(ring, "finish") else total[-1]
    return found


@pytest.mark.parametrize(
    ("ring", "shapes", "routes", "words"),
    [
        (Attention, [(9, 4), (GROUPS, 4), (EDGES,)], "ab-", "where plans"),
        (Attention, [(9,), (9,), (7,)], "aab", ""),
        (Extremes, [(EDGES, 1), (9, 3), (5, 3)], "-aa", "where"),
        (Pair, [(9, 2), (6, 2)], "ab", "weights plans"),
    ],
)
def test_both_passes(backend, rng, ring, shapes, routes, words):
    ring, index = ring(), rng.integers(0, GROUPS - 1, EDGES)
    x = tuple(rng.uniform(0.5, 1, shape).astype(f32) for shape in shapes)
    rows = {route: min(len(each) for each, own in zip(x, routes) if own == route) for route in routes if route != "-"}
    indices = {route: rng.integers(0, count, EDGES) for route, count in rows.items()}
    weights = tuple(rng.uniform(0.5, 1, EDGES).astype(f32) for _ in x) if "weights" in words else ()
    where = rng.random(EDGES) < (0.7 if "where" in words else 2)
    leaves = [list(map(taped, fields)) for fields in (x, weights)]
    expected = loop(ring, leaves[0], list(map(indices.get, routes)), index, leaves[1], where)

    plan, placed = coopkit.ScatterPlan(backend.to(index), GROUPS), {k: backend.to(v) for k, v in indices.items()}
    given = {k: coopkit.ScatterPlan(v, rows[k]) for k, v in placed.items()} if "plans" in words else placed
    x, weights, mask = backend.to(x), backend.to(weights) or None, backend.to(where) if "where" in words else None
    for _ in range(3):  # the last is replayed
        results = plan.reduce(x, ring, gather=tuple(map(given.get, routes)), weights=weights, where=mask)
        results = results if isinstance(results, tuple) else (results,)
        values = np.vectorize(lambda each: getattr(each, "value", each), [float])(expected)
        np.testing.assert_allclose(backend.back(results[-1]), values, 1e-4)

    cotangent = rng.uniform(-1, 1, expected.shape).astype(f32)
    pull_back(zip(expected.flat, cotangent.flat))
    out = [backend.to(tuple(np.full(each.shape, np.nan, f32) for each in fields)) for fields in leaves]
    sortings = backend.to(tuple(part for k, v in indices.items() for part in plan_parts(v, rows[k])))
    operands = x, plan.order, plan.offsets, tuple(placed.values()), weights, mask, None, plan.index
    wanted = (True,) * len(out[0]), (), (), (), (True,) * len(out[1]), (), (), (), (), ()
    cotangents = *[None] * (len(results) - 1), backend.to(cotangent)
    run(
        backward_of(reduce_fields, wanted, ()),
        ring,
        (*operands, sortings if "plans" in words else None, (), cotangents),
        (tuple(None if route == "-" else list(placed).index(route) for route in routes), True, False),
        out[0] + out[1],
    )
    for found, leaf in zip(backend.back(out[0] + out[1]), leaves[0] + leaves[1], strict=True):
        np.testing.assert_allclose(found, cotangents_of(leaf), 1e-4, 1e-4)


def test_a_plan_or_a_tuple_of_numbers_is_one_index(backend):
    plan, x = coopkit.ScatterPlan(backend.to(np.array([1, 0, 1])), 2), backend.to(f32([1, 10, 100]))
    sources = coopkit.ScatterPlan(backend.to(np.array([2, 2, 0])), 3)
    for gather in (sources, (sources,), *[(2, 2, 0)] * (not backend.is_device)):
        assert backend.back(plan.reduce(x, gather=gather)).tolist() == [100, 101]


def test_numbers_among_the_fields_and_a_result_that_accumulates():
    plan, out = coopkit.ScatterPlan([0, 0], 1), (f32([1]), f32([3]))
    plan.reduce((0.5, f32([8, 4])), rings.Affine(), gather=(None, [1, 0]), out=out, accumulate=True)
    assert [each.tolist() for each in out] == [[0.25], [10.75]]


def test_a_null_masks_the_edges_that_read_it():
    x = pa.array([1.0, None, 4.0]), pa.array([10.0, 20.0, None, 80.0])
    found = coopkit.ScatterPlan([0, 0, 0, 0], 1).reduce(x, Sums, gather=([0, 1, 0, 2], None))
    assert [each.tolist() for each in found] == [[5], [90]]


@pytest.mark.parametrize(
    ("shapes", "gather", "error", "text"),
    [
        ([3, 3], ([0, 1],), ValueError, "gather has 1 entries, but needs one for each of the 2 fields"),
        ([3, 3], ([0, 1], None), ValueError, r"x\[1\] has length 3, but index has length 2"),
        ([3, 2], ([0, 1, 2], None), ValueError, r"gather\[0\] has length 3, but index has length 2"),
        ([(), 2], ([0, 1], None), ValueError, r"x\[0\] has no rows to gather"),
        ([(3, 2), (2, 3)], ([0, 1], None), ValueError, "the fields of x do not broadcast"),
        ([3, 2], ([0.0, 1.0], None), TypeError, "gather must hold integers"),
    ],
)
def test_bad_arguments(shapes, gather, error, text):
    with pytest.raises(error, match=text):
        coopkit.ScatterPlan([0, 0], 1).reduce(tuple(map(np.ones, shapes)), Sums, gather=gather)


def test_a_row_out_of_range_is_named_unless_it_is_masked(backend):
    plan, x = coopkit.ScatterPlan(backend.to(np.array([0, 0])), 1), backend.to((np.ones(5), np.ones(3)))
    rows = backend.to(np.array([1, 4]))
    with pytest.raises(IndexError, match=r"gather\[1\] = 4 is out of range for the 3 rows"):
        plan.reduce(x, Sums, gather=(rows, rows))
    found = plan.reduce(x, Sums, gather=(rows, rows), where=backend.to(np.array([True, False])))
    assert [each.tolist() for each in backend.back(found)] == [[1], [1]]
