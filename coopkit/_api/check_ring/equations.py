"""The laws that the operations rely on, tried on the ring as compiled."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..._cpu.ops.members import attempt, fields_of
from ..._ring.bound import BoundRing
from .samples import Sample, identity, long_runs
from .trials import choices, spell_call, spell_value, trial

# A term is a variable, an identity, or a member with its two operands.
Term = str | tuple[str, Any, Any]
Equation = tuple[Term, Term]


def _laws(ring: BoundRing, sample: Sample) -> Iterator[tuple[str, np.ndarray, list[Equation]]]:
    """Each law's name, the states that it must hold for, and its equations."""

    def has_identity(member: str, name: str) -> list[Equation]:
        return [((member, name, "a"), "a"), ((member, "a", name), "a")]

    def associates(member: str) -> list[Equation]:
        return [((member, (member, "a", "b"), "c"), (member, "a", (member, "b", "c")))]

    identities = [identity(ring, "zero")] + ([] if ring.has_lift else [identity(ring, "one")])
    ordinary = np.concatenate([sample.ordinary, *identities])
    whole = np.concatenate([ordinary, sample.extreme])
    yield "zero is not an identity of add", whole, has_identity("add", "zero")
    # Products overflow long before the ends of a dtype, and the `add` of a tuple is often made of them.
    yield "add is not associative", ordinary if len(ring.field_dtypes) > 1 else whole, associates("add")
    if ring.has_lift:
        yield "add is not associative", long_runs(ring, sample.ordinary), associates("add")
    if ring.definition.claims_commutative:
        yield "add is not commutative, as the ring claims", whole, [(("add", "a", "b"), ("add", "b", "a"))]
    # Beside a `lift`, `mul` acts on items and `add` on states, so no law ties them.
    if "mul" in ring.definition.functions and not ring.has_lift:
        if ring.definition.one is not None:
            yield "one is not an identity of mul", whole, has_identity("mul", "one")
        yield "mul is not associative", ordinary, associates("mul")
        left = ("mul", "a", ("add", "b", "c")), ("add", ("mul", "a", "b"), ("mul", "a", "c"))
        right = ("mul", ("add", "a", "b"), "c"), ("add", ("mul", "a", "c"), ("mul", "b", "c"))
        yield "mul is not distributive over add", ordinary, [left, right]
        yield (
            "zero is not an annihilator of mul",
            ordinary,
            [(("mul", "zero", "a"), "zero"), (("mul", "a", "zero"), "zero")],
        )


def _leaves(term: Term) -> set[str]:
    return {term} if isinstance(term, str) else _leaves(term[1]) | _leaves(term[2])


def _floats(states: list[np.ndarray]) -> list[np.ndarray]:
    return [field for each in states for field in fields_of(each) if field.dtype.kind in "fc"]


def differ(left: np.ndarray, right: np.ndarray, on_the_way: list[np.ndarray], precision: float = 0.0) -> np.ndarray:
    """Floats may differ in the last half of their digits, counted from the largest number on the way."""
    sizes = (np.where(np.isfinite(field), np.abs(field), 0) for field in _floats(on_the_way))
    epsilon = max([precision, *[np.finfo(field.dtype).eps for field in _floats([left])]])
    tolerance = functools.reduce(np.maximum, sizes, np.zeros(len(left))) * epsilon**0.5 + epsilon
    found = np.zeros(len(left), bool)
    for a, b in zip(fields_of(left), fields_of(right)):
        is_float = a.dtype.kind in "fc"
        found |= (a != b) & ~((np.abs(a - b) <= tolerance) | (np.isnan(a) & np.isnan(b))) if is_float else a != b
    return found


def _is_beyond_floats(operands: list[np.ndarray], steps: list[np.ndarray], zero: np.ndarray) -> Any:
    """Where huge numbers overflow, or an infinity other than `zero` leads to NaN, plus and times fail too."""
    is_huge = is_infinite = np.False_
    for operand in operands:
        for field in _floats([operand]):
            is_far = (operand != zero) & (np.abs(field) > np.finfo(field.dtype).max ** 0.1)
            is_huge, is_infinite = is_huge | (is_far & np.isfinite(field)), is_infinite | (is_far & np.isinf(field))
    results = _floats(steps)
    overflows, has_nan = (np.any([test(each) for each in results], axis=0) for test in (np.isinf, np.isnan))
    return (is_huge & overflows) | ((is_huge | is_infinite) & has_nan)


def _counterexample(ring: BoundRing, states: np.ndarray, equation: Equation) -> str | None:
    leaves = _leaves(equation[0]) | _leaves(equation[1])
    variables = sorted(leaves - {"zero", "one"})
    values: dict[Term, np.ndarray] = dict(zip(variables, states[choices(len(states), len(variables))]))
    values |= {name: identity(ring, name).repeat(len(values["a"])) for name in leaves - set(variables)}
    steps, is_in_domain = [], np.ones(len(values["a"]), bool)

    def evaluate(term: Term) -> np.ndarray:
        if not isinstance(term, str):
            values[term], is_real = trial(ring, term[0], evaluate(term[1]), evaluate(term[2]))
            is_in_domain[~is_real] = False
            steps.append(values[term])
        return values[term]

    left, right = map(evaluate, equation)
    operands = [values[name] for name in variables]
    is_broken = differ(left, right, operands + steps) & ~_is_beyond_floats(operands, steps, identity(ring, "zero"))
    is_broken &= is_in_domain
    return counterexample_text(ring, equation, values, int(is_broken.argmax())) if is_broken.any() else None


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


def _refusals_of_zero(ring: BoundRing, sample: Sample) -> Iterator[str]:
    """The operations pad with `zero`, so it belongs to every domain."""
    states = sample.whole[attempt(ring, "add", sample.whole, sample.whole)[1] == 0]
    states = np.concatenate([states, identity(ring, "zero")])
    zeros = identity(ring, "zero").repeat(len(states))
    for operands in ((zeros, states), (states, zeros)):
        codes = attempt(ring, "add", *operands)[1]
        for case in map(int, np.flatnonzero(codes)):
            cause = str(ring.error(int(codes[case]))).removeprefix(f"ring {ring.name}: ")
            yield f"add refuses zero: {cause}, in {spell_call(ring, 'add', operands, case)}"


def broken_laws(ring: BoundRing, sample: Sample) -> list[str]:
    """Each with a counterexample. A case in which a member raises is outside the ring's domain."""
    broken = list(itertools.islice(_refusals_of_zero(ring, sample), 1))
    for law, states, equations in _laws(ring, sample):
        examples = (_counterexample(ring, states, each) for each in equations)
        if (
            len(states)
            and not any(each.startswith(law) for each in broken)
            and (example := next(filter(None, examples), None))
        ):
            broken.append(f"{law}: {example}")
    return broken
