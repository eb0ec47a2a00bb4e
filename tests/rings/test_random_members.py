"""Random nests of branches, loops and early exits, against the same Python run on dual numbers."""

import random

import numpy as np
import pytest

from ..support.expressions import on_both, ring_of, symbolic, symbols, values_and_slopes

TABLE = np.float64([0.5, -1.25, 2, 0.75, -0.5])


class Dual:
    """A number and its slopes in the two inputs."""

    __array_ufunc__ = None

    def __init__(self, value, slopes=(0, 0)):
        self.value, self.slopes = value, np.float64(slopes)

    def __add__(self, other):
        return Dual(self.value + dual(other).value, self.slopes + dual(other).slopes)

    def __mul__(self, other):
        other = dual(other)
        return Dual(self.value * other.value, self.slopes * other.value + other.slopes * self.value)

    __radd__, __rmul__ = __add__, __mul__

    def __lt__(self, other):
        return self.value < dual(other).value

    def __gt__(self, other):
        return self.value > dual(other).value


def dual(number):
    return number if isinstance(number, Dual) else Dual(number)


def source_of(seed):
    pick = random.Random(seed).choice

    def value(counters):
        x, y = pick("xyz"), pick("xyz")
        indexed = [f"{x} * TABLE[{k}]" for k in counters] + [f"(x, y, z)[{k}] + 0.125" for k in counters]
        return pick([f"{x} + {y} * -0.75", f"{x} * {y} * 0.5", f"max({x}, {y} * 0.9375) + -0.3", *indexed])

    def condition(counters):
        first, second = (f"{pick('xyz')} {pick('<>')} {pick(['0.1', '-0.4', '0.6'])}" for _ in range(2))
        return pick([first, f"{first} and {second}", f"{first} or {second}", *[f"{k} == 1" for k in counters]])

    def block(depth, counters, jumps=()):
        lines = []
        for _ in range(pick([2, 3])):
            kind = pick(["set", "exit", *["if", "if", "for", "while"] * (depth < 2)])
            if kind == "set":
                lines += [f"{pick('xyz')} = {value(counters)}"]
            elif kind == "exit":
                leave = pick([f"return {value(counters)}", *jumps])
                lines += [f"if {condition(counters)}:", f"    {leave}"]
            elif kind == "if":
                lines += [f"if {condition(counters)}:", *block(depth + 1, counters, jumps)]
                lines += ["else:", *block(depth + 1, counters, jumps)]
            else:
                k = f"k{depth}"
                start = [f"for {k} in range(3):"] if kind == "for" else [f"{k} = 2", f"while {k} > 0:", f"    {k} -= 1"]
                lines += [
                    *start,
                    *block(depth + 1, [*counters, k], ["break", "continue" if kind == "for" else "break"]),
                ]
        return [f"    {line}" for line in lines]

    body = ["def lift(item):", "    x, y = item", "    z = x * y", *block(0, []), *block(0, [])]
    return "\n".join([*body, "    return x + y * 2.0 + z * 3.0"])


@on_both
@pytest.mark.parametrize("seed", range(6))
def test_a_random_member(seed, on_gpu, rng):
    names = {"TABLE": TABLE}
    exec(source := source_of(seed), names)
    inputs, columns = symbols("x", np.float64, np.float64), rng.uniform(-1, 1, (2, 200))
    ring = symbolic(ring_of(np.float64, 0, np.add, lift=names["lift"]), np.float64, np.float64)
    values, slopes = values_and_slopes(ring.lift(inputs, 0), inputs, columns, on_gpu)
    expected = [names["lift"]((Dual(x, (1, 0)), Dual(y, (0, 1)))) for x, y in columns.T]
    np.testing.assert_allclose(values[0], [each.value for each in expected], 1e-9, 1e-12, err_msg=source)
    np.testing.assert_allclose(slopes[0].T, [each.slopes for each in expected], 1e-9, 1e-12, err_msg=source)
