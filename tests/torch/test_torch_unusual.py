"""`coopkit.torch` on tensors that are not plain memory, and under tracers."""

import pickle

import pytest

pytest.importorskip("torch")

import torch
from torch.fx.experimental.proxy_tensor import make_fx

import coopkit.torch as ct
from coopkit import ScatterPlan

from . import unusual
from .test_torch_integration import CALLS, Keys, operands
from .test_torch_reference import integers, leaf, normal, on_both_devices, reference, same, same_with_gradients

pytestmark = pytest.mark.filterwarnings(
    "ignore::UserWarning", "ignore::DeprecationWarning", "ignore::FutureWarning", "ignore::torch.jit.TracerWarning"
)

# Functions of 4 integers and an index of 4 entries below 4.
USES = {
    "sum": lambda x, index: ct.scatter(x, index, 0, dim_size=4),
    "inferred size": lambda x, index: ct.scatter_mean(x, index),
    "max": lambda x, index: ct.scatter_max(x, index)[0],
    "plan": lambda x, index: ct.scatter(x, ScatterPlan(index, 4)),
    "messages": lambda x, index: ct.scatter(x, index, gather=index, weights=x),
    "csr": lambda x, index: ct.segment_csr(x, index),
    "gather": lambda x, index: ct.gather_coo(x, index),
    "recurrence": lambda x, index: ct.linear_recurrence(x, index),
}


@on_both_devices
@pytest.mark.parametrize(("make", "factor"), unusual.READABLE)
def test_tensors_that_stand_for_plain_numbers(device, make, factor):
    x = torch.tensor([0, 0, 1, 1], device=device)
    for name, use in USES.items():
        assert use(make(x), x).tolist() == use(x * factor, x).tolist(), name
        assert use(x, make(-x if factor < 0 else x)).tolist() == use(x, x * abs(factor)).tolist(), name


@on_both_devices
@pytest.mark.parametrize(
    ("make", "error", "words"), [each for each in unusual.REFUSED if each[0] not in unusual.TRACED]
)
def test_tensors_that_have_no_plain_numbers(device, make, error, words):
    x = torch.tensor([0, 0, 1, 1], device=device)
    for use in USES.values():
        for arguments in ((make(x), x), (x, make(x))):
            with pytest.raises(error, match=words):
                use(*arguments)
    with pytest.raises(error, match=words):
        ct.scatter(x, x, out=make(x))


def test_out_may_be_a_view_that_torch_can_write():
    x = torch.tensor([0, 0, 1, 1])
    for make in (torch._neg_view, unusual.pyg_index):
        assert ct.scatter(x, x, out=make(torch.zeros(2).long())).tolist() == [0, 2]
    with pytest.raises(RuntimeError, match="immutable"):
        ct.scatter(x, x, out=unusual.lazy_zero(x))


@on_both_devices
@pytest.mark.parametrize("make", [unusual.pyg_index, unusual.pyg_edge_row, unusual.lazy_zero])
@pytest.mark.parametrize("reduce", ["sum", "mean", "max"])
def test_a_plan_of_an_unusual_index_trains_and_pickles(device, make, reduce):
    (x, w), index = operands(device), make(Keys(device).index)
    plain, plan = torch.tensor(index.tolist() if make is not unusual.lazy_zero else [0] * 6), ScatterPlan(index, 6)
    # torch refuses to pickle a lazy zero.
    for each in [plan] if make is unusual.lazy_zero else [plan, pickle.loads(pickle.dumps(plan))]:
        expected = reference(x[plain] * w[:, None], plain.to(device), 0, 6, reduce)
        same_with_gradients(ct.scatter(x, each, 0, reduce=reduce, gather=each, weights=w), expected, x, w)


def test_a_plan_whose_index_was_freed():
    index = torch.tensor([0, 1, 1])
    plan = ScatterPlan(index, 2)
    index.untyped_storage().resize_(0)
    assert ct.scatter_softmax(torch.ones(3), plan).tolist() == [1, 0.5, 0.5]


@on_both_devices
@pytest.mark.parametrize("name", CALLS)
def test_keys_made_under_inference_mode_serve_for_training(device, name):
    x, w = operands(device)
    with torch.inference_mode():
        keys = Keys(device)
    same_with_gradients(CALLS[name](x, w, keys), CALLS[name](x, w, Keys(device)), x, w)


def test_weights_made_under_inference_mode_are_saved_as_they_were():
    x, index = leaf(normal(3)), torch.tensor([0, 1, 1])
    with torch.inference_mode():
        weights = torch.full((3,), 2.0, dtype=x.dtype)
    total = ct.scatter(x, index, weights=weights).sum()
    with torch.inference_mode():
        weights.zero_()
    assert torch.autograd.grad(total, x)[0].tolist() == [2, 2, 2]


class Module(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x, other):
        return self.function(x, other)


def jit_trace(function, *example, **options):
    if not hasattr(torch.jit, "trace"):
        pytest.skip("torch has no jit.trace from 2.16 on")
    return torch.jit.trace(function, example, **options)


TRACERS = {
    "jit": jit_trace,
    "make_fx": lambda function, *example: make_fx(function)(*example),
    "before dispatch": lambda function, *example: make_fx(function, pre_dispatch=True)(*example),
    "export": lambda function, *example: torch.export.export(Module(function), example, strict=False).module(),
    "strict export": lambda function, *example: torch.export.export(Module(function), example, strict=True).module(),
}


@pytest.mark.parametrize("name", TRACERS)
def test_a_graph_traced_with_an_expanded_index_takes_a_full_one(name):
    x, full = normal(6, 2), integers(4, 6, 2)
    graph = TRACERS[name](lambda x, index: ct.scatter(x, index, 0, dim_size=4), x, full[:, :1].clone().expand(6, 2))
    same(graph(x + 1, full), x.new_zeros(4, 2).scatter_add_(0, full, x + 1))


@pytest.mark.parametrize("name", ["jit", "export"])  # make_fx itself refuses to read a value
def test_a_size_read_from_the_index_is_followed_or_checked(name):
    x, index = normal(3), torch.tensor([0, 3, 1])
    graph = TRACERS[name](lambda x, index: ct.scatter(x, index), x, index)
    same(graph(x + 1, index.flip(0)), reference(x + 1, index.flip(0), 0, 4, "sum"))
    if name == "export":
        same(graph(x, index // 2), reference(x, index // 2, 0, 2, "sum"))
    else:
        with pytest.raises(RuntimeError, match="traced with a size of 4, which is now 2"):
            graph(x, index // 2)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, n: ct.scatter_add(x, torch.tensor([0, 1, 1]), dim_size=n.size(0)),
        lambda x, n: ct.scatter_add(x, torch.tensor([0, 1, 1]), out=n.clone()),
        lambda x, n: ct.segment_csr(n, torch.tensor([0, 1, 2])),
    ],
)
def test_a_traced_length_that_changes_is_an_error(function):
    x, n = normal(3), normal(2, seed=1)
    graph = jit_trace(function, x, n)
    for step in range(4):  # TorchScript optimises a graph after its first runs
        same(graph(x + step, n + step), function(x + step, n + step))
    with pytest.raises(RuntimeError, match=r"traced with a size of \d, which is now"):
        graph(x, normal(5))


@pytest.mark.parametrize("name", CALLS)
def test_a_jit_trace_runs_on_new_data(name):
    keys = Keys("cpu")
    graph = jit_trace(lambda x, w: CALLS[name](x, w, keys), *operands("cpu"), check_trace=False)
    x, w = operands("cpu", seed=7)
    same_with_gradients(graph(x, w), CALLS[name](x, w, keys), x, w)
