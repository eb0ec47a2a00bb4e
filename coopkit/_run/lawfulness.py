"""Tries the laws of `add` on a few of a call's own items, so that no ring that breaks them gives a result.

Only sums that the call itself might form are asked about, and only plain faults count: rounding is none, nor is a
tie, an overflow or a member that raises. `check_ring` is the thorough test.
"""

from __future__ import annotations

import ctypes
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from .._arrays import HOST
from .._cpu.ops.members import fields_of, records
from .._cuda.runtime.visit import is_captured, read_when_ready
from .._dtypes import int32
from .._operands.backend import Backend
from .._operands.lookups import probe
from .._operands.sampling import CASES, ITEMS, result_dtypes, sample
from .._operands.source import Items
from .._operands.views import Through, View, Views
from .._ring import BoundRing, RingError, bind
from .._ring.forms import Raw
from .counterexamples import Term, counterexample_text, differ
from .operation import Description
from .planning import Described

_LEAVES = ("a", "b", "c", "zero")
_PRECISION = float(np.finfo(np.float32).eps)  # a member may compute in float32, whatever its dt
# Rounding can tip a comparison or be magnified, so floats must break a law in at least one of so many cases.
_CASES_PER_FLOAT_FAULT = 4
_ADVICE = (
    "add combines two totals, so work on single items belongs in lift, and a starting value in initial. "
    "If the ring holds only roughly, as a sketch does, give it associative = True."
)


class _Law(NamedTuple):
    fault: str
    left: Term
    right: Term


def _laws(claims_commutative: bool, multiplies: bool) -> list[_Law]:
    """`zero` meets a total and not an item, since `add` may change the form of items, as `hypot` drops signs."""
    pair: Term = ("add", "a", "b")
    # A product may pass a finite `zero` that stands for infinity, which then acts as a bound.
    total = ("add", "zero", pair) if multiplies else pair
    laws = [
        _Law("zero is not an identity of add", ("add", "zero", total), total),
        _Law("zero is not an identity of add", ("add", total, "zero"), total),
        _Law("add is not associative", ("add", pair, "c"), ("add", "a", ("add", "b", "c"))),
    ]
    return laws + [_Law("add is not commutative, as the ring claims", pair, ("add", "b", "a"))] * claims_commutative


def _steps(term: Term) -> Iterator[Term]:
    """Each term on the way to this one, which comes last."""
    if not isinstance(term, str):
        yield from _steps(term[1])
        yield from _steps(term[2])
    yield term


def try_laws(ring: Any, binding: Any, described: Described, stream: int | None) -> bool:
    """Raises `RingError`, or accepts the ring if the call has enough items to tell. False if they cannot be read."""
    call, forward = described.call, described.description.forward
    assert forward is not None
    applied, lines = forward.ring, forward.lines
    if not (count := math.prod(lines.items)):
        return True
    if call.first.device != HOST and is_captured(call.first, stream):
        return False
    described.start_compiling(stream)
    tried = bind(Raw(ring.ring, ring.keeps_lift, keeps_finish=True), *binding) if isinstance(ring, Raw) else applied
    if tried.finish_takes_item:
        tried = bind(Raw(ring.ring if isinstance(ring, Raw) else ring, keeps_lift=True), *binding)
    laws = _laws(any(each.definition.claims_commutative for each in tried.leaves), bool(forward.weights))
    terms = list(dict.fromkeys([*_LEAVES, *[step for law in laws for side in law[1:] for step in _steps(side)]]))
    sums = [(terms.index(term[1]), terms.index(term[2])) for term in terms[len(_LEAVES) :]]
    dtypes, cells = tried.dtypes + result_dtypes(tried), len(terms) * CASES
    starts = np.cumsum([0, *[cells * dtype.size for dtype in dtypes]]).tolist()

    def plan(backend: Backend, out: Views, is_callers: bool) -> None:
        arrays = [View.dense(out[0].data.buffer, dtype, (cells,), start) for dtype, start in zip(dtypes, starts)]
        checks = forward.checks + ([Through(lines.keys, lines.shape[0])] if lines.keys and not lines.order else [])
        item = forward.items
        conditions = [*[probe(each, lines.items) for each in checks], *([item["mask"]] if forward.mask else [])]
        x, positions = [item[f"x{k}"] for k in range(len(forward.x))], item.get("position", lines.places)
        items = Items(tried, x, window=lines.offsets, order=lines.order, weights=forward.weights, positions=positions)
        sample(backend, items, conditions, lines.along, sums, arrays)

    # All the fields lie in one array, so that one read fetches them.
    trial = described._replace(description=Description([((starts[-1] // int32.size,), int32)], plan), out=())
    (table,) = trial.run(stream, False, None)[1]
    found = ctypes.string_at(table.address, starts[-1]) if table.device == HOST else read_when_ready(table, stream)
    columns = [np.frombuffer(found, dtype.numpy, cells, start) for dtype, start in zip(dtypes, starts)]
    by_slot = [each.reshape(len(terms), CASES) for each in columns]
    states, results = by_slot[: len(tried.dtypes)], by_slot[len(tried.dtypes) :]
    has_failed = results[-1] != 0 if tried.can_fail else np.zeros((len(terms), CASES), bool)
    for part in tried.leaves:
        width, outputs = len(part.precise_dtypes), len(part.outputs)
        if not part.is_lawful:
            _judge(part, laws, terms, states[:width], results[:outputs], has_failed)
        states, results = states[width:], results[outputs:]
    if count >= ITEMS:
        applied.accept_laws()
    return True


def _judge(
    ring: BoundRing,
    laws: list[_Law],
    terms: list[Term],
    state_fields: list[np.ndarray],
    result_fields: list[np.ndarray],
    has_failed: np.ndarray,
) -> None:
    """Each array has a row for each term, and a column for each case."""
    states, results = (
        {term: records([field[slot] for field in fields]) for slot, term in enumerate(terms)}
        for fields in (state_fields, result_fields)
    )
    has_floats = any(dtype.kind in "fc" for dtype in ring.dtypes + ring.inputs)
    for fault, left, right in laws[: None if ring.definition.claims_commutative else 3]:
        steps = [*_steps(left), *_steps(right)]
        counts = ~has_failed[[terms.index(each) for each in steps]].any(axis=0)
        for step in steps:
            counts &= _is_in_range(states[step], states["zero"])
        with np.errstate(all="ignore"):
            is_broken = counts & ~_is_tie(states, left, right)
            # States that finish alike may be two ways to write one total.
            for values, known in ((states, steps), (results, [left, right])):
                is_broken &= differ(values[left], values[right], [values[each] for each in known], _PRECISION)
        if is_broken.any() and not (has_floats and is_broken.sum() * _CASES_PER_FLOAT_FAULT < counts.sum()):
            example = counterexample_text(ring, (left, right), states, int(is_broken.argmax()))
            raise RingError(f"ring {ring.name} breaks a law on the items of this call: {fault}: {example}. {_ADVICE}")


def _is_in_range(states: np.ndarray, zeros: np.ndarray) -> Any:
    """Few rings promise anything about NaN, or about infinities other than those of `zero`."""
    return np.all([np.isfinite(own) | (own == zero) for own, zero in zip(fields_of(states), fields_of(zeros))], axis=0)


def _is_tie(states: dict[Term, np.ndarray], left: Any, right: Term) -> Any:
    """Whether `add` chose between two states that agree in some field, and another order would choose the other."""
    first, second = states[left[1]], states[left[2]]
    is_choice = [(states[side] == first) | (states[side] == second) for side in (left, right)]
    return np.all(is_choice, axis=0) & np.any([a == b for a, b in zip(fields_of(first), fields_of(second))], axis=0)
