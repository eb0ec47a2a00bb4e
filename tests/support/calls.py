"""Calls whose gradients are tested under each framework."""

import math

import numpy as np

import coopkit
import rings


class Keys:
    """For 6 rows and 3 groups."""

    def __init__(self, array, concatenate):
        self.index, self.gather = array([2, 0, 2, 1, 0, 2]), array([5, 1, 1, 0, 3, 4])
        self.offsets, self.segment = array([0, 2, 3, 6]), array([0, 0, 1, 2, 2, 2])
        self.mask = array([True, False, True, True, True, True])
        self.plan, self.sources = coopkit.ScatterPlan(self.index, 3), coopkit.ScatterPlan(self.gather, 6)
        self.times = array([0, 1, 1, 3, 4, 9])
        self.concatenate = concatenate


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


# Functions of a (6, 2) array, 6 weights and the keys.
CALLS = {
    "reduce": lambda x, w, k: coopkit.reduce(x, axis=0, keepdims=True, initial=w[:2], where=k.mask[:, None]),
    "runtime": lambda x, w, k: coopkit.reduce(x, SoftMean(w[0]), axis=0),
    "scan": lambda x, w, k: coopkit.scan((w[:, None], x), AFFINE, axis=0, initial=(1.0, x[0]))[1],
    "scale": lambda x, w, k: coopkit.scale(x, w[0]),
    "segmented_reduce": lambda x, w, k: coopkit.segmented_reduce(x, k.offsets, initial=w[:2]),
    "segmented_scan": lambda x, w, k: coopkit.segmented_scan((w[:, None], x), k.offsets, AFFINE)[1],
    "scatter": lambda x, w, k: coopkit.scatter_add(x * w[0], k.index, 3, where=k.mask),
    "plan": lambda x, w, k: k.plan.reduce(x, gather=k.gather, weights=w),
    "plan_of_gather": lambda x, w, k: k.plan.reduce(x, gather=k.sources, weights=w),
    "gather_by_field": lambda x, w, k: k.plan.reduce((x, w[:3, None], x), Products, gather=(k.sources, k.plan, None)),
    "matmul": lambda x, w, k: coopkit.matmul(w.reshape(1, 6), x, rings.LogSumExp()),
    "chain": lambda x, w, k: coopkit.chain(w[:2], w[2:].reshape(2, 2), rings.LogSumExp(), emissions=x, where=k.mask),
    "read_out": lambda x, w, k: k.concatenate(read_out(x, w)),
    "plan_scan": lambda x, w, k: k.plan.scan((w[:, None], x), AFFINE)[1],
    "rolling": lambda x, w, k: coopkit.rolling((w[:, None], x), 3, AFFINE, axis=0)[1],
    "rolling_segments": lambda x, w, k: coopkit.rolling(x, 2, SoftMean(w[0]), offsets=k.offsets),
    "rolling_by_time": lambda x, w, k: coopkit.rolling((w[:, None], x), 4, AFFINE, by=k.times, axis=0)[1],
    "plan_rolling": lambda x, w, k: k.plan.rolling((w[:, None], x), 9, AFFINE, by=k.times)[1],
    "zip": lambda x, w, k: sum(coopkit.reduce(x, rings.Zip(SoftMean(w[0]), rings.Zip(Power, SoftMean(w[1]))), axis=0)),
    "spmv": lambda x, w, k: coopkit.spmv((k.offsets, k.gather, w), x),
}

# With the number of fields of an item.
RINGS = {
    **{
        name: (getattr(rings, name)(), 1)
        for name in set(rings.__all__) - {"BitsetRing", "Boolean", "XorAnd", "Count", "Matrix", "TopK", "Zip"}
    },
    "Zip": (rings.Zip(rings.Max(), rings.LogSumExp()), 1),
    "Affine": (rings.Affine(), 2),
    "Matrix": (rings.Matrix(rings.PlusTimes(), 2), 4),
    "Matrix of MaxPlus": (rings.Matrix(rings.MaxPlus(), 2), 4),
}

# Functions of the items, 6 weights, the ring and the keys.
OPERATIONS = {
    "reduce": lambda x, w, ring, k: coopkit.reduce(x, ring, axis=0),
    "scan": lambda x, w, ring, k: coopkit.scan(x, ring, axis=0),
    "segmented_reduce": lambda x, w, ring, k: coopkit.segmented_reduce(x, k.offsets, ring),
    "segmented_scan": lambda x, w, ring, k: coopkit.segmented_scan(x, k.offsets, ring),
    "scatter_reduce": lambda x, w, ring, k: coopkit.scatter_reduce(x, k.index, 3, ring),
    "plan": lambda x, w, ring, k: k.plan.reduce(x, ring, gather=k.gather, weights=w),
    "spmv": lambda x, w, ring, k: coopkit.spmv((k.offsets, k.gather, w), x, ring, pattern=w is None),
    "scale": lambda x, w, ring, k: coopkit.scale(x, w[0], ring),
}


def _has_mul(name):
    return name != "Zip" and hasattr(RINGS[name][0].for_dtype(float), "mul")


def takes_weights(name, operation):
    return _has_mul(name) and operation in ("plan", "spmv", "scale")


# Each case compiles for two seconds, so a ring that is much like another takes only these.
_FEWER = {
    "ArgMin": ["scatter_reduce"],
    "Matrix of MaxPlus": ["reduce", "segmented_scan"],
    "Max": ["segmented_reduce"],
    "MaxMin": ["plan", "scale"],
    "Min": ["scan"],
    "MinPlus": ["spmv", "scale"],
    "Zip": ["scan", "scatter_reduce"],
}
RINGS_IN_OPERATIONS = [
    (name, each) for name in sorted(RINGS) for each in _FEWER.get(name, OPERATIONS) if each != "scale" or _has_mul(name)
]
