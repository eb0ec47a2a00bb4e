"""Rings and calls for the tests of the plain API under torch, each beside the same thing in torch's own operations."""

import functools

import torch

import coopkit

from ..support import calls
from ..support.calls import SoftMean
from .test_torch_reference import leaf, normal


def soft_mean(x, beta):
    return (x * (beta * x).softmax(0)).sum(0)


class Learnt(torch.nn.Module, SoftMean):
    def __init__(self, beta=0.5):
        super().__init__()
        self.beta = torch.nn.Parameter(torch.tensor(beta, dtype=torch.float64))

    def forward(self, x):
        return coopkit.reduce(x, self, axis=0)


class Positive(torch.nn.Module, SoftMean):
    """Its value is worked out from a parameter."""

    def __init__(self):
        super().__init__()
        self.logarithm = torch.nn.Parameter(torch.tensor(-0.5, dtype=torch.float64))

    @property
    def beta(self):
        return self.logarithm.exp()


def recurrence(a, b, start):
    states = []
    for slope, offset in zip(a, b):
        states.append(start := slope * start + offset)
    return torch.stack(states)


def Keys(device):
    return calls.Keys(functools.partial(torch.tensor, device=device), torch.cat)


def operands(device, seed=0):
    return leaf(normal(6, 2, device=device, seed=seed)), leaf(normal(6, device=device, seed=seed + 1))


def added(rows, index):
    return rows.new_zeros((3, 2)).index_add(0, index, rows)


def forward_algorithm(vector, moves, emissions):
    """It skips the step that the keys' mask does."""
    vectors = []
    for step, emitted in enumerate(emissions):
        vectors.append(vector := vector if step == 1 else (vector[:, None] + moves).logsumexp(0) + emitted)
    return torch.stack(vectors)


_IN_TORCH = {
    "reduce": lambda x, w, k: (x * k.mask[:, None]).sum(0, keepdim=True) + w[:2],
    "runtime": lambda x, w, k: soft_mean(x, w[0]),
    "scan": lambda x, w, k: recurrence(w, x, x[0]),
    "scale": lambda x, w, k: x * w[0],
    "segmented_reduce": lambda x, w, k: added(x, k.segment) + w[:2],
    "segmented_scan": lambda x, w, k: torch.cat(
        [recurrence(*each, 0) for each in zip(w.split([2, 1, 3]), x.split([2, 1, 3]))]
    ),
    "scatter": lambda x, w, k: added(x * w[0] * k.mask[:, None], k.index),
    "plan": lambda x, w, k: added(x[k.gather] * w[:, None], k.index),
    "plan_of_gather": lambda x, w, k: added(x[k.gather] * w[:, None], k.index),
    "gather_by_field": lambda x, w, k: added(x[k.gather] * w[k.index, None] * x, k.index),
    "matmul": lambda x, w, k: (w[:, None] + x).logsumexp(0, keepdim=True),
    "chain": lambda x, w, k: forward_algorithm(w[:2], w[2:].reshape(2, 2), x),
    "read_out": lambda x, w, k: torch.cat([((h := recurrence(w, x, x[0])) * x).sum(1), h[-1]]),
    "plan_scan": lambda x, w, k: torch.cat([recurrence(w[rows], x[rows], 0) for rows in ([1, 4], [3], [0, 2, 5])])[
        [3, 0, 4, 2, 1, 5]
    ],
    "rolling": lambda x, w, k: torch.stack([recurrence(w[:n][-3:], x[:n][-3:], 0)[-1] for n in range(1, 7)]),
    "rolling_segments": lambda x, w, k: torch.stack(
        [soft_mean(x[rows], w[0]) for rows in ([0], [0, 1], [2], [3], [3, 4], [4, 5])]
    ),
    "rolling_by_time": lambda x, w, k: torch.stack(
        [recurrence(w[first : n + 1], x[first : n + 1], 0)[-1] for n, first in enumerate([0, 0, 0, 0, 1, 5])]
    ),
    "plan_rolling": lambda x, w, k: torch.stack(
        [recurrence(w[rows], x[rows], 0)[-1] for rows in ([0], [1], [0, 2], [3], [1, 4], [2, 5])]
    ),
    "zip": lambda x, w, k: soft_mean(x, w[0]) + x.square().sum(0) + soft_mean(x, w[1]),
    "spmv": lambda x, w, k: added(x[k.gather] * w[:, None], k.segment),
}
CALLS = {name: (call, _IN_TORCH[name]) for name, call in calls.CALLS.items()}
