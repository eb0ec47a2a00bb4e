"""The plain API as a part of torch's autograd. The rules themselves are tested without torch."""

import copy
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

pytest.importorskip("torch")

import numpy as np
import torch
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint

import coopkit
import rings
from coopkit._op import passes

from ..support.calls import AFFINE, Power, SoftMean
from ..support.processes import ROOT
from .plain import CALLS, Keys, Learnt, Positive, added, operands, recurrence, soft_mean
from .test_torch_integration import deterministic, on_cuda  # noqa: F401
from .test_torch_reference import gradients, integers, leaf, normal, on_both_devices, same, same_with_gradients

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning", "ignore::FutureWarning")


@on_both_devices
@pytest.mark.parametrize("name", CALLS)
def test_results_and_gradients_are_torchs(device, name):
    (ours, theirs), keys = CALLS[name], Keys(device)
    for seed in range(4):  # a call is replayed from its third time on
        x, w = operands(device, seed)
        same_with_gradients(ours(x, w, keys), theirs(x, w, keys), x, w)
        with torch.no_grad():
            assert not ours(x, w, keys).requires_grad


def test_no_import_is_needed():
    code = (
        "import sys, coopkit; assert 'torch' not in sys.modules; import torch; "
        "coopkit.reduce(torch.ones(2)); assert 'coopkit.torch' not in sys.modules; "
        "x = torch.ones(2, requires_grad=True); coopkit.reduce(x).backward(); assert x.grad.tolist() == [1, 1]"
    )
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT).returncode == 0


@on_both_devices
@pytest.mark.parametrize("kind", [Learnt, Positive])
def test_a_module_is_trained_although_x_needs_no_gradient(device, kind):
    ring, x = kind().to(device), normal(6, 2, device=device)
    for _ in range(4):
        with torch.no_grad():
            coopkit.reduce(x, ring, axis=0)
        same_with_gradients(coopkit.reduce(x, ring, axis=0), soft_mean(x, ring.beta), *ring.parameters())


def test_a_class_with_a_learnable_value():
    class Shared(SoftMean):
        __init__ = object.__init__
        beta = leaf(normal())

    x = normal(6, 2)
    same_with_gradients(coopkit.reduce(x, Shared, axis=0), soft_mean(x, Shared.beta), Shared.beta)


@on_both_devices
def test_the_values_of_a_sparse_tensor(device):
    (x, w), keys = operands(device), Keys(device)
    columns = torch.tensor([1, 5, 0, 0, 3, 4], device=device)
    matrix = torch.sparse_csr_tensor(keys.offsets, columns, w, (3, 6))
    dense = x.new_zeros(3, 6).index_put((keys.segment, columns), w)
    same_with_gradients(coopkit.spmv(matrix, x), dense @ x, x, w)


def test_integers_have_no_gradient_and_unused_results_no_cotangent(monkeypatch):
    x, w = operands("cpu")
    values, positions = coopkit.reduce(x, rings.ArgMax, axis=0)
    assert not positions.requires_grad
    same_with_gradients(values, x.max(0).values, x)
    seen = []
    real = passes.backward_pass
    monkeypatch.setattr(passes, "backward_pass", lambda *arguments: seen.append(arguments[-1]) or real(*arguments))
    gradients(coopkit.scan((w, w), AFFINE)[1], w)
    assert [each is None for each in seen[0]] == [True, False]


def saved_by(result, *inputs):
    """The tensors of more than one item that were saved, and are none of these."""
    addresses = {each.untyped_storage().data_ptr() for each in inputs if isinstance(each, torch.Tensor)}
    saved = [each for each in result.grad_fn.saved_tensors if each.untyped_storage().data_ptr() not in addresses]
    return [each for each in saved if each.untyped_storage().nbytes() > each.element_size()]


@pytest.mark.parametrize(
    "name", [name for name in CALLS if name not in ("zip", "read_out")]
)  # torch joins their results
def test_all_that_is_saved_beside_the_inputs_has_the_shape_of_the_result(name):
    (x, w), keys = operands("cpu"), Keys("cpu")
    result = CALLS[name][0](x, w, keys)
    saved = saved_by(result, x, w, *vars(keys).values(), *vars(keys.plan).values(), *vars(keys.sources).values())
    assert [each.shape for each in saved] == [result.shape] * len(saved)
    assert len(saved) <= 2 + (name == "chain")  # which also keeps the vector before each step


def test_an_input_that_no_gradient_reads_is_not_saved():
    x = leaf(normal(6, 2))
    doubled = 2 * x
    total = coopkit.reduce(doubled, axis=0)
    assert not saved_by(total)
    doubled.zero_()
    same(torch.autograd.grad(total.sum(), x)[0], torch.full_like(x, 2))


@pytest.mark.parametrize(
    ("name", "changed"),
    [("runtime", "x"), ("reduce", "w"), ("reduce", "mask"), ("runtime", "w"), ("scatter", "index"),
     ("plan", "gather"), ("spmv", "offsets"), ("scan", "result")],
)  # fmt: skip
def test_a_change_in_place_raises(name, changed):
    (x, w), keys = operands("cpu"), Keys("cpu")
    result = CALLS[name][0](x, w, keys)
    with torch.no_grad():
        tensor = {"x": x, "w": w, "result": result, **vars(keys)}[changed]
        tensor.copy_(tensor.flip(0))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()


@pytest.mark.parametrize("is_inference", [False, True])
@pytest.mark.parametrize(
    "copied", [lambda plan: plan, copy.copy, copy.deepcopy, lambda plan: pickle.loads(pickle.dumps(plan))]
)
def test_a_plan_keeps_the_groups_that_it_was_built_with(copied, is_inference):
    x = operands("cpu")[0]
    with torch.inference_mode(is_inference):
        keys = Keys("cpu")
        plan = copied(keys.plan)
        keys.index.zero_()
    same_with_gradients(plan.reduce(x), added(x, Keys("cpu").index), x)
    assert plan.index.tolist() == Keys("cpu").index.tolist()


def test_a_total_and_a_running_sum_may_be_changed_in_place():
    x, _ = operands("cpu")
    same_with_gradients(coopkit.scan(x, axis=0).relu_(), x.cumsum(0).relu(), x)
    same_with_gradients(coopkit.reduce(x, axis=0).relu_(), x.sum(0).relu(), x)


def test_operands_that_torch_cannot_watch_are_copied():
    (x, _), index, initial = operands("cpu"), np.array([2, 0, 2, 1, 0, 2]), [1.0, 2.0]
    ours = coopkit.scatter_add(x, index, 3).square().sum(0) + coopkit.reduce(x, rings.Product, axis=0, initial=initial)
    theirs = x.new_zeros(3, 2).index_add(0, torch.tensor(index), x).square().sum(0) + x.prod(0) * torch.tensor(initial)
    index[:], initial[0] = 0, 9.0
    same_with_gradients(ours, theirs, x)


@pytest.mark.parametrize("beta", [0.5, leaf(torch.tensor(0.5, dtype=torch.float64))])
def test_the_backward_pass_has_the_ring_as_it_was(beta):
    (x, _), soft, power = operands("cpu"), SoftMean(beta), Power()
    ours = coopkit.reduce(x, soft, axis=0) + coopkit.reduce(x, power, axis=0)
    soft.beta, power.power = beta * 3, 3
    ours = ours + coopkit.reduce(x, soft, axis=0) + coopkit.reduce(x, power, axis=0)
    soft.beta, power.power = None, 4
    theirs = soft_mean(x, beta) + soft_mean(x, beta * 3) + (x**2 + x**3).sum(0)
    same_with_gradients(ours, theirs, x, *[beta] * isinstance(beta, torch.Tensor))


def test_an_edit_that_a_copy_shares_raises(monkeypatch):
    x, _ = operands("cpu")
    total = coopkit.reduce(x, Power)
    monkeypatch.setattr(Power, "power", 3)
    with pytest.raises(coopkit.RingError, match="ring Power, or something that it reads, was edited"):
        total.backward(retain_graph=True)
    monkeypatch.undo()
    same(torch.autograd.grad(total, x)[0], 2 * x)


def test_an_edit_to_one_ring_leaves_its_equal_alone():
    x, first, second = operands("cpu")[0], Power(), Power()
    first.power, second.power = np.array(3), np.array(3)
    first.lift = lambda x, power=first.power: x ** power[()]
    second.lift = lambda x, power=second.power: x ** power[()]
    coopkit.reduce(x, first), coopkit.reduce(x, second)
    first.power[()] = 2
    same_with_gradients(coopkit.reduce(x, second), (x**3).sum(), x)


def test_threads_with_rings_that_differ_only_in_their_values():
    x = normal(6, 2)

    def train(start):
        for step in range(20):
            beta = leaf(torch.tensor(start + step / 20, dtype=torch.float64))
            same_with_gradients(coopkit.reduce(x, SoftMean(beta), axis=0), soft_mean(x, beta), beta)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(train, range(3)))


def test_checkpoints_and_keys_made_under_inference_mode():
    x, w = operands("cpu")
    with torch.inference_mode():
        keys = Keys("cpu")
    for ours, theirs in (CALLS["plan"], CALLS["segmented_scan"]):
        same_with_gradients(checkpoint(ours, x, w, keys, use_reentrant=False), theirs(x, w, Keys("cpu")), x, w)


class Table:
    dt, zero, runtime = np.float64, 0.0, ("costs",)

    def __init__(self, costs):
        self.costs = costs

    def lift(self, x, position):
        return x * self.costs[position]

    def add(self, a, b):
        return a + b


def test_a_table_needs_no_gradient():
    x, w = operands("cpu")
    same_with_gradients(coopkit.reduce(x, Table(w.detach()), axis=0), w.detach() @ x, x)
    with pytest.raises(NotImplementedError, match=r"costs of ring Table is a table .* field of x"):
        coopkit.reduce(x, Table(w), axis=0)


def test_what_is_not_offered_names_the_way_out():
    (x, w), keys = operands("cpu"), Keys("cpu")
    (first,) = torch.autograd.grad(coopkit.reduce(x, Power), x, create_graph=True)
    (second,) = torch.autograd.grad((first * first).sum(), x, create_graph=True)
    same(second, 8 * x)
    with pytest.raises(NotImplementedError, match="no higher ones"):
        (second.sum() + x.sum()).backward()
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="no forward-mode"):
        coopkit.scan(forward_ad.make_dual(w.detach(), w.detach()))
    with pytest.raises(NotImplementedError, match="complex numbers"):
        coopkit.scan(torch.complex(w, w))
    with pytest.raises(ValueError, match=r"x requires a gradient.* no out or accumulate"):
        coopkit.scatter_add(x, keys.index, 3, out=x.new_zeros(3, 2), accumulate=True)
    with pytest.raises(ValueError, match=r"x requires a gradient.*torch\.cuda\.stream"):
        coopkit.scan(w, stream=0)
    with pytest.raises(ValueError, match=r"alpha requires a gradient.*x must be a tensor"):
        coopkit.scale(np.ones(3), w[0])
    with pytest.raises(RuntimeError, match="requires grad"):
        coopkit.reduce(x, axis=0, initial=[w[0], w[1]])


@pytest.mark.parametrize(
    ("ring", "words"), [(SoftMean, "cannot be made without arguments"), (SoftMean(None), "beta must be a number")]
)
def test_a_bad_ring_is_explained_as_in_any_call(ring, words):
    with pytest.raises(coopkit.RingError, match=words):
        coopkit.reduce(operands("cpu")[0], ring)


@on_both_devices
def test_autocast_casts_nothing_down(device):
    a, b = leaf(normal(6, 2, device=device).float()), leaf(normal(6, 2, device=device, seed=1).bfloat16())
    with torch.autocast(device, torch.bfloat16):
        states, totals = coopkit.scan((a, b), AFFINE, axis=0)[1], coopkit.reduce(b, axis=0)
    assert (states.dtype, totals.dtype) == (torch.float32, torch.bfloat16)
    same_with_gradients(states, recurrence(a, b.float(), 0), a, b)
    same_with_gradients(totals, b.float().sum(0).bfloat16(), b)


@on_both_devices
@pytest.mark.parametrize("needs_gradient", [False, True])
def test_deterministic_mode_repeats_bit_for_bit(device, needs_gradient, deterministic):  # noqa: F811
    x, index = normal(50_000, 8, device=device).float(), integers(16, 50_000, device=device)
    expected = coopkit.scatter_add(x, index, 16, deterministic=True)
    for _ in range(5):
        assert torch.equal(coopkit.scatter_add(x.requires_grad_(needs_gradient), index, 16), expected)


@on_both_devices
@pytest.mark.parametrize("name", CALLS)
def test_deterministic_mode_allows_every_call(device, name, request):
    (ours, theirs), (x, w), keys = CALLS[name], operands(device), Keys(device)
    expected = gradients(theirs(x, w, keys), x, w)
    request.getfixturevalue("deterministic")  # which also fills new tensors with NaN
    for found, wanted in zip(gradients(ours(x, w, keys), x, w), expected):
        same(found, wanted)


@on_cuda
@pytest.mark.parametrize("name", CALLS)
def test_cuda_graphs_replay_both_passes_on_new_data(device, name):
    (ours, theirs), (x, w), keys = CALLS[name], (each.detach() for each in operands(device)), Keys(device)

    def step(call):
        inputs = leaf(x), leaf(w)
        result = call(*inputs, keys)
        return result.detach(), *torch.autograd.grad(result.square().sum(), inputs)

    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step(ours)  # compiles
    torch.cuda.synchronize()
    with torch.cuda.graph(graph, stream=stream):
        captured = step(ours)
    for seed in (10, 20):
        for tensor, fresh in zip((x, w), operands(device, seed)):
            tensor.copy_(fresh.detach())
        graph.replay()
        for replayed, expected in zip(captured, step(theirs), strict=True):
            same(replayed, expected)
