"""`rolling` and its gradient, against a loop for each window and against pandas.

PYTEST_DONT_REWRITE, since the asserts in rings must stay as users write them.
"""

import gc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import coopkit
import rings
from coopkit import rolling
from coopkit._dtypes import float32

from ..gradients.own_rings import Decayed, Largest, Pair, Paths, SoftMean, Sum, Turns
from ..support import backward, cases, catalogue, gpu_libraries, oracle
from ..support.backends import CPU
from ..support.cases import ARG_MAX, CHAIN, SUM, check, check_misaligned, each_case, run, sized
from ..support.groupings import mixed_lengths, offsets_of, segment_lengths
from ..support.oracle import assert_same
from .test_any_layout import Layout, draw_mask, draw_shape, draws, generator, placed
from .test_plan_scan import Positive


@pytest.mark.sanitize
def test_windows_around_the_length_of_a_chunk(backend, rng):
    x = CHAIN.draw(rng, (9000,))
    for window in sized(backend, (1, 2, 7, 20, 21, 22, 28, 29, 30, 43, 255), (*range(1, 62), 255)):
        check(backend, rolling, CHAIN, x, window)


@pytest.mark.sanitize
def test_wide_windows(backend, rng):
    x = CHAIN.draw(rng, (8000,))
    for window in (512, 513, 1024, 2500, 5000, 8000, 2**70):
        assert_same(run(backend, rolling, x, window, CHAIN.ring), oracle.rolling(x, window, CHAIN.model))


def test_a_window_whose_chunks_are_rolled_in_turn(backend, rng):
    x, window = cases.INT_SUM.draw(rng, (sized(backend, 300_000, 3_000_000),)), sized(backend, 200_001, 1_000_001)
    running = np.cumsum(x, dtype=np.int64)
    assert_same(run(backend, rolling, x, window), running - np.pad(running, (window, 0))[: len(x)])


@pytest.mark.sanitize
@pytest.mark.parametrize(("shape", "axis"), [((50, 300), 1), ((900, 7), 1), ((700, 40), 0), ((3, 300, 5), -2)], ids=str)
def test_axes(backend, shape, axis, rng):
    for window in (3, 40, 290):
        check(backend, rolling, CHAIN, CHAIN.draw(rng, shape), window, axis=axis)


@pytest.mark.sanitize
@pytest.mark.parametrize("row", [(), (5,)], ids=str)
def test_segments(backend, row, rng):
    offsets = offsets_of(mixed_lengths(rng, 9000))
    for window in (3, 40, 3000):
        check(backend, rolling, CHAIN, CHAIN.draw(rng, (offsets[-1], *row)), window, offsets=offsets)


def test_every_pattern_of_segments(backend, rng):
    for lengths in segment_lengths(rng, 2000).values():
        offsets = offsets_of(lengths, np.int32)
        check(backend, rolling, SUM, SUM.draw(rng, (offsets[-1],)), 33, offsets=offsets)


def test_partial_segments_of_a_later_axis_with_a_mask(backend, rng):
    x, offsets = ARG_MAX.draw(rng, (3, 700)), np.int64([5, 5, 90, 650])
    for where in (rng.random(700) < 0.7, rng.random((3, 700)) < 0.7):
        check(backend, rolling, ARG_MAX, x, 40, axis=1, offsets=offsets, where=where, partial=True)


@each_case(
    cases.MAX,
    cases.WELFORD,
    cases.MATRIX4,
    cases.BOOLEAN,
    cases.MIXED,
    cases.sum_of("float16"),
    cases.sum_of("complex128"),
)
def test_other_rings(backend, case, rng):
    x = case.draw(rng, (3000,))
    for window in (5, 150):
        check(backend, rolling, case, x, window)


@draws(8)
def test_any_layout(backend, seed):
    rng = generator(backend, seed, "rolling")
    case, shape = (CHAIN, ARG_MAX)[seed % 2], draw_shape(rng, backend)
    x, axis, mask = case.draw(rng, shape), int(rng.integers(len(shape))), draw_mask(rng, shape)
    window, layout = int(rng.integers(1, shape[axis] + 2)), Layout(rng, shape)
    expected = oracle.rolling(x, window, case.model, axis, **mask)
    out, mask = (
        layout.put(backend, cases.each_field(np.zeros_like, expected)),
        {name: placed(backend, rng, each) for name, each in mask.items()},
    )
    rolling(placed(backend, rng, x), window, case.ring, axis=axis, out=out, **mask)
    assert_same(layout.contents(backend), expected)


def test_misaligned(backend, rng):
    check_misaligned(backend, rolling, SUM, SUM.draw(rng, (9001,)), 100)


@settings(max_examples=200, deadline=None, derandomize=True)
@given(st.lists(st.integers(0, 700), max_size=5), st.integers(1, 1500))
def test_any_segments_and_window(lengths, window):
    x, offsets = CHAIN.draw(np.random.default_rng(window), (sum(lengths),)), offsets_of(lengths)
    found = rolling(x, window, CHAIN.ring, offsets=offsets)
    assert_same(found, oracle.rolling(x, window, CHAIN.model, offsets=offsets))


def test_nothing_outlasts_its_window(backend):
    x = np.ones(5000, np.float32)
    x[[10, 2000]] = np.nan, 1e30
    for window in (7, 900):
        found = run(backend, rolling, x, window)
        assert np.flatnonzero(np.isnan(found)).tolist() == list(range(10, 10 + window))
        assert (found[2000 + window :] == window).all()


def test_as_pandas(rng):
    pandas = pytest.importorskip("pandas")
    x, offsets = np.where(rng.random(100_000) < 0.01, np.nan, rng.normal(size=100_000)), offsets_of([40_000, 3, 59_997])
    windows = pandas.Series(x).groupby(np.repeat(range(3), np.diff(offsets))).rolling(600, min_periods=1)
    found = rolling(x, 600, rings.Zip(None, rings.Min, rings.Welford(ddof=1)), offsets=offsets, where=~np.isnan(x))
    expected = windows.sum(), windows.min(), windows.count(), windows.mean(), windows.var()
    np.testing.assert_allclose(found, expected, 1e-8, 1e-10)


def test_a_failure_counts_only_in_a_window(backend):
    x, offsets = np.int32([0, 1, 2, 3]), np.int32([1, 4])
    assert run(backend, rolling, x, 2, Positive, offsets=offsets, partial=True).tolist() == [0, 1, 3, 5]
    with pytest.raises(ValueError, match="not positive"):
        run(backend, rolling, x, 2, Positive)


def test_empty_arrays(backend):
    for shape in ((0, 3), (3, 0)):
        assert run(backend, rolling, np.ones(shape, np.float32), 2, axis=0).shape == shape


@pytest.mark.parametrize(
    ("window", "options", "error", "message"),
    [
        (0, {"axis": 0}, ValueError, "window must be at least 1, but is 0"),
        (-3, {"axis": 0}, ValueError, "window must be at least 1, but is -3"),
        (2.0, {"axis": 0}, TypeError, "window must be an integer"),
        (2, {}, ValueError, r"shape \(4, 2\) needs an axis"),
        (2, {"axis": 2}, ValueError, "axis 2 is out of range"),
        (2, {"axis": 0, "partial": True}, ValueError, "there are no offsets"),
        (2, {"offsets": np.int32([0, 3, 2, 4])}, ValueError, r"offsets\[2\] = 2"),
        (2, {"offsets": np.int32([])}, ValueError, "offsets is empty"),
    ],
)
def test_bad_arguments_leave_out_alone(backend, window, options, error, message):
    x, out = (backend.to(np.ones((4, 2), np.float32)) for _ in range(2))
    options = {name: backend.to(each) if name == "offsets" else each for name, each in options.items()}
    with pytest.raises(error, match=message):
        rolling(x, window, out=out, **options)
    assert (backend.back(out) == 1).all()


def test_out_may_not_be_x():
    with pytest.raises(ValueError, match="out overlaps x"):
        rolling(x := np.ones(4), 2, out=x)


@pytest.mark.gpu
def test_a_stream_and_a_captured_graph():
    library = gpu_libraries.Torch()
    torch, x, stream = library.module, library.to(np.zeros(50_000, np.float32)), library.new_stream()
    with library.using(stream):
        library.fill_late(x, 2)
    on_stream = rolling(x, 9000, stream=stream)
    stream.synchronize()
    gc.collect()  # destroying an earlier test's graph would spoil the capture
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        captured = rolling(x, 9000)
    x.fill_(3)
    graph.replay()
    assert (on_stream[-1], captured[-1]) == (18_000, 27_000)


@pytest.mark.huge
@pytest.mark.parametrize("window", [100, 10**5])
def test_more_rows_than_32_bits_can_count(window):
    torch = gpu_libraries.Torch().module
    x = torch.zeros(2**32 + 10**6, dtype=torch.uint8, device="cuda")
    x[2**32 + 7] = 1
    found = rolling(x, window, rings.Max)
    assert found[2**32 + 7 :][:window].all() and coopkit.reduce(found, rings.PlusTimes(np.int64)) == window


@pytest.mark.sanitize
@pytest.mark.parametrize(
    ("ring", "shape", "window", "options"),
    [
        (Sum, (50,), 1, {}),
        (Sum, (4, 0), 3, {"axis": 1}),
        (Sum, (150, 2), 40, {"offsets": np.int64([0, 7, 7, 150])}),
        (Sum, (130,), 33, {"where": np.arange(130) % 50 > 36}),
        (Pair, (300,), 17, {}),
        (Pair, (3, 40, 2), 6, {"axis": 1}),
        (Largest, (200,), 5, {"offsets": np.int64([0, 0, 3, 8, 10, 101, 200])}),
        (Largest, (60, 2), 99, {"axis": 0}),
        (Turns, (70,), 9, {}),
        (SoftMean, (2, 90), 8, {"axis": 1, "where": np.arange(180).reshape(2, 90) % 23 > 9}),
        (Decayed, (120, 2), 7, {"offsets": np.int32([11, 50, 50, 110]), "partial": True}),
        (Largest, (100,), 4, {"where": np.arange(100) % 7 > 3}),
    ],
)
def test_gradient(backend, rng, ring, shape, window, options):
    backward.check(backend, "rolling", ring(), ring().items(rng, shape), window=window, **options)


@pytest.mark.parametrize(("ring", "scans"), [(Sum, 2), (Largest, 4)])
def test_a_backward_pass_scans_the_items_again_only_if_it_needs_their_totals(ring, scans):
    operands = [catalogue.array(float32, 1000)], None, None
    kernels = catalogue.both_passes("rolling", catalogue.bound(ring(), float32), operands, (50, 0, False))
    assert [kernel.name for kernel, _, _ in kernels].count("scan_items") == scans


def test_where_paths_tie_the_gradient_follows_one_best_path(rng):
    x, window = Paths().items(rng, (70,)), 9
    for row in range(0, 70, 3):
        out, cotangent = tuple(map(np.empty_like, x)), np.float32(np.arange(70) == row)
        backward.backward(
            "rolling",
            Paths(),
            backward.Operands(x),
            (),
            (None, cotangent, None, None),
            backward.Gradients(out),
            window=window,
        )
        steps, moves = np.nonzero(np.transpose(out))
        assert steps.tolist() == list(range(max(0, row + 1 - window), row + 1))
        assert [0, *moves % 2] == [*moves // 2, 1]
        assert np.transpose(x)[steps, moves].sum() == rolling(x, window, Paths())[1][row]


def test_gradient_of_a_broadcast_field(rng):
    slopes, offsets = Pair().items(rng, (40, 3))
    backward.check(CPU, "rolling", Pair(), (slopes[:, :1], offsets), window=6, axis=0)
