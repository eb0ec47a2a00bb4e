"""Compares a ring's compiled members with the same members run as plain Python.

Numba chooses a type for each step, and no one type of operand makes Python choose the same. So a member is read in
several ways, and a case counts only if they all give one result, which the compiled member does not.
"""

from __future__ import annotations

import cmath
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .._compiler.functions import declared_signatures
from .._cpu.ops.members import attempt, fields_of
from .._ring.bound import BoundRing
from .._ring.layouts import Layout
from .._run.counterexamples import spell_value
from .interpreter import Interpreter
from .samples import Sample, identity
from .trials import choices, spell_call
from .values import Functions

_CASES = 256
_LARGE = 1 << 16
_TOLERANCE = 2**-6  # a member may compute in float32 whatever its dt, and `finish` may round to bfloat16
_NUDGE = 2**-20  # a few roundings of a float32, which may decide a comparison


def _widened(number: Any) -> Any:
    kind = number.dtype.kind
    if kind in "iu":
        return number if number.dtype == np.uint64 else np.int64(number)
    return bool(number) if kind == "b" else np.float64(number) if kind == "f" else np.complex128(number)


_READINGS: list[Callable[[Any], Any]] = [
    _widened,
    lambda number: number,
    lambda number: np.uint64(number) if number.dtype.kind == "u" else _widened(number),
    lambda number: _widened(number) * (1 + _NUDGE) if number.dtype.kind == "f" else _widened(number),
    lambda number: _widened(number) * (1 - _NUDGE) if number.dtype.kind == "f" else _widened(number),
]


def _agree(dtype: np.dtype, a: Any, b: Any, tolerance: float) -> bool:
    """Whether two numbers are the same once they are stored as `dtype`."""
    if not (cmath.isfinite(a) and cmath.isfinite(b)):
        return True  # Python has more range than a float32, and its `min` and `max` treat NaN in their own way
    if dtype.kind in "fc":
        return abs(complex(a) - complex(b)) <= tolerance
    return bool(a) == bool(b) if dtype.kind == "b" else (int(a.real) - int(b.real)) % 256**dtype.itemsize == 0


def _is_number(value: Any) -> bool:
    """Python's integers have no bounds, but compiled ones have."""
    return abs(value) < 2**64 if isinstance(value, int) else isinstance(value, float | complex | np.number | np.bool_)


def _is_plain(numbers: np.ndarray) -> np.ndarray:
    """NaN and -0.0 have rules of their own, and Python cannot round a float32 at the steps where Numba does."""
    if numbers.dtype.kind not in "fc":
        return np.ones(len(numbers), bool)
    parts = np.array([numbers.real, numbers.imag])
    is_short = np.isinf(parts) | ((np.abs(parts) <= 4) & (parts * 4 == np.round(parts * 4)))
    is_special = np.isnan(parts) | ((parts == 0) & np.signbit(parts))
    return np.all(~is_special & (is_short | (parts.dtype == np.float64)), axis=0)  # type: ignore[no-any-return]


def _are_plain(values: np.ndarray) -> np.ndarray:
    return np.all([_is_plain(field) for field in fields_of(values)], axis=0)  # type: ignore[no-any-return]


def _as_written(layout: Layout | None, is_tuple: bool, numbers: list[Any]) -> Any:
    if layout is None or len(numbers) != sum(layout.counts):
        return tuple(numbers) if is_tuple else numbers[0]
    groups = zip(layout.grouped(numbers), layout.shapes)
    return layout.packed([np.reshape(own, shape) if shape else own[0] for own, shape in groups])


def _other_result(ring: BoundRing, member: str, run: Interpreter, operands: list[Any], case: int, result: Any) -> Any:
    """What plain Python gives, if every reading gives it and it is not the compiled `result`."""
    numbers = [number for operand in operands for number in operand]
    sizes = [abs(complex(each)) for each in (*numbers, *result) if cmath.isfinite(each)]
    tolerance = max([1.0, *sizes]) * _TOLERANCE
    is_large = any(size > _LARGE for size in sizes[: sum(map(cmath.isfinite, numbers))])
    is_tuple = len(ring.inputs) > 1 if member == "lift" else ring.definition.is_tuple
    layout = ring.definition.item_layout if member == "lift" else ring.definition.layout
    position = [np.int64(case)] if member == "lift" and ring.definition.lift_takes_position else []

    def agree(left: Any, right: Any) -> bool:
        return all(_agree(each.dtype, a, b, tolerance) for each, a, b in zip(result, left, right))

    first = None
    for read in _READINGS:
        arguments = [_as_written(layout, is_tuple, list(map(read, each))) for each in operands]
        # Overflow and division by zero raise, and so leave the case out.
        with np.errstate(all="raise", under="ignore"):
            plain = run(arguments + position, is_large)
        parts = plain if isinstance(plain, tuple) else (plain,)
        fields = tuple(each for part in parts for each in (part.flat if isinstance(part, np.ndarray) else [part]))
        if len(fields) != len(result) or not all(map(_is_number, fields)):
            return None
        first = first or fields
        if agree(fields, result) or not agree(fields, first):
            return None
    return first


def _trusted(sample: Sample) -> np.ndarray:
    """With huge floats, rounding and overflow decide too much."""
    has_floats = any(field.dtype.kind in "fc" for field in fields_of(sample.ordinary))
    return sample.ordinary if has_floats else sample.whole


def differences(ring: BoundRing, functions: Functions, items: Sample, states: Sample) -> Iterator[str]:
    """An example for each member that differs. `functions` are what the members were compiled from."""
    known = np.concatenate([_trusted(states), identity(ring, "zero")])
    known = known[_are_plain(known)]
    pairs = list(known[choices(len(known), 2, _CASES)])
    cases = {"add": pairs, "lift": [_trusted(items)[:_CASES]], "finish": [known[-_CASES:]]}
    if not ring.has_lift:  # beside a `lift`, `mul` takes weights of a dtype that only a call knows
        cases["mul"] = pairs
    for member, function in functions.items():
        if member not in cases or declared_signatures(function):
            continue
        run, operands = Interpreter(getattr(function, "py_func", function)), cases[member]
        results, codes = attempt(ring, member, *operands)
        for case in map(int, np.flatnonzero((codes == 0) & _are_plain(operands[0]))):
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                plain = _other_result(ring, member, run, [each[case] for each in operands], case, results[case])
            if plain is not None:
                yield (
                    f"{member} is not compiled to what its Python means: {spell_call(ring, member, operands, case)} = "
                    f"{spell_value(results[case])}, but {spell_value(plain)} in plain Python"
                )
                break
