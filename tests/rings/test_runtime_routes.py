"""The ways in which a member can come to a `runtime` value. Each works and compiles once, or is refused."""

import copy
import functools
import operator
from types import ModuleType

import numba
import numpy as np
import pytest

import coopkit
import rings
from coopkit import RingError
from coopkit._ring import binding

from ..support.compiles import nothing_compiled, only_replays

X = np.arange(6)


class Scaled:
    dt, zero, one, runtime = np.int64, 0, 1, ("k",)
    add = staticmethod(operator.add)
    k, pair = 1, (0, 1)

    def lift(self, x):
        return self.k * x

    def mul(self, a, b):
        return self.k * a * b

    @property
    def twice(self):
        return 2 * self.k


def free_helper(ring, x):
    return ring.k * x


def logged(method):
    @functools.wraps(method)
    def wrapper(*arguments):
        return method(*arguments)

    return wrapper


class Helper(Scaled):
    def times(self, x, more=0, *, sign=1):
        return sign * self.k * x + more

    def lift(self, x):
        return self.times(x) + self.times(x, sign=-1) + self.times(x, 1) - self.pair[1]


class Super(Scaled):
    def lift(self, x):
        return super().lift(x) + super().twice - 2 * self.k + super().pair[0]


class SuperTwice(Super):
    def lift(self, x):
        return 2 * super().lift(x) - Scaled.lift(self, x)


class Properties(Scaled):
    @property
    def both(self):
        return self.twice, self.mul(1, 1)

    def lift(self, x):
        return (self.both[0] - self.both[1]) * x


class PassedOn(Scaled):
    def lift(self, x):
        return free_helper(self, x) + getattr(self, "k") - self.twice // 2 + getattr(self, "absent", 0)  # noqa: B009


class Nested(Scaled):
    def lift(self, x):
        def apply(method):
            return method(self.k, x) - method(self.k - 1, x)

        return apply(self.mul)


class Decorated(Scaled):
    lift = logged(Scaled.lift)


class Jitted(Scaled):
    @numba.njit
    def lift(self, x):
        return self.k * x


class Chosen(Scaled):
    @property
    def lift(self):
        return self.scaled

    def scaled(self, x, position):
        return self.k * x


class Stored(Scaled):
    @property
    def k(self):
        return vars(self).get("stored", 1)

    @k.setter
    def k(self, value):
        self.stored = value


class BuiltIn(rings.PlusTimes):
    runtime, k = ("k",), 1

    def lift(self, x):
        return self.k * x


class Remade(Scaled):
    def __init__(self, k=1, dt=None):
        self.k, self.dt = k, dt

    def for_dtype(self, dtype):
        return Remade(self.k, dtype)


ROUTES = [Helper, Super, SuperTwice, Properties, PassedOn, Nested, Decorated, Jitted, Chosen, Stored, BuiltIn, Remade]


@pytest.mark.parametrize("make", ROUTES)
def test_a_route_to_a_value(backend, make):
    binding._recent.cache_clear()  # or this ring would pass for the one that another back end had
    ring, x = make(), backend.to(X)
    for _ in range(2):
        assert backend.back(coopkit.reduce(x, ring)) == 15
    with only_replays() if backend.can_replay(X) else nothing_compiled():
        for ring.k in (2, -7):
            assert backend.back(coopkit.reduce(x, ring)) == 15 * ring.k


@pytest.mark.parametrize("make", [Scaled, BuiltIn, Remade])
def test_raw_keeps_the_values(make):
    ring = make()
    for ring.k in (2, 3, 4):
        assert coopkit.reduce(X, coopkit.raw(ring, lift=True)) == 15 * ring.k


def test_scale_gets_a_float_whatever_dtype_its_states_take():
    class Counted:
        zero, runtime = (0, 0), ("k",)

        def __init__(self, k, dtype=None):
            self.k, self.dt = k, None if dtype is None else (np.int64, dtype)

        def for_dtype(self, dtype):
            return Counted(self.k, dtype.type)

        def add(self, a, b):
            return a[0] + b[0], a[1] + b[1]

        def mul(self, a, b):
            return b[0], self.k * a[1] * b[1]

        def finish(self, total):
            return total[1]

    ring = Counted(0.0)
    for ring.k in (0.0, 0.0, 1.5, 2.5):
        assert coopkit.scale((np.int64([1]), np.float32([2])), (1, 3), ring)[1] == 6 * ring.k


def test_constants_beside_a_value_are_still_watched(monkeypatch):
    ring, built_in = Properties(), BuiltIn()
    assert coopkit.reduce(X, ring) == coopkit.reduce(X, built_in) == 15
    monkeypatch.setattr(Scaled, "twice", property(lambda self: 3 * self.k))
    built_in.finish = operator.neg
    assert (coopkit.reduce(X, ring), coopkit.reduce(X, built_in)) == (30, -15)


def test_a_helper_that_mixes_signs_is_refused():
    class Mixed(Scaled):
        dt = np.uint64

        def remainder(self, x):
            return (x + 1) % self.k

        def lift(self, x):
            return self.remainder(x)

    with pytest.raises(RingError, match="mixes uint64"):
        coopkit.reduce(np.uint64([1]), Mixed())


class Closure(Scaled):
    def __init__(self):
        self.lift = lambda x: self.k * x


class Static(Scaled):
    @staticmethod
    def lift(x):
        return Static.k * x


class Wrapper:
    dt, zero, add, inner = np.int64, 0, operator.add, Scaled()

    def lift(self, x):
        return self.inner.twice * x


@pytest.mark.parametrize(
    ("ring", "x"), [(Closure(), X), (Static, X), (Wrapper(), X), (rings.Matrix(Scaled(), 1), (X,))]
)
def test_a_value_is_read_only_through_the_rings_own_self(ring, x):
    with pytest.raises(RingError, match="k is a runtime value, which only the methods of the call's own ring can read"):
        coopkit.reduce(x, ring)


@pytest.mark.parametrize("as_class", [False, True])
@pytest.mark.parametrize(
    ("name", "getter"),
    [
        ("zero", lambda self: self.twice),
        ("dt", lambda self: np.int64 if self.k else np.int32),
        ("commutative", lambda self: self.k == 1),
        ("add", lambda self: functools.partial(free_helper, self.k)),
    ],
)
def test_what_is_compiled_in_cannot_read_a_value(name, getter, as_class):
    ring = type("Ring", (Scaled,), {name: property(getter)})
    with pytest.raises(RingError, match=f"{name} is compiled in, so it cannot read the runtime value k"):
        coopkit.reduce(X, ring if as_class else ring())


def test_dt_may_follow_the_dtype_of_a_value():
    ring = type("Ring", (Scaled,), {"dt": property(lambda self: self.k.dtype)})()
    for ring.k in (np.int64(2), np.float64(0.5)):
        result = coopkit.reduce(X, ring)
        assert (result, result.dtype) == (15 * ring.k, ring.k.dtype)


def test_a_member_or_a_modules_global_is_no_value():
    with pytest.raises(RingError, match="zero cannot be a runtime value"):
        coopkit.reduce(X, type("Ring", (Scaled,), {"runtime": ("zero",)})())
    module = ModuleType("ring")
    vars(module).update(dt=np.int64, zero=0, add=operator.add, runtime=("k",), k=1)
    with pytest.raises(RingError, match="k cannot be a runtime value, because a module has no self"):
        coopkit.reduce(X, module)


def capturing(self, dtype):
    typed, k = copy.copy(self), self.k
    typed.lift = lambda x: k * x
    return typed


@pytest.mark.parametrize(
    "for_dtype",
    [
        lambda self, dtype: Remade(2 * self.k, dtype),
        lambda self, dtype: Remade(self.k or 1, dtype),
        lambda self, dtype: Remade(1, dtype),
        capturing,
    ],
)
def test_for_dtype_may_only_hand_a_value_on(for_dtype):
    with pytest.raises(RingError, match=r"runtime value k .*for_dtype hands on|k is a runtime value"):
        coopkit.reduce(X, type("Ring", (Scaled,), {"for_dtype": for_dtype})())


class Saturating:
    dt, zero, runtime = np.int64, 0, ("weight", "limits")

    def __init__(self, weight, limits):
        self.weight, self.limits = weight, limits

    def lift(self, x):
        return min(abs(x % 100), self.limits[0])

    def add(self, a, b):
        return min(a + self.weight * b, self.limits[0])


def test_check_ring_uses_the_values_of_the_moment(backend):
    ring = Saturating(1, backend.to(np.int64([50])))
    coopkit.check_ring(ring, values=np.arange(60))
    with nothing_compiled():
        ring.weight = 2
        with pytest.raises(RingError, match="associative"):
            coopkit.check_ring(ring, values=np.arange(60))
        ring.limits = backend.to(np.int64([]))
        with pytest.raises(RingError, match="out of its table's bounds"):
            coopkit.check_ring(ring, values=np.arange(60))


def test_check_ring_takes_parameters_and_rings_that_follow_the_data():
    torch = pytest.importorskip("torch")
    ring = BuiltIn()
    ring.k = torch.nn.Parameter(torch.tensor(2.0))
    coopkit.check_ring(ring)


def test_check_ring_compares_with_plain_python_at_the_values(monkeypatch):
    from coopkit._check_ring import plain

    seen, call = set(), plain.Interpreter.__call__
    monkeypatch.setattr(plain.Interpreter, "__call__", lambda *given: seen.add((*given[1], call(*given))))
    coopkit.check_ring(Remade(3), values=np.int64([5]))
    assert (5, 15) in seen
