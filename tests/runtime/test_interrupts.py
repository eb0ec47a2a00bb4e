"""Ctrl-C at any moment of a call leaves the library usable."""

import contextlib
import itertools
import signal
import sys

import numpy as np
import pytest

import coopkit
import rings
from coopkit._cuda.runtime import gpu
from coopkit._run import perform

PACKAGE = coopkit.__path__[0]
# Planning is most of a first call and touches nothing that outlasts it, so only some of its moments are tried.
_PLANNING = ("/_operands/", "/_stage/", "/ops/", "/_dtypes")


def interrupted(call, moment):
    """Interrupts where Python looks for signals: as a function starts, and after a built-in one. False if too late."""
    moments = itertools.count()

    def profile(frame, event, _):
        name = frame.f_code.co_filename
        counts = name.startswith(PACKAGE) and not (any(part in name for part in _PLANNING) and frame.f_lineno % 16)
        if event in ("call", "c_return") and counts and next(moments) == moment:
            raise KeyboardInterrupt

    sys.setprofile(profile)
    try:
        call()
    except KeyboardInterrupt:
        pass
    finally:
        sys.setprofile(None)
    return next(moments) > moment  # Python itself drops an interrupt that comes while it closes a generator


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("is_replayed", [False, True])
def test_the_next_call_works(backend, is_replayed):
    x, good, bad = backend.to((np.ones(13_000, np.int32), np.array([0, 1]), np.array([0, 5])))

    def calls():
        if not is_replayed:
            perform.recordings.clear()
        total = coopkit.scan(x)  # takes the mailbox
        with pytest.raises(IndexError, match=r"index\[1\] = 5"):
            coopkit.scatter_add(x[:2], bad, 2, check=False)
            coopkit.synchronize()
        return total, coopkit.scatter_add(x[:2], good, 2)

    calls(), calls()
    for moment in itertools.count(0, 1 if is_replayed else 3):
        if not interrupted(calls, moment):
            break
        assert not any(each.lock._is_owned() for each in gpu.gpus.values()), moment
        with contextlib.suppress(IndexError):  # the one that the interrupt kept from being raised
            coopkit.synchronize()
        total, sums = backend.back(calls())
        assert (total[-1], sums.tolist()) == (13_000, [1, 1]), moment
    assert moment > 15


def test_a_signal_ends_a_long_product_before_it_is_done():
    """The handler looks at how much is left, so nothing here is timed."""
    x, out = np.ones((4096, 4096), np.float32), np.zeros((4096, 4096), np.float32)
    coopkit.matmul(x[:256], x[:, :256], rings.MinPlus, out=out[:256, :256])
    out[:] = 0

    def interrupt_once_begun(*_):
        if out[:, ::64].any():
            signal.setitimer(signal.ITIMER_REAL, 0)
            raise KeyboardInterrupt

    before = signal.signal(signal.SIGALRM, interrupt_once_begun)
    signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
    try:
        with pytest.raises(KeyboardInterrupt):
            coopkit.matmul(x, x, rings.MinPlus, out=out)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
    assert not out.all()
    assert (coopkit.matmul(x[:256], x[:, :256], rings.MinPlus) == 2).all()
