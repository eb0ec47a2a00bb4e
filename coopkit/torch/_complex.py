"""Complex numbers as a real and an imaginary field, since only those have gradients. Together they make torch's."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._torch.registration import runs_eagerly
from ._rings import COMPLEXES, RECURRENCES, by_dtype


def needs_parts(*operands: Any) -> bool:
    """Whether they are complex and may need a gradient. A transform hides which tensors do."""
    tensors = [each for each in operands if isinstance(each, Tensor)]
    if not (tensors[0].is_complex() and torch.is_grad_enabled()):
        return False
    return any(each.requires_grad for each in tensors) or not runs_eagerly()


def parts_of(value: Tensor | complex) -> tuple[Any, ...]:
    return pairs_of(value).unbind(-1) if isinstance(value, Tensor) else (value.real, value.imag)


def pairs_of(value: Tensor) -> Any:
    return torch.view_as_real(value.resolve_conj())


def _times(a: Any, b: Any) -> Any:
    return a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]


def _times_conjugate(g: Any, b: Any) -> Any:
    return g[0] * b[0] + g[1] * b[1], g[1] * b[0] - g[0] * b[1]


def _plus(a: Any, b: Any) -> Any:
    return a[0] + b[0], a[1] + b[1]


class _Sum:
    zero: Any = (0, 0)
    associative = True
    add, mul = staticmethod(_plus), staticmethod(_times)

    def __init__(self, dtype: torch.dtype) -> None:
        self.dt = (dtype.to_real(),) * 2


class _Product(_Sum):
    zero = (1, 0)
    add = staticmethod(_times)


def _as_pair(number: Any) -> Any:
    return np.array((number.real, number.imag))


class _Recurrence:
    """The slope and the offset are each a pair of a real and an imaginary part."""

    zero = ((1, 0), 0)
    associative = True

    def __init__(self, dtype: torch.dtype) -> None:
        self.dt = (np.dtype((str(dtype.to_real()).removeprefix("torch."), 2)),) * 2
        self.compose = RECURRENCES[0][dtype].add

    def add(self, first: Any, second: Any) -> Any:
        (a, b), (c, d) = first, second
        slope, offset = self.compose(
            (complex(a[0], a[1]), complex(b[0], b[1])), (complex(c[0], c[1]), complex(d[0], d[1]))
        )
        return _as_pair(slope), _as_pair(offset)

    @staticmethod
    def add_vjp(first: Any, second: Any, g: Any) -> Any:
        of_slope = np.array(_plus(_times_conjugate(g[0], first[0]), _times_conjugate(g[1], first[1])))
        of_first = np.array(_times_conjugate(g[0], second[0])), np.array(_times_conjugate(g[1], second[0]))
        return of_first, (of_slope, g[1])

    @staticmethod
    def finish(total: Any) -> Any:
        return total[1]


class _RecurrenceWithResets(_Recurrence):
    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__(dtype)
        self.item = (*self.dt, np.bool_)

    @staticmethod
    def lift(item: Any) -> Any:
        slope, offset, reset = item
        return np.zeros_like(slope) if reset else slope, offset


SUMS_IN_PARTS, PRODUCTS_IN_PARTS = by_dtype(_Sum, COMPLEXES), by_dtype(_Product, COMPLEXES)
RECURRENCES_IN_PARTS = by_dtype(_Recurrence, COMPLEXES), by_dtype(_RecurrenceWithResets, COMPLEXES)
