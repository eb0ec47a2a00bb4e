"""Tensors that are not plain memory, each made from an ordinary 1-D one."""

import pytest
import torch
from torch.utils._pytree import tree_map_only


class Doubled(torch.Tensor):
    """It has real memory, but stands for twice what that holds."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, function, types, arguments=(), options=None):
        with torch._C._DisableTorchDispatch():
            arguments = tree_map_only(cls, lambda each: each.as_subclass(torch.Tensor) * 2, arguments)
        return function(*arguments, **(options or {}))


class Labelled(torch.Tensor):
    """An ordinary subclass, which is plain memory."""


def pyg_index(x):
    return pytest.importorskip("torch_geometric").Index(x)


def pyg_edge_row(x):
    return pytest.importorskip("torch_geometric").EdgeIndex(torch.stack([torch.zeros_like(x), x]))[1]


def lazy_zero(x):
    return torch._efficientzerotensor(x.shape, dtype=x.dtype, device=x.device)


def lazy_zero_at_an_offset(x):
    return lazy_zero(x.repeat(5))[4 * len(x) :]


def masked(x):
    return torch.masked.masked_tensor(x, x > 0)


def fake(x):
    return torch._subclasses.FakeTensorMode().from_tensor(x)


def functional(x):
    return torch._to_functional_tensor(x.repeat(5)[4 * len(x) :])


def nested(x):
    return torch.nested.nested_tensor([x, x])


def jagged(x):
    return torch.nested.nested_tensor([x, x], layout=torch.jagged)


def _with_storage_of(size, view):
    view.untyped_storage().resize_(size)
    return view


def freed(x):
    return _with_storage_of(0, x.clone())


def freed_at_an_offset(x):
    return _with_storage_of(0, x.repeat(5)[4 * len(x) :])


def one_byte_short(x):
    return _with_storage_of(5 * x.nbytes - 1, x.repeat(5)[4 * len(x) :])


def strided_and_short(x):
    return _with_storage_of(x.nbytes, x.repeat(2)[::2])


WITHOUT_STORAGE = [freed, freed_at_an_offset, one_byte_short, strided_and_short]

# With the error and the words that the plain API answers them with.
REFUSED = [
    (masked, TypeError, "MaskedTensor"),
    (fake, TypeError, "FakeTensor"),
    (functional, TypeError, "no memory"),
    (nested, TypeError, "nested"),
    (jagged, TypeError, "nested"),
    *[(make, ValueError, "freed or resized") for make in WITHOUT_STORAGE],
]

# With what they make of the numbers that they are given.
READABLE = [
    (pyg_index, 1),
    (pyg_edge_row, 1),
    (lazy_zero, 0),
    (lazy_zero_at_an_offset, 0),
    (torch._neg_view, -1),
    (lambda x: torch.Tensor._make_subclass(Doubled, x), 2),
    (lambda x: x.as_subclass(Labelled), 1),
    (lambda x: torch.nn.Parameter(x, requires_grad=False), 1),
]

# What tracers hand to a function, which `coopkit.torch` answers with more of the same.
TRACED = [fake, functional]
