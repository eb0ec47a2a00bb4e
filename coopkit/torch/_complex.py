"""Complex numbers as a real and an imaginary field, since only those have gradients. Together they make torch's."""

from __future__ import annotations

from typing import Any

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
    return (
        torch.view_as_real(value.resolve_conj()).unbind(-1) if isinstance(value, Tensor) else (value.real, value.imag)
    )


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


class _Recurrence:
    zero = (1, 0, 0, 0)
    associative = True

    def __init__(self, dtype: torch.dtype) -> None:
        self.dt, self.compose = (dtype.to_real(),) * 4, RECURRENCES[0][dtype].add

    def add(self, f: Any, s: Any) -> Any:
        a, b = self.compose((complex(f[0], f[1]), complex(f[2], f[3])), (complex(s[0], s[1]), complex(s[2], s[3])))
        return a.real, a.imag, b.real, b.imag

    @staticmethod
    def add_vjp(f: Any, s: Any, g: Any) -> Any:
        of_slope, of_offset, slope = (g[0], g[1]), (g[2], g[3]), (s[0], s[1])
        of_second = _plus(_times_conjugate(of_slope, (f[0], f[1])), _times_conjugate(of_offset, (f[2], f[3])))
        return _times_conjugate(of_slope, slope) + _times_conjugate(of_offset, slope), of_second + of_offset

    @staticmethod
    def finish(total: Any) -> Any:
        return total[2], total[3]


class _RecurrenceWithResets(_Recurrence):
    @staticmethod
    def lift(item: Any) -> Any:
        nothing = type(item[0])(0)
        return nothing if item[4] else item[0], nothing if item[4] else item[1], item[2], item[3]


SUMS_IN_PARTS, PRODUCTS_IN_PARTS = by_dtype(_Sum, COMPLEXES), by_dtype(_Product, COMPLEXES)
RECURRENCES_IN_PARTS = by_dtype(_Recurrence, COMPLEXES), by_dtype(_RecurrenceWithResets, COMPLEXES)
