"""Compares a result with the oracle's."""

import functools

import numpy as np

from benches._arrays import Arrays, fields
from benches._machine import Machine
from benches._threads import for_ranges


class WrongResult(Exception):
    """An implementation disagrees with the oracle."""


def check(machine: Machine, result: Arrays, expected: Arrays, exact: bool) -> None:
    """Raise `WrongResult` at the first item that differs. Unless `exact`, floats may differ by rounding."""
    if len(fields(result)) != len(fields(expected)):
        raise WrongResult(f"the result has {len(fields(result))} fields, not {len(fields(expected))}")
    for field, (array, right) in enumerate(zip(fields(result), fields(expected))):
        where = f"field {field}, item" if isinstance(expected, tuple) else "item"
        right = right.reshape(-1)
        scale = None if exact or right.dtype.kind not in "fc" else _typical_size(right)
        done = 0
        for piece in machine.read(array):
            if done + piece.size <= right.size:
                for_ranges(functools.partial(_compare, piece, right[done:], scale, where, done), piece.size)
            done += piece.size
        if done != right.size:
            raise WrongResult(f"the result has {done} items, not {right.size}")


def _typical_size(values: np.ndarray) -> float:
    """A sum that cancels to nearly zero still carries the rounding of sums as large as its neighbours."""
    sample = np.abs(values[:: max(1, values.size >> 16)])
    finite = sample[np.isfinite(sample)]
    return max(1.0, float(finite.mean())) if finite.size else 1.0


def _compare(
    found: np.ndarray, right: np.ndarray, scale: float | None, where: str, offset: int, start: int, stop: int
) -> None:
    found, right = found[start:stop], right[start:stop]
    if scale is None:
        same = found == right
    else:
        tolerance = 4 * float(np.finfo(found.dtype).eps) ** 0.5
        with np.errstate(all="ignore"):
            same = np.isclose(found, right.astype(found.dtype), tolerance, tolerance * scale, equal_nan=True)
    if not same.all():
        at = int(same.argmin())
        raise WrongResult(f"{where} {offset + start + at} is {found[at]}, but should be {right[at]}")
