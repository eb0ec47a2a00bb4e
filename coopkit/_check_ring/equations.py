"""The laws that the operations rely on, tried on the ring as compiled."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from .._cpu.ops.members import attempt
from .._ring.bound import BoundRing
from .._run.counterexamples import Equation, Term, counterexample_text, differ, float_fields
from .samples import Sample, identity, long_runs
from .trials import choices, spell_call, trial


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


def _is_beyond_floats(operands: list[np.ndarray], steps: list[np.ndarray], zero: np.ndarray) -> Any:
    """Where huge numbers overflow, or an infinity other than `zero` leads to NaN, plus and times fail too."""
    is_huge = is_infinite = np.False_
    for operand in operands:
        for field in float_fields([operand]):
            is_far = (operand != zero) & (np.abs(field) > np.finfo(field.dtype).max ** 0.1)
            is_huge, is_infinite = is_huge | (is_far & np.isfinite(field)), is_infinite | (is_far & np.isinf(field))
    results = float_fields(steps)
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
