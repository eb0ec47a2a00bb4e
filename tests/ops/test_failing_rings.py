"""A member that raises, or reads past its table, is reported when a bad index would be, and only if that is reached.

PYTEST_DONT_REWRITE, since the asserts in rings must stay as users write them.
"""

import numpy as np
import pytest

import coopkit

from ..support.oracle import assert_same

TABLE = np.int64([10, 20, 30, 40])


class NoDebts:
    dt, zero = np.int64, 0

    @staticmethod
    def add(a, b):
        if b < 0:
            raise ValueError("a debt")
        return a + b

    @staticmethod
    def mul(a, b):
        assert b != 0, "nothing to scale"
        return a * b


class Priced:
    """Fails on the zeros that kernels pad with, and on the empty totals of lanes that have no result."""

    dt, zero = np.int64, 0

    @staticmethod
    def lift(item):
        assert item != 0
        return TABLE[item - 1]

    @staticmethod
    def add(a, b):
        return a + b

    @staticmethod
    def finish(total):
        if total == 0:
            raise ArithmeticError("no items")
        return total


def _rows(backend, count):
    return backend.to(np.array([0, 2, count]))


def _groups(backend, count):
    return backend.to(np.arange(count) % 2)


# Each takes a vector of 333 items, or 111 rows of three.
OPERATIONS = {
    "reduce": lambda on, x, ring, **more: coopkit.reduce(x, ring, axis=0, **more),
    "scan": lambda on, x, ring, **more: coopkit.scan(x, ring, axis=0, **more),
    "segmented_reduce": lambda on, x, ring, **more: coopkit.segmented_reduce(x, _rows(on, x.shape[0]), ring, **more),
    "segmented_scan": lambda on, x, ring, **more: coopkit.segmented_scan(x, _rows(on, x.shape[0]), ring, **more),
    "scatter": lambda on, x, ring, **more: coopkit.scatter_reduce(x, _groups(on, x.shape[0]), 2, ring, **more),
}


@pytest.mark.parametrize("operation", OPERATIONS.values(), ids=OPERATIONS)
@pytest.mark.parametrize("shape", [(333,), (111, 3)], ids=str)
@pytest.mark.sanitize
def test_only_a_failure_that_reaches_a_result_is_reported(backend, operation, shape, rng):
    x = rng.integers(1, 5, shape)
    expected = backend.back(operation(backend, backend.to(TABLE[x - 1]), None))
    for stray in (5, 10**10, -4):
        assert_same(backend.back(operation(backend, backend.to(x), Priced)), expected)
        bad = x.copy()
        bad.flat[200] = stray
        with pytest.raises(IndexError, match="ring Priced: lift"):
            operation(backend, backend.to(bad), Priced)


def test_a_raise_in_add_keeps_its_message(backend):
    with pytest.raises(ValueError, match=r"ring NoDebts: add .*a debt"):
        coopkit.scan(backend.to(np.int64([1, 2, -5, 3])), NoDebts)
    assert backend.back(coopkit.scan(backend.to(np.int64([1, 2, 5, 3])), NoDebts)).tolist() == [1, 3, 8, 11]


def test_mul_and_finish_can_fail_too(backend):
    assert backend.back(coopkit.scale(backend.to(np.int64([1, 2, 3])), 2, NoDebts)).tolist() == [2, 4, 6]
    with pytest.raises(ValueError, match=r"mul .*nothing to scale"):
        coopkit.scale(backend.to(np.int64([1, 0, 3])), 2, NoDebts)
    with pytest.raises(ValueError, match=r"finish .*no items"):
        coopkit.scatter_reduce(*backend.to((np.int64([1]), np.int64([0]))), 2, Priced)


def test_a_masked_item_is_not_lifted(backend):
    x, where = backend.to((np.int64([1, 99, 2]), np.array([True, False, True])))
    assert backend.back(coopkit.reduce(x, Priced, where=where)) == 30
    assert backend.back(coopkit.segmented_reduce(x, backend.to(np.array([2, 3])), Priced, partial=True)).tolist() == [
        20
    ]


def test_a_failure_is_raised_after_the_indices_have_passed_their_own_check(backend):
    x, index, out = backend.to((np.int64([1, 99]), np.int64([0, 0]), np.int64([0])))
    for _ in range(3):
        with pytest.raises(IndexError, match="ring Priced: lift"):
            coopkit.scatter_reduce(x, index, 1, Priced, out=out)


@pytest.mark.parametrize(
    "call", [coopkit.reduce, coopkit.scan, lambda x, ring, **more: coopkit.scale(x, 2, ring, **more)]
)
def test_without_the_check_a_device_raises_later(backend, call):
    x = backend.to(np.int64([0, -2]))
    if backend.is_device:
        call(x, NoDebts, check=False)
    with pytest.raises(ValueError, match="ring NoDebts"):
        coopkit.synchronize() if backend.is_device else call(x, NoDebts, check=False)
    coopkit.synchronize()


def test_a_ring_that_cannot_fail_never_waits(monkeypatch):
    from ..support.emulator import device

    monkeypatch.setattr(device.EmulatedDevice, "wait", None)
    x = device.to_device(np.int64([1, 2]))
    assert [each.copy_to_host().max() for each in (coopkit.reduce(x), coopkit.scan(x), coopkit.scale(x, 2))] == [
        3,
        3,
        4,
    ]
