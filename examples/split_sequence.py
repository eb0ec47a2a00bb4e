"""A recurrence over a sequence that is split across the ranks of `torch.distributed`, with its gradient.

Each rank totals its piece, the totals are exchanged, and each rank scans from the total of the pieces before its own.
Start it with `torchrun --standalone --nproc-per-node 2 examples/split_sequence.py`.
"""

from __future__ import annotations

import os
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

import coopkit
import rings


class AllGather(torch.autograd.Function):
    """Stacks a tensor of each rank. Its gradient is the sum of what all the ranks make of it."""

    @staticmethod
    def forward(ctx: Any, own: Tensor) -> Tensor:
        parts = [torch.empty_like(own) for _ in range(dist.get_world_size())]
        dist.all_gather(parts, own.contiguous())
        return torch.stack(parts)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        dist.all_reduce(gradient := gradient.clone(memory_format=torch.contiguous_format))
        return gradient[dist.get_rank()]


def split_scan(piece: tuple[Tensor, ...], ring: Any) -> tuple[Tensor, ...]:
    """This rank's part of a scan along axis 0. Every rank must call it, and run the backward pass too."""
    totals = AllGather.apply(torch.stack(coopkit.reduce(piece, ring, axis=0)))
    before = coopkit.reduce(totals[: dist.get_rank()].unbind(1), ring, axis=0)
    return coopkit.scan(piece, ring, axis=0, initial=before)


def largest_error(device: torch.device) -> float:
    """Of this rank's states and gradients, beside those of one scan of the whole sequence."""
    torch.manual_seed(0)
    whole = [(0.99 + torch.rand(1000, 4) / 100).to(device), torch.randn(1000, 4).to(device)]
    rows = torch.arange(1000).tensor_split(dist.get_world_size())[dist.get_rank()]
    piece = tuple(each[rows].requires_grad_() for each in whole)
    states = split_scan(piece, rings.Affine)[1]
    found = states, *torch.autograd.grad(states.square().sum(), piece)
    all_states = coopkit.scan(tuple(each.requires_grad_() for each in whole), rings.Affine, axis=0)[1]
    expected = all_states, *torch.autograd.grad(all_states.square().sum(), whole)
    return max(((own - right[rows]).abs().max() / right.abs().max()).item() for own, right in zip(found, expected))


if __name__ == "__main__":
    # NCCL takes one rank for each GPU.
    on_gpus = torch.cuda.device_count() >= int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    place = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0))) if on_gpus else torch.device("cpu")
    dist.init_process_group("nccl" if on_gpus else "gloo")
    print(f"rank {dist.get_rank()} differs from one scan by {largest_error(place):.0e}\n", end="")
    dist.destroy_process_group()
