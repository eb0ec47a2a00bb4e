"""A built-in ring is an ordinary class: a call follows whatever a subclass or an assignment puts in place."""

import copy
import pickle

import numpy as np
import pytest

import rings
from coopkit import RingError, reduce, scale
from coopkit._dtypes import as_dtype
from coopkit._ring import bind, describe

from ..support.cases import run
from ..support.oracle import assert_same

TYPED = [getattr(rings, name) for name in rings.__all__ if name not in ("Matrix", "Boolean", "Count", "TopK", "Zip")]
WAYS = ["class before", "class after", "instance", "in __init__"]


def changed(kind, arguments, way, use, **members):
    """A ring of `kind` with other members. `use` first sees the ring without them, where there is such a time."""
    static = {name: staticmethod(each) if name in ("add", "mul") else each for name, each in members.items()}

    def __init__(self, *arguments):
        kind.__init__(self, *arguments)
        vars(self).update(members)

    body = static if way == "class before" else {"__init__": __init__} if way == "in __init__" else {}
    ring = type("Changed", (kind,), body)(*arguments)
    use(ring)
    for name in members if way in ("class after", "instance") else ():
        setattr(*((ring, name, members[name]) if way == "instance" else (type(ring), name, static[name])))
    return ring


def last(a, b):
    return b


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("is_typed", [False, True])
@pytest.mark.parametrize("kind", TYPED)
def test_every_member_of_every_ring_can_be_replaced(kind, is_typed, way):
    dtype = np.int32 if kind in (rings.BitsetRing, rings.XorAnd) else np.float32
    dt = kind(dtype).dt
    seven = (7,) * len(dt) if isinstance(dt, tuple) else 7
    data = (as_dtype(dtype),) * (2 if kind is rings.Affine else 1)

    def use(ring):
        return bind(ring, data).definition

    members = {"zero": seven, "one": seven, "add": last, "mul": last}
    definition = use(changed(kind, [dtype] * is_typed, way, use, **members))
    assert set(definition.zero) == set(definition.one) == {7}
    assert definition.functions["add"].code is definition.functions["mul"].code is last.__code__


@pytest.mark.parametrize("way", WAYS)
def test_calls_follow_mul_and_zero(backend, way):
    def scaled(ring):
        return run(backend, scale, np.float32([3]), 10, ring)

    def of_nothing(ring):
        return run(backend, reduce, np.float32([]), ring)

    assert scaled(changed(rings.MaxPlus, [], way, scaled, mul=lambda a, b: a * b)) == 30
    assert of_nothing(changed(rings.Max, [], way, of_nothing, zero=0)) == 0
    assert scaled(rings.MaxPlus()) == 13 and of_nothing(rings.Max()) == -np.inf


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    ("kind", "dt", "expected"),
    [
        (rings.Min, np.int32, np.int32(2**31 - 1)),
        (rings.BitsetRing, np.uint64, np.uint64(0)),
        (rings.ArgMax, (np.int16, np.int32), (np.int16(-(2**15)), np.int32(-1))),
        (rings.Welford, [np.int32, np.float32, np.float32], (np.int32(0), np.float32("nan"), np.float32("nan"))),
    ],
)
def test_the_other_members_follow_dt(kind, dt, expected, way):
    def of_nothing(ring):
        return reduce(np.uint8([]), ring)

    assert_same(of_nothing(changed(kind, [], way, of_nothing, dt=dt)), expected)


def test_an_argument_beats_a_class_attribute_and_a_deleted_attribute_gives_way():
    class Sample(rings.Welford):
        dt, ddof = (np.int64, np.float32, np.float32), 1

    x = np.float32([1, 3])
    assert_same(reduce(x, Sample)[2], np.float32(2))
    ring = Sample(np.float64, ddof=0)
    assert_same(reduce(x, ring)[2], np.float64(1))
    del ring.ddof, ring.dt
    assert_same(reduce(x, ring)[2], np.float32(2))


@pytest.mark.parametrize("dtype", [None, np.float64])
def test_ddof_is_followed(dtype):
    ring, x = rings.Welford(dtype), np.float64([1, 3, 5])
    for ring.ddof, variance in ((0, 8 / 3), (1, 4), (2, 8), (1, 4)):
        assert reduce(x, ring) == (3, 3, variance)


def test_a_path_sum_is_absorbed_by_the_zero_in_force():
    ring = rings.MinPlus(np.int32)
    ring.zero = 1000
    assert scale(np.int32([1000, 5]), -3, ring).tolist() == [1000, 2]
    ring.zero = np.inf
    with pytest.raises(RingError, match="zero"):
        scale(np.int32([5]), -3, ring)


def test_a_matrix_follows_its_base_and_its_size():
    ring, x = rings.Matrix(rings.PlusTimes, 2), np.int64([2, 3])
    assert reduce((x,) * 4, ring) == (12,) * 4
    ring.k = 1
    assert reduce((x,), ring) == (6,)
    ring.base = rings.MinPlus
    assert reduce((x,), ring) == (5,)
    ring.base.mul = lambda a, b: a | b
    assert reduce((x,), ring) == (3,)
    ring.zero, ring.associative = (8,), True  # which spares a wrong zero its trial
    assert reduce((x,), ring) == (11,)
    with pytest.raises(ValueError, match="k from 1 to 8"):
        ring.k = 9
    with pytest.raises(TypeError, match="needs 'one'"):
        ring.base = rings.Max(np.int64)


def test_a_subclass_of_matrix_keeps_its_members():
    class Trace(rings.Matrix):
        dt = (np.int64,) * 4

        @staticmethod
        def finish(total):
            return total[0] + total[3]

    ring = Trace(rings.MinPlus, 2)
    assert_same(reduce((np.int8([100, 100]),) * 4, ring), np.int64(400))
    assert ring.for_dtype(np.int8).zero[1] == 2**63 - 1


class Floored(rings.MaxPlus):
    zero = -5


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda ring: pickle.loads(pickle.dumps(ring))])
def test_a_copy_keeps_what_was_set(duplicate):
    ring, matrix = Floored(np.int8), rings.Matrix(rings.MinPlus, 1)
    ring.mul, matrix.zero = last, (9,)
    ring, matrix = duplicate(ring), duplicate(matrix)
    assert (ring.dt, ring.zero, ring.mul, matrix.zero, matrix.k) == (np.int8, -5, last, (9,), 1)


def from_first_release(kind, dtype=None, **state):
    """What unpickling does with the state that 0.1.0 wrote."""
    ring = kind.__new__(kind)
    ring.__setstate__({"_follows_data": dtype is None, **({"_dtype": dtype} if dtype else {}), **state})
    return ring


def test_old_pickles_keep_what_was_set_and_not_what_was_derived():
    assert from_first_release(Floored, "int8", dt=np.int8, zero=np.int8(-128)).zero == -5
    assert from_first_release(Floored, "int8", dt=np.int8, zero=-7, label="mine").zero == -7
    assert from_first_release(Floored, label="mine").label == "mine"
    assert from_first_release(rings.Max, zero=0).for_dtype(np.int8).zero == 0

    bits = from_first_release(rings.BitsetRing, dt=np.uint64, zero=np.uint64(0), one=np.uint64(2**64 - 1))
    assert (bits.dt, bits.for_dtype(np.uint8).one) == (np.uint64, 255)
    widest = from_first_release(rings.MaxMin, "uint8", dt=np.uint8, zero=np.uint8(0), one=np.uint8(255))
    widest.dt = np.int8
    assert (widest.zero, widest.one) == (-128, 127)
    smallest = from_first_release(rings.ArgMin, "bfloat16", dt=("bfloat16", np.int64), zero=(np.inf, -1))
    assert describe(smallest).key == describe(rings.ArgMin("bfloat16")).key
    assert reduce(np.float64([1, 3]), from_first_release(rings.Welford, ddof=1)) == (2, 2, 2)


def test_a_ring_made_afresh_is_found_without_being_read_again(monkeypatch):
    data = (as_dtype(np.float32),)
    makers = [rings.Max, rings.LogSumExp, lambda: rings.MinPlus(np.float32), lambda: rings.Welford(ddof=1)]
    first = [bind(make(), data) for make in makers]
    monkeypatch.setattr("coopkit._ring.binding.Definition", None)
    assert [bind(make(), data) for make in makers] == first
