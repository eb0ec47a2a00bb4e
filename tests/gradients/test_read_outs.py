"""Scans with `finish(total, item)`, `sum_over` and `return_final`: both passes, against the sequential loop."""

import math

import numpy as np
import pytest

import coopkit
import rings
from coopkit._cuda import tuning

from ..support.backward import check
from .own_rings import Decayed, Pair, SoftMean, Sum, f32

pytestmark = pytest.mark.sanitize


class Selective:
    dt, zero = (f32, f32), (1, 0)

    def lift(self, item):
        step, A, u, B, _ = item
        return np.exp(step * A), step * u * B

    def add(self, p, q):
        return p[0] * q[0], q[0] * p[1] + q[1]

    def finish(self, total, item):
        return total[1] * item[4]

    def states(self, rng, shape):
        return 1, rng.normal(size=shape).astype(f32)


class Quick(Selective):
    fastmath = True


class GatedMaximum:
    """Its items tie, and some are its `zero`."""

    dt, zero = f32, -math.inf

    def lift(self, item):
        return item[0]

    def add(self, a, b):
        return max(a, b)

    def finish(self, total, item):
        return max(total, f32(-2)) * item[1], item[1]


def selective_items(rng, lead, length, channels, states):
    by_channel, by_state = (*lead, length, channels, 1), (*lead, length, 1, states)
    step, A = rng.uniform(0.01, 0.3, by_channel), -rng.uniform(0.1, 2, (channels, states))
    return tuple(f32(each) for each in (step, A, *(rng.normal(size=each) for each in (by_channel, by_state, by_state))))


def options_for(words, ring, rng, lines, mask_shape):
    options = {
        word: True for word in words.split() if word in ("exclusive", "reverse", "has_finals", "partial", "keeps")
    }
    if "initial" in words:
        options["state"] = ring.states(rng, lines)
    if "where" in words:
        options["where"] = rng.random(mask_shape) < 0.7
    return options | {"checks_results": True}


@pytest.fixture
def many_parts(monkeypatch):
    monkeypatch.setattr(tuning, "SHORTEST_PART_CHUNKS", 1)


def time_last(backend, value):
    return backend.to(value.swapaxes(1, -1)).transpose((0, 3, 2, 1)) if value.ndim == 4 else backend.to(value)


@pytest.mark.parametrize(
    ("ring", "sizes", "words"),
    [
        (Quick, (2, 32, 32, 16), "keeps"),
        (Quick, (1, 48, 4, 8), "reverse initial has_finals keeps last"),
        (Selective, (2, 37, 5, 3), "where has_finals"),
        (Selective, (1, 21, 3, 37), "exclusive initial"),
        (Selective, (2, 0, 3, 2), "initial has_finals"),
        (Selective, (2, 3, 3, 0), ""),
    ],
)
def test_a_selective_scan(backend, rng, many_parts, ring, sizes, words):
    batch, length, *lines = sizes
    options = options_for(words, ring := ring(), rng, (batch, *lines), (batch, length, 1, 1))
    x, layout = selective_items(rng, (batch,), length, *lines), time_last if "last" in words else None
    check(backend, "scan", ring, x, axis=1, sum_over=-1, layout=layout, **options)


@pytest.mark.parametrize("words", ["keeps", "partial where reverse has_finals", "initial has_finals keeps"])
@pytest.mark.parametrize("sum_over", [2, None])
def test_packed_sequences(backend, rng, many_parts, words, sum_over):
    offsets = np.int32([2, 2, 3, 16, 16, 41] if "partial" in words else [0, 0, 1, 16, 19, 50])
    options = options_for(words, ring := Selective(), rng, (5, 3, 4), (50,))
    check(
        backend,
        "segmented_scan",
        ring,
        selective_items(rng, (), 50, 3, 4),
        offsets=offsets,
        sum_over=sum_over,
        **options,
    )


@pytest.mark.parametrize("words", ["", "where reverse"])
@pytest.mark.parametrize("sum_over", [(0, 2), None])
def test_ties_fall_as_in_the_loop(backend, rng, many_parts, words, sum_over):
    x = rng.choice(f32([-math.inf, -1, 0, 1]), (2, 40, 3, 2)), rng.normal(size=(40, 1, 1)).astype(f32)
    check(
        backend,
        "scan",
        GatedMaximum(),
        x,
        axis=1,
        sum_over=sum_over,
        **options_for(words, None, rng, (), (2, 40, 3, 1)),
    )


@pytest.mark.parametrize(
    ("ring", "words", "sum_over"),
    [
        (Sum, "initial has_finals", 0),
        (Pair, "reverse", (0, 2)),
        (SoftMean, "where exclusive", 2),
        (Decayed, "initial", 0),
        (Pair, "exclusive has_finals", None),
    ],
)
def test_any_ring(backend, rng, many_parts, ring, words, sum_over):
    options = options_for(words, ring := ring(), rng, (3, 5), (3, 35, 5))
    check(backend, "scan", ring, ring.items(rng, (3, 35, 5)), axis=1, sum_over=sum_over, **options)


def test_the_final_state_continues_a_scan(backend, rng):
    host = rng.normal(size=(40, 3))
    x, options = backend.to(host), {"axis": 0, "sum_over": 1}
    head, final = coopkit.scan(x[:25], rings.Welford, return_final=True, **options)
    tail = coopkit.scan(x[25:], rings.Welford, initial=final, **options)
    assert backend.back(final.count).tolist() == [25] * 3 and backend.back(head.count)[-1] == 75
    np.testing.assert_allclose(backend.back(tail.variance)[-1], host.var(0).sum())


@pytest.mark.parametrize(
    ("dtype", "summed"), [(np.int8, np.int64), (np.float16, np.float16), (np.complex64, np.complex64)]
)
def test_sums_are_wide_enough(backend, dtype, summed):
    ring = rings.Max if dtype is not np.complex64 else rings.PlusTimes
    found = backend.back(coopkit.scan(backend.to(np.full((1, 3000), 3, dtype)), ring, axis=0, sum_over=1))
    assert found.dtype == summed and found.tolist() == [9000]


def test_out_has_the_form_of_the_result(backend):
    x, out = backend.to(np.ones((2, 3))), backend.to((np.zeros(3), np.zeros(2)))
    assert coopkit.scan(x, axis=1, sum_over=0, return_final=True, out=out) is out
    assert [each.tolist() for each in backend.back(out)] == [[2, 4, 6], [3, 3]]


def test_segments_along_another_axis(backend):
    x, offsets = backend.to((np.ones((2, 5)), np.int32([0, 2, 5])))
    found, final = backend.back(coopkit.segmented_scan(x, offsets, axis=1, sum_over=0, return_final=True))
    assert found.tolist() == [2, 4, 2, 4, 6] and final.tolist() == [[2, 3]] * 2


@pytest.mark.parametrize("sum_over", [1, None])
def test_a_failure_is_reported_for_items_alone(backend, sum_over):
    class Picky(rings.PlusTimes):
        def finish(self, total, item):
            if item == 0:
                raise ValueError("nothing")
            return total / item

    x = np.ones((5, 3))
    assert backend.back(coopkit.scan(backend.to(x), Picky, axis=0, sum_over=sum_over)).sum() == 45
    x[3, 1] = 0
    with pytest.raises(ValueError, match=r"finish.*nothing"):
        coopkit.scan(backend.to(x), Picky, axis=0, sum_over=sum_over)


def test_fastmath_keeps_infinities_and_nan(backend):
    class Rough:
        dt, zero, fastmath = f32, 0, True

        def add(a, b):
            return a + b

        def finish(total, x):
            return math.exp(x), math.log(x), math.sqrt(x), f32(1) / x

    x = f32([0, -1, 0.3, 80, 200, math.inf, -math.inf, math.nan])
    with np.errstate(all="ignore"):
        expected = np.exp(x), np.log(x), np.sqrt(x), 1 / x
    np.testing.assert_allclose(backend.back(coopkit.scan(backend.to(x), Rough)), expected, 2e-5)


def test_bad_calls_name_their_cause(rng):
    x = selective_items(rng, (), 4, 3, 2)
    for call, error, words in [
        (
            lambda: coopkit.scan(x, Selective, axis=0, sum_over=(1, 0)),
            ValueError,
            "axis 0, which is the one that is scanned",
        ),
        (lambda: coopkit.scan(x, Selective, axis=0, sum_over=(1, -2)), ValueError, "twice"),
        (lambda: coopkit.scan(x, Selective, axis=0, sum_over=3), ValueError, "out of range"),
        (lambda: coopkit.reduce(x, Selective), coopkit.RingError, "Selective: its finish takes an item"),
        (lambda: coopkit.rolling(x, 2, Selective, axis=0), coopkit.RingError, "only scan and segmented_scan"),
        (lambda: coopkit.scan(np.ones(3), return_final=True, out=np.ones(3)), TypeError, "must be a pair"),
    ]:
        with pytest.raises(error, match=words):
            call()
    coopkit.check_ring(GatedMaximum, values=(f32([1, 2]), f32([0, 1])))


@pytest.mark.parametrize("words", ["", "reverse initial", "exclusive where has_finals"])
def test_a_parameter_of_many_lines_needs_no_stored_states(backend, rng, words, monkeypatch):
    monkeypatch.setattr("coopkit._op.backward.of_scan", None)
    options = options_for(words, Selective(), rng, (12, 3), (37, 12, 3))
    check(backend, "scan", Selective(), selective_items(rng, (), 37, 12, 3), axis=0, **options)
    x, offsets = (rng.uniform(-1, 1, (21, 33)).astype(f32),), np.array([0, 5, 5, 21])
    check(backend, "segmented_scan", Decayed(), x, offsets=offsets)
