"""Many correct rings are meant for only some values of their dtype. This reads that from how their `add` behaves.

Each rule needs a sign that the limit is meant. A maximum whose `zero` is 0 shows none, and stays an error.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from .._cpu.ops.members import apply, fields_of, records
from .._ring.bound import BoundRing
from .samples import Sample, identity


def narrower(ring: BoundRing, sample: Sample) -> Iterator[tuple[str, Sample]]:
    """Domains that the ring may be meant for, each in words and as a sample."""
    finite = Sample(*(part[np.all([np.isfinite(field) for field in fields_of(part)], axis=0)] for part in sample))
    if len(finite.whole) < len(sample.whole):
        yield "finite values", finite
    if any(dtype.kind == "c" for dtype in ring.field_dtypes):
        return
    yield from _with_counts(ring, finite) if len(ring.field_dtypes) > 1 else _within_bounds(ring, finite)


def _with_counts(ring: BoundRing, sample: Sample) -> Iterator[tuple[str, Sample]]:
    """A field that `add` sums is a count or a weight, which other fields may divide by."""
    fields = fields_of(sample.ordinary)
    positive = records([np.abs(field) + (field == 0) for field in fields])
    doubled = fields_of(apply(ring, "add", positive, positive))
    counts = [k for k, field in enumerate(fields_of(positive)) if np.allclose(doubled[k], 2.0 * field)]
    if counts:
        states = records([fields_of(positive)[k] if k in counts else field for k, field in enumerate(fields)])
        yield f"states that are positive in field {' and '.join(map(str, counts))}", Sample(states, states[:0])


def _within_bounds(ring: BoundRing, sample: Sample) -> Iterator[tuple[str, Sample]]:
    """Saturating and modular sums, `gcd`, `hypot`, and semirings of probabilities."""

    def call(member: str, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return fields_of(apply(ring, member, *(records([each]) for each in np.broadcast_arrays(a, b))))[0]

    zero, one, values = (fields_of(each)[0] for each in (identity(ring, "zero"), identity(ring, "one"), sample.whole))
    has_mul = "mul" in ring.definition.functions and not ring.has_lift
    folded, doubled = call("add", zero, values), call("add", values, values)
    is_moved, is_kept = ~np.isclose(folded, values, rtol=1e-3, atol=0), doubled == values
    totals = np.append(folded, doubled)
    caps = totals[np.isfinite(totals) & (call("add", totals, totals) == totals)]
    saturates = not is_kept.all() and (caps > 0).any() and not (caps < -1).any() and zero[0] == 0
    if is_moved[(values == 0) | (values == 1)].any():
        return
    if (is_moved & is_kept).any():  # `add` has a use for a value that `zero` destroys
        if not (has_mul and zero[0] == 0):
            return
    elif not (is_moved.any() or saturates):
        return

    def bounded(part: np.ndarray) -> np.ndarray:
        numbers = fields_of(part)[0]
        numbers = call("add", zero, numbers[numbers >= 0])
        numbers = numbers[np.isfinite(numbers) & (numbers >= 0)]
        return records([numbers[(numbers <= 1) | (call("mul", one, numbers) == numbers)] if has_one else numbers])

    has_one = has_mul and len(one) > 0
    narrowed = Sample(*map(bounded, sample))
    yield f"values from 0 to {fields_of(narrowed.whole)[0].max(initial=0)!s}", narrowed
