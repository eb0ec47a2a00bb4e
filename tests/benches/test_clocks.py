"""How many calls the wall clock makes, on a clock that only those calls advance."""

import pytest

from benches.workloads import _clocks


@pytest.mark.parametrize(("seconds", "samples", "calls"), [(2**-13, 21, 422), (2**-7, 7, 30), (2**-4, 7, 7), (1, 3, 3)])
def test_quick_calls_get_more_samples_and_slow_ones_fewer(seconds, samples, calls, monkeypatch):
    made = []
    monkeypatch.setattr(_clocks.time, "perf_counter", lambda: len(made) * seconds)
    assert _clocks.in_batches(lambda: made.append(1), lambda: None) == [seconds] * samples
    assert len(made) == calls
