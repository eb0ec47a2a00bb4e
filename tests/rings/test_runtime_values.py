"""Numbers, cells and tables that a ring names in `runtime`: read at each call, and never compiled in."""

import gc
import math
import pickle
import weakref
from unittest import mock

import numpy as np
import pytest

import coopkit
import rings
from coopkit._compiler import gpu_compiler
from coopkit._cuda.runtime.kernel import Kernel
from coopkit._dtypes import BY_NAME, int64
from coopkit._ring import bind, binding

from ..support.backends import CPU, EMULATOR
from ..support.compiles import nothing_compiled, only_replays


class SoftMean:
    dt, zero = (np.float32, np.float32), (0, 0)
    runtime = ("beta",)

    def __init__(self, beta):
        self.beta = beta

    def lift(self, x):
        weight = math.exp(self.beta * x)
        return weight * x, weight

    @staticmethod
    def add(a, b):
        return a[0] + b[0], a[1] + b[1]

    @staticmethod
    def finish(total):
        return total[0] / total[1]


def soft_mean(x, beta):
    return np.average(x, weights=np.exp(beta * x.astype(float)))


class Modular:
    """Every member reads the modulus."""

    dt, zero, one = np.int64, 0, 1
    runtime = ("modulus",)

    def __init__(self, modulus):
        self.modulus = modulus

    def add(self, a, b):
        return (a + b) % self.modulus

    def mul(self, a, b):
        return a * b % self.modulus

    def lift(self, x):
        return x % self.modulus

    def finish(self, total):
        return total + self.modulus


class Lookup:
    dt, zero = np.float64, 0
    runtime = ("table",)

    def __init__(self, table):
        self.table = table

    def lift(self, x):
        return self.table[x] + len(self.table)

    def add(self, a, b):
        return a + b


def replays_if_possible(backend, x):
    return only_replays() if backend.can_replay(x) else nothing_compiled()


def test_a_changed_number_is_a_warm_call(backend, rng):
    x, ring = rng.random(300, np.float32), SoftMean(0.5)
    data, out = backend.to(x), backend.to(np.zeros((), np.float32))
    for _ in range(2):
        coopkit.reduce(data, ring), coopkit.reduce(data, ring, out=out), coopkit.reduce(data, SoftMean(0.25))
    with replays_if_possible(backend, x):
        for beta in (2.0, -3.0, 0.0):
            ring.beta = beta
            results = (
                coopkit.reduce(data, ring),
                coopkit.reduce(data, SoftMean(beta)),
                coopkit.reduce(data, ring, out=out),
            )
            assert [backend.back(each) for each in results] == pytest.approx([soft_mean(x, beta)] * 3, rel=1e-5)


def test_a_cell_is_read_where_it_is(backend, rng):
    x, ring = rng.random(300, np.float32), SoftMean(backend.to(np.float32(2)))
    data = backend.to(x)
    for _ in range(2):
        assert backend.back(coopkit.reduce(data, ring)) == pytest.approx(soft_mean(x, 2), rel=1e-5)
    coopkit.reduce(backend.to(np.float32([1, 2])), out=ring.beta)
    with replays_if_possible(backend, x):
        assert backend.back(coopkit.reduce(data, ring)) == pytest.approx(soft_mean(x, 3), rel=1e-5)
        ring.beta = backend.to(np.float32(-1))
        assert backend.back(coopkit.reduce(data, ring)) == pytest.approx(soft_mean(x, -1), rel=1e-5)


def test_a_table_of_any_size_and_layout_compiles_nothing(backend, rng):
    ring, x = Lookup(backend.to(np.arange(5.0))), rng.integers(-5, 5, 100)
    data = backend.to(x)
    coopkit.reduce(data, ring)
    with nothing_compiled():
        for size, step in ((5, 1), (5, 1), (300_000, 1), (40, 3), (40, -1 if backend is CPU else 2)):
            table = rng.integers(0, 99, size).astype(float)
            ring.table = backend.to(table)[::step]
            assert backend.back(coopkit.reduce(data, ring)) == (table[::step][x] + len(table[::step])).sum()


@pytest.mark.parametrize(("size", "index"), [(5, 5), (5, -6), (5, 2**62), (0, 0)])
def test_a_read_outside_a_table_is_an_index_error(backend, size, index):
    ring = Lookup(backend.to(np.ones(size)))
    for _ in range(3):
        with pytest.raises(IndexError, match=r"ring Lookup: lift .*out of its table's bounds"):
            coopkit.reduce(backend.to(np.int64([0, index, 1])), ring)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "bool", "uint8", "float32"])
def test_a_table_has_any_dtype(backend, dtype):
    kind = pytest.importorskip("ml_dtypes").bfloat16 if dtype == "bfloat16" else dtype
    table, x = np.float32([1.5, 9, 0, 9, 3, 9]).astype(kind), np.int64([0, 1, -1, 2, -3])
    ring = Lookup(backend.to(table)[::2])
    assert backend.back(coopkit.reduce(backend.to(x), ring)) == (table[::2].astype(float)[x] + 3).sum()
    with pytest.raises(IndexError, match="out of its table's bounds"):
        coopkit.reduce(backend.to(x + 1), ring)


def test_a_table_is_an_array_that_cannot_be_written(backend):
    class Bucket(Lookup):
        def lift(self, x):
            passed = self.table.size - self.table.shape[0]
            for edge in self.table[1:]:
                passed += edge <= x
            return passed

    class Writer(Lookup):
        def lift(self, x):
            self.table[0] = x
            return x

    x, edges = backend.to(np.float64([0, 2, 9])), backend.to(np.float64([0, 1, 5]))
    assert backend.back(coopkit.reduce(x, Bucket(edges))) == 3
    with pytest.raises(coopkit.RingError, match="ring Writer: lift"):
        coopkit.reduce(x, Writer(edges))


def test_every_operation_and_member_gets_the_values(backend, rng):
    x, index, offsets = rng.integers(0, 99, 600), rng.integers(0, 7, 600), np.int64([0, 100, 100, 600])
    on, ring, pieces = backend.to, Modular(1), [slice(0, 100), slice(0, 0), slice(100, 600)]
    plan, rows = coopkit.ScatterPlan(on(index), 7), x.reshape(150, 4)
    calls = [
        (lambda: coopkit.reduce(on(x), ring), x.sum()),
        (lambda: coopkit.reduce(on(rows), ring, axis=0), rows.sum(axis=0)),
        (lambda: coopkit.scan(on(x), ring), x.cumsum()),
        (lambda: coopkit.scan(on(rows), ring, axis=0), rows.cumsum(axis=0)),
        (lambda: coopkit.segmented_reduce(on(x), on(offsets), ring), np.array([x[each].sum() for each in pieces])),
        (lambda: coopkit.segmented_scan(on(x), on(offsets), ring), np.hstack([x[each].cumsum() for each in pieces])),
        (lambda: coopkit.scatter_reduce(on(x), on(index), 7, ring), np.bincount(index, x)),
        (lambda: plan.reduce(on(x), ring, weights=on(x)), np.bincount(index, x * x)),
        (
            lambda: coopkit.spmv(on((offsets, index, x)), on(x), ring),
            np.array([(x * x[index])[k].sum() for k in pieces]),
        ),
    ]
    for ring.modulus in (101, 13, 1009):
        for call, total in calls:
            np.testing.assert_array_equal(backend.back(call()), total % ring.modulus + ring.modulus)
        np.testing.assert_array_equal(backend.back(coopkit.scale(on(x), 7, ring)), 7 * x % ring.modulus)
        assert backend.back(coopkit.reduce(on(x), coopkit.raw(ring))) == x.sum() % ring.modulus


def test_an_array_lives_until_a_chosen_stream_has_read_it(device_backend):
    from coopkit._cuda.runtime.in_flight import InFlight

    on, kept, keep = device_backend.to, [], InFlight.keep
    x, out = on(np.int64([0, 1])), on(np.zeros(()))
    stream = 0x1234 if device_backend.name == "emulator" else 2  # the thread's own default stream

    def leaves(value):
        return [leaf for each in value for leaf in leaves(each)] if isinstance(value, tuple | list) else [value]

    with mock.patch.object(InFlight, "keep", lambda *given: kept.append(leaves(given[1])) or keep(*given)):
        for _ in range(4):
            table = on(np.ones(2))
            coopkit.reduce(x, Lookup(table), out=out, stream=stream)
            is_numbas = type(table).__module__.startswith("numba")  # which waits before it frees
            assert is_numbas or any(each is table for each in kept[-1])


def test_a_table_that_is_swapped_out_is_freed():
    ring = Lookup(np.ones(3))
    for _ in range(3):
        coopkit.reduce(np.int64([0]), ring)
    old, ring.table = weakref.ref(ring.table), np.ones(3)
    gc.collect()
    assert old() is None


class Echo:
    """Gives back its value."""

    zero, runtime = 0, ("value",)

    def __init__(self, value, dt=np.int64):
        self.value, self.dt = value, dt

    def add(self, a, b):
        return a

    def finish(self, total):
        return self.value


@pytest.mark.parametrize(
    ("value", "dt", "dtype"),
    [
        (0.1, np.float32, "float32"),
        (0.1, np.float64, "float64"),
        (0.1, np.int64, "float64"),
        (-(2**63), np.float32, "int64"),
        (True, np.int64, "bool"),
        (1.5 - 2j, np.int64, "complex128"),
        (np.complex64(1 + 2j), np.int64, "complex64"),
        (np.uint64(2**64 - 1), np.int64, "uint64"),
        (np.int8(-3), np.int64, "int8"),
        (np.float16(0.1), np.int64, "float32"),
    ],
)
def test_a_number_keeps_its_value(backend, value, dt, dtype):
    for given in [value] * 3 + [backend.to(value)] * isinstance(value, np.generic):
        result = backend.back(coopkit.reduce(backend.to(np.ones(1, dt)), Echo(given, dt)))
        assert (result.dtype, result) == (dtype, np.array(value, dtype))


@pytest.mark.parametrize(
    ("dt", "dtype"),
    [((np.int64, np.float32, np.float64), "float32"), ((np.float16,), "float32"), (("complex64",), "float64")],
)
def test_a_python_float_has_the_first_float_type(dt, dtype):
    ring = Echo(0.5, dt)
    ring.zero = (0,) * len(dt)
    assert binding.describe(ring).runtime[0].dtype is BY_NAME[dtype]


def test_a_value_may_change_its_kind():
    ring = Echo(1)
    for ring.value in (1, 1, 2.5, np.array(3, np.int8), 4, np.array(5.5), True) * 2:
        result = coopkit.reduce(np.int64([1]), ring)
        assert (result, result.dtype) == (ring.value, np.asarray(ring.value).dtype)


@pytest.mark.parametrize(
    ("value", "error", "words"),
    [
        (None, coopkit.RingError, "runtime value beta must be a number or an array, not NoneType"),
        ([1.0], coopkit.RingError, "runtime value beta must be a number or an array, not list"),
        (np.ones((2, 2, 2)), coopkit.RingError, r"beta must have at most two dimensions, not shape \(2, 2, 2\)"),
        (np.array(["a"]), coopkit.RingError, "runtime value beta has dtype <U1"),
        (1e300, ValueError, r"runtime value beta of ring SoftMean = 1e\+300 does not fit float32"),
        (2**63, ValueError, "runtime value beta of ring SoftMean = 9223372036854775808 does not fit int64"),
        ("deleted", coopkit.RingError, "ring SoftMean: the runtime value beta is missing"),
    ],
)
def test_a_bad_value_is_named_and_out_is_untouched(backend, value, error, words):
    ring, x, out = SoftMean(0.0), backend.to(np.float32([7])), backend.to(np.float32(0))
    for _ in range(3):
        coopkit.reduce(x, ring, out=out)
    ring.beta = value
    if isinstance(value, str):
        del ring.beta
    with pytest.raises(error, match=words):
        coopkit.reduce(backend.to(np.float32([8])), ring, out=out)
    assert backend.back(out) == 7


def test_a_value_on_another_device_is_named(device_backend):
    for data, other in ((device_backend, CPU), (CPU, device_backend)):
        for make, value, x, name in (
            (SoftMean, np.float32(1), np.float32([1]), "beta"),
            (Lookup, np.ones(2), np.int64([1]), "table"),
        ):
            ring, out = make(data.to(value)), data.to(np.zeros((), value.dtype))
            for _ in range(3):
                coopkit.reduce(data.to(x), ring, out=data.to(np.zeros((), value.dtype)))
            setattr(ring, name, other.to(value))
            with pytest.raises(TypeError, match=f"x is on .* but runtime value {name} of ring .* is on"):
                coopkit.reduce(data.to(x), ring, out=out)
            assert data.back(out) == 0


def test_out_may_not_overlap_a_value(backend):
    x, ring = backend.to(np.int64([0, 1])), Lookup(backend.to(np.float64([5, 6])))
    for _ in range(3):
        coopkit.scan(x, ring, out=backend.to(np.zeros(2)))
    with pytest.raises(ValueError, match="out overlaps runtime value table of ring Lookup"):
        coopkit.scan(x, ring, out=ring.table)
    assert backend.back(ring.table).tolist() == [5, 6]


class Gated:
    """Its `add` is a sum for one value, and does not commute for another."""

    dt, zero, runtime = np.int64, 0, ("keep",)
    keep = 1

    def add(self, a, b):
        return self.keep * a + b


class ScaledSum(Gated):
    def add(self, a, b):
        return a + b

    def lift(self, x):
        return self.keep * x


class Shifted(Gated):
    def add(self, a, b):
        return a + b + self.keep


def test_a_proof_holds_for_every_value():
    gated, scaled, shifted = (bind(ring, (int64,)) for ring in (Gated, ScaledSum, Shifted))
    assert (gated.commutative, gated.native) == (False, (None,))
    assert (scaled.commutative, scaled.native, scaled.can_fail) == (True, ("add",), False)
    assert (shifted.commutative, shifted.native) == (True, (None,))


def test_a_class_is_read_at_each_call(backend, monkeypatch):
    x = backend.to(np.arange(5))
    coopkit.scan(x, ScaledSum)
    with nothing_compiled():
        for keep in (2, 3, 4):
            monkeypatch.setattr(ScaledSum, "keep", keep)
            assert backend.back(coopkit.scan(x, ScaledSum))[-1] == 10 * keep


def test_a_ring_pickles_after_use():
    ring, x = Lookup(np.float64([1, 2])), np.int64([0, 1, 1])
    assert coopkit.reduce(x, ring) == 11
    with nothing_compiled():
        assert coopkit.reduce(x, pickle.loads(pickle.dumps(ring))) == 11
    assert coopkit.reduce(x, pickle.loads(pickle.dumps(coopkit.raw(ring, lift=True)))) == 11


@pytest.mark.parametrize("runtime", [3, "keep", ["keep"], (1, 2), ("3.11",), (), None, property(lambda self: 1 / 0)])
def test_any_other_runtime_is_an_ordinary_attribute(runtime):
    ring = type("Timed", (ScaledSum,), {"runtime": runtime, "keep": 2})()
    assert coopkit.reduce(np.arange(5), ring) == 20
    assert bind(ring, (int64,)).runtime == ()


def test_an_ordinary_runtime_may_be_read_and_may_become_names():
    class Timed(ScaledSum):
        runtime = 3

        def lift(self, x):
            return self.runtime * x

    assert coopkit.reduce(np.arange(5), Timed()) == 30
    ring = rings.PlusTimes(np.int64)
    assert coopkit.reduce(np.arange(5), ring) == 10
    ring.runtime = ("absent",)
    with pytest.raises(coopkit.RingError, match="absent is missing"):
        coopkit.reduce(np.arange(5), ring)


@pytest.mark.parametrize("scope", [coopkit.block, coopkit.warp])
@pytest.mark.parametrize("factory", ["reduce", "scan", "load", "store"])
def test_the_factories_refuse_runtime(scope, factory):
    follows = type("Follows", (rings.PlusTimes,), {"runtime": ("beta",), "beta": 1.0})
    for ring in (SoftMean(1.0), coopkit.raw(SoftMean(1.0)), follows, follows()):
        with pytest.raises(coopkit.RingError, match=r"has runtime values \(beta\)"):
            getattr(scope, factory)(ring, *[32] * (scope is coopkit.block))


def test_a_module_of_torch_is_a_ring(rng):
    torch = pytest.importorskip("torch")

    class Learnt(SoftMean, torch.nn.Module):
        runtime = ("beta", "bias")

        def __init__(self):
            torch.nn.Module.__init__(self)
            self.beta = torch.nn.Parameter(torch.tensor(2.0))
            self.register_buffer("bias", torch.tensor([0.0, 10.0]))

        def finish(self, total):
            return total[0] / total[1] + self.bias[1]

    ring, x = Learnt(), rng.random(50, np.float32)
    data = torch.from_numpy(x)
    with torch.no_grad():
        for _ in range(2):
            assert coopkit.reduce(data, ring).item() == pytest.approx(soft_mean(x, 2) + 10)
        ring.beta -= 3
        with only_replays():
            assert coopkit.reduce(data, ring).item() == pytest.approx(soft_mean(x, -1) + 10)
    with pytest.raises(ValueError, match="runtime value beta of ring Learnt requires a gradient"):
        coopkit.reduce(data, ring, out=torch.empty(()))
    assert coopkit.reduce(data, ring).requires_grad


@pytest.mark.gpu
def test_a_graph_reads_a_cell_at_each_replay():
    torch = pytest.importorskip("torch")
    x, out = torch.rand(5000, device="cuda"), torch.zeros((), device="cuda")
    ring, graph = SoftMean(torch.ones((), device="cuda")), torch.cuda.CUDAGraph()
    coopkit.reduce(x, ring, out=out)
    with torch.cuda.graph(graph):  # which a call that waited would break
        coopkit.reduce(x, ring, out=out)
    ring.beta.fill_(3)
    graph.replay()
    assert out.item() == pytest.approx(soft_mean(x.cpu().numpy(), 3), rel=1e-4)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_values_stay_in_registers_on_a_real_card(dtype, monkeypatch):
    """The emulator does not go through NVVM."""

    class Both(Lookup):
        runtime = ("table", "cell", "number")

        def lift(self, x):
            return self.number * super().lift(x) + self.cell

    kind = pytest.importorskip("ml_dtypes").bfloat16 if dtype == "bfloat16" else dtype
    ring, texts, load = Both(EMULATOR.to(np.ones(2, kind))), [], Kernel.load
    ring.cell, ring.number = EMULATOR.to(np.ones((), kind)), 2.0

    def compile_too(kernel, device, tune, form):
        for arch in (75, 90):
            texts.append(gpu_compiler().ir_to_ptx(kernel.ir(arch, tune, form)[0], arch))
            assert gpu_compiler().ptx_to_cubin(texts[-1], arch)
        return load(kernel, device, tune, form)

    monkeypatch.setattr(Kernel, "load", compile_too)
    assert EMULATOR.back(coopkit.reduce(EMULATOR.to(np.int64([1])), ring)) == 7
    assert texts
    assert not [text for text in texts if ".local" in text or "call.uni" in text]
