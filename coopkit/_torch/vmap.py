"""Operators under `vmap`.

A rule is `batch(call, size, axes, *arguments)`. `axes` has each argument's batch axis or None, and `size` is the
length of those axes. The rule makes one `call` of the operator for the whole batch, and gives the output, with the
batch first. Or it gives None, and the operator runs once for each sample.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .._arrays.torch_memory import has_address

Function = Callable[..., Any]


def _sample(value: Any, axis: Any, pick: Callable[[Tensor, int], Tensor]) -> Any:
    if isinstance(value, list | tuple):
        return [_sample(each, own, pick) for each, own in zip(value, axis or [None] * len(value))]
    return value if axis is None else pick(value, axis)


def _joined(outputs: list[Any], size: int) -> Any:
    if not isinstance(outputs[0], Tensor):
        return type(outputs[0])([_joined(list(each), size) for each in zip(*outputs)])
    with torch.autocast("cpu", enabled=False):  # which refuses the 16-bit float that is not being cast to
        return torch.stack(outputs) if size else outputs[0].new_zeros((0, *outputs[0].shape))


def _one_by_one(call: Function, fake: Function, size: int, axes: tuple[Any, ...], arguments: tuple[Any, ...]) -> Any:
    if size == 0:
        blank = _sample(arguments, axes, lambda each, axis: each.new_empty(each.shape[:axis] + each.shape[axis + 1 :]))
        return _joined([fake(*blank)], 0)
    samples = [_sample(arguments, axes, lambda each, axis, k=k: each.select(axis, k)) for k in range(size)]  # type: ignore[misc]
    return _joined([call(*each) for each in samples], size)


def _packed(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([each.reshape(-1).double() for each in tensors])


def _unpacked(packed: Tensor, like: Sequence[Tensor]) -> list[Tensor]:
    pieces = packed.split([each.numel() for each in like])
    return [piece.reshape(each.shape).to(each.dtype) for piece, each in zip(pieces, like)]


_for_a_sample: dict[int, Callable[[Tensor], Tensor]] = {}


@torch.library.impl("coopkit::for_each_sample", "CompositeImplicitAutograd")
def _for_each_sample(packed: Tensor, key: int) -> Tensor:
    return _for_a_sample[key](packed)


torch.library.define("coopkit::for_each_sample", "(Tensor packed, int key) -> Tensor")


def _under_old_vmap(registered: Any, fake: Function, tensors: list[Tensor], *others: Any) -> list[Tensor]:
    """`jacobian(vectorize=True)` and `is_grads_batched` use an older `vmap`, which loops over no operator on lists."""
    places = [k for k, each in enumerate(tensors) if not has_address(each)]
    batched = [tensors[k] for k in places]

    def call(packed: Tensor) -> Tensor:
        own = dict(zip(places, _unpacked(packed, batched)))
        return _packed(registered([own.get(k, each) for k, each in enumerate(tensors)], *others))

    blanks = fake([torch.empty(each.shape, dtype=each.dtype, device="meta") for each in tensors], *others)
    _for_a_sample[id(call)] = call
    try:
        return _unpacked(torch.ops.coopkit.for_each_sample(_packed(batched), id(call)), blanks)
    finally:
        del _for_a_sample[id(call)]


def register_batching(library: Any, registered: Any, fake: Function, batch: Function | None) -> None:
    def rule(info: Any, axes: tuple[Any, ...], *arguments: Any) -> tuple[Any, int]:
        folded = batch and batch(registered, info.batch_size, axes, *arguments)
        return _one_by_one(registered, fake, info.batch_size, axes, arguments) if folded is None else folded, 0

    torch.library.register_vmap(registered, rule, lib=library)
    if batch:
        library.impl(registered, functools.partial(_under_old_vmap, registered, fake), "Batched")
