"""The plain API gives the right result or a clear error for a tensor that is not plain memory, warm or cold."""

import pytest

pytest.importorskip("torch")

import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.flop_counter import FlopCounterMode

import coopkit
from coopkit._arrays import view
from coopkit._run import perform

from ..support.gpu_libraries import Torch
from . import unusual
from .test_torch_reference import needs_cuda, on_both_devices
from .test_torch_unusual import jit_trace

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning", "ignore::FutureWarning")

# A call is replayed from its third time on.
ROUNDS = range(4)


def warm(device="cpu"):
    """Numbers that also serve as an index, with every call of these tests already recorded for them."""
    x = torch.tensor([1, 0, 2, 1], device=device)
    for _ in ROUNDS:
        coopkit.scan(x), coopkit.scan(x, out=torch.empty_like(x)), coopkit.scatter_add(x, x, 5)
    assert sum(len(seen.by_ring) for seen in perform.recordings.values()) >= 2
    return x


@on_both_devices
@pytest.mark.parametrize(("make", "factor"), unusual.READABLE)
def test_tensors_that_stand_for_plain_numbers(device, make, factor):
    x = warm(device)
    expected = torch.zeros(5, dtype=x.dtype, device=device).index_add_(0, x * abs(factor), x).tolist()
    for _ in ROUNDS:
        assert coopkit.scan(make(x)).tolist() == (x * factor).cumsum(0).tolist()
        index = make(-x if factor < 0 else x)
        assert coopkit.scatter_add(x, index, 5).tolist() == expected
        assert coopkit.ScatterPlan(index, 5).reduce(x).tolist() == expected


def test_a_wrapped_index_is_not_copied():
    x = torch.tensor([1, 0, 2, 1])
    assert view(unusual.pyg_index(x), "index").address == x.data_ptr()


def test_the_gradient_of_a_sign_is_zero():
    w = torch.ones(4, requires_grad=True)
    assert coopkit.reduce(torch.autograd.grad(torch.sgn(w).sum(), w)[0]) == 0


@on_both_devices
@pytest.mark.parametrize(("make", "error", "words"), unusual.REFUSED)
def test_tensors_that_have_no_plain_numbers(device, make, error, words):
    x = warm(device)
    for _ in ROUNDS:
        with pytest.raises(error, match=f"^x .*{words}"):
            coopkit.scan(make(x))
        with pytest.raises(error, match=f"^index .*{words}"):
            coopkit.scatter_add(x, make(x), 5)
        with pytest.raises((TypeError, ValueError), match=f"^out .*{words}"):
            coopkit.scan(x, out=make(x))


@on_both_devices
@pytest.mark.parametrize(
    "make", [unusual.pyg_index, unusual.lazy_zero, unusual.lazy_zero_at_an_offset, torch._neg_view]
)
def test_out_is_never_a_copy(device, make):
    x = warm(device)
    with pytest.raises(ValueError, match="out must be writable memory, but is a"):
        coopkit.scan(x, out=make(x.clone()))


def test_a_distributed_tensor():
    tensors = pytest.importorskip("torch.distributed.tensor")
    pytest.importorskip("torch.testing._internal.distributed.fake_pg")  # a group that opens no socket
    torch.distributed.init_process_group("fake", store=torch.distributed.HashStore(), rank=0, world_size=2)
    try:
        mesh = torch.distributed.device_mesh.init_device_mesh("cpu", (2,))
        for placement in (tensors.Shard(0), tensors.Partial(), tensors.Replicate()):
            with pytest.raises(TypeError, match="x is a DTensor"):
                coopkit.reduce(tensors.DTensor.from_local(torch.ones(4), mesh, [placement]))
    finally:
        torch.distributed.destroy_process_group()


def test_transforms():
    x = warm()
    assert torch.vmap(coopkit.scan)(torch.stack([x, 2 * x])).tolist() == [[1, 1, 3, 4], [2, 2, 6, 8]]
    assert torch.vmap(lambda y: y + coopkit.scan(x))(x[None]).tolist() == [[2, 1, 5, 5]]
    assert torch.func.grad(lambda y: (y * coopkit.scan(x)).sum())(torch.ones(4)).tolist() == [1, 1, 3, 4]
    out = torch.empty_like(x)
    with torch._subclasses.FakeTensorMode(allow_non_fake_inputs=True):
        assert isinstance(coopkit.scan(x), torch._subclasses.FakeTensor)
        with pytest.raises(RuntimeError, match="new tensors have no memory"):
            coopkit.scan(x, out=out)


class Scan(torch.nn.Module):
    def __init__(self, is_in_place):
        super().__init__()
        self.is_in_place = is_in_place

    def forward(self, x):
        return coopkit.scan(x, out=x if self.is_in_place else None)


TRACERS = {
    "jit": jit_trace,
    "make_fx": lambda module, x: make_fx(module)(x),
    "before dispatch": lambda module, x: make_fx(module, pre_dispatch=True)(x),
    "symbolic": lambda module, x: make_fx(module, tracing_mode="symbolic")(x),
    "export": lambda module, x: torch.export.export(module, (x,), strict=False).module(),
}


@pytest.mark.parametrize("name", TRACERS)
def test_a_warm_call_is_traced_unless_it_has_out(name):
    x = warm()
    assert TRACERS[name](Scan(False), x)(x + 1).tolist() == [2, 3, 6, 8]
    with pytest.raises(RuntimeError, match="neither out nor stream"):
        TRACERS[name](Scan(True), x)


def test_a_warm_call_is_compiled():
    x = warm()
    function = torch.compile(lambda x: coopkit.scan(x + 1) * 2, backend="eager")
    for step in ROUNDS:
        assert function(x + step).tolist() == ((x + step + 1).cumsum(0) * 2).tolist()
    torch.compiler.reset()


@pytest.mark.parametrize("mode", [lambda: FlopCounterMode(display=False), lambda: torch.device("meta")])
def test_modes_that_do_not_trace_are_no_obstacle(mode):
    x = warm()
    with mode():
        assert coopkit.scan(x).tolist() == [1, 1, 3, 4]


class ScanWithTangent(torch.autograd.Function):
    forward = jvp = staticmethod(lambda ctx, x: coopkit.scan(x))


def test_a_tangent_is_never_dropped():
    x = torch.ones(3)
    for _ in ROUNDS:
        coopkit.scan(x), coopkit.scan(x, out=torch.empty(3))
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(x.clone(), 2 * x)
        with pytest.raises(NotImplementedError, match="no forward-mode"):
            coopkit.scan(dual)
        with pytest.raises(ValueError, match="out has a forward-mode tangent"):
            coopkit.scan(x, out=dual)
        assert forward_ad.unpack_dual(ScanWithTangent.apply(dual)).tangent.tolist() == [2, 4, 6]


@pytest.mark.parametrize("device", [pytest.param("cuda", marks=needs_cuda)])
@pytest.mark.parametrize(("make", "factor"), [(torch.conj, 1 - 1j), (torch._neg_view, -1 - 1j), (unusual.lazy_zero, 0)])
def test_a_copy_is_made_and_allocated_on_the_chosen_stream(device, make, factor):
    library, stream = Torch(), torch.cuda.Stream()
    for value in (1, 2, 3):  # the first round loads kernels, which hides a missing wait
        x = torch.zeros(100_000, dtype=torch.complex64, device=device)
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            library.fill_late(x, value * (1 + 1j))
        array, address = view(make(x), "x", stream.cuda_stream), x.data_ptr()
        del x
        successor = torch.full((100_000,), 9, dtype=torch.complex64, device=device)
        assert not factor or stream.query() or successor.data_ptr() != address
        torch.cuda.synchronize()
        assert array.owner.eq(value * factor).all()
        segments = torch.cuda.memory_snapshot()
        (home,) = [each for each in segments if 0 <= array.address - each["address"] < each["total_size"]]
        assert home["stream"] == stream.cuda_stream
