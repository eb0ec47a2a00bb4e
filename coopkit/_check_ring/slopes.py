"""Compares the slopes that a backward pass would use with finite differences of the compiled members.

A slope is judged only as closely as the member is a plane around the operands. So nothing is asked of it at a kink or
a jump, where no slope is right.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .._compiler.cache import remembered
from .._cpu.ops.members import attempt, fields_of, records
from .._dtypes import DType, int64
from .._gradients.symbolic import emit, number, pull_back, symbol, symbolic_ring
from .._ring import BoundRing, RingError, StagedRing
from .._stage import Int, State, as_value
from .samples import Sample
from .trials import choices, spell_call

_CASES = 1024
_DIRECTIONS = 16  # random ones. A tie of several operands may show only when they move together.
_COTANGENT = -0.5  # with 1, an override that forgets to multiply by `g` would pass
_NAMES = {"add": ("a", "b"), "mul": ("a", "b"), "lift": ("x",), "finish": ("total",)}


class _Jacobian(StagedRing):
    """Its `lift` takes the fields of all of a member's operands, and gives each distinct entry once."""

    def __init__(self, ring: BoundRing, member: str) -> None:
        dtypes = [each.computed for each in (ring.inputs if member == "lift" else ring.field_dtypes)]
        operands = [tuple(symbol((name, k), each) for k, each in enumerate(dtypes)) for name in _NAMES[member]]
        self._position, self._symbols = symbol("position", int64), list(itertools.chain(*operands))
        results = getattr(symbolic_ring(ring), member)(*operands, *[self._position] * (member == "lift"))
        rows = [pull_back([each], [number(_COTANGENT, each.dtype)], self._symbols) for each in results]
        self._entries = list(dict.fromkeys(itertools.chain(*rows)))
        self._places = [[self._entries.index(each) for each in row] for row in rows]
        self.key, self.runtime = f"Jacobian {member} {ring}", ring.runtime
        self.inputs = tuple(each.dtype for each in self._symbols)
        self.field_dtypes = tuple(each.dtype for each in self._entries)

    def lift(self, item: State, position: Int, weight: State | None = None) -> State:
        return emit(self._entries, {self._position: as_value(position, int64), **dict(zip(self._symbols, item))})

    def at(self, fields: list[np.ndarray]) -> np.ndarray:
        """By result, by field and by case."""
        entries = np.array(fields_of(attempt(self, "lift", records(fields))[0]), np.float64)  # type: ignore[arg-type]
        return entries[self._places] / _COTANGENT  # type: ignore[no-any-return]


_jacobian_of = remembered(_Jacobian)


def _epsilon(dtype: DType) -> float:
    return 2.0**-7 if dtype.name == "bfloat16" else float(np.finfo(dtype.numpy).eps)


class _Neighbourhood(NamedTuple):
    """A member around some cases. Only the float fields of its operands move."""

    ring: BoundRing
    member: str
    fields: list[np.ndarray]
    floats: list[int]

    def results(self, moves: np.ndarray) -> np.ndarray:
        """By result and by case, and NaN where the member fails."""
        fields = list(self.fields)
        for k, move in zip(self.floats, moves):
            fields[k] = (fields[k] + move).astype(fields[k].dtype)
        width = len(fields) // len(_NAMES[self.member])
        operands = [records(fields[k : k + width]) for k in range(0, len(fields), width)]
        results, codes = attempt(self.ring, self.member, *operands)
        return np.where(codes == 0, np.array(fields_of(results), np.float64), np.nan)

    def plane(self, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Central differences, and how far the member leaves their plane, as a slope in each field."""
        count, centre = len(self.floats), self.results(0 * steps)
        random = np.random.default_rng(0).choice([-1.0, 1.0], (_DIRECTIONS, count))
        directions = np.vstack([np.eye(count), np.ones((1, count)), random])
        ahead, behind = (
            np.array([self.results(sign * each[:, None] * steps) - centre for each in directions]) for sign in (1, -1)
        )
        rises = (ahead[:count] - behind[:count]) / 2
        expected = np.tensordot(directions, rises, 1)
        misfit = np.maximum(np.abs(ahead - expected), np.abs(behind + expected)).max(axis=0)
        return rises.swapaxes(0, 1) / steps, misfit[:, None] / steps


def _wrong_slope(ring: BoundRing, member: str, operands: list[np.ndarray]) -> str | None:
    fields = [field for operand in operands for field in fields_of(operand)]
    floats = [k for k, field in enumerate(fields) if field.dtype.kind == "f"]
    outputs = ring.outputs if member == "finish" else ring.field_dtypes
    if not (floats and len(fields[0]) and any(each.kind in "fc" for each in outputs)):
        return None
    derived = _jacobian_of(ring, member).at(fields)[:, floats]
    around = _Neighbourhood(ring, member, fields, floats)
    epsilons = [_epsilon(each) for each in outputs if each.kind == "f"]
    epsilon = max(*epsilons, *[float(np.finfo(fields[k].dtype).eps) for k in floats])
    sizes = np.array([np.maximum(1, np.abs(fields[k])) for k in floats], np.float64)
    # Powers of two, which most numbers can be moved by without rounding.
    steps = 2 ** np.round(np.log2(np.where(np.isfinite(sizes), sizes, 1) * (2**-12 if epsilon < 1e-10 else 2**-7)))
    (coarse, coarse_misfit), (measured, misfit) = around.plane(steps), around.plane(steps / 8)
    largest = np.maximum(np.abs(around.results(0 * steps)), np.where(np.isfinite(sizes), sizes, 1).max(axis=0))
    doubt = 4 * (np.abs(coarse - measured) + coarse_misfit + misfit) + 64 * epsilon * largest[:, None] / steps
    is_smooth = doubt < np.maximum(1, np.abs(measured)) / 2
    is_wrong = is_smooth & ~(np.abs(derived - measured) <= doubt + np.abs(measured) * 1e-3)
    is_wrong &= np.array([each.kind == "f" for each in outputs])[:, None, None] & np.isfinite(sizes)
    if not is_wrong.any():
        return None
    case, result, field = map(int, np.argwhere(is_wrong.transpose(2, 0, 1))[0])
    width = len(fields) // len(operands)
    which, place = divmod(floats[field], width)
    is_tuple = width > 1 or (ring.definition.is_tuple and member != "lift")
    return (
        f"{spell_call(ring, member, operands, case)}{f'[{result}]' * (len(outputs) > 1)} has the slope "
        f"{measured[result, field, case] + 0:.3g} in {_NAMES[member][which]}{f'[{place}]' * is_tuple}, "
        f"but its derivative gives {derived[result, field, case] + 0:.3g}"
    )


def wrong_slopes(ring: BoundRing, items: Sample, states: Sample) -> Iterator[str]:
    """An example for each member whose derivative is wrong, or the reason why it has none."""
    if any(dtype.kind == "c" for dtype in (*ring.inputs, *ring.field_dtypes, *ring.outputs)):
        yield "complex values have no gradient; use two real fields"
        return
    pairs = list(states.ordinary[choices(len(states.ordinary), 2, _CASES)])
    cases = {"add": pairs, "lift": [items.ordinary], "finish": [states.ordinary]}
    if not ring.has_lift:  # beside a `lift`, `mul` takes weights of a dtype that only a call knows
        cases["mul"] = pairs
    overrides = ring.definition.overrides.definition.functions if ring.definition.overrides else ()
    for member in [each for each in ring.definition.functions if each in cases]:
        try:
            example = _wrong_slope(ring, member, cases[member])
        except RingError as error:
            yield str(error).removeprefix(f"ring {ring.name}: ")
            continue
        if example and f"{member}_vjp" in overrides:
            yield f"{member}_vjp is not the derivative of {member}: {example}"
        elif example:
            yield f"{member} has the right value and the wrong slope, so it needs an override, {member}_vjp: {example}"
