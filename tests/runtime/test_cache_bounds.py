"""Both caches have a bound, and drop what was used longest ago."""

import gc
import os
import weakref

import numpy as np
import pytest

import coopkit
from coopkit._compiler import cache
from coopkit._compiler.cpu_code import HostCode, NativeFunction
from coopkit._cpu.runtime.launch import Loop
from coopkit._ring import BoundRing
from coopkit._run import perform

from ..support.processes import output_of, start


def test_the_disk_keeps_what_is_in_use_and_the_users_files(tmp_path, monkeypatch):
    monkeypatch.setenv("COOPKIT_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(cache, "MOST_DISK_BYTES", limit := 1 << 20)
    (notes := tmp_path / "notes").write_bytes(bytes(limit))
    os.utime(notes, (0, 0))
    for name in ("in use", "forgotten"):
        cache.cached(name, lambda: "first")
    for k in range(300):
        cache.cached(str(k), lambda: bytes(40_000))
        assert cache.cached("in use", lambda: "again") == "first"
        assert sum(each.stat().st_size for each in tmp_path.iterdir() if each != notes) <= limit
    assert cache.cached("forgotten", lambda: "again") == "again"
    assert notes.exists()


class Scaled:
    """It can fail, and its `add` is not proven, so it reaches most of the caches."""

    dt, zero = np.float32, 0

    def __init__(self, factor):
        self.factor = factor

    def lift(self, x):
        if x < 0:
            raise ValueError("negative")
        return self.factor * x

    def add(self, a, b):
        return a + b + a * b * 0


def sweep():
    """With every bound at 4, prints how much is alive after each half of a sweep over a ring's attribute."""
    import torch

    x, watched = np.ones(100, np.float32), []
    for factor in range(1, 17):
        ring = Scaled(factor)
        assert coopkit.reduce(x, ring) == 100 * factor
        coopkit.scan(tensor := torch.ones(3, requires_grad=True), ring)[-1].backward()
        assert tensor.grad.tolist() == [factor] * 3
        watched.append(weakref.ref(ring))
        if factor % 8 == 0:
            perform.recordings.clear()
            while gc.collect():  # Numba lets go of a helper only once its caller is gone
                pass
            kinds = [type(each) for each in gc.get_objects()]
            print(
                [kinds.count(kind) for kind in (BoundRing, HostCode, NativeFunction)],
                sum(bool(each()) for each in watched),
            )


def test_nothing_else_keeps_a_ring_or_its_code(tmp_path):
    pytest.importorskip("torch")
    program = """
        import functools, sys
        bounded = functools.lru_cache
        def smaller(maxsize=128, typed=False):
            is_ours = sys._getframe(1).f_globals["__name__"].startswith("coopkit")
            return bounded(4 if is_ours else maxsize, typed)
        functools.lru_cache = smaller
        from tests.runtime.test_cache_bounds import sweep
        sweep()
    """
    half, whole = output_of(start(program, COOPKIT_CACHE_DIR="")).splitlines()
    assert whole == half


def test_a_recorded_call_keeps_its_code():
    x, ring = np.ones(100, np.float32), Scaled(0.25)
    for _ in range(4):
        assert coopkit.reduce(x, ring) == 25
        Loop.load.cache_clear()
        gc.collect()
