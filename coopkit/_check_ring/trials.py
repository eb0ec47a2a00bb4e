"""Calls of a compiled member that may fail, and the words for a call."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from .._cpu.ops.members import attempt
from .._ring.bound import BoundRing
from .._ring.definition import RingError
from .._run.counterexamples import spell_value

_MOST_CASES = 1 << 15


class MemberError(RingError):
    """A member failed on operands that were taken to be in the ring's domain."""


def choices(count: int, variables: int, most: int = _MOST_CASES) -> np.ndarray:
    """A row of picks for each variable: every choice among the simplest states, and random ones among all."""
    simplest = min(count, int(most ** (1 / variables)))
    picks = np.indices((simplest,) * variables).reshape(variables, simplest**variables)
    if simplest < count:
        picks = np.hstack([picks, np.random.default_rng(0).integers(0, count, (variables, most))])
    return picks[:, np.argsort(picks.sum(axis=0), kind="stable")]


def spell_call(ring: BoundRing, member: str, operands: Iterable[np.ndarray], case: int) -> str:
    texts = [spell_value(each[case], ring.definition.is_tuple and member != "lift") for each in operands]
    position = [str(case)] if member == "lift" and ring.definition.lift_takes_position else []
    return f"{member}({', '.join(texts + position)})"


def trial(ring: BoundRing, member: str, *operands: np.ndarray, must_succeed: Any = False) -> tuple[np.ndarray, Any]:
    """The results, and which of them are real.

    A member that raises says that its operands are outside the ring's domain, which is a fault only where
    `must_succeed` is true. An index outside a table is never meant.
    """
    results, codes = attempt(ring, member, *operands)
    stray_indices = [code for code in np.unique(codes[codes != 0]) if isinstance(ring.error(int(code)), IndexError)]
    is_fault = np.isin(codes, stray_indices) | ((codes != 0) & must_succeed)
    if is_fault.any():
        case = int(is_fault.argmax())
        raise MemberError(f"{ring.error(int(codes[case]))}, in {spell_call(ring, member, operands, case)}")
    return results, codes == 0
