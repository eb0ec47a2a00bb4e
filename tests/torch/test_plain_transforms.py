"""The plain API under the transforms of `torch.func`."""

import pytest

pytest.importorskip("torch")

import torch
from torch.func import functional_call, functionalize, grad, hessian, jacrev, vmap

import coopkit
import rings
from coopkit._torch import operators

from ..support.calls import AFFINE, Power
from .plain import CALLS, Keys, Learnt, operands, soft_mean
from .test_torch_reference import leaf, normal, on_both_devices, same
from .test_torch_transforms import all_same

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning", "ignore::FutureWarning")

TRANSFORMS = {
    "grad": lambda f, x, w: grad(lambda x, w: f(x, w).sin().sum(), (0, 1))(x[0], w[0]),
    "jacrev": lambda f, x, w: jacrev(f, (0, 1))(x[0], w[0]),
    "vmap": lambda f, x, w: vmap(f)(x, w),
    "vmap of x": lambda f, x, w: vmap(f, (1, None))(x.transpose(0, 1), w[0]),
    "vmap of w": lambda f, x, w: vmap(f, (None, 0))(x[0], w),
    "vmap twice": lambda f, x, w: vmap(vmap(f, (0, None)), (None, 0))(x, w),
    "for each sample": lambda f, x, w: vmap(grad(lambda x, w: f(x, w).sin().sum(), (0, 1)), (0, None))(x, w[0]),
    "of a batch": lambda f, x, w: grad(lambda x, w: vmap(f, (0, None))(x, w).sin().sum(), (0, 1))(x, w[0]),
    "functionalize": lambda f, x, w: functionalize(f)(x[0], w[0]),
}


@on_both_devices
@pytest.mark.parametrize("name", CALLS)
def test_each_transform_gives_what_it_does_of_torchs_operations(device, name):
    keys, x, w = Keys(device), normal(3, 6, 2, device=device), normal(3, 6, device=device, seed=1)
    for transform in TRANSFORMS.values():
        all_same(*[transform(lambda x, w, call=call: call(x, w, keys), x, w) for call in CALLS[name]])


@pytest.fixture
def calls(monkeypatch):
    """The passes that reach the kernels."""
    seen = []
    for name in ("forward_pass", "backward_pass"):
        real = getattr(operators, name)
        monkeypatch.setattr(operators, name, lambda *each, real=real, name=name: seen.append(name) or real(*each))
    return seen


@pytest.mark.parametrize("name", CALLS)
def test_a_batch_is_one_call_in_each_pass(name, calls):
    keys, x, w = Keys("cpu"), normal(3, 6, 2), normal(3, 6)
    vmap(grad(lambda x: CALLS[name][0](x, w[0], keys).sum()))(x)
    vmap(grad(lambda x, w: CALLS[name][0](x, w, keys).sum(), (0, 1)))(x, w)
    first = 3 if name == "rolling_segments" else 1  # which runs for each sample
    second = 3 if name in ("runtime", "scale", "zip") else first  # a call has only one of those numbers
    assert calls == [each for count in (first, second) for each in ["forward_pass"] * count + ["backward_pass"] * count]


@pytest.mark.parametrize(
    "call",
    [
        lambda x, w: coopkit.reduce(x, initial=w[0]),
        lambda x, w: coopkit.reduce(x[0, 0]),
        lambda x, w: coopkit.reduce(x, rings.ArgMax)[1],
        lambda x, w: coopkit.reduce(x, axis=-1, keepdims=True, initial=w[:, None], where=x[0] > 0),
        lambda x, w: coopkit.reduce(x, axis=(0,), initial=[1.0, 2.0]),
        lambda x, w: coopkit.scan(w, reverse=True, exclusive=True),
        lambda x, w: coopkit.scan((0.5, x), AFFINE, axis=-1, initial=(1.0, w))[1],
        lambda x, w: coopkit.scatter_reduce((w[:2], x), torch.arange(6) % 3, 3, AFFINE)[1],
        lambda x, w: coopkit.scatter_add(x, (w > 0).long(), 2, where=w > -1),
        lambda x, w: coopkit.ScatterPlan((w > 0).long(), 2).reduce(x),
        lambda x, w: Keys("cpu").plan.reduce(x[:, :, None].expand(6, 2, 3), weights=x),
    ],
)
@pytest.mark.parametrize("samples", [0, 2])
def test_a_batch_gives_what_a_loop_does(call, samples):
    x, w = normal(2, 6, 2), normal(2, 6, seed=1)
    same(vmap(call)(x[:samples], w[:samples]), torch.stack([*map(call, x, w)])[:samples])


def test_a_bad_call_stays_bad_in_a_batch():
    x = normal(2, 6)
    with pytest.raises(ValueError, match="where has shape"):
        vmap(lambda row: coopkit.reduce(row, where=x > 0))(x)
    with pytest.raises(ValueError, match="needs an axis"):
        vmap(coopkit.scan)(x[None])


def test_the_parameters_of_a_module_for_each_sample():
    module, x = Learnt(), normal(3, 6)
    beta = module.beta.detach() * 2
    ours = vmap(grad(lambda beta, x: functional_call(module, {"beta": beta}, x)), (None, 0))(beta, x)
    same(ours, vmap(grad(soft_mean, 1), (0, None))(x, beta))


def test_a_batch_of_cotangents_for_an_ordinary_graph():
    (x, w), keys, batch = operands("cpu"), Keys("cpu"), normal(3, 6, 2)
    results = [call(x, w, keys) for call in CALLS["scan"]]
    all_same(*[vmap(lambda each, y=y: torch.autograd.grad(y, (x, w), each, retain_graph=True))(batch) for y in results])


WITH_RUNTIME = ("runtime", "rolling_segments", "zip")


@pytest.mark.parametrize("name", [name for name in CALLS if name not in WITH_RUNTIME])
def test_second_derivatives_are_torchs(name):
    (x, w), keys, found = operands("cpu"), Keys("cpu"), []
    for call in CALLS[name]:
        first = torch.autograd.grad(call(x, w, keys).sin().sum(), (x, w), create_graph=True, materialize_grads=True)
        found.append(torch.autograd.grad(sum(each.square().sum() for each in first), (x, w), materialize_grads=True))
    all_same(*found)


@pytest.mark.parametrize("name", WITH_RUNTIME)
def test_the_gradient_of_a_runtime_value_has_no_derivative(name):
    x, w = operands("cpu")
    (first,) = torch.autograd.grad(CALLS[name][0](x, w, Keys("cpu")).sum(), w, create_graph=True)
    with pytest.raises(NotImplementedError, match="runtime value cannot be differentiated again"):
        first.sum().backward()


def test_a_call_inside_vmap_on_tensors_from_outside():
    x, batch = leaf(normal(3)), normal(4)
    same(
        torch.autograd.grad(vmap(lambda each: each * coopkit.reduce(x, Power))(batch).sum(), x)[0], 2 * x * batch.sum()
    )


def test_vectorised_jacobians_and_hessians():
    (x, w), keys, functional = operands("cpu"), Keys("cpu"), torch.autograd.functional
    calls = [lambda x, w, call=call: call(x, w, keys) for call in CALLS["scan"]]
    all_same(*[functional.jacobian(call, (x, w), vectorize=True) for call in calls])
    all_same(*[functional.hessian(lambda w, f=f: f(x, w).square().sum(), w, vectorize=True) for f in calls])


def test_a_hessian_needs_reverse_mode_twice():
    x = normal(3)
    same(jacrev(grad(lambda x: coopkit.reduce(x, Power)))(x), 2 * torch.eye(3, dtype=x.dtype))
    with pytest.raises(NotImplementedError, match="no forward-mode"):
        hessian(lambda x: coopkit.reduce(x, Power))(x)
