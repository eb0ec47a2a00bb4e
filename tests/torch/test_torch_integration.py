"""The operators within the rest of torch: autograd's checks, compilation, autocast, CUDA graphs and workers."""

import re
import shutil
import subprocess
import sys

import pytest

pytest.importorskip("torch")

import torch
from torch.autograd import forward_ad, gradcheck, gradgradcheck
from torch.fx.experimental.proxy_tensor import make_fx

import coopkit
import coopkit.torch as ct
from coopkit import ScatterPlan
from coopkit.torch._groups import Groups, spread

from ..support.processes import ROOT
from .test_torch_reference import (
    REDUCTIONS,
    gradients,
    integers,
    leaf,
    needs_cuda,
    normal,
    on_both_devices,
    reference,
    same,
    same_with_gradients,
)

on_cuda = pytest.mark.parametrize("device", [pytest.param("cuda", marks=needs_cuda)])


class Keys:
    """Every kind of index for 6 rows of 2 columns and 4 groups."""

    def __init__(self, device):
        self.index = torch.tensor([2, 0, 2, 3, 0, 2], device=device)
        self.gather = torch.tensor([5, 1, 1, 0, 3, 4], device=device)
        self.each = integers(4, 6, 2, device=device)
        self.indptr = torch.tensor([1, 3, 3, 6], device=device)
        self.plan, self.sources = ScatterPlan(self.index, 4), ScatterPlan(self.gather, 6)


# Functions of a (6, 2) tensor, 6 weights and the keys. Those that have no use for weights scale their input.
CALLS = {
    **{name: lambda x, w, k, name=name: ct.scatter(x * w[0], k.index, 0, None, 4, name) for name in REDUCTIONS},
    "plan": lambda x, w, k: ct.scatter(x * w[0], k.plan, 0, reduce="mean"),
    "index per item": lambda x, w, k: ct.scatter_min(x * w[0], k.each, 0, dim_size=4)[0],
    "out": lambda x, w, k: ct.scatter_max(x, k.index, 0, w[:4, None].repeat(1, 2))[0],
    "messages": lambda x, w, k: ct.scatter(x, k.index, 0, dim_size=4, gather=k.gather, weights=w),
    "planned messages": lambda x, w, k: ct.scatter(x, k.plan, 0, gather=k.sources, weights=w),
    "largest message": lambda x, w, k: ct.scatter(x, k.plan, 0, reduce="max", gather=k.gather, weights=w),
    "softmax": lambda x, w, k: ct.scatter_softmax(x * w[0], k.plan, 0),
    "log_softmax": lambda x, w, k: ct.scatter_log_softmax(x * w[0], k.index, 0, dim_size=4),
    "logsumexp": lambda x, w, k: ct.scatter_logsumexp(x * w[0], k.index, 0, dim_size=4),
    "std": lambda x, w, k: ct.scatter_std(x * w[0], k.index, 0, dim_size=4),
    "gather": lambda x, w, k: ct.gather(x * w[0], k.gather),
    "segment_csr": lambda x, w, k: ct.segment_csr(x * w[0], k.indptr, reduce="mean"),
    "gather_csr": lambda x, w, k: ct.gather_csr(x[:3], k.indptr, w[:, None].repeat(1, 2)),
    "recurrence": lambda x, w, k: ct.linear_recurrence(w[:, None], x, x[0], 0),
}


def operands(device, seed=0):
    return leaf(normal(6, 2, device=device, seed=seed)), leaf(normal(6, device=device, seed=seed + 1))


@pytest.fixture
def compiled():
    torch.compiler.reset()
    yield lambda function, backend="aot_eager", **options: torch.compile(
        function, fullgraph=True, backend=backend, **options
    )
    torch.compiler.reset()


@pytest.fixture
def deterministic():
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


@on_both_devices
@pytest.mark.parametrize("name", CALLS)
def test_gradcheck(device, name):
    keys = Keys(device)
    for check in (gradcheck, gradgradcheck):
        assert check(lambda x, w: CALLS[name](x, w, keys), operands(device), nondet_tol=1e-10)


def test_derivatives_that_are_missing_say_so():
    (x, w), keys = operands("cpu"), Keys("cpu")
    (first,) = torch.autograd.grad(CALLS["mul"](x, w, keys).sum(), x, create_graph=True)
    (second,) = torch.autograd.grad(first.sum(), x, create_graph=True)
    with pytest.raises(NotImplementedError, match="no higher ones"):
        second.sum().backward()
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="forward-mode"):
        ct.scatter(forward_ad.make_dual(x.detach(), torch.ones_like(x)), keys.index, 0)


def test_a_gradient_that_has_no_memory():
    x, _ = operands("cpu")
    ct.gather_coo(x, Keys("cpu").index).sgn().sum().backward()  # torch hands on a lazy tensor of zeros
    assert x.grad.eq(0).all()


def samples(device):
    (x, _), k = operands(device), Keys(device)
    totals = leaf(x[:4])
    graph = make_fx(lambda x, index: coopkit.scatter_add(x, index, 4))(x, k.index).graph
    (request,) = [node.args[2] for node in graph.nodes if node.target is torch.ops.coopkit.plain.default]
    return {
        "plain": [([x, k.index], 4, request)],
        "plain_backward": [([x.detach(), k.index, totals.detach()], 4, request, [True, False], [True])],
        "require_size": [(torch.tensor(4, device=device), 4)],
        "flat_index": [(k.each, 0, 4)],
        "flat_offsets": [(k.indptr, 6), (k.indptr.repeat(2, 1), 6)],
    }


@on_both_devices
@pytest.mark.parametrize("name", [name for name in sorted(torch.ops.coopkit) if not name.startswith("graph_")])
def test_opcheck(device, name):
    for arguments in samples(device)[name]:
        results = torch.library.opcheck(getattr(torch.ops.coopkit, name).default, arguments)
        assert set(results.values()) == {"SUCCESS"}


@on_both_devices
@pytest.mark.parametrize("name", CALLS)
def test_compiled_equals_eager(device, name, compiled):
    (x, w), keys = operands(device), Keys(device)
    same_with_gradients(compiled(CALLS[name])(x, w, keys), CALLS[name](x, w, keys), x, w)


@on_both_devices
@pytest.mark.parametrize("dim_size", [5, None])
def test_compiled_positions_with_and_without_a_size(device, dim_size, compiled):
    function = compiled(lambda x, index: ct.scatter_min(x, index, 0, dim_size=dim_size))
    x, _ = operands(device)
    for index in (Keys(device).index, Keys(device).index // 2):
        with torch._dynamo.config.patch(capture_scalar_outputs=True):  # implied by fullgraph in newer releases
            values, positions = function(x, index)
        expected = ct.scatter_min(x, index, 0, dim_size=dim_size)
        same(positions, expected[1])
        same_with_gradients(values, expected[0], x)


@pytest.mark.skipif(not hasattr(torch.compiler, "is_exporting"), reason="cannot be told from an export")
def test_a_compiled_expanded_index_stays_one_line_until_it_changes(compiled):
    x, full, graphs = normal(6, 2), Keys("cpu").each, []
    function = compiled(
        lambda x, index: ct.scatter(x, index, 0, dim_size=4), lambda graph, _: graphs.append(graph.code) or graph
    )
    for index in (full[:, :1].expand(6, 2), full):
        same(function(x, index), x.new_zeros(4, 2).scatter_add_(0, index, x))
    assert ["flat_index" in code for code in graphs] == [False, True]


def test_a_graph_break_for_the_size(compiled):
    (x, _), index = operands("cpu"), Keys("cpu").index
    function = torch.compile(lambda x: ct.scatter(x.sin(), index, 0, reduce="mean").cos(), backend="aot_eager")
    same_with_gradients(function(x), reference(x.sin(), index, 0, 4, "mean").cos(), x)


@on_both_devices
def test_new_sizes_do_not_recompile(device, compiled):
    function = compiled(lambda x, plan, w: ct.scatter(x, plan, 0, reduce="mean", weights=w), dynamic=True)
    for turn, (edges, size, width) in enumerate([(20, 5, 3), (31, 7, 4)]):
        x, w = leaf(normal(edges, width, device=device)), leaf(normal(edges, device=device, seed=1))
        index = integers(size, edges, device=device)
        with torch._dynamo.config.patch(error_on_recompile=turn > 0):
            result = function(x, ScatterPlan(index, size), w)
        same_with_gradients(result, reference(x * w[:, None], index, 0, size, "mean"), x, w)


@on_both_devices
@pytest.mark.skipif(not shutil.which("g++"), reason="inductor needs a C++ compiler")
def test_inductor(device, compiled):
    (x, w), keys, module = operands(device), Keys(device), ct.ScatterAdd(4)

    def model(x, w):
        return module(keys.index, CALLS["recurrence"](x, w, keys)) + CALLS["planned messages"](x, w, keys)

    with torch._inductor.config.patch(compile_threads=1):  # a pool of workers takes longer to start than this
        same_with_gradients(compiled(model, backend="inductor")(x, w), model(x, w), x, w)


def test_tracers_and_transforms_see_calls_that_need_no_gradient():
    x, index = normal(6, 2), Keys("cpu").index

    def total(x):
        return ct.scatter(x, index, 0, dim_size=4)

    same(make_fx(total)(x)(x + 1), reference(x + 1, index, 0, 4, "sum"))
    same(torch.vmap(total)(torch.stack([x, x + 1]))[1], reference(x + 1, index, 0, 4, "sum"))
    assert ct.scatter(x.to("meta"), index.to("meta"), 0, dim_size=4).shape == (4, 2)
    with torch.inference_mode():
        same(total(leaf(x)), reference(x, index, 0, 4, "sum"))


@on_both_devices
def test_autocast(device):
    keys, x, w = Keys(device), normal(6, 8, device=device).float(), leaf(normal(6, device=device).float())
    matrix = leaf(normal(8, 8, device=device, seed=4).float() / 4)
    with torch.autocast(device, torch.bfloat16):
        hidden = x @ matrix
        plain = ct.scatter(hidden, keys.index, 0, dim_size=4)
        shares = ct.scatter_softmax(hidden, keys.index, 0, dim_size=4)
        weighted = ct.scatter(hidden, keys.plan, 0, gather=keys.gather, weights=w)
    assert (plain.dtype, shares.dtype, weighted.dtype) == (torch.bfloat16, torch.bfloat16, torch.float32)
    same(plain, reference(hidden.float(), keys.index, 0, 4, "sum").bfloat16())
    expected = reference((x @ matrix)[keys.gather] * w[:, None], keys.index, 0, 4, "sum")
    same_with_gradients(weighted, expected, matrix, w, atol=0.1, rtol=0.05)


@on_both_devices
@pytest.mark.parametrize("name", CALLS)
def test_deterministic_mode_allows_every_call(device, name, request):
    (x, w), keys = operands(device), Keys(device)
    expected = CALLS[name](x, w, keys)
    request.getfixturevalue("deterministic")
    same_with_gradients(CALLS[name](x, w, keys), expected, x, w)


@on_both_devices
def test_deterministic_mode_repeats_bit_for_bit(device, deterministic):
    x, index = normal(50_000, 8, device=device).float(), integers(16, 50_000, device=device)
    first = ct.scatter(x, index, 0, dim_size=16)
    same(first.double(), torch.stack([x[index == group].double().sum(0) for group in range(16)]), atol=1e-2, rtol=0)
    assert all(torch.equal(ct.scatter(x, index, 0, dim_size=16), first) for _ in range(10))


@on_cuda
@pytest.mark.parametrize("name", CALLS)
def test_cuda_graphs_replay_both_passes_on_new_data(device, name):
    (x, w), keys = (each.detach() for each in operands(device)), Keys(device)

    def step():
        inputs = leaf(x), leaf(w)
        result = CALLS[name](*inputs, keys)
        return result.detach(), *torch.autograd.grad(result.square().sum(), inputs)

    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step()  # compiles
    torch.cuda.synchronize()
    with torch.cuda.graph(graph, stream=stream):
        captured = step()
    for seed in (10, 20):
        for tensor, fresh in zip((x, w), operands(device, seed)):
            tensor.copy_(fresh.detach())
        graph.replay()
        for replayed, eager in zip(captured, step(), strict=True):
            same(replayed, eager)


@on_cuda
def test_graph_capture_needs_a_size(device):
    x, index = normal(6, device=device), Keys(device).index
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        doubled = x * 2
        with pytest.raises(ValueError, match="pass dim_size, out or a plan"):
            ct.scatter(doubled, index)


def faults_of(work):
    """The errors raised by `work` or left behind by it. Any call after the faulty one may be the one that raises."""
    errors = []
    for attempt in (work, *[coopkit.synchronize] * 3):
        try:
            attempt()
        except (IndexError, ValueError) as error:
            errors.append(str(error))
    return errors


@on_cuda
@pytest.mark.parametrize(
    "name", [name for name in CALLS if name not in ("plan", "planned messages", "softmax", "recurrence")]
)
def test_bad_keys_on_a_gpu_are_reported_and_leave_it_usable(device, name):
    (x, w), good, bad = operands(device), Keys(device), Keys(device)
    expected = CALLS[name](x, w, good)
    bad.index, bad.gather, bad.each, bad.indptr = (
        each.clone() for each in (good.index, good.gather, good.each, good.indptr)
    )
    bad.index[1] = bad.gather[1] = bad.each[1, 0] = bad.indptr[1] = 900
    errors = faults_of(lambda: gradients(CALLS[name](x, w, bad), x, w))
    assert errors and re.match(r"(index|gather|offsets)\[\d+\] = ", errors[0])
    torch.cuda.synchronize()  # raises if an assert has tripped on the device
    same(CALLS[name](x, w, good), expected)


@on_both_devices
@pytest.mark.parametrize("rows", [0, 3, 30])
def test_backward_steps_give_bad_indices_a_gradient_of_zero(device, rows):
    """On a GPU they run before anyone knows that an index is bad."""
    grad, index = normal(rows, 2, device=device), torch.tensor([-1, 2, 2**40, -(2**40), rows], device=device)
    expected = grad.new_zeros(5, 2)
    if rows:
        expected[1] = grad[2]
    same(spread(grad, Groups(index, None, None, rows), 5, False), expected)


class Totals(torch.utils.data.Dataset):
    """Large enough for the CPU back end to use its threads."""

    def __len__(self):
        return 4

    def __getitem__(self, item):
        return ct.scatter(torch.full((1 << 16, 8), float(item)), torch.arange(1 << 16) % 2, 0)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_workers_run_after_their_parent():
    assert Totals()[1].eq(1 << 15).all()
    loader = torch.utils.data.DataLoader(
        Totals(), batch_size=4, num_workers=1, multiprocessing_context="fork", timeout=120
    )
    same(next(iter(loader)), (torch.arange(4.0) * (1 << 15)).view(4, 1, 1).expand(4, 2, 8))


def test_only_this_package_imports_torch():
    code = (
        "import sys, coopkit; assert 'torch' not in sys.modules and 'rings' not in sys.modules; "
        "import coopkit.torch; assert 'torch_geometric' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT).returncode == 0
