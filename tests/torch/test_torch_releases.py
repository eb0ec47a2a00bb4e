"""Releases of torch that are too old, or that have dropped a private name."""

import os
import re
import runpy
import subprocess
import sys
from types import SimpleNamespace

import pytest

from ..support.processes import ROOT

pytest.importorskip("torch")

import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx

import coopkit
import coopkit.torch as ct
from coopkit._api import door
from coopkit._arrays import libraries, torch_internals
from coopkit._arrays.tensors import Torch
from coopkit._torch import autograd, registration, tracing, version
from coopkit.torch import _arguments

from .test_torch_reference import leaf, needs_cuda
from .test_torch_unusual import TRACERS

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")

PRIVATE = {
    "_is_tracing": torch._C,
    "_are_functorch_transforms_active": torch._C,
    "_len_torch_dispatch_stack": torch._C,
    "_is_torch_function_mode_enabled": torch._C,
    "_current_level": forward_ad,
    "_cuda_getCurrentRawStream": torch._C,
    "_cuda_getDevice": torch._C,
    "_dynamo": torch._C,
    "_empty_strided_cpu": torch._C._dynamo.guards,
    "_empty_strided_cuda": torch._C._dynamo.guards,
    "_check": torch,
    "_is_exporting_flag": torch.compiler,
    "_SingleLevelFunction": torch.autograd.function,
    "_AutoDispatchBelowAutograd": torch._C,
    "_functorch": torch,
    "_has_any_global_hook": torch.nn.modules.module,
    "_set_fwd_grad_enabled": forward_ad,
}


def private_names(path):
    uses = re.findall(
        r"(?<![\w.])(?:self\._)?(?:torch|forward_ad|proxies)((?:\.\w+)*)(?:, \"(\w+)\")?", path.read_text()
    )
    return {name for chain, text in uses for name in (*chain.split("."), text) if re.match("_[^_]", name)}


def test_two_modules_hold_every_private_name():
    found = {path.name: names for path in (ROOT / "coopkit").rglob("*.py") if (names := private_names(path))}
    assert found == {"torch_internals.py": {"_C", *PRIVATE}, "dynamo_internals.py": {"_dynamo"}}


@pytest.fixture
def hide(monkeypatch):
    """Sets coopkit up again while a name is gone. It then comes back, because this torch needs it itself."""

    def without(name):
        with pytest.MonkeyPatch.context() as hidden:
            hidden.delattr(PRIVATE[name], name, raising=False)
            monkeypatch.setitem(libraries.by_type, torch.Tensor, Torch(torch))
            monkeypatch.setattr(registration, "_is_eager", torch_internals.eagerness_test(torch))
            is_eager = torch_internals.eagerness_test(torch)
            monkeypatch.setattr(door, "_eagerness_test", lambda torch: is_eager)
            monkeypatch.setattr(_arguments, "_assume", torch_internals.assumption_maker(torch))
            monkeypatch.setattr(tracing, "_is_exporting", torch_internals.export_test(torch))

    return without


@pytest.mark.parametrize("name", PRIVATE)
def test_results_and_refusals_need_no_private_name(hide, name):
    hide(name)
    x, index = torch.tensor([1.0, 2, 3]), torch.tensor([1, 0, 1])
    for _ in range(4):
        assert coopkit.scan(x).tolist() == [1, 3, 6]
    for tracer in ("make_fx", "jit") if hasattr(torch.jit, "trace") else ("make_fx",):
        assert TRACERS[tracer](lambda x: coopkit.scan(x), x)(x + 1).tolist() == [2, 5, 9]
    assert torch.autograd.grad(coopkit.scan(y := leaf(x))[1], y)[0].tolist() == [1, 1, 0]
    with forward_ad.dual_level():
        with pytest.raises(NotImplementedError, match="forward-mode"):
            coopkit.scan(forward_ad.make_dual(x, x))
        with pytest.raises(NotImplementedError, match="forward-mode"):
            ct.scatter(forward_ad.make_dual(x, x), index)

    def total(x):
        return ct.scatter(x, index, dim_size=2)

    assert make_fx(total)(x)(x + 1).tolist() == [3, 6]
    assert torch.vmap(total)(x[None]).tolist() == [[2, 4]]
    assert torch.autograd.grad(total(y := leaf(x))[1], y)[0].tolist() == [1, 0, 1]


def test_an_operator_has_gradients_without_a_kernel_of_our_own(monkeypatch):
    with pytest.MonkeyPatch.context() as hidden:
        hidden.delattr(torch.autograd.function, "_SingleLevelFunction")
        monkeypatch.setattr(autograd, "_parts", torch_internals.autograd_parts(torch))
    library = torch.library.Library("coopkit_test", "FRAGMENT")
    library.define("double(Tensor x) -> Tensor")
    library.impl("double", lambda x: 2 * x, "CPU")
    double = torch.ops.coopkit_test.double.default
    autograd.register_autograd(library, double, lambda ctx, grad: 3 * grad, None)
    assert torch.autograd.grad(double(x := leaf(torch.ones(()))), x)[0] == 3


def test_a_size_that_depends_on_data_compiles_without_check(hide):
    hide("_check")
    torch.compiler.reset()
    with torch._dynamo.config.patch(capture_scalar_outputs=True):
        function = torch.compile(ct.scatter_sum, fullgraph=True, backend="aot_eager")
        assert function(torch.ones(3), torch.tensor([2, 0, 2])).tolist() == [1, 0, 2]
    torch.compiler.reset()


@pytest.mark.parametrize("name", ["export", "strict export"])
def test_an_export_is_noticed_without_its_flag(hide, name):
    hide("_is_exporting_flag")
    x, expanded = torch.ones(1, 2), torch.zeros(1, 1, dtype=torch.int64).expand(1, 2)
    graph = TRACERS[name](lambda x, index: ct.scatter(x, index, 0, dim_size=2), x, expanded)
    assert graph(x, torch.tensor([[0, 1]])).tolist() == [[1, 0], [0, 1]]


def test_the_public_way_to_the_stream():
    cuda = SimpleNamespace(current_stream=lambda device: SimpleNamespace(cuda_stream=70 + device))
    assert torch_internals.stream_reader(SimpleNamespace(_C=SimpleNamespace(), cuda=cuda))(1) == 71


@pytest.mark.parametrize("device", [pytest.param("cuda", marks=needs_cuda)])
def test_both_ways_find_the_same_stream(hide, device):
    quick = Torch(torch).current_stream
    hide("_cuda_getCurrentRawStream")
    public = libraries.by_type[torch.Tensor].current_stream
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        assert public is not quick and public(0) == quick(0) == stream.cuda_stream
        assert coopkit.reduce(torch.ones(5, device=device)).item() == 5


@pytest.mark.parametrize(
    ("name", "is_old"), [("1.13.1", True), ("2.10.0+cu128", True), ("2.11.0a0+git1", False), ("3.0.0", False)]
)
def test_an_old_torch_is_named(monkeypatch, name, is_old):
    monkeypatch.setattr(torch, "__version__", name)
    if is_old:
        with pytest.raises(ImportError, match=rf"needs torch 2\.11 or newer here, but this is {re.escape(name)}"):
            runpy.run_path(version.__file__)
    else:
        assert runpy.run_path(version.__file__)["RELEASE"] >= version.OLDEST


def test_a_newer_dynamo_runs_the_plain_api_between_two_graphs(monkeypatch):
    monkeypatch.setattr(version, "RELEASE", (version.NEWEST[0], version.NEWEST[1] + 1))
    graphs, x = [], leaf(torch.ones(3))
    torch.compiler.reset()
    result = torch.compile(lambda x: coopkit.scan(x + 1) * 2, backend=lambda graph, _: graphs.append(graph) or graph)(x)
    torch.compiler.reset()
    assert result.tolist() == [4, 8, 12] and torch.autograd.grad(result.sum(), x)[0].tolist() == [6, 4, 2]
    assert len(graphs) == 2 and not any("coopkit" in each.code for each in graphs)


def test_a_module_called_rings_does_not_get_in_the_way(tmp_path):
    (tmp_path / "rings.py").write_text("MINE = True")
    script = (
        "import rings, torch, coopkit.torch as ct; print(rings.MINE, ct.linear_recurrence(2, torch.ones(3)).tolist())"
    )
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    found = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert found.stdout == "True [1.0, 3.0, 7.0]\n", found.stderr
