"""Rings and calls for the tests of the plain API under torch, each beside the same thing in torch's own operations."""

import math

import numpy as np
import torch

import coopkit
import rings

from .test_torch_reference import leaf, normal


class Power:
    """The sum of `x ** power`, which is compiled in."""

    dt, zero, power = np.float64, 0.0, 2

    def lift(self, x):
        return x**self.power

    def add(self, a, b):
        return a + b


class SoftMean:
    dt, zero, runtime = (np.float64, np.float64), (0, 0), ("beta",)

    def __init__(self, beta):
        self.beta = beta

    def lift(self, x):
        weight = math.exp(self.beta * x)
        return weight * x, weight

    def add(self, a, b):
        return a[0] + b[0], a[1] + b[1]

    def finish(self, total):
        return total[0] / total[1]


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


class Keys:
    """For 6 rows and 3 groups."""

    def __init__(self, device):
        self.index = torch.tensor([2, 0, 2, 1, 0, 2], device=device)
        self.gather = torch.tensor([5, 1, 1, 0, 3, 4], device=device)
        self.offsets = torch.tensor([0, 2, 3, 6], device=device)
        self.segment = torch.tensor([0, 0, 1, 2, 2, 2], device=device)
        self.mask = torch.tensor([True, False, True, True, True, True], device=device)
        self.plan = coopkit.ScatterPlan(self.index, 3)
        self.sources = coopkit.ScatterPlan(self.gather, 6)


def operands(device, seed=0):
    return leaf(normal(6, 2, device=device, seed=seed)), leaf(normal(6, device=device, seed=seed + 1))


def added(rows, index):
    return rows.new_zeros((3, 2)).index_add(0, index, rows)


class Products:
    dt, zero = np.float64, 0

    def lift(item):
        return item[0] * item[1] * item[2]

    def add(a, b):
        return a + b


AFFINE = rings.Affine()


class ReadOut:
    dt, zero = (np.float64, np.float64), (1, 0)

    def add(p, q):
        return p[0] * q[0], q[0] * p[1] + q[1]

    def finish(total, item):
        return total[1] * item[1]


def read_out(x, w):
    y, final = coopkit.scan((w[:, None], x), ReadOut, axis=0, initial=(1.0, x[0]), sum_over=1, return_final=True)
    return y, final[1]


def forward_algorithm(vector, moves, emissions):
    """It skips the step that the keys' mask does."""
    vectors = []
    for step, emitted in enumerate(emissions):
        vectors.append(vector := vector if step == 1 else (vector[:, None] + moves).logsumexp(0) + emitted)
    return torch.stack(vectors)


# Functions of a (6, 2) tensor, 6 weights and the keys: ours, and then torch's.
CALLS = {
    "reduce": (
        lambda x, w, k: coopkit.reduce(x, axis=0, keepdims=True, initial=w[:2], where=k.mask[:, None]),
        lambda x, w, k: (x * k.mask[:, None]).sum(0, keepdim=True) + w[:2],
    ),
    "runtime": (
        lambda x, w, k: coopkit.reduce(x, SoftMean(w[0]), axis=0),
        lambda x, w, k: soft_mean(x, w[0]),
    ),
    "scan": (
        lambda x, w, k: coopkit.scan((w[:, None], x), AFFINE, axis=0, initial=(1.0, x[0]))[1],
        lambda x, w, k: recurrence(w, x, x[0]),
    ),
    "scale": (lambda x, w, k: coopkit.scale(x, w[0]), lambda x, w, k: x * w[0]),
    "segmented_reduce": (
        lambda x, w, k: coopkit.segmented_reduce(x, k.offsets, initial=w[:2]),
        lambda x, w, k: added(x, k.segment) + w[:2],
    ),
    "segmented_scan": (
        lambda x, w, k: coopkit.segmented_scan((w[:, None], x), k.offsets, AFFINE)[1],
        lambda x, w, k: torch.cat([recurrence(*each, 0) for each in zip(w.split([2, 1, 3]), x.split([2, 1, 3]))]),
    ),
    "scatter": (
        lambda x, w, k: coopkit.scatter_add(x * w[0], k.index, 3, where=k.mask),
        lambda x, w, k: added(x * w[0] * k.mask[:, None], k.index),
    ),
    "plan": (
        lambda x, w, k: k.plan.reduce(x, gather=k.gather, weights=w),
        lambda x, w, k: added(x[k.gather] * w[:, None], k.index),
    ),
    "plan_of_gather": (
        lambda x, w, k: k.plan.reduce(x, gather=k.sources, weights=w),
        lambda x, w, k: added(x[k.gather] * w[:, None], k.index),
    ),
    "gather_by_field": (
        lambda x, w, k: k.plan.reduce((x, w[:3, None], x), Products, gather=(k.sources, k.plan, None)),
        lambda x, w, k: added(x[k.gather] * w[k.index, None] * x, k.index),
    ),
    "matmul": (
        lambda x, w, k: coopkit.matmul(w.reshape(1, 6), x, rings.LogSumExp()),
        lambda x, w, k: (w[:, None] + x).logsumexp(0, keepdim=True),
    ),
    "chain": (
        lambda x, w, k: coopkit.chain(w[:2], w[2:].reshape(2, 2), rings.LogSumExp(), emissions=x, where=k.mask),
        lambda x, w, k: forward_algorithm(w[:2], w[2:].reshape(2, 2), x),
    ),
    "read_out": (
        lambda x, w, k: torch.cat(read_out(x, w)),
        lambda x, w, k: torch.cat([((h := recurrence(w, x, x[0])) * x).sum(1), h[-1]]),
    ),
    "plan_scan": (
        lambda x, w, k: k.plan.scan((w[:, None], x), AFFINE)[1],
        lambda x, w, k: torch.cat([recurrence(w[rows], x[rows], 0) for rows in ([1, 4], [3], [0, 2, 5])])[
            [3, 0, 4, 2, 1, 5]
        ],
    ),
    "rolling": (
        lambda x, w, k: coopkit.rolling((w[:, None], x), 3, AFFINE, axis=0)[1],
        lambda x, w, k: torch.stack([recurrence(w[:n][-3:], x[:n][-3:], 0)[-1] for n in range(1, 7)]),
    ),
    "rolling_segments": (
        lambda x, w, k: coopkit.rolling(x, 2, SoftMean(w[0]), offsets=k.offsets),
        lambda x, w, k: torch.stack([soft_mean(x[rows], w[0]) for rows in ([0], [0, 1], [2], [3], [3, 4], [4, 5])]),
    ),
    "zip": (
        lambda x, w, k: sum(coopkit.reduce(x, rings.Zip(SoftMean(w[0]), rings.Zip(Power, SoftMean(w[1]))), axis=0)),
        lambda x, w, k: soft_mean(x, w[0]) + x.square().sum(0) + soft_mean(x, w[1]),
    ),
    "spmv": (
        lambda x, w, k: coopkit.spmv((k.offsets, k.gather, w), x),
        lambda x, w, k: added(x[k.gather] * w[:, None], k.segment),
    ),
}
