"""`linear_recurrence` against a loop."""

import itertools
import math

import pytest

pytest.importorskip("torch")

import torch

from coopkit.torch import linear_recurrence

from .test_torch_reference import leaf, normal, on_both_devices, same, same_with_gradients


def looped(a, b, h0, dim):
    h, steps = 0 if h0 is None else h0, []
    for slope, offset in zip(*(each.unbind(dim) for each in torch.broadcast_tensors(a, b))):
        h = slope * h + offset
        steps.append(h)
    return torch.stack(steps, dim)


@on_both_devices
@pytest.mark.parametrize(
    ("a_shape", "b_shape", "h0_shape", "dim"),
    [
        ((7,), (7,), None, -1),
        ((1,), (1,), (), 0),
        ((2, 300, 3), (2, 300, 3), (2, 3), 1),
        ((4, 9), (4, 9), (4,), -1),
        ((3,), (2, 9, 3), (3,), -2),
        ((9, 2), (9, 1), None, 0),
        ((), (5,), (), 0),
    ],
)
def test_values_and_gradients(device, a_shape, b_shape, h0_shape, dim):
    a, b = leaf(normal(*a_shape, device=device).tanh()), leaf(normal(*b_shape, device=device, seed=1))
    h0 = None if h0_shape is None else leaf(normal(*h0_shape, device=device, seed=2))
    inputs = [each for each in (a, b, h0) if each is not None]
    same_with_gradients(linear_recurrence(a, b, h0, dim), looped(a, b, h0, dim), *inputs)


@on_both_devices
def test_complex_states(device):
    a, b = (leaf(normal(6, 2, device=device, dtype=torch.complex128, seed=seed)) for seed in (0, 1))
    h0 = leaf(normal(2, device=device))
    same_with_gradients(linear_recurrence(a, b, h0, 0), looped(a, b, h0, 0), a, b, h0)


@on_both_devices
def test_bfloat16_is_computed_in_float32(device):
    ones = torch.ones(1000, 2, dtype=torch.bfloat16, device=device)
    same(linear_recurrence(ones, ones, ones[0], 0)[:, 0], torch.arange(2, 1002).bfloat16(), atol=0, rtol=0)


@on_both_devices
def test_zero_slopes_reset_and_huge_ones_leave_zero_alone(device):
    a = leaf(torch.tensor([1e200, 1e200, 1e200, 0, 2], dtype=torch.float64, device=device))
    b = leaf(a.new_tensor([0, 0, 1, 3, 1]))
    same_with_gradients(linear_recurrence(a, b)[3:], looped(a, b, None, 0)[3:], a, b)


@on_both_devices
def test_a_reset_survives_slopes_that_overflow_after_it(device):
    a, b = torch.full((5000,), 1e200, dtype=torch.float64, device=device), normal(5000, device=device) * 0
    a[::100], b[99::100] = 0, 1
    same(linear_recurrence(a, b, a.new_tensor(3)), b)


@on_both_devices
def test_no_steps(device):
    a, h0 = leaf(normal(2, 0, device=device)), leaf(normal(2, device=device))
    result = linear_recurrence(a, a, h0)
    result.sum().backward()
    assert (result.shape, h0.grad.tolist()) == ((2, 0), [0, 0])


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((normal(3), normal(4)), ValueError, "do not broadcast"),
        (
            (normal(2, 3), normal(2, 3), normal(3)),
            ValueError,
            r"h0 has shape \(3,\), which does not broadcast to \(2,\)",
        ),
        ((normal(3), normal(3), None, 1), IndexError, "dim 1 is out of range"),
        (([0.5], normal(3)), TypeError, "a must be a torch tensor"),
        ((normal(3), normal(3).to("meta")), TypeError, "b is on meta"),
    ],
)
def test_bad_arguments_are_named(arguments, error, message):
    with pytest.raises(error, match=message):
        linear_recurrence(*arguments)


def by_sequences(a, b, h0, dim, reverse=False, offsets=None, reset=None):
    """All the states, and each sequence's last."""
    a, b, cuts = torch.broadcast_tensors(
        torch.as_tensor(a, dtype=b.dtype, device=b.device),
        b,
        reset if reset is not None else b.new_zeros((), dtype=torch.bool),
    )
    bounds = [0, b.shape[dim]] if offsets is None else offsets.tolist()
    shape = (*b.shape[:dim], len(bounds) - 1, *b.shape[dim + 1 :])
    starts = (
        b.new_zeros(shape)
        if h0 is None
        else (h0.expand(shape[:dim] + shape[dim + 1 :]).unsqueeze(dim) if offsets is None else h0.expand(shape))
    )
    steps, finals = {}, []
    for h, (first, stop) in zip(starts.unbind(dim), itertools.pairwise(bounds)):
        for t in range(first, stop)[:: -1 if reverse else 1]:
            steps[t] = h = torch.where(cuts.select(dim, t), 0, a.select(dim, t) * h) + b.select(dim, t)
        finals.append(h)
    return torch.stack([steps[t] for t in sorted(steps)], dim), finals[0] if offsets is None else torch.stack(
        finals, dim
    )


def operands_for(device, words, shape, dim):
    """The slope, the inputs and `h0`, and then the options."""
    options = {"reverse": "reverse" in words}
    state = shape[:dim] + shape[dim + 1 :]
    if "offsets" in words:
        options["offsets"] = torch.tensor([0, 0, 1, 4, 4, shape[dim], shape[dim]], device=device)
        state = (*shape[:dim], 6, *shape[dim + 1 :])
    if "reset" in words:
        options["reset"] = normal(*shape[: dim + 1], *[1] * (len(shape) - dim - 1), device=device, seed=3) > 0.5
    a = 0.75 if "number" in words else leaf(normal(*shape, device=device).tanh())
    h0 = leaf(normal(*state, device=device, seed=2)) if "h0" in words else None
    return (a, leaf(normal(*shape, device=device, seed=1)), h0), options


EVERY_OPTION = [
    ("reverse h0", (3, 9), 1),
    ("number h0", (9, 2), 0),
    ("offsets", (9,), 0),
    ("offsets h0 reverse", (9, 4), 0),
    ("offsets h0 reset", (2, 9, 3), 1),
    ("offsets number reset reverse", (2, 9), 1),
    ("reset h0", (2, 8), 1),
]


@on_both_devices
@pytest.mark.parametrize(("words", "shape", "dim"), EVERY_OPTION)
def test_every_option_with_two_derivatives(device, words, shape, dim):
    operands, options = operands_for(device, words, shape, dim)
    inputs = [each for each in operands if isinstance(each, torch.Tensor)]
    found = linear_recurrence(*operands, dim, return_final=True, **options)
    expected = by_sequences(*operands, dim, **options)
    assert found[1].shape == expected[1].shape
    found, expected = (torch.cat([part.flatten() for part in each]) for each in (found, expected))
    first = [torch.autograd.grad(each.sin().sum(), inputs, create_graph=True) for each in (found, expected)]
    second = [
        torch.autograd.grad(sum(part.square().sum() for part in each), inputs, retain_graph=True) for each in first
    ]
    for own, right in zip(first[0] + second[0], first[1] + second[1]):
        same(own, right)
    same_with_gradients(found, expected, *inputs)


@on_both_devices
def test_only_the_final_state_has_a_cotangent(device):
    operands, options = operands_for(device, "reverse h0", (3, 9), 1)
    found = linear_recurrence(*operands, return_final=True, **options)[1]
    same_with_gradients(found, by_sequences(*operands, 1, **options)[1], *operands)


@on_both_devices
@pytest.mark.parametrize("cut", ["offsets", "reset"])
@pytest.mark.parametrize("reverse", [False, True])
def test_no_nan_crosses_a_boundary_in_either_pass(device, cut, reverse):
    time = torch.arange(3000, device=device)
    is_poisoned, offsets = (time >= 1000) & (time < 2000), time.new_tensor([0, 1000, 2000, 3000])
    options = {"offsets": offsets} if cut == "offsets" else {"reset": time % 1000 == (999 if reverse else 0)}
    results = []
    for poison in (math.nan, 1.0):
        a, b, grad = (normal(3000, device=device, seed=k).masked_fill(is_poisoned, poison) / 2 for k in range(3))
        h = linear_recurrence(a := leaf(a), b := leaf(b), reverse=reverse, **options)
        results.append(torch.stack([h, *torch.autograd.grad(h, (a, b), grad)])[:, ~is_poisoned])
    assert results[0].isfinite().all()
    same(*results)


@on_both_devices
def test_the_final_state_and_a_number_slope_keep_their_precision(device):
    b = torch.ones(600, dtype=torch.bfloat16, device=device)
    h, final = linear_recurrence(0.999, b, return_final=True)
    assert (h.dtype, final.dtype) == (torch.bfloat16, torch.float32)
    assert final.item() == pytest.approx((1 - 0.999**600) / 0.001, rel=1e-4)


@on_both_devices
def test_sixteen_bit_gradients(device):
    a, b = (leaf(normal(4, 256, device=device, seed=k).tanh().bfloat16()) for k in range(2))
    found, expected = (
        torch.autograd.grad(each.sum(), (a, b))
        for each in (linear_recurrence(a, b), looped(a.double(), b.double(), None, 1))
    )
    for own, right in zip(found, expected):
        same(own, right, atol=3e-2, rtol=2e-2)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"offsets": torch.tensor([0, 2])}, ValueError, "end at the item count, 3"),
        ({"offsets": torch.tensor([[0, 3]])}, ValueError, "offsets must be a vector"),
        ({"offsets": torch.tensor([0.0, 3])}, TypeError, "offsets must hold integers"),
        ({"offsets": torch.tensor([0, 1, 3]), "h0": normal(3)}, ValueError, r"does not broadcast to \(2,\)"),
        ({"reset": normal(3)}, TypeError, "reset must hold bools"),
        ({"reset": normal(2) > 0}, ValueError, "reset has shape"),
    ],
)
def test_bad_options_are_named(options, error, message):
    with pytest.raises(error, match=message):
        linear_recurrence(0.5, normal(3), **options)


@on_both_devices
@pytest.mark.parametrize("return_final", [False, True])
def test_only_the_slopes_and_the_result_are_saved(device, return_final):
    a, b = leaf(normal(3, 9, device=device)), leaf(normal(3, 9, device=device, seed=1))
    inputs = b * 1
    result = linear_recurrence(a, inputs, return_final=return_final)
    inputs.detach().fill_(math.nan)
    same_with_gradients(result[0] if return_final else result, looped(a, b, None, 1), a, b)


def test_bad_offsets_are_named_by_a_backward_pass_that_builds_a_graph():
    a, b, offsets = leaf(normal(9)), leaf(normal(9, seed=1)), torch.tensor([0, 4, 9])
    result = linear_recurrence(a, b, dim=0, offsets=offsets)
    offsets.data[-1] = 6  # as a GPU's forward pass would have let through
    with pytest.raises(ValueError, match="offsets"):
        torch.autograd.grad(result.sum(), a, create_graph=True)
