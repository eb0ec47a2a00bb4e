"""Changing anything that a ring reads must change its kernel. Changing nothing must not."""

import sys
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest

import coopkit
import rings
from coopkit._dtypes import float32, int32
from coopkit._ring import bind

from ..support.cases import run

X = np.int32([3, 3, 3])
CAP = 5


def ring_of(add):
    return SimpleNamespace(dt=np.int32, zero=0, add=add)


def cell(source, namespace=None):
    """Runs `source` as a notebook would."""
    namespace = {"np": np} if namespace is None else namespace
    exec(source, namespace)
    return namespace


def test_a_global(backend, monkeypatch):
    ring = ring_of(lambda a, b: min(a + b, CAP))
    for cap in (5, 5, 5, 7, 7, 5):  # repeats are replayed
        monkeypatch.setattr(sys.modules[__name__], "CAP", cap)
        assert run(backend, coopkit.reduce, X, ring) == cap


_RING = "\nclass Ring:\n dt, zero = np.int32, 0\n add = staticmethod(add)\nring = Ring"
_CAPPED = "def add(a, b): return min(a + b, {})"
_METHOD = "class Ring:\n dt, zero, cap = np.int32, 0, 5\n def add(self, a, b): return min(a + b, {})\n"

# The definition, whose cap is 5, and a change that makes it 7.
CHANGES = {
    "closure": (
        "def make():\n cap = 5\n def change():\n  nonlocal cap; cap = 7\n return lambda a, b: min(a + b, cap), change\n"
        "add, change = make()" + _RING,
        "change()",
    ),
    "helper": ("def cap(): return 5\n" + _CAPPED.format("cap()") + _RING, "def cap(): return 7"),
    "global of a helper": ("CAP = 5\ndef cap(): return CAP\n" + _CAPPED.format("cap()") + _RING, "CAP = 7"),
    "global of a compiled helper": (
        "import numba\nCAP = 5\n@numba.njit\ndef cap(): return CAP\n" + _CAPPED.format("cap()") + _RING,
        "CAP = 7",
    ),
    "global of a nested function": ("CAP = 5\n" + _CAPPED.format("(lambda: CAP)()") + _RING, "CAP = 7"),
    "module attribute": (
        "import types\nconfig = types.ModuleType('config')\nconfig.CAP = 5\n" + _CAPPED.format("config.CAP") + _RING,
        "config.CAP = 7",
    ),
    "attribute of an attribute": (
        "class A:\n class B:\n  CAP = 5\n" + _CAPPED.format("A.B.CAP") + _RING,
        "A.B.CAP = 7",
    ),
    "array changed in place": ("CAP = np.int32([5])\n" + _CAPPED.format("CAP[0]") + _RING, "CAP[0] = 7"),
    "array inside a tuple": ("CAP = (np.int32([5]),)\n" + _CAPPED.format("CAP[0][0]") + _RING, "CAP[0][0] = 7"),
    "default argument": ("def add(a, b, cap=5): return min(a + b, cap)" + _RING, "add.__defaults__ = (7,)"),
    "default of a helper": (
        "def cap(x=5): return x\n" + _CAPPED.format("cap()") + _RING,
        "cap.__defaults__ = (7,)",
    ),
    "code replaced by a reloader": (_CAPPED.format(5) + _RING, "add.__code__ = (lambda a, b: min(a + b, 7)).__code__"),
    "builtin that gets shadowed": (_CAPPED.format(5) + _RING, "def min(a, b): return a if a < 7 else 7"),
    "member replaced": (_CAPPED.format(5) + _RING, "Ring.add = staticmethod(lambda a, b: min(a + b, 7))"),
    "member that appears": (_CAPPED.format(5) + _RING, "Ring.finish = staticmethod(lambda total: total + 2)"),
    "member of a base class": (
        _CAPPED.format(5) + _RING + "\nclass Derived(Ring): pass\nring = Derived",
        "Ring.add = staticmethod(lambda a, b: min(a + b, 7))",
    ),
    "instance attribute": (_METHOD.format("self.cap") + "ring = Ring()", "ring.cap = 7"),
    "class attribute behind an instance": (_METHOD.format("self.cap") + "ring = Ring()", "Ring.cap = 7"),
    "class attribute read through self": (_METHOD.format("self.cap") + "ring = Ring", "Ring.cap = 7"),
    "method replaced": (
        _METHOD.format("self.cap") + "ring = Ring()",
        "Ring.add = lambda self, a, b: min(a + b, 7)",
    ),
    "global read by __init__": (
        "CAP = 5\n" + _METHOD.format("self.cap") + " def __init__(self): self.cap = CAP\nring = Ring",
        "CAP = 7",
    ),
    "global behind a property": (
        "CAP = 5\n" + _METHOD.format("self.top") + " top = property(lambda self: np.int32(CAP))\nring = Ring()",
        "CAP = 7",
    ),
    "class attribute copied by __init__": (
        _METHOD.format("self.top") + " def __init__(self): self.top = self.cap\nring = Ring",
        "Ring.cap = 7",
    ),
    "class attribute copied by a base's __init__": (
        _METHOD.format("self.top") + " def __init__(self): self.top = type(self).cap\n"
        "class Derived(Ring):\n def __init__(self): super().__init__()\nring = Derived",
        "Derived.cap = 7",
    ),
    "nested container read by __init__": (
        "class Caps: top = 5\nCONFIG = {'caps': [Caps()]}\n"
        + _METHOD.format("self.cap")
        + " def __init__(self): self.cap = CONFIG.get('caps')[0].top\nring = Ring",
        "CONFIG['caps'][0].top = 7",
    ),
    "list read by for_dtype": (
        _METHOD.format("self.cap") + "class Any:\n caps = [[5]]\n def for_dtype(self, dtype):\n"
        "  ring = Ring(); ring.cap = self.caps[0][0]; return ring\nring = Any()",
        "ring.caps[0][0] = 7",
    ),
    "attribute that appears for getattr": (_METHOD.format("getattr(self, 'top', 5)") + "ring = Ring()", "ring.top = 7"),
    "attribute read by a helper": (
        "def cap(ring): return ring.cap\n" + _METHOD.format("cap(self)") + "ring = Ring()",
        "ring.cap = 7",
    ),
    "method behind super": (
        _METHOD.format(5) + "class Derived(Ring):\n def add(self, a, b): return super().add(a, b)\nring = Derived()",
        "Ring.add = lambda self, a, b: min(a + b, 7)",
    ),
    "function made by a property": (
        _METHOD.format(5) + " add = property(lambda self: lambda a, b, cap=self.cap: min(a + b, cap))\nring = Ring()",
        "ring.cap = 7",
    ),
    "keyword-only default": (
        "def add(a, b, *, cap=5): return min(a + b, cap)" + _RING,
        "add.__kwdefaults__['cap'] = 7",
    ),
    "keyword of a partial": (
        "import functools\nadd = functools.partial(lambda a, b, cap: min(a + b, cap), cap=5)" + _RING,
        "add.keywords['cap'] = 7",
    ),
    "another instance": (_METHOD.format("self.cap") + "ring = Ring()", "ring = Ring(); ring.cap = 7"),
    "global that is deleted": ("def max(a, b): return 5\n" + _CAPPED.format("max(1, 7)") + _RING, "del max"),
    "instance attribute that is deleted": (
        _METHOD.format("self.cap") + "Ring.cap = 7\nring = Ring()\nring.cap = 5",
        "del ring.cap",
    ),
    "attribute of a callable object": (
        "class Add:\n cap = 5\n def __call__(self, a, b): return min(a + b, self.cap)\nadd = Add()" + _RING,
        "add.cap = 7",
    ),
    "under raw": (
        "import coopkit\n" + _CAPPED.format(5) + _RING + "\nring = coopkit.raw(Ring)",
        "Ring.add = staticmethod(lambda a, b: min(a + b, 7))",
    ),
}


@pytest.mark.parametrize(("definition", "change"), CHANGES.values(), ids=CHANGES)
def test_everything_a_ring_reads(definition, change):
    namespace = cell(definition)
    assert [coopkit.reduce(X, namespace["ring"]) for _ in range(3)] == [5] * 3
    cell(change, namespace)
    assert coopkit.reduce(X, namespace["ring"]) == 7


def test_zero_and_dt():
    ring = ring_of(max)
    assert coopkit.reduce(X[:0], ring) == 0
    ring.zero = 4
    assert coopkit.reduce(X[:0], ring) == 4
    ring.dt = np.float64
    assert coopkit.reduce(X[:0], ring).dtype == np.float64


def test_an_option_of_a_built_in_ring():
    ring, x = rings.Welford(), np.float64([1, 3])
    assert coopkit.reduce(x, ring)[2] == 1
    ring.ddof = 1
    assert coopkit.reduce(x, ring)[2] == 2
    assert coopkit.reduce(x, rings.Welford())[2] == 1


def test_a_twin_is_not_misled_by_changes_to_the_first():
    first = ring_of(max)
    second = SimpleNamespace(**vars(first))
    assert coopkit.reduce(X[:0], first) == coopkit.reduce(X[:0], second) == 0
    second.zero = 4
    assert (coopkit.reduce(X[:0], first), coopkit.reduce(X[:0], second)) == (0, 4)
    first.zero, second.zero = 6, 0
    assert (coopkit.reduce(X[:0], first), coopkit.reduce(X[:0], second)) == (6, 0)


def test_constants_that_compare_equal_are_told_apart():
    def sign(constant):
        ring = SimpleNamespace(dt=np.float64, zero=0, add=max, finish=lambda total: 1 / constant)
        return coopkit.reduce(np.ones(1), ring)

    assert (sign(0.0), sign(-0.0)) == (np.inf, -np.inf)


def test_rings_that_take_each_others_addresses():
    totals = [coopkit.reduce(X, ring_of(lambda a, b, cap=5 + k % 2: min(a + b, cap))) for k in range(40)]
    assert totals == [5, 6] * 20


def test_an_unchanged_redefinition_reuses_the_compiled_ring():
    source = "CAP = 5\ndef cap(): return CAP\n" + _CAPPED.format("cap()") + _RING
    first, again, other = (cell(text)["ring"] for text in (source, "\n\n" + source, source.replace("5", "6")))
    assert bind(first, (int32,)) is bind(again, (int32,))
    assert bind(first, (int32,)) is not bind(other, (int32,))
    assert bind(rings.Welford(), (float32,)) is bind(rings.Welford(np.float32), (float32,))


def test_a_module_is_a_ring():
    module = ModuleType("capped")
    cell("import numpy as np\ndt, zero, CAP = np.int32, 0, 5\n" + _CAPPED.format("CAP"), vars(module))
    assert coopkit.reduce(X, module) == 5
    module.CAP = 7
    assert coopkit.reduce(X, module) == 7
