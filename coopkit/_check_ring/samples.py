"""The states that `check_ring` tries. They are record arrays with the simplest first, and the same on every run."""

from __future__ import annotations

import itertools
from typing import Any, NamedTuple

import numpy as np

from .._cpu.ops.members import fields_of, records
from .._dtypes import DType, DTypes, bool_, fit
from .._ring.bound import BoundRing
from .trials import choices, trial

_ORDINARY, _EXTREME, _MOST_GIVEN = 48, 32, 1024
_LONG_RUNS, _DOUBLINGS = 32, 5  # so many totals each of 1, 2, 4 and up to 32 items


class Sample(NamedTuple):
    ordinary: np.ndarray  # any three of these combine without overflow
    extreme: np.ndarray

    @property
    def whole(self) -> np.ndarray:
        return np.concatenate([self.ordinary, self.extreme])


def identity(ring: BoundRing, name: str) -> np.ndarray:
    """`zero` or `one` as an array of one state, or of none if the ring lacks it."""
    value = getattr(ring.definition, name)
    return records([np.array([value[k]] if value else [], each.numpy) for k, each in enumerate(ring.field_dtypes)])


def _ordinary_numbers(dtype: DType, random: np.random.Generator) -> np.ndarray:
    if dtype is bool_:
        return np.array([True, False])
    if dtype.is_integer:
        limit = min(100, int(np.iinfo(dtype.numpy).max ** (1 / 3)))
        low = -limit if dtype.kind == "i" else 0
        numbers = [each for each in (1, 2, 0, 3, -1, -2) if each >= low]
        return np.array([*numbers, *random.integers(low, limit + 1, _ORDINARY)], dtype.numpy)
    real, imaginary = random.normal(0, 3, (2, _ORDINARY)).round(2)
    rest = real + 1j * imaginary if dtype.kind == "c" else real
    return np.array([1, 2, 0, 3, -1, -2, 0.5, 0.25, 0.1, 0.9, -0.0, *rest], dtype.numpy)


def _extreme_numbers(dtype: DType, random: np.random.Generator) -> np.ndarray:
    if dtype is bool_:
        return np.array([True, False])
    if dtype.is_integer:
        low, high = np.iinfo(dtype.numpy).min, np.iinfo(dtype.numpy).max
        anywhere = random.integers(low, high, _EXTREME, dtype.numpy)
        shifts = random.integers(0, 8 * dtype.size, _EXTREME).astype(dtype.numpy)
        edges = np.array([high, low, high - 1, low + 1, high // 2 + 1], dtype.numpy)
        return np.concatenate([edges, anywhere >> shifts])
    largest = float(np.finfo(dtype.numpy).max)
    infinities = [np.inf, -np.inf] if dtype.kind == "f" else []
    spread = random.choice([-1, 1], _EXTREME) * largest ** random.uniform(0, 0.25, _EXTREME)
    return np.array([1000, -1000, largest, -largest, *infinities, *spread], dtype.numpy)


def _items(dtypes: DTypes, random: np.random.Generator) -> Sample:
    ordinary, extreme = (
        [numbers(dtype, random).astype(dtype.computed.numpy) for dtype in dtypes]
        for numbers in (_ordinary_numbers, _extreme_numbers)
    )
    if len(dtypes) == 1:
        return Sample(records(ordinary), records(extreme))
    simplest = zip(*itertools.islice(itertools.product(*(numbers[:2] for numbers in ordinary)), 4))
    return Sample(
        records([np.append(first, random.choice(numbers, _ORDINARY)) for first, numbers in zip(simplest, ordinary)]),
        records([random.choice(np.append(far, near[:4]), 4 * _EXTREME) for far, near in zip(extreme, ordinary)]),
    )


def _totals(ring: BoundRing, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    count = min(len(a), len(b))
    totals, is_real = trial(ring, "add", a[:count], b[:count])
    return totals[is_real]  # type: ignore[no-any-return]


def _with_totals(ring: BoundRing, single: np.ndarray) -> np.ndarray:
    """Beside a `lift`, only what it and `add` produce need be a state at all."""
    if not ring.has_lift:
        return single
    pairs = _totals(ring, single, single[1:])
    return np.concatenate([single, pairs, _totals(ring, pairs, single[2:])])


def long_runs(ring: BoundRing, states: np.ndarray) -> np.ndarray:
    """Totals of many of the states, since one may overflow only once it holds enough items."""
    runs = [states[:_LONG_RUNS]]
    for _ in range(_DOUBLINGS):
        runs.append(_totals(ring, runs[-1], np.roll(runs[-1], 1)))
    return np.concatenate(runs)


def _accepted(ring: BoundRing, states: np.ndarray) -> np.ndarray:
    """The states that `add` takes, less those with a NaN: few rings promise anything about it."""
    states = states[np.all([field == field for field in fields_of(states)], axis=0)]
    is_accepted = trial(ring, "add", identity(ring, "zero").repeat(len(states)), states)[1]
    return states[is_accepted | trial(ring, "add", states, states)[1]]  # type: ignore[no-any-return]


def generated(ring: BoundRing, dtypes: DTypes) -> tuple[Sample, Sample]:
    """Items, and the states that they lead to."""
    items = states = _items(dtypes, np.random.default_rng(0))
    if ring.has_lift:
        lifted, is_real = trial(ring, "lift", items.whole)
        is_ordinary = np.arange(len(lifted)) < len(items.ordinary)
        states = Sample(_with_totals(ring, lifted[is_real & is_ordinary]), lifted[is_real & ~is_ordinary])
    states = Sample(*(_accepted(ring, part) for part in states))
    if not len(states.whole):  # nothing would be checked, so if a member is to blame, say how it fails
        trial(ring, "lift" if ring.has_lift else "add", *[items.whole] * (1 if ring.has_lift else 2), must_succeed=True)
    return items, states


def given(ring: BoundRing, dtypes: DTypes, columns: list[Any]) -> tuple[Sample, Sample]:
    """The user's items, one column for each of `dtypes`, and their states. A long list is thinned evenly."""
    flat = [np.ravel(each if isinstance(each, np.ndarray) else np.array(each, object)) for each in columns]
    if len(flat) != len(dtypes):
        raise TypeError(f"values must be a tuple of {len(dtypes)} arrays, like the dt of ring {ring.name}")
    if not flat[0].size or any(each.size != flat[0].size for each in flat):
        raise ValueError(f"values needs at least one item, in arrays of one size, not {[each.size for each in flat]}")
    step = -(-flat[0].size // _MOST_GIVEN)
    try:
        items = records([np.array([fit(x, dtype) for x in each[::step]]) for each, dtype in zip(flat, dtypes)])
    except (TypeError, ValueError) as error:
        raise type(error)(f"values: {error}") from None
    single = trial(ring, "lift", items, must_succeed=True)[0] if ring.has_lift else items
    for member in ("add", "mul") if "mul" in ring.definition.functions and not ring.has_lift else ("add",):
        trial(ring, member, *single[choices(len(single), 2)], must_succeed=True)
    return Sample(items, items[:0]), Sample(_with_totals(ring, single), single[:0])
