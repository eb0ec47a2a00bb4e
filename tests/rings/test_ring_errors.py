"""A ring that cannot work gets a short error that names the ring and the member."""

from types import SimpleNamespace

import numba
import numpy as np
import pytest

import coopkit
import rings
from coopkit import RingError
from coopkit._dtypes import float32
from coopkit._ring import bind

from ..support.backends import EMULATOR
from ..support.cases import run
from ..support.processes import output_of, start


def broken(**changes):
    members = {"dt": np.float32, "zero": 0, "add": lambda a, b: a + b} | changes
    return type("Broken", (), {name: value for name, value in members.items() if value is not None})


def is_short(error):
    return len(str(error)) < 500 and "\n" not in str(error)


def endless(a, b):
    return endless(b, a)


def steps(x):
    return 0 if x < 1 else 1 + steps(x - 1)


FAULTS = {
    "no dt": (broken(dt=None), "no member 'dt'"),
    "no zero": (broken(zero=None), "no member 'zero'"),
    "no add": (broken(add=None), "no member 'add'"),
    "add is a number": (broken(add=3), "add must be a function"),
    "dt is text": (broken(dt=str), "dt.*not a supported"),
    "dt is empty": (broken(dt=()), "dt has no fields"),
    "infinite integer": (broken(dt=np.int32, zero=np.inf), "zero = inf does not fit int32"),
    "NaN integer": (broken(dt=np.int32, zero=np.nan), "zero = nan does not fit int32"),
    "negative unsigned": (broken(dt=np.uint8, zero=-1), "zero = -1 does not fit uint8"),
    "fraction": (broken(dt=np.int32, zero=0.5), "zero = 0.5 does not fit"),
    "too large for a float": (broken(zero=1e300), "zero.*does not fit float32"),
    "one is text": (broken(one="1"), "one.*not a number"),
    "zero has too few fields": (broken(dt=(np.float32,) * 2, zero=(0,)), "zero must be a tuple of 2"),
    "three arguments": (broken(add=lambda a, b, c: a), "add.*cannot be compiled"),
    "undefined name": (broken(add=lambda a, b: a + nowhere), "add.*nowhere"),  # noqa: F821
    "unsupported call": (broken(add=lambda a, b: format(a)), "add.*cannot be compiled"),
    "wrong types": (broken(add=lambda a, b: a | b), "add.*cannot be compiled"),
    "endless recursion": (broken(add=endless), "add.*cannot be compiled"),
    "recursion": (broken(add=lambda a, b: a + steps(b)), "add.*cannot be compiled.*may not call itself"),
    "returns nothing": (broken(add=lambda a, b: None), "add must return a number"),
    "returns a pair": (broken(add=lambda a, b: (a, b)), r"add returns \(float32, float32\)"),
    "returns a complex": (broken(add=lambda a, b: a + b * 1j), "add returns complex"),
    "bad finish": (broken(finish=lambda total: total.mean), "finish.*cannot be compiled"),
}


@pytest.mark.parametrize(("ring", "message"), FAULTS.values(), ids=FAULTS)
def test_faulty_members(ring, message):
    with pytest.raises(RingError, match=f"ring Broken.*{message}") as caught:
        bind(ring, (float32,))
    assert is_short(caught.value)


def test_members_that_only_an_operation_needs(backend):
    x = np.float32([1, 2])
    for operation, arguments, ring, message in (
        (coopkit.scale, (x, 2), broken(), "no member 'mul'"),
        (coopkit.spmv, ((np.int32([0, 1]), np.int32([0]), x[:1]), x), broken(), "no member 'mul'"),
        (coopkit.scale, (x, 2), broken(mul=lambda a, b: a @ b), "mul.*cannot be compiled"),
        (coopkit.reduce, (x,), broken(lift=lambda x: x[0]), "lift.*cannot be compiled"),
        (coopkit.reduce, (x,), broken(dt=np.int32, lift=lambda x: x), "lift returns float32, but dt is int32"),
    ):
        with pytest.raises(RingError, match=f"ring Broken.*{message}") as caught:
            run(backend, operation, *arguments, ring)
        assert is_short(caught.value)
    assert run(backend, coopkit.reduce, x) == 3


def test_a_class_that_needs_arguments():
    with pytest.raises(RingError, match=r"Matrix.*pass an instance"):
        coopkit.reduce(np.ones(3), rings.Matrix)


@pytest.mark.parametrize(
    ("things", "message"),
    [
        (["sum", 0], "no member 'dt'"),
        ([np.maximum, max, lambda a, b: a + b], "is a function, not a ring; .* rings.Max"),
        ([np.float32, np.dtype("float32"), "float32", numba.float32], "float32 is a dtype, not a ring; .*PlusTimes"),
    ],
)
def test_things_that_are_not_rings(things, message):
    for ring in things:
        with pytest.raises(RingError, match=message):
            coopkit.reduce(np.ones(3), ring)
        with pytest.raises(RingError, match=message):
            coopkit.block.reduce(ring, 32)


@pytest.mark.parametrize(("library", "name"), [("jax.numpy", "maximum"), ("jax.numpy", "hypot"), ("torch", "maximum")])
def test_a_function_of_an_array_library_is_refused(library, name):
    module = pytest.importorskip(library)
    function = getattr(module, name)
    for add in (staticmethod(function), lambda a, b: function(a, b), lambda a, b: module.maximum(a, b)):
        with pytest.raises(RingError, match=r"Broken: add.*works on whole arrays"):
            coopkit.reduce(np.float32([1, 2]), broken(add=add))


def test_the_simulator_is_named_as_the_cause():
    program = """
        import numpy as np, coopkit, rings
        from numba import cuda
        largest = coopkit.block.reduce(rings.Max(np.int32), 32)
        try:
            cuda.jit(lambda: largest(1))[1, 32]()
        except NotImplementedError as error:
            print(error)
    """
    assert "not under Numba's CUDA simulator" in output_of(start(program, NUMBA_ENABLE_CUDASIM=1))


CAP = 2**63 + 12345


def lossy_helper(a, b):
    return a + b if a > 3 else 0


def lossy_loop(a, b):
    total = 0
    for each in (a, b):
        total += each
    return np.uint64(total)


def lossy_returns(a, b):
    if a > 3:
        return a + b
    return 0


LOSSY = {
    "branch": lambda a, b: a + b if a > 3 else 0,
    "branch, cast back": lambda a, b: np.uint64(a + b if a > 3 else 0),
    "branch of a plain copy, cast back": lambda a, b: np.uint64(a if a > 3 else -1),
    "in a helper": lambda a, b: np.uint64(lossy_helper(a, b)),
    "two returns": lambda a, b: np.uint64(lossy_returns(a, b)),
    "loop": lossy_loop,
    "signed bound": lambda a, b: np.uint64(max(a + b, np.int64(5))),
    "where": lambda a, b: np.uint64(np.where(a > 3, a + b, 0)),
    "equal to a large constant": lambda a, b: a if b == 2**62 + 2 else b,
    "above a large constant": lambda a, b: a if b > 2**62 + 2 else b,
    "tuples": lambda a, b: np.uint64(((a + b, a) if a > 3 else (0, a))[0]),
}


@pytest.mark.parametrize("mul", LOSSY.values(), ids=LOSSY)
def test_uint64_is_exact_or_refused(backend, mul):
    """Which of the two depends on the bytecode, and so on the version of Python."""
    a, b = 2**62 + 1, 2**62 + 3
    try:
        result = run(backend, coopkit.scale, np.uint64([b]), a, broken(dt=np.uint64, mul=mul))
    except RingError as error:
        assert "uint64 with a signed integer" in str(error)
    else:
        assert result.tolist() == [int(mul(np.uint64(a), np.uint64(b)))]


@pytest.mark.parametrize(
    ("add", "expected"),
    [
        (lambda a, b: a if a != 0 else b, 2**62 + 1),
        (lambda a, b: min(a + b, CAP), 2**63 + 4),
        (lambda a, b: max(a + b, 0), 2**63 + 4),
        (lambda a, b: a + b if a + b > 3 else np.uint64(0), 2**63 + 4),
    ],
    ids=["first", "capped", "literal bound", "typed constant"],
)
def test_uint64_stays_exact(backend, add, expected):
    x = np.uint64([0, 2**62 + 1, 2**62 + 3])
    assert int(run(backend, coopkit.reduce, x, broken(dt=np.uint64, add=add))) == expected


def test_uint64_may_be_turned_into_a_float_on_purpose():
    ring = broken(dt=np.float64, lift=lambda x: x / 2 + float(x) + x * 0.5, finish=lambda total: total)
    assert coopkit.reduce(np.uint64([2, 4]), ring) == 12


def test_a_state_too_large_for_a_gpu_is_refused_there_only():
    def wide(fields):
        zero = (0.0,) * fields
        return broken(dt=(np.float64,) * fields, zero=zero, add=lambda a, b: b if b != zero else a)

    assert bind(wide(64), (float32,) * 64).words == 128
    with pytest.raises(RingError, match=r"Broken: a state takes 520 bytes .* 512"):
        coopkit.reduce(EMULATOR.to((np.ones(3),) * 65), wide(65))
    assert coopkit.reduce((np.ones(3),) * 65, wide(65)) == (1,) * 65
    with pytest.warns(match=r"Broken: a state takes 520 bytes .* 512"):
        coopkit.check_ring(wide(65))
    with pytest.warns(match=r"Zip: a state takes 528 bytes"):
        coopkit.check_ring(rings.Zip(wide(33), wide(33)))


@pytest.mark.parametrize("member", ["add", "mul", "finish"])
def test_check_ring_warns_of_a_member_for_the_cpu_alone(member):
    def with_an_array(a):
        return np.full(abs(a) % 3 + 1, a)[0]

    members = {
        "add": lambda a, b: with_an_array(a | b),
        "mul": lambda a, b: with_an_array(a & b),
        "finish": with_an_array,
    }
    ring = SimpleNamespace(**{"dt": np.int8, "zero": 0, "add": lambda a, b: a | b, member: members[member]})
    with pytest.warns(match=f"{member} cannot run on a GPU, because it makes an array"):
        coopkit.check_ring(ring)


def test_a_parameter_that_runtime_leaves_out_is_named():
    torch = pytest.importorskip("torch")

    class Tempered(torch.nn.Module):
        dt, zero = np.float32, 0

        def lift(self, x):
            return self.beta * x

        def add(self, a, b):
            return a + b

    ring = Tempered()
    ring.beta = torch.nn.Parameter(torch.ones(()))
    with pytest.raises(coopkit.RingError, match=r"beta is a Parameter.*name it in the ring's runtime"):
        coopkit.reduce(torch.ones(3), ring)


def test_a_ring_may_print_on_the_cpu_in_any_process(tmp_path):
    program = """
        import numpy as np, coopkit
        class Loud:
            dt, zero = np.int64, 0
            def add(self, a, b): return a + b
            def finish(self, total):
                print("total", total)
                return total
        coopkit.reduce(np.arange(4), Loud)
    """
    assert [output_of(start(program, COOPKIT_CACHE_DIR=tmp_path)) for _ in range(2)] == ["total 6"] * 2
