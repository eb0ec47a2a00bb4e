"""Differentiable scans from torch and from JAX."""

import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from benches._benchmark import Skip
from benches._rings import Affine
from benches.peers.libraries import require
from benches.workloads.train.case import Case, Step, compiled

Add = Callable[[Any, Any], Any]
ACCELERATED_BLOCK = 2048


def segmented(add: Add, where: Callable[..., Any]) -> Add:
    """`add` for items with one more field, which is true at the head of a segment."""

    def within_segments(a: Any, b: Any) -> Any:
        return *(where(b[-1], own, total) for own, total in zip(b, add(a[:-1], b[:-1]))), a[-1] | b[-1]

    return within_segments


def by_doubling(add: Add, x: Sequence[Tensor], dim: int, longest: int) -> tuple[Tensor, ...]:
    """A scan from whole-array operations: each round doubles the run of items that a position has combined."""
    length, reach = x[0].shape[dim], 1
    while reach < longest:
        earlier = tuple(field.narrow(dim, 0, length - reach) for field in x)
        later = tuple(field.narrow(dim, reach, length - reach) for field in x)
        x = [torch.cat((field.narrow(dim, 0, reach), rest), dim) for field, rest in zip(x, add(earlier, later))]
        reach *= 2
    return tuple(x)


def compiled_recurrence(dim: int) -> Callable[[Tensor, Tensor], Tensor]:
    """torch's `associative_scan`, compiled for each pass. The backward pass is written out as a second scan."""
    associative_scan = require("torch._higher_order_ops.associative_scan").associative_scan

    def states(a: Tensor, b: Tensor, reverse: bool) -> Tensor:
        mode = "pointwise" if a.is_cuda else "generic"
        return associative_scan(Affine.add, (a.float(), b.float()), dim, reverse=reverse, combine_mode=mode)[1]

    def shifted(x: Tensor, by: int) -> Tensor:
        return torch.nn.functional.pad(x, (0, 0) * (x.dim() - 1 - dim) + (by, -by))

    @compiled
    def forward_pass(a: Tensor, b: Tensor) -> Tensor:
        return states(a, b, False).to(b.dtype)

    @compiled
    def backward_pass(a: Tensor, h: Tensor, g: Tensor) -> tuple[Tensor, Tensor]:
        pulled = states(shifted(a, -1), g, True)
        return (pulled * shifted(h, 1)).to(a.dtype), pulled.to(a.dtype)

    class Recurrence(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, a: Tensor, b: Tensor) -> Tensor:
            h = forward_pass(a.detach(), b.detach())
            ctx.save_for_backward(a, h)
            return h

        @staticmethod
        def backward(ctx: Any, g: Tensor) -> tuple[Tensor, Tensor]:
            return backward_pass(*(tensor.detach() for tensor in ctx.saved_tensors), g)

    return Recurrence.apply


def with_jax(case: Case, add: Add, axis: int, heads: Tensor | None = None, kept: slice = slice(None)) -> Step:
    """`jax.lax.associative_scan`. The results are the `kept` fields."""

    def forward(fields: Any, flags: Any) -> Any:
        jax, items = require("jax"), (*(field.astype(np.float32) for field in fields), *flags)
        totals = jax.lax.associative_scan(segmented(add, jax.numpy.where) if flags else add, items, axis=axis)
        return tuple(total.astype(fields[0].dtype) for total in totals[: len(fields)][kept])

    return under_jit(case, forward, () if heads is None else (heads,))


def under_jit(case: Case, forward: Callable[[Any, Any], Any], others: Sequence[Tensor] = ()) -> Step:
    """`forward(inputs, others)` and its `vjp` in one compiled function of JAX."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # or it takes three quarters of the card
    jax = require("jax")
    try:
        jax.devices(case.device.type)
    except RuntimeError:
        raise Skip("JAX was installed without CUDA") from None

    def to_jax(tensors: Sequence[Tensor]) -> Any:
        return tuple(jax.numpy.from_dlpack(tensor.contiguous()) for tensor in tensors)

    def to_torch(arrays: Any) -> list[Tensor]:
        return [torch.from_dlpack(array) for array in jax.block_until_ready(arrays)]

    def both_passes(x: Any, cotangents: Any, others: Any) -> Any:
        results, pull_back = jax.vjp(lambda *fields: tuple(forward(fields, others)), *x)
        return *results, *pull_back(cotangents)

    arguments = to_jax(case.inputs), to_jax(case.cotangents), to_jax(others)
    executable = jax.jit(both_passes).lower(*arguments).compile()
    sizes = executable.memory_analysis()
    latest: list[Any] = []

    def launch() -> Any:
        latest[:] = executable(*arguments)
        return tuple(latest)

    memory = sizes.output_size_in_bytes + sizes.temp_size_in_bytes if sizes else 0
    return Step(launch, to_torch, queues=False, wait=lambda: jax.block_until_ready(latest), memory=memory)
