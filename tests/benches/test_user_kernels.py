"""The four kernels that the manual walks through, against the library's own operations."""

import inspect
import math

import numpy as np
import pytest

import coopkit
import rings
from benches import kernels
from benches._arrays import each, fields
from benches._rings import SUBJECTS
from benches.workloads import _user_kernels

from ..support.kernels import run_kernel
from ..support.processes import ROOT
from ..support.snippets import emulate_kernels

THREADS = 256


class HalfMean:
    """Its sums would overflow if they were rounded to float16 before `finish`."""

    dt, zero = (np.float16, np.int32), (0, 0)

    @staticmethod
    def lift(x):
        return x, 1

    @staticmethod
    def add(a, b):
        return a[0] + b[0], a[1] + b[1]

    @staticmethod
    def finish(state):
        return np.float32(state[0] / state[1])


def launch(backend, kernel, items, covered, *arguments):
    blocks = math.ceil(fields(covered)[0].size / (THREADS * items))
    run_kernel(backend, kernel.py_func, blocks, THREADS, *arguments)


@pytest.mark.parametrize(
    ("ring", "make", "items"),
    [
        pytest.param(rings.PlusTimes, lambda x: x.astype(np.int32), 16, marks=pytest.mark.sanitize, id="int32"),
        pytest.param(HalfMean, lambda x: (x + 99).astype(np.float16), 8, id="mean-float16"),
        pytest.param(
            SUBJECTS["affine"].ring, lambda x: (np.where(x > 0, 1, -1).astype("f"), x.astype("f")), 8, id="affine"
        ),
        pytest.param(rings.ArgMax, lambda x: (x * np.arange(len(x))).astype(np.float32), 3, id="argmax"),
        pytest.param(rings.Welford, lambda x: x.astype(np.float64), 1, id="welford"),
    ],
)
def test_sum_and_scan(kernel_backend, rng, ring, make, items):
    x = make(rng.integers(-5, 6, 3 * THREADS * items - 7))
    space = coopkit.grid.workspace(ring, 3, like=x)
    for maker, expected in [
        (kernels.make_sum, coopkit.reduce(x, ring, keepdims=True)),
        (kernels.make_scan, coopkit.scan(x, ring)),
    ]:
        out = each(np.zeros_like, expected)
        launch(kernel_backend, maker(ring, THREADS, items), items, x, space, x, out)
        np.testing.assert_allclose(out, expected, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize(
    ("ring", "alpha", "dtype"), [(rings.MinPlus, 3, np.float32), (SUBJECTS["saturating"].ring, 2**30, np.uint32)]
)
def test_scale(kernel_backend, rng, ring, alpha, dtype):
    x, out = rng.integers(0, 9, 2500).astype(dtype), np.zeros(2500, dtype)
    launch(kernel_backend, kernels.make_scale(ring, THREADS, 4), 4, x, x, dtype(alpha), out)
    assert (out == coopkit.scale(x, alpha, ring)).all()


@pytest.mark.parametrize(
    ("name", "width", "items"),
    [pytest.param("float32-sum", 72, 4, marks=pytest.mark.sanitize), ("max", 3, 1), ("saturating", 6, 2)],
)
def test_scatter_add(kernel_backend, rng, name, width, items):
    ring, x, index = SUBJECTS[name].ring, SUBJECTS[name].items((90, width), span=9), rng.integers(0, 10, 90, np.int32)
    out, (clear, scatter) = np.ones((11, width), x.dtype), kernels.make_scatter_add(ring, THREADS, items)
    launch(kernel_backend, clear, 4, out, out)
    launch(kernel_backend, scatter, items, x, x, index, width, out)
    assert (out == coopkit.scatter_reduce(x, index, 11, ring)).all()


def test_the_workloads_launch_grids_that_cover_their_arrays(monkeypatch):
    emulate_kernels(monkeypatch)
    ring, x = SUBJECTS["int32-sum"].ring, SUBJECTS["int32-sum"].items((9000,), span=9000)
    total, scanned, scaled, rows = (np.ones(shape, np.int32) for shape in (1, 9000, 9000, (50, 6)))
    launches = _user_kernels.Launches(ring, 0)
    launches.reduce(x, total).launch()
    launches.scan(x, scanned).launch()
    launches.scale(x, np.int32(3), scaled).launch()
    launches.scatter_add(x.reshape(-1, 6), np.arange(1500) % 50, rows).launch()
    assert total == x.sum() and (scanned == x.cumsum()).all() and (scaled == 3 * x).all()
    assert (rows == x.reshape(-1, 50, 6).sum(0)).all()


def test_the_manual_shows_these_very_kernels():
    page = (ROOT / "docs" / "grid.md").read_text()
    makers = [function for name, function in vars(kernels).items() if name.startswith("make_")]
    assert len(makers) == 4
    assert [maker.__name__ for maker in makers if inspect.getsource(maker) not in page] == []
