"""The states that `check_ring` tries. They are record arrays with the simplest first, and the same on every run."""

from __future__ import annotations

import itertools
from typing import Any, NamedTuple

import numpy as np

from ..._cpu.ops.members import apply, fields_of, records
from ..._dtypes import DType, DTypes, bool_, fit
from ..._ring.bound import BoundRing

_ORDINARY, _EXTREME, _MOST_GIVEN = 48, 32, 1024


class Sample(NamedTuple):
    ordinary: np.ndarray  # any three of these combine without overflow
    extreme: np.ndarray

    @property
    def whole(self) -> np.ndarray:
        return np.concatenate([self.ordinary, self.extreme])


def identity(ring: BoundRing, name: str) -> np.ndarray:
    """`zero` or `one` as an array of one state, or of none if the ring lacks it."""
    value = getattr(ring.definition, name)
    return records([np.array([value[k]] if value else [], dtype.numpy) for k, dtype in enumerate(ring.dtypes)])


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


def _reachable(ring: BoundRing, items: Sample) -> Sample:
    """What `lift` makes of the items, and some totals of that. Other bit patterns need not be states at all."""
    if not ring.has_lift:
        return items
    single, extreme = np.split(apply(ring, "lift", items.whole), [len(items.ordinary)])
    pairs = apply(ring, "add", single[:-1], single[1:])
    return Sample(np.concatenate([single, pairs, apply(ring, "add", pairs[:-1], single[2:])]), extreme)


def generated(ring: BoundRing, dtypes: DTypes) -> Sample:
    """NaN is left out, also where `lift` makes it: few rings promise anything about it."""
    states = _reachable(ring, _items(dtypes, np.random.default_rng(0)))
    return Sample(*(part[np.all([field == field for field in fields_of(part)], axis=0)] for part in states))


def given(ring: BoundRing, dtypes: DTypes, columns: list[Any]) -> Sample:
    """The user's items, one column for each of `dtypes`. A long list is thinned evenly."""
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
    return _reachable(ring, Sample(items, items[:0]))
