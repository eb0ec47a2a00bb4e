"""Rings as users write them, with no override. Their Python runs on the tape too."""

import math

import numpy as np

f32 = np.float32


class Ring:
    fields = 1

    def items(self, rng, shape):
        return tuple(rng.uniform(-1, 1, shape).astype(f32) for _ in range(self.fields))

    def states(self, rng, shape):
        count = len(self.dt) if isinstance(self.dt, tuple) else 1
        return tuple(rng.uniform(0.5, 1, shape).astype(f32) for _ in range(count))


class Sum(Ring):
    dt, zero = f32, 0

    def add(self, a, b):
        return a + b

    def mul(self, a, b):
        return a * b


class Largest(Ring):
    """Its items tie, and some are its `zero`."""

    dt, zero = f32, -math.inf

    def add(self, a, b):
        return max(a, b)

    def mul(self, a, b):
        return a + b

    def items(self, rng, shape):
        return (rng.choice(f32([-math.inf, -math.inf, -1, 0, 1]), shape),)


class Extremes(Ring):
    """The least of one field, the last largest of another, and the sum of a third."""

    dt, zero, fields = (f32, f32, f32), (math.inf, -math.inf, 0), 3

    def add(self, a, b):
        return min(a[0], b[0]), a[1] if a[1] > b[1] else b[1], a[2] + b[2]

    def items(self, rng, shape):
        return tuple(rng.integers(0, 3, shape).astype(f32) for _ in range(3))

    states = items


class Pair(Ring):
    dt, zero, fields = (f32, f32), (1, 0), 2

    def add(self, a, b):
        return a[0] * b[0], a[1] * b[0] + b[1]

    mul = add

    def items(self, rng, shape):
        """Slopes near 1 carry a cotangent across tiles, and a few of 0 stop it."""
        slopes = rng.choice(f32([0, 1, -1, 1.01, 0.99]), shape, p=[0.0002, 0.2, 0.1998, 0.3, 0.3])
        return slopes, rng.uniform(-1, 1, shape).astype(f32)


class Turns(Ring):
    """Products of 2 x 2 matrices."""

    dt, zero, fields = (f32,) * 4, (1, 0, 0, 1), 4

    def add(self, a, b):
        return (
            a[0] * b[0] + a[1] * b[2],
            a[0] * b[1] + a[1] * b[3],
            a[2] * b[0] + a[3] * b[2],
            a[2] * b[1] + a[3] * b[3],
        )

    def items(self, rng, shape):
        angle, side = rng.uniform(0, 7, shape), rng.choice([-1, 1], shape)
        return tuple(map(f32, (np.cos(angle), -np.sin(angle), side * np.sin(angle), side * np.cos(angle))))


class Paths(Ring):
    """Products of 2 x 2 max-plus matrices, full of ties. The gradient must follow one path that connects."""

    dt, zero, fields = (f32,) * 4, (0, -math.inf, -math.inf, 0), 4

    def add(self, a, b):
        return (
            max(a[0] + b[0], a[1] + b[2]),
            max(a[0] + b[1], a[1] + b[3]),
            max(a[2] + b[0], a[3] + b[2]),
            max(a[2] + b[1], a[3] + b[3]),
        )

    def items(self, rng, shape):
        return tuple(rng.integers(0, 2, shape).astype(f32) for _ in range(4))

    states = items


class SoftMean(Ring):
    """It learns values in `lift` and in `finish`, which is told the position."""

    dt, zero, runtime = (f32, f32), (0, 0), ("beta", "bias")

    def __init__(self):
        self.beta, self.bias = np.array(0.7, f32), np.array(0.2, f32)

    def lift(self, x, position):
        weight = np.exp(self.beta * x) * (1 + position % 3)
        return weight * x, weight

    def add(self, a, b):
        return a[0] + b[0], a[1] + b[1]

    def mul(self, a, b):
        return a * b

    def finish(self, total):
        return self.bias + (total[0] / total[1] if total[1] > 0 else 0)


class Decayed(Ring):
    """A count and a sum that fades with it. It learns a value in `add`, and `finish` hides the state."""

    dt, zero, runtime = (np.int32, f32), (0, 0), ("rate",)

    def __init__(self):
        self.rate = np.array(-0.01, f32)

    def lift(self, x):
        return 1, x * x

    def add(self, a, b):
        return a[0] + b[0], a[1] * np.exp(self.rate * b[0]) + b[1]

    def mul(self, a, b):
        return a * b

    def finish(self, total):
        return total[1] * total[1] / 64, total[0]

    def states(self, rng, shape):
        return 2, rng.uniform(0.5, 1, shape).astype(f32)


def _column(a, b, k):
    return a[0] * b[k] + a[1] * b[k + 3] + a[2] * b[k + 6]


class Tracks(Ring):
    """Products of 3 x 3 matrices, whose state is too large for its Jacobian to be carried."""

    dt, zero, fields = (f32,) * 9, (1, 0, 0, 0, 1, 0, 0, 0, 1), 9

    def add(self, a, b):
        def row(own):
            return _column(own, b, 0), _column(own, b, 1), _column(own, b, 2)

        return row(a[:3]) + row(a[3:6]) + row(a[6:])

    def items(self, rng, shape):
        return tuple((one + rng.normal(0, 0.05, shape)).astype(f32) for one in self.zero)


def _longest(a, b, k):
    return max(max(a[0] + b[k], a[1] + b[k + 3]), a[2] + b[k + 6])


class Routes(Ring):
    """The same with max and plus. Its items tie, so its Jacobian must be the loop's."""

    dt, zero, fields = (f32,) * 9, tuple(0 if one else -math.inf for one in Tracks.zero), 9

    def add(self, a, b):
        def row(own):
            return _longest(own, b, 0), _longest(own, b, 1), _longest(own, b, 2)

        return row(a[:3]) + row(a[3:6]) + row(a[6:])

    def items(self, rng, shape):
        return tuple(rng.integers(-1, 2, shape).astype(f32) for _ in self.zero)

    states = items
