"""Python's cycle collector rests during a compile, and the user is told of a long one."""

import gc

import numpy as np
import pytest

import coopkit
from coopkit._compiler import notice
from coopkit._compiler.cache import PROCESS_LOCAL, cached


@pytest.mark.parametrize("is_enabled", [True, False])
def test_the_collector_is_left_as_it_was(is_enabled):
    def nested():
        return cached(PROCESS_LOCAL, gc.isenabled), gc.isenabled()

    (gc.enable if is_enabled else gc.disable)()
    try:
        assert cached(PROCESS_LOCAL, nested) == (False, False)
        with pytest.raises(ZeroDivisionError):
            cached(PROCESS_LOCAL, lambda: 1 / 0)
        assert gc.isenabled() == is_enabled
    finally:
        gc.enable()


def test_a_long_compile_is_announced_once_and_a_long_run_never(monkeypatch, tmp_path, capsys):
    class Slow:
        dt, zero = np.int64, 0
        add = staticmethod(lambda a, b: (a + b) % 7919)

    monkeypatch.setenv("COOPKIT_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(notice, "PATIENCE", 0.001)
    coopkit.reduce(np.arange(9), Slow), coopkit.scan(np.arange(9), Slow)
    assert capsys.readouterr().err.count("still compiling ring Slow;") == 1
    monkeypatch.setattr(notice, "_told", set())
    coopkit.scan(np.arange(1 << 22), Slow)
    monkeypatch.setattr(notice, "_told", set())
    capsys.readouterr()
    coopkit.scan(np.arange(1 << 22)[1:], Slow)
    assert not capsys.readouterr().err
