"""A plan from keys, on tensors: its dropped rows reach no result and get no gradient."""

import pytest

pytest.importorskip("torch")

import torch

import coopkit
import coopkit.torch as ct
import rings
from coopkit import ScatterPlan
from coopkit._cuda import tuning
from coopkit._operands import hashed_keys

from .test_torch_reference import on_both_devices

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning", "ignore::FutureWarning")

NAN = float("nan")
KEYS, KEPT = [5.0, NAN, 2.0, 5.0, NAN, 2.0, 9.0], [0, 2, 3, 5, 6]
# Each takes rows of `x` and their plan.
TO_GROUPS = {
    **{
        name: lambda x, plan, name=name: ct.scatter(x, plan, 0, reduce=name)
        for name in ("sum", "mean", "mul", "min", "max")
    },
    "arg": lambda x, plan: ct.scatter_max(x, plan, 0)[0],
    "std": lambda x, plan: ct.scatter_std(x, plan, 0),
    "logsumexp": lambda x, plan: ct.scatter_logsumexp(x, plan, 0),
    "weights": lambda x, plan: ct.scatter(x, plan, 0, weights=x[:, 0]),
    "weighted mean": lambda x, plan: ct.scatter(x, plan, 0, reduce="mean", weights=x[:, 0]),
    "weighted max": lambda x, plan: ct.scatter(x, plan, 0, reduce="max", weights=x[:, 0]),
    "last axis": lambda x, plan: ct.scatter(x.T, plan).T,
    "plain": lambda x, plan: plan.reduce(x),
    "plain product": lambda x, plan: plan.reduce(x, rings.Product),
}
TO_ROWS = {
    "softmax": lambda x, plan: ct.scatter_softmax(x, plan, 0),
    "log_softmax": lambda x, plan: ct.scatter_log_softmax(x, plan, 0),
    "gather": lambda x, plan: ct.gather(ct.scatter(x, plan, 0), plan),
    "scan": lambda x, plan: plan.scan(x),
}


def with_derivatives(function, x, *arguments, order=1):
    x = x.clone().requires_grad_()
    found = [function(x, *arguments)]
    for _ in range(order):
        found += torch.autograd.grad(found[-1].square().sum(), x, create_graph=order > 1)
    return found


@on_both_devices
@pytest.mark.parametrize("name", [*TO_GROUPS, *TO_ROWS])
def test_dropped_rows(device, name):
    keys, function = torch.tensor(KEYS, device=device), (TO_GROUPS | TO_ROWS)[name]
    x = torch.rand(7, 2, dtype=torch.float64, generator=torch.Generator().manual_seed(0)).to(device) + 0.5
    for order in (1,) if name.startswith(("plain", "scan", "mul")) else (1, 2):
        found = with_derivatives(function, x, ScatterPlan.from_keys(keys), order=order)
        expected = with_derivatives(function, x[KEPT], ScatterPlan.from_keys(keys[KEPT]), order=order)
        for k, (one, other) in enumerate(zip(found, expected)):
            by_row = k > 0 or name in TO_ROWS
            torch.testing.assert_close(
                one, torch.zeros_like(x).index_copy(0, torch.tensor(KEPT, device=device), other) if by_row else other
            )
    coopkit.synchronize()  # a dropped row is no bad index


@on_both_devices
@pytest.mark.parametrize("name", [*TO_GROUPS, *TO_ROWS])
def test_a_nan_in_a_dropped_row_stays_there(device, name):
    keys = torch.tensor(KEYS, device=device)
    found = with_derivatives(
        (TO_GROUPS | TO_ROWS)[name], keys[:, None] + keys.new_ones(7, 2).cumsum(0), ScatterPlan.from_keys(keys)
    )
    assert not any(each.isnan().any() for each in found)


def test_a_dropped_row_is_no_source():
    plan = ScatterPlan.from_keys(torch.tensor(KEYS))
    with pytest.raises(ValueError, match="the plan passed as gather has dropped rows"):
        ct.scatter(torch.ones(3), torch.arange(7), gather=plan)


@on_both_devices
def test_the_parts_are_tensors_of_their_own(device):
    plan = ScatterPlan.from_keys((torch.tensor([3, 1, 3], device=device), torch.ones(3, device=device).bfloat16()))
    for part in (*plan.keys, plan.index, plan.order, plan.offsets):
        assert part.device.type == device
        part.zero_()
    assert (plan.keys[0].tolist(), plan.keys[1].dtype, plan.order.tolist()) == ([1, 3], torch.bfloat16, [1, 0, 2])


@on_both_devices
def test_under_compile_it_runs_between_graphs(device):
    def totals(keys, x):
        plan = ScatterPlan.from_keys(keys + 1)
        return plan.keys, plan.reduce(x) * 2, plan.scan(x)

    torch.compiler.reset()
    found = torch.compile(totals, backend="aot_eager")(
        torch.tensor([7, 3, 7], device=device), torch.ones(3, device=device)
    )
    assert [each.tolist() for each in found] == [[4, 8], [2, 4], [1, 1, 2]]


@on_both_devices
@pytest.mark.parametrize("missing", ["_order", "_index"])
def test_a_part_that_has_not_been_worked_out_yet(device, missing, monkeypatch):
    def loss(x, plan):
        return plan.reduce(x).square().sum() + plan.scan(x).square().sum() + ct.scatter_mean(x, plan).square().sum()

    monkeypatch.setattr(hashed_keys, "FEWEST_HASHED_ROWS", 4 if missing == "_order" else 999)
    monkeypatch.setattr(tuning, "DEALT_ROWS", 4)
    torch.compiler.reset()
    keys, x = torch.arange(99, device=device) % 8 * 1.0, torch.linspace(0, 1, 99, device=device)
    keys[keys == 7] = NAN
    kept = ~keys.isnan()
    expected = with_derivatives(lambda x, plan: loss(x[kept], plan), x, ScatterPlan(keys[kept].long(), 7))
    for function in (
        loss,
        torch.compile(loss, backend="aot_eager", fullgraph=True),
        lambda x, plan: torch.vmap(loss, (0, None))(x[None], plan)[0],
    ):
        plan = ScatterPlan.from_keys(keys)
        assert getattr(plan, missing) is None
        for _ in range(2):
            torch.testing.assert_close(with_derivatives(function, x, plan), expected)
        assert plan.order[:2].tolist() == [0, 8]
