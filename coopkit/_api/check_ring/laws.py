"""`check_ring`: the laws that the operations rely on, tried on the ring as compiled."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..._cpu.ops.members import apply, fields_of
from ..._dtypes import DTypes, as_dtype, float64, int64
from ..._ring.binding import bind_definition, describe, follows_data
from ..._ring.bound import BoundRing
from ..._ring.definition import Definition, RingError
from . import samples
from .domains import narrower
from .samples import Sample, identity

_MOST_CASES = 1 << 15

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
    yield "add is not associative", ordinary if len(ring.dtypes) > 1 else whole, associates("add")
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


def _choices(count: int, variables: int) -> np.ndarray:
    """A row of picks for each variable: every choice among the simplest states, and random ones among all."""
    simplest = min(count, int(_MOST_CASES ** (1 / variables)))
    picks = np.indices((simplest,) * variables).reshape(variables, -1)
    if simplest < count:
        picks = np.hstack([picks, np.random.default_rng(0).integers(0, count, (variables, _MOST_CASES))])
    return picks[:, np.argsort(picks.sum(axis=0), kind="stable")]


def _floats(states: list[np.ndarray]) -> list[np.ndarray]:
    return [field for each in states for field in fields_of(each) if field.dtype.kind in "fc"]


def _differ(left: np.ndarray, right: np.ndarray, operands: list[np.ndarray], steps: list[np.ndarray]) -> np.ndarray:
    """Floats may differ in the last half of their digits, counted from the largest number on the way."""
    sizes = (np.where(np.isfinite(field), np.abs(field), 0) for field in _floats(operands + steps))
    epsilon = max((np.finfo(field.dtype).eps for field in _floats([left])), default=0.0)
    tolerance = functools.reduce(np.maximum, sizes, np.zeros(len(left))) * epsilon**0.5 + epsilon
    differ = np.zeros(len(left), bool)
    for a, b in zip(fields_of(left), fields_of(right)):
        is_float = a.dtype.kind in "fc"
        differ |= (a != b) & ~((np.abs(a - b) <= tolerance) | (np.isnan(a) & np.isnan(b))) if is_float else a != b
    return differ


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
    values = dict(zip(variables, states[_choices(len(states), len(variables))]))
    values |= {name: identity(ring, name).repeat(len(values["a"])) for name in leaves - set(variables)}
    steps = []

    def evaluate(term: Term) -> np.ndarray:
        if isinstance(term, str):
            return values[term]
        steps.append(apply(ring, term[0], evaluate(term[1]), evaluate(term[2])))
        return steps[-1]

    left, right = map(evaluate, equation)
    operands = [values[name] for name in variables]
    is_broken = _differ(left, right, operands, steps) & ~_is_beyond_floats(operands, steps, identity(ring, "zero"))
    if not is_broken.any():
        return None
    case = is_broken.argmax()

    def number(state: np.ndarray) -> str:
        text = ", ".join(str(field[case]) for field in fields_of(state))
        return f"({text})" if ring.definition.is_tuple else text

    def spell(term: Term) -> str:
        return number(values[term]) if isinstance(term, str) else f"{term[0]}({spell(term[1])}, {spell(term[2])})"

    other = f"not {number(right)}" if isinstance(equation[1], str) else f"but {spell(equation[1])} = {number(right)}"
    return f"{spell(equation[0])} = {number(left)}, {other}"


def _broken_laws(ring: BoundRing, sample: Sample) -> list[str]:
    broken = []
    for law, states, equations in _laws(ring, sample):
        if example := next(filter(None, (_counterexample(ring, states, each) for each in equations)), None):
            broken.append(f"{law}: {example}")
    return broken


def _definition(ring: Any, data: DTypes) -> Definition:
    if data or not follows_data(ring):
        return describe(ring, data)
    try:
        return describe(ring, (float64,))
    except TypeError:  # a ring for integers only
        return describe(ring, (int64,))


def _item_dtypes(definition: Definition, data: DTypes) -> DTypes:
    if "lift" not in definition.functions:
        return definition.dtypes
    # What `lift` takes is written nowhere. Counts and positions are integers, so a float field is the best guess.
    return data or (next((each for each in definition.dtypes if each.kind in "fc"), definition.dtypes[0]),)


def check_ring(ring: Any, *, dtype: Any = None, values: Any = None) -> None:
    """Raises `RingError` with a counterexample for every law that `ring` breaks, on edge values and random ones.

    `dtype` is that of the data, for a ring that takes the data's or has a `lift`. `values` are the items to try
    instead, in the form of an `x`, for a ring that is meant for only some. Where a ring's `add` shows such a
    limit, as a saturating sum does, and the laws hold within it, that is a warning and not an error.
    """
    is_tuple = isinstance(values, tuple) and len(values) > 0 and np.ndim(values[0]) > 0
    columns = [] if values is None else list(values) if is_tuple else [values]
    specs = (
        [np.asarray(each).dtype for each in columns]
        if dtype is None
        else dtype
        if isinstance(dtype, tuple)
        else [dtype]
    )
    data = tuple(map(as_dtype, specs))
    # Plain numbers have no dtype that could override the ring's own.
    is_typed = dtype is not None or follows_data(ring) or all(hasattr(each, "dtype") for each in columns)
    definition = _definition(ring, data if is_typed else ())
    dtypes = _item_dtypes(definition, data * len(columns) if len(data) == 1 and columns else data)
    bound = bind_definition(definition, dtypes, on_gpu=False)
    if dtype is not None and not bound.has_lift:
        bound.require_castable(data * len(dtypes) if len(data) == 1 else data, "the data")

    with np.errstate(all="ignore"):
        try:
            sample = samples.given(bound, dtypes, columns) if columns else samples.generated(bound, dtypes)
        except RingError as error:
            raise RingError(f"{error}\nIf lift is meant for other items, pass dtype= or values=.") from None
        broken = _broken_laws(bound, sample)
        if not broken:
            return
        listed = "".join(f"\n- {law}" for law in broken)
        for domain, part in () if columns else narrower(bound, sample):
            if not _broken_laws(bound, part):
                warnings.warn(f"ring {bound.name} keeps its laws for {domain}, but not beyond:{listed}", stacklevel=2)
                return
    hint = "" if columns else "\nIf the ring is not meant for such values, pass some that it is meant for as values=."
    raise RingError(f"ring {bound.name} breaks {len(broken)} law{'s' * (len(broken) > 1)}:{listed}{hint}")
