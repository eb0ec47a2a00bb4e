"""A number among the operands is supplied by each run: a new value plans nothing, and changes no result or refusal."""

import math
from unittest import mock

import ml_dtypes
import numpy as np
import pytest

import coopkit
import rings
from coopkit._run import perform
from coopkit._run.planning import Described

KINDS = (float, int, np.float16, np.float32, np.float64, np.int8, np.uint16, np.int64, np.uint64)
VALUES = (1, 0, -0.0, -1, 2, 0.1, 127, 128, -129, 255, 65504, 65520, 2**24 + 1, 2**31, 2**53 + 1, 2**63 - 1, -(2**63))
VALUES += (2**63, 2**64, 3.4e38, 3.5e38, 1e-46, 5e-324, math.inf, -math.inf, math.nan)


def only_replays():
    return mock.patch.object(perform, "plan_and_run", side_effect=AssertionError("it was not replayed"))


class Shifted:
    dt, zero, runtime = np.float32, 0, ("shift",)

    def __init__(self, shift):
        self.shift = shift

    def lift(self, x):
        return x + self.shift

    @staticmethod
    def add(a, b):
        return a + b


@pytest.mark.parametrize("kind", [float, int, np.float32], ids=lambda kind: kind.__name__)
def test_a_new_value_is_replayed(backend, kind):
    x, offsets, out = (
        backend.to(np.float32([1, 2, 3])),
        backend.to(np.array([0, 1, 3])),
        backend.to(np.float32([0] * 3)),
    )
    affine = rings.Affine()

    def run(v):
        results = [
            coopkit.scale(x, kind(v)),
            coopkit.scale(x, kind(v), out=out),
            coopkit.reduce(x, initial=kind(v)),
            coopkit.reduce(x, Shifted(v + 1.0), initial=kind(v)),
            coopkit.segmented_reduce(x, offsets, initial=kind(v), check=False),
            coopkit.scan((kind(v), x), affine, initial=(kind(1), kind(v + 1)))[1],
        ]
        first = v * (v + 1) + 1
        states = [first, v * first + 2, v * (v * first + 2) + 3]
        expected = [[v, 2 * v, 3 * v], [v, 2 * v, 3 * v], 6 + v, 9 + 4 * v, [1 + v, 5 + v], states]
        assert [backend.back(each).tolist() for each in results] == expected

    run(1), run(1)
    with only_replays():
        for value in (2, -3, 0, 2):
            run(value)


def test_numbers_and_sizes_may_both_be_new():
    def run(length):
        totals = coopkit.scan((0.0, np.ones(length)), rings.Affine(), initial=(1, length))[1]
        assert totals.tolist() == [1] * length
        assert coopkit.scale(np.ones(length), length / 2).tolist() == [length / 2] * length

    for length in (20, 20, 21, 22):
        run(length)
    with only_replays():
        run(23)


def test_a_call_without_a_signature_is_planned_once_for_all_values():
    with mock.patch.object(Described, "_plan", autospec=True, side_effect=Described._plan) as plan:
        assert [coopkit.scale([1.0, 2.0], alpha).tolist() for alpha in (2.0, 3.0)] == [[2, 4], [3, 6]]
    assert plan.call_count == 1


def numbers():
    for kind in KINDS:
        for value in VALUES:
            try:
                with np.errstate(all="ignore"):
                    number = kind(value) if kind in (float, int) else np.array(value).astype(kind)[()]
            except (OverflowError, ValueError):
                continue
            yield number
    yield from (True, False, 2j, 3j, 1 + 0j, np.complex64(2j), np.complex64(3j))


@pytest.mark.parametrize(
    "dtype", [np.int8, np.uint64, np.float16, ml_dtypes.bfloat16, np.float32, np.complex64, np.complex128]
)
def test_results_and_refusals_are_those_of_a_number_in_the_program(dtype):
    """An array of shape `()` on the host is such a number, and is never replayed."""
    x = np.ones(1, dtype)

    def outcome(alpha):
        try:
            with np.errstate(all="ignore"):
                return coopkit.scale(x, alpha).tobytes()
        except ValueError as error:
            return str(error).partition("does not fit")[1:]

    found = [(number, outcome(number)) for number in numbers()]
    assert [pair for pair in found if pair[1] != outcome(np.array(pair[0]))] == []
    assert {type(each) for _, each in found} == ({bytes} if dtype is np.complex128 else {bytes, tuple})


def test_a_refused_number_leaves_out_alone(backend):
    x, out = backend.to(np.int8([1, 1])), backend.to(np.int8([0, 0]))
    for alpha in (2, 2, 3):
        coopkit.scale(x, alpha, out=out)
    with pytest.raises(ValueError, match="alpha = 128 does not fit int8"):
        coopkit.scale(x, 128, out=out)
    assert backend.back(out).tolist() == [3, 3]


def test_a_tuple_of_numbers_is_still_an_array():
    assert [coopkit.reduce((k, 1.0)) for k in (1.0, 1.0, 2.0, 3.0)] == [2, 2, 3, 4]
    assert [coopkit.scatter_add(np.ones(1), (k,), 2).tolist() for k in (0, 0, 1)] == [[1, 0], [1, 0], [0, 1]]
