"""Python's cycle collector rests during a compile, and is left as it was found."""

import gc

import pytest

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
