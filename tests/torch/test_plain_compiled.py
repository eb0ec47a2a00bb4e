"""The plain API under `torch.compile`, `torch.export` and the other tracers."""

import os
import shutil
import subprocess
import sys

import pytest

pytest.importorskip("torch")

import numpy as np
import torch

import coopkit
import rings

from ..support.calls import Power, SoftMean
from ..support.processes import ROOT
from .plain import CALLS, Keys, Learnt, Positive, operands, soft_mean
from .test_torch_integration import compiled, on_cuda  # noqa: F401
from .test_torch_reference import integers, leaf, normal, on_both_devices, same, same_with_gradients
from .test_torch_unusual import TRACERS, Module

# ruff: noqa: F811

pytestmark = pytest.mark.filterwarnings(
    "ignore::UserWarning", "ignore::DeprecationWarning", "ignore::FutureWarning", "ignore::torch.jit.TracerWarning"
)


def no_recompiles():
    return torch._dynamo.config.patch(error_on_recompile=True)


@on_both_devices
@pytest.mark.parametrize("name", CALLS)
def test_compiled_equals_torch(device, name, compiled):
    (ours, theirs), (x, w), keys = CALLS[name], operands(device), Keys(device)
    same_with_gradients(compiled(ours)(x, w, keys), theirs(x, w, keys), x, w)


OUTSIDE, LEARNT, POSITIVE = rings.Welford(ddof=1), Learnt(), Positive()
ZIPPED = rings.Zip(rings.Max, coopkit.raw(LEARNT, lift=True), OUTSIDE)
RINGS = {
    "class": lambda x: coopkit.reduce(x, Power),
    "built-in class": lambda x: coopkit.reduce(x, rings.ArgMax)[0],
    "made outside": lambda x: coopkit.reduce(x, OUTSIDE)[2],
    "made inside": lambda x: coopkit.scan((x, x), rings.Affine())[1],
    "with a dtype": lambda x: coopkit.scan((x, x), rings.Affine(np.float64))[1],
    "with an argument": lambda x: coopkit.reduce(x, rings.Welford(ddof=1))[2],
    "nested": lambda x: coopkit.reduce((x, x.sin(), x.cos(), -x), rings.Matrix(rings.MaxPlus(), 2))[1],
    "raw": lambda x: coopkit.reduce(x, coopkit.raw(OUTSIDE, lift=True))[2],
    "raw module": lambda x: coopkit.reduce(x, coopkit.raw(LEARNT, lift=True))[0],
    "module": lambda x: LEARNT(x),
    "property": lambda x: coopkit.reduce(x, POSITIVE),
    "number": lambda x: coopkit.reduce(x, SoftMean(0.25)),
    "zip": lambda x: sum(coopkit.reduce(x, ZIPPED)),
}


@pytest.mark.parametrize("name", RINGS)
def test_every_form_of_ring(name, compiled):
    x, function = leaf(normal(6)), compiled(RINGS[name])
    inputs = (
        x,
        *{"module": LEARNT, "raw module": LEARNT, "zip": LEARNT, "property": POSITIVE}.get(
            name, torch.nn.Identity()
        ).parameters(),
    )
    same_with_gradients(function(x), RINGS[name](x), *inputs)
    with no_recompiles():
        same_with_gradients(function(x), RINGS[name](x), *inputs)


def test_equal_rings_and_new_sizes_share_a_graph(compiled):
    def model(x, index, like, ring):
        plan = coopkit.ScatterPlan(index, like.shape[0])
        totals = coopkit.scatter_reduce(x, index, like.shape[0], ring) + plan.reduce(x) / plan.counts[:, None]
        return coopkit.reduce(totals, axis=0)

    function = compiled(model, dynamic=True)
    for turn, (edges, size, width) in enumerate([(20, 5, 3), (31, 7, 4)]):
        x, ring = leaf(normal(edges, width)), Learnt(turn + 0.5)
        arguments = x, torch.arange(edges) % size, torch.empty(size), ring
        with torch._dynamo.config.patch(error_on_recompile=turn > 0):
            same_with_gradients(function(*arguments), model(*arguments), x, ring.beta)


EXPONENT = 1


class Global(Power):
    def lift(self, x):
        return x ** (self.power + EXPONENT)


class PowerModule(torch.nn.Module, Global):
    pass


@pytest.mark.parametrize("make", [lambda: Global, Global, PowerModule])
@pytest.mark.parametrize("is_wrapped", [False, True])
def test_an_edited_ring_is_never_stale(make, is_wrapped, compiled, monkeypatch):
    x, layer = leaf(normal(6)), torch.nn.Module()
    layer.ring = make()
    function = compiled(lambda x: coopkit.reduce(x, coopkit.raw(layer.ring, True) if is_wrapped else layer.ring))
    same_with_gradients(function(x), (x**3).sum(), x)
    for owner, name, value, power in [
        (Power, "power", 3, 4),
        (sys.modules[__name__], "EXPONENT", 2, 5),
        (layer.ring, "power", 1, 3),
    ]:
        monkeypatch.setattr(owner, name, value)
        same_with_gradients(function(x), (x**power).sum(), x)


def test_a_ring_made_inside_follows_its_class_and_its_parts(compiled, monkeypatch):
    x, base = normal(6), rings.MaxPlus()
    function = compiled(lambda x: coopkit.reduce(x, Power()) + coopkit.reduce((x,), rings.Matrix(base, 1))[0])
    same(function(x), (x**2).sum() + x.sum())
    monkeypatch.setattr(Power, "power", 3)
    same(function(x), (x**3).sum() + x.sum())
    base.mul = lambda a, b: max(a, b)
    base.one = -np.inf
    same(function(x), (x**3).sum() + x.max())


def test_an_edited_override_is_never_stale(compiled):
    x, ring = leaf(normal(6)), Power()
    function = compiled(lambda x: coopkit.reduce(x, ring))
    for factor in (2, 3):
        ring.lift_vjp = lambda x, g, factor=factor: factor * g
        same(torch.autograd.grad(function(x), x)[0], torch.full_like(x, factor))


def test_a_runtime_number_is_never_stale(compiled):
    x, ring = leaf(normal(6)), SoftMean(0.5)
    function = compiled(lambda x, start: coopkit.reduce(x, ring) + coopkit.reduce(x, initial=start))
    for ring.beta in (0.5, 1.5, 2.5, 0.5):
        same_with_gradients(function(x, ring.beta), soft_mean(x, ring.beta) + x.sum() + ring.beta, x)


def test_a_value_that_the_compiled_function_sets(compiled):
    x, ring = leaf(normal(6)), SoftMean(torch.zeros((), dtype=torch.float64))

    def model(x):
        ring.beta = x.mean()
        return coopkit.reduce(x, ring)

    same_with_gradients(compiled(model)(x), soft_mean(x, x.mean()), x)


def edit_the_instance(ring):
    ring.power = 3


def edit_the_class(ring):
    Global.power = 3


def edit_the_global(ring):
    global EXPONENT
    EXPONENT = 2


@pytest.mark.parametrize("edit", [edit_the_instance, edit_the_class, edit_the_global])
def test_an_edit_by_the_compiled_function_breaks_the_graph(edit, compiled, monkeypatch):
    monkeypatch.setattr(Global, "power", 2, raising=False)
    monkeypatch.setattr(sys.modules[__name__], "EXPONENT", 1)
    x, ring = normal(6), Global()

    def model(x):
        edit(ring)
        return coopkit.reduce(x + 0, ring)

    same(torch.compile(model, backend="eager")(x), (x**4).sum())


def test_other_calls_run_between_graphs(compiled):
    x, out, index = leaf(normal(4)), torch.empty(4, dtype=torch.float64), np.array([0, 1, 1, 0])

    def model(x):
        coopkit.scan(x.detach() * 2, out=out)
        return (
            coopkit.scatter_add(x * out.clone(), index, 2)
            + coopkit.scatter_add(x, [1, 1, 1, 0], 2)
            + coopkit.reduce(index)
        )

    function = torch.compile(model, backend="eager")
    for _ in range(2):
        same_with_gradients(function(x), model(x), x)
    with pytest.raises(Exception, match="out and stream make a call run between two graphs"):
        compiled(lambda x: coopkit.scan(x, out=out))(x.detach())
    with pytest.raises(coopkit.RingError, match="no member 'mul'"):
        torch.compile(lambda x: coopkit.scale(x + 1, 2.0, Power), backend="eager")(x)


def test_a_sparse_tensor_runs_between_graphs(compiled):
    x, dense = operands("cpu")[0], normal(2, 6).relu()
    matrix = dense.to_sparse_csr()
    function = torch.compile(lambda x: coopkit.spmv(matrix, x + 1) * 2, backend="eager")
    for _ in range(2):
        same_with_gradients(function(x), dense @ (x + 1) * 2, x)


def test_a_plan_whose_index_has_changed(compiled):
    x, keys = operands("cpu")[0], Keys("cpu")
    function = torch.compile(lambda x: keys.plan.reduce(x + 1), backend="eager")
    before = function(x)
    keys.index.zero_()
    assert torch.equal(function(x), before)


def test_the_first_call_of_a_process_is_compiled():
    code = (
        "import coopkit, torch; x = torch.ones(2, requires_grad=True); "
        "torch.compile(lambda x: coopkit.reduce(x), fullgraph=True, backend='eager')(x).backward(); "
        "assert x.grad.tolist() == [1, 1]"
    )
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT).returncode == 0


def test_a_dynamo_without_our_way_in_breaks_the_graph(compiled, monkeypatch):
    from coopkit._torch import compiled as layer

    monkeypatch.setattr(layer, "Frame", None)
    x = leaf(normal(6))
    same_with_gradients(torch.compile(lambda x: coopkit.reduce(x + 0, Power), backend="eager")(x), (x**2).sum(), x)


def test_a_compiled_transform(compiled):
    x, ring = normal(3, 6), Learnt()
    each = torch.func.vmap(torch.func.grad(lambda x: coopkit.reduce(x, Power) * coopkit.scan(x)[2]))
    same(compiled(each)(x), each(x))
    same(compiled(coopkit.reduce)(x, ring, axis=0), soft_mean(x, ring.beta))


@on_both_devices
@pytest.mark.skipif(not shutil.which("g++"), reason="inductor needs a C++ compiler")
def test_inductor_and_its_caches(device, compiled, monkeypatch):
    (x, w), keys = operands(device), Keys(device)

    def model(x, w):
        return coopkit.reduce(CALLS["scan"][0](x, w, keys).T, Power, axis=1) + CALLS["plan"][0](x, w, keys)

    for power in (2, 3):
        monkeypatch.setattr(Power, "power", power)
        torch.compiler.reset()  # which leaves only the caches on disk
        expected = CALLS["scan"][1](x, w, keys).pow(power).sum(0) + CALLS["plan"][1](x, w, keys)
        with torch._inductor.config.patch(compile_threads=1):  # a pool of workers takes longer to start than this
            same_with_gradients(compiled(model, backend="inductor")(x, w), expected, x, w)


@on_cuda
def test_the_cuda_graphs_of_inductor(device, compiled):
    ring, index = Learnt().to(device), integers(3, 60, device=device)

    def model(x):
        return coopkit.scatter_reduce(coopkit.scan(x.sin(), axis=0), index, 3, ring)

    function = compiled(model, backend="inductor", mode="reduce-overhead")
    for seed in range(4):
        torch.compiler.cudagraph_mark_step_begin()
        x = leaf(normal(60, 2, device=device, seed=seed))
        same_with_gradients(function(x), model(x), x, ring.beta)
        with torch.no_grad():
            ring.beta += 0.25


@pytest.mark.parametrize("tracer", TRACERS)
def test_a_traced_graph_runs_on_new_data(tracer):
    keys = Keys("cpu")

    def model(x, w, which=0):
        return torch.cat([calls[which](x, w, keys).flatten() for calls in CALLS.values()])

    graph = TRACERS[tracer](lambda x, w: model(x, w), *operands("cpu"))
    x, w = operands("cpu", seed=7)
    same_with_gradients(graph(x, w), model(x, w, 1), x, w)


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_module_takes_any_length_and_keeps_its_ring(strict):
    module, x = Learnt(), normal(9, 2)
    shapes = [{0: torch.export.Dim("rows")}]
    graph = torch.export.export(module, (normal(6, 2),), dynamic_shapes=shapes, strict=strict).module()
    module.finish = lambda total: total[0]
    same_with_gradients(graph(x), soft_mean(x, graph.beta), graph.beta)


LOAD = """
import sys, torch, coopkit.torch
from tests.support import calls
from tests.torch import plain
x = torch.arange(4.0, dtype=torch.float64, requires_grad=True)
learnt, local, power, locked = [torch.export.load(f"{sys.argv[1]}/{k}.pt2").module() for k in range(4)]
torch.testing.assert_close(torch.autograd.grad(learnt(x), x), torch.autograd.grad(plain.soft_mean(x, 0.5), x))
assert local(x, x) == 36
calls.Power.power = 3
for graph, words in (power, "Power, which has other code here"), (locked, "Power, which could not be pickled"):
    try:
        graph(x, x)
    except coopkit.RingError as error:
        assert words in str(error), error
    else:
        sys.exit("no error")
"""


def test_a_saved_program_in_another_process(tmp_path):
    class Local(Power):
        power = 3

    x, locked = normal(4), Power()
    locked.power, locked.rows = 5, (row for row in x)
    programs = [torch.export.export(Learnt(), (x,), strict=False)] + [
        torch.export.export(Module(lambda x, _, ring=ring: coopkit.reduce(x, ring)), (x, x + 1), strict=ring is Local)
        for ring in (Local, Power, locked)
    ]
    same(programs[-1].module()(x, x), (x**5).sum())
    for k, program in enumerate(programs):
        torch.export.save(program, tmp_path / f"{k}.pt2")
    assert subprocess.run([sys.executable, "-c", LOAD, tmp_path], cwd=ROOT).returncode == 0


EXPORT_FIRST = """
import math
import torch
import coopkit
import coopkit.torch as ct

class LargestSquare:
    dt, zero = torch.float32, 0
    lift = staticmethod(lambda x: math.pow(x, 2))
    add = staticmethod(lambda a, b: max(a, b))

class Model(torch.nn.Module):
    def forward(self, x, index):
        found = coopkit.reduce(x, LargestSquare), ct.scatter_softmax(x, index, dim_size=3), ct.linear_recurrence(x, x)
        return *found, max(x, -x)  # which needs export's own max

x, index = torch.tensor([1.0, -3.0, 2.0]), torch.arange(3)
found = torch.export.export(Model(), (x, index), strict=False).module()(x, index)
assert [each.tolist() for each in found] == [9, [1, 1, 1], [1, -6, -10], [1, 3, 2]]
assert coopkit.scan(x, LargestSquare).tolist() == [1, 9, 9]
"""


def test_a_ring_may_first_be_compiled_while_export_has_replaced_built_in_functions(tmp_path):
    environment = {**os.environ, "COOPKIT_CACHE_DIR": str(tmp_path)}
    assert subprocess.run([sys.executable, "-c", EXPORT_FIRST], cwd=ROOT, env=environment).returncode == 0
