"""Checks that calls compile nothing, or do not even plan."""

import contextlib
from unittest import mock

from coopkit._cpu.runtime.launch import Loop
from coopkit._cuda.runtime.kernel import Kernel
from coopkit._ring import binding
from coopkit._run import perform


@contextlib.contextmanager
def nothing_compiled():
    """Nor loaded from the disk cache."""

    def loaded():
        return [each.load.cache_info().misses for each in (Kernel, Loop)]

    before = loaded()
    with mock.patch.object(binding, "BoundRing", side_effect=AssertionError("a ring was bound anew")):
        yield
    assert loaded() == before


@contextlib.contextmanager
def only_replays():
    with (
        mock.patch.object(perform, "OperandReader", side_effect=AssertionError("the call was planned")),
        mock.patch.object(binding, "define", side_effect=AssertionError("the ring was read again")),
    ):
        yield
