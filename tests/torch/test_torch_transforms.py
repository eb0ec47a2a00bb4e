"""`coopkit.torch` under the transforms of `torch.func`."""

import pytest

pytest.importorskip("torch")

import torch
from torch.func import functionalize, grad, hessian, jacrev, jvp, vmap

import coopkit.torch as ct

from .test_torch_integration import CALLS, Keys, compiled, operands  # noqa: F401
from .test_torch_reference import integers, normal, on_both_devices, reference, same

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning", "ignore::FutureWarning")


def all_same(actual, expected):
    for ours, theirs in zip(actual, expected, strict=True):
        same(ours, theirs)


@on_both_devices
@pytest.mark.parametrize("name", CALLS)
def test_grad_jacrev_and_gradients_for_each_sample(device, name):
    keys, samples = Keys(device), [operands(device, seed) for seed in (0, 5, 9)]

    def call(x, w):
        return CALLS[name](x, w, keys)

    def loss(x, w):
        return call(x, w).sin().sum()

    expected = [torch.autograd.grad(loss(*each), each) for each in samples]
    all_same(grad(loss, (0, 1))(*samples[0]), expected[0])
    all_same(jacrev(call, (0, 1))(*samples[0]), torch.autograd.functional.jacobian(call, samples[0]))
    batch = [torch.stack(each) for each in zip(*samples)]
    all_same(vmap(call)(*batch), [call(*each) for each in samples])
    all_same(vmap(grad(loss, (0, 1)))(*batch), map(torch.stack, zip(*expected)))
    all_same(grad(lambda x, w: vmap(loss)(x, w).sum(), (0, 1))(*batch), map(torch.stack, zip(*expected)))


def total(x, index):
    return ct.scatter(x, index, 0, dim_size=4)


def test_second_derivatives_and_forward_mode():
    x, index = normal(6), integers(4, 6)
    ours, theirs = (lambda x: total(x, index).pow(3).sum()), (lambda x: reference(x, index, 0, 4, "sum").pow(3).sum())
    same(jacrev(grad(ours))(x), torch.autograd.functional.hessian(theirs, x))
    for forward_mode in (lambda: jvp(ours, (x,), (x,)), lambda: hessian(ours)(x)):
        with pytest.raises(NotImplementedError, match="forward-mode"):
            forward_mode()


def test_an_outer_gradient_passes_an_inner_one_that_has_no_part_in_the_call():
    x, index = normal(6), integers(4, 6)
    same(grad(lambda x: grad(lambda y: y * total(x, index).sum())(x[0]))(x), torch.ones_like(x))


@pytest.mark.parametrize("samples", [0, 3])
def test_a_batch_of_indices(samples):
    x, indices = normal(6, 2), integers(4, samples, 6)
    results = vmap(lambda index: total(x, index))(indices)
    assert results.shape == (samples, 4, 2)
    all_same(results, [total(x, index) for index in indices])


def test_functionalize_and_a_compiled_transform(compiled):  # noqa: F811
    x, index = normal(3, 6), integers(4, 6)
    same(functionalize(total)(x[0], index), total(x[0], index))
    each = vmap(grad(lambda x: total(x, index).square().sum()))
    same(compiled(each)(x), each(x))
