"""A `raise`, a failed `assert` or a read outside a table becomes a code that travels in the state.

PYTEST_DONT_REWRITE, since the asserts in rings must stay as users write them.
"""

import operator
import re
from types import SimpleNamespace

import numpy as np
import pytest

import coopkit
import rings
from coopkit._dtypes import BY_NAME, float32, int32, int64
from coopkit._ring import bind

from ..support.catalogue import ring_kernels
from ..support.processes import output_of, start

TABLE = np.int64([10, 20, 30, 40])
GRID = np.arange(6).reshape(2, 3)
ROW = (10, 20, 30, 40)


def ring_of(add=operator.add, dt=np.int64, **members):
    return SimpleNamespace(__name__="Tried", dt=dt, zero=0, add=add, **members)


def fold(ring, items, dtype=np.int64, is_weighted=False):
    """Adds the items on the CPU. With weights, each item is its own."""
    x = np.array(items, dtype)
    return coopkit.ScatterPlan(np.zeros(len(x), np.int64), 1).reduce(x, ring, weights=x if is_weighted else None)[0]


def positive(x):
    if x < 0:
        raise ArithmeticError("100% negative")
    return x


def asserted(x):
    assert x >= 0, "no debts"
    return x


def bare(x):
    assert x >= 0
    return x


def formatted(x):
    if x < 0:
        raise ValueError(f"{x} is negative")
    return x


def unassigned(x):
    if x > 0:
        sign = 1
    elif x < 0:
        sign = -1
    return sign


def assigned_when_read(x):
    if x > 0:
        half = x // 2
    for k in range(3):
        last = k
    return half if x > 0 else last


def passed_on(x):
    def apply(function, value):
        return function(value)

    return _call(lambda k: TABLE[k], apply(abs, x))


def _call(function, value):
    return function(value)


_OUTSIDE = (IndexError, "lift raised IndexError: an index is out of its table's bounds")
# The members, items that pass, their total, an item that fails, and the error.
FAILING = {
    "raise in a helper": (
        {"add": lambda a, b: a + positive(b)},
        ([1, 2], 3, -5, ValueError, "add raised ArithmeticError: 100% negative"),
    ),
    "assert": ({"lift": asserted}, ([1, 2], 3, -5, ValueError, "lift failed an assert: no debts")),
    "bare assert": ({"finish": bare}, ([1, -1], 0, -5, ValueError, "finish failed an assert")),
    "formatted": ({"lift": formatted}, ([1, 2], 3, -5, ValueError, "lift raised ValueError")),
    "unassigned": (
        {"lift": unassigned},
        ([1, 2, -3], 1, 0, ValueError, "lift raised UnboundLocalError: a variable is read before it has a value"),
    ),
    "negative power": (
        {"lift": lambda v: 2**v},
        ([0, 3], 9, -1, ValueError, "lift raised ValueError: an integer cannot be raised to a negative power"),
    ),
    "array": ({"lift": lambda v: TABLE[v]}, ([0, 3, -1, -4], 100, 4, *_OUTSIDE)),
    "far outside": ({"lift": lambda v: TABLE[v]}, ([1], 20, 10**10, *_OUTSIDE)),
    "below": ({"lift": lambda v: TABLE[v]}, ([1], 20, -5, *_OUTSIDE)),
    "unsigned": ({"lift": lambda v: ROW[np.uint64(v)]}, ([1], 20, -1, *_OUTSIDE)),
    "tuple": ({"lift": lambda v: ROW[v]}, ([0, 3, -1, -4], 100, 4, *_OUTSIDE)),
    "bytes": ({"lift": lambda v: b"abc"[v]}, ([0, -1], 196, 3, *_OUTSIDE)),
    "one axis of two": ({"lift": lambda v: GRID[0, v]}, ([2, -2], 3, 3, *_OUTSIDE)),
    "after a slice": ({"lift": lambda v: GRID[1:, v][0]}, ([2, -2], 9, 3, *_OUTSIDE)),
    "after an ellipsis": ({"lift": lambda v: GRID[..., v][1]}, ([2, -2], 9, 3, *_OUTSIDE)),
    "by a function": ({"lift": lambda v: operator.getitem(TABLE, v)}, ([1], 20, 4, *_OUTSIDE)),
    "in a nested function": ({"lift": passed_on}, ([-1], 20, 4, *_OUTSIDE)),
}


@pytest.mark.parametrize(("members", "case"), FAILING.values(), ids=FAILING)
def test_a_failure_reaches_the_result(members, case):
    items, total, bad, error, words = case
    ring = ring_of(**members)
    assert fold(ring, items) == total
    with pytest.raises(error) as caught:
        fold(ring, [bad, *items])
    assert (type(caught.value), str(caught.value)) == (error, f"ring Tried: {words}")
    bound = bind(ring, (int64,))
    assert bound.can_fail and str(caught.value) in {str(bound.error(code)) for code in bound.codes()}


def test_a_float_that_is_no_integer_fails_as_in_python():
    ring = ring_of(lift=lambda x: int(x))
    assert fold(ring, [2.9, -1.9], np.float64) == 1
    for bad in (np.nan, np.inf, -1e19):
        with pytest.raises(ValueError, match="lift raised ValueError: cannot convert"):
            fold(ring, [bad], np.float64)


def test_an_array_of_indices_is_checked_too():
    ring = ring_of(lift=lambda v: TABLE[GRID[0] + v].sum())
    assert fold(ring, [1]) == 90
    with pytest.raises(IndexError, match="lift"):
        fold(ring, [2])


def test_the_first_cause_survives_what_follows_from_it():
    ring = ring_of(lambda a, b: a + asserted(b - 1), lift=lambda v: TABLE[v], finish=lambda total: positive(total - 1))
    with pytest.raises(IndexError, match="lift"):
        fold(ring, [7])


def caught(v):
    try:
        return TABLE[v] + positive(v)
    except Exception:
        return 1000


def test_a_failure_that_is_caught_is_none():
    assert fold(ring_of(lift=lambda v: caught(v) + bare(v + 9)), [1, 4, -1]) == 21 + 2000 + 31


@pytest.mark.parametrize("lift", [None, lambda x: x], ids=["plain", "lifted"])
def test_mul_counts_only_in_a_call_that_multiplies(lift):
    ring = ring_of(mul=lambda a, b: asserted(a) * b, lift=lift)
    assert not bind(ring, (int64,)).can_fail
    assert bind(ring, (int64,), scales=True).can_fail
    assert fold(ring, [2, 3], is_weighted=True) == 13
    with pytest.raises(ValueError, match="mul failed an assert: no debts"):
        fold(ring, [2, -3], is_weighted=True)


def test_the_code_is_one_more_field_of_the_state():
    ring = bind(ring_of(lift=asserted), (int64,))
    assert (ring.dtypes, ring.field_dtypes, ring.outputs) == ((int64, int32), (int64,), (int64,))
    assert (ring.words, ring.native, ring.zero_numbers) == (3, ("add", "max"), (0,))
    assert bind(ring_of(lambda a, b: a + asserted(b)), (int64,)).native == (None, None)


SAFE = {
    "masked": lambda v: TABLE[v & 3],
    "remainder": lambda v: ROW[v % 3] + TABLE[v % 7 // 2],
    "clamped": lambda v: TABLE[min(max(v, -4), 3)],
    "tested": lambda v: TABLE[v] if 0 <= v < len(TABLE) else 0,
    "assigned when read": assigned_when_read,
    "unreachable raise": lambda v: positive(v & 255),
}


@pytest.mark.parametrize("lift", SAFE.values(), ids=SAFE)
def test_what_cannot_fail_costs_nothing(lift):
    ring = bind(ring_of(lift=lift), (int64,))
    assert (ring.can_fail, ring.dtypes) == (False, (int64,))


def _built_in():
    for name in sorted(set(rings.__all__) - {"Matrix", "TopK", "Zip"}):
        dtypes = {"Boolean": ["bool"], "BitsetRing": ["uint64"], "XorAnd": ["int8"]}.get(name, ["int32", "float32"])
        for dtype in dtypes:
            yield pytest.param(getattr(rings, name), (BY_NAME[dtype],) * (1 + (name == "Affine")), id=f"{name}-{dtype}")
    yield pytest.param(rings.Matrix(rings.PlusTimes, 2), (float32,) * 4, id="Matrix-2")
    yield pytest.param(rings.Matrix(rings.MinPlus, 4), (int32,) * 16, id="Matrix-4")


@pytest.mark.parametrize(("ring", "dtypes"), list(_built_in()))
def test_no_built_in_ring_can_fail(ring, dtypes):
    assert not bind(ring, dtypes, dtypes).can_fail


_FROM_THE_CACHE = """
    from numba.core import event
    from tests.rings.test_ring_failures import asserted, fold, ring_of

    with event.install_recorder("numba:compile") as compiles:
        try:
            fold(ring_of(mul=lambda a, b: asserted(a) * b), [-1], is_weighted=True)
        except ValueError as error:
            print(error, bool(compiles.buffer))
"""


def test_a_process_that_compiles_nothing_still_knows_the_cause(tmp_path):
    outputs = [output_of(start(_FROM_THE_CACHE, COOPKIT_CACHE_DIR=tmp_path)) for _ in range(2)]
    assert outputs == [f"ring Tried: mul failed an assert: no debts {compiles}" for compiles in (True, False)]


_IN_A_KERNEL = """
    import sys, numpy as np, coopkit, coopkit.compat
    from numba import cuda
    from tests.rings.test_ring_failures import TABLE, positive, ring_of
    from tests.support import backends
    from tests.support.kernels import run_kernel

    def add(a, b):
        return a + positive(b) + TABLE[b & 3] - TABLE[b % 4]

    total = {call}

    def kernel(x, out):
        out[cuda.threadIdx.x] = total(x[cuda.threadIdx.x], 40)

    x, out = np.ones(64, np.int64), np.zeros(64, np.int64)
    for place in (50, 39):  # only the second is among the valid items
        x[place] = -100
        run_kernel(backends.{backend}, kernel, 1, 64, x, out)
        print("total", out[{thread}], flush=True)
"""


@pytest.mark.parametrize(
    ("call", "thread"),
    [
        ("coopkit.block.scan(ring_of(add), 64)", 39),
        ("coopkit.compat.block.reduce(np.int64, 64, add)", 0),
    ],
    ids=["block", "compat"],
)
def test_a_users_kernel_traps_with_the_cause(kernel_backend, call, thread):
    with start(_IN_A_KERNEL.format(call=call, thread=thread, backend=kernel_backend.name.upper())) as process:
        output = "".join(process.communicate(timeout=600))
    assert process.returncode != 0 and output.startswith("total 40\n"), output
    assert len(re.findall("^coopkit: .*: add raised ArithmeticError: 100%", output, re.MULTILINE)) == 1, output


def test_tables_past_the_size_of_constant_memory_assemble_for_a_gpu():
    table = np.arange(30_011)
    ring = bind(ring_of(lift=lambda v: table[v % len(table)]), (int64,))
    kernel, tune, *options = ring_kernels(ring)["reduce"]
    assert not ring.can_fail and table.tobytes() in kernel.compile(75, tune, *options)[0]
