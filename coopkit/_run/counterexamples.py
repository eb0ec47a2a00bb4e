"""Whether the two sides of a law differ, and the words for a case in which they do."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np

from .._cpu.ops.members import fields_of
from .._ring import BoundRing

# A term is a variable, an identity, or a member with its two operands.
Term = str | tuple[str, Any, Any]
Equation = tuple[Term, Term]


def float_fields(states: list[np.ndarray]) -> list[np.ndarray]:
    return [field for each in states for field in fields_of(each) if field.dtype.kind in "fc"]


def differ(left: np.ndarray, right: np.ndarray, on_the_way: list[np.ndarray], precision: float = 0.0) -> np.ndarray:
    """Floats may differ in the last half of their digits, counted from the largest number on the way."""
    sizes = (np.where(np.isfinite(field), np.abs(field), 0) for field in float_fields(on_the_way))
    epsilon = max([precision, *[np.finfo(field.dtype).eps for field in float_fields([left])]])
    tolerance = functools.reduce(np.maximum, sizes, np.zeros(len(left))) * epsilon**0.5 + epsilon
    found = np.zeros(len(left), bool)
    for a, b in zip(fields_of(left), fields_of(right)):
        is_float = a.dtype.kind in "fc"
        found |= (a != b) & ~((np.abs(a - b) <= tolerance) | (np.isnan(a) & np.isnan(b))) if is_float else a != b
    return found


def spell_value(fields: Iterable[Any], is_tuple: bool = False) -> str:
    texts = list(map(str, fields))
    return f"({', '.join(texts)})" if is_tuple or len(texts) > 1 else texts[0]


def counterexample_text(ring: BoundRing, equation: Equation, values: dict[Term, np.ndarray], case: int) -> str:
    """`values` has those of the leaves and of both sides. A right side that is part of the left shows as its value."""
    left, right = equation

    def number(term: Term) -> str:
        return spell_value(values[term][case], ring.definition.is_tuple)

    def spell(term: Term) -> str:
        return number(term) if isinstance(term, str) or term == right else spell_out(term)

    def spell_out(term: Any) -> str:
        return f"{term[0]}({spell(term[1])}, {spell(term[2])})"

    is_operand = isinstance(right, str) or right in left[1:]
    other = f"not {number(right)}" if is_operand else f"but {spell_out(right)} = {number(right)}"
    return f"{spell_out(left)} = {number(left)}, {other}"
