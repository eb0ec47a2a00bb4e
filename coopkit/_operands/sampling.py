"""Works out a few sums of neighbouring items, on the device that has them, so that a ring's laws can be tried."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from .._dtypes import DTypes, int32, int64
from .._ring import StagedRing
from .._stage import Value, Var, as_value, plain_loop, when, where
from .._stage.records import Fixed, Int64
from .backend import Backend
from .derived import converted
from .each import Batch
from .fields import field_of, fields_of, load, store
from .lookups import all_of
from .source import Items, Source, Window
from .views import Axes, Views

CASES = 32
ITEMS = 3  # of a case. They take its first slots, `zero` takes the next, and the sums take the rest.


class Sampling(NamedTuple):
    source: Source  # by place along the axes, and by line
    positions: Any
    conditions: Any  # an item counts if all of them hold
    length: Int64
    lines: Int64
    sums: tuple[tuple[Fixed, Fixed], ...]  # the slots of each sum's two operands
    states: Any  # by slot and case
    results: Any  # the same, finished


def sample_sums(arguments: Sampling, batch: Batch) -> None:
    """Loops that are not unrolled let each member be compiled once."""
    source, positions, conditions, length, lines, sums, states, results = arguments
    ring = source.ring

    def pick(choices: Sequence[Any], number: Value) -> Value:
        picked = as_value(choices[0])
        for k, choice in enumerate(choices[1:], 1):
            picked = where(number == k, choice, picked)
        return picked

    for turn in plain_loop(0, len(batch)):
        case, exists = (pick(each, turn) for each in zip(*batch))
        with when(exists):
            # The cases are spread over all the items. One leaves its line only if the lines are too short for it.
            start = (length * lines - 1) // (CASES - 1) * case
            start = where(length * lines <= CASES, case % (length * lines), start)
            excess = start % length + ITEMS - length
            start = where((excess > 0) & (length >= ITEMS), start - excess, start)
            for slot in plain_loop(0, ITEMS + 1 + len(sums)):
                state = Var(ring.zero())
                with when((slot < ITEMS) & (start + slot < length * lines)):
                    place = (start + slot) % length, (start + slot) // length
                    with when(source.is_in_window(place[0], all_of(load(conditions, place)))):
                        weight = load(source.weights, place) or None
                        state.value = ring.lift(load(source.x, place), load(positions, place)[0].to(int64), weight)
                with when(slot > ITEMS):
                    operands = [pick(each, slot - ITEMS - 1).to(int32) * CASES + case for each in zip(*sums)]
                    state.value = ring.add(*[load(states, each) for each in operands])
                store(states, slot * CASES + case, state.value)
                store(results, slot * CASES + case, converted(ring.finish(state.value), result_dtypes(ring)))


def result_dtypes(ring: StagedRing) -> DTypes:
    return tuple([dtype.computed for dtype in ring.outputs]) + (int32,) * ring.can_fail


def sample(
    backend: Backend, items: Items, conditions: Views, along: Axes, sums: Sequence[tuple[int, int]], out: Views
) -> None:
    """`out` has an array for each field of a state, and then for each of `result_dtypes`.

    There must be some items. One counts if all its `conditions` hold, and has `positions` of the items' shape.
    """
    shape, offsets = items.x[0].shape, items.window
    across = tuple([axis for axis in range(len(shape)) if axis not in along])
    assert items.positions

    def fields(views: Views) -> Any:
        return fields_of([each.through(items.order) if items.order else each for each in views], along, across)

    window = offsets and Window(field_of(offsets), offsets.shape[0] - 1)
    count, (length, lines) = len(items.ring.dtypes), (math.prod([shape[k] for k in each]) for each in (along, across))
    arguments = Sampling(
        Source(items.ring, fields(items.x), window=window, weights=fields(items.weights)),
        fields([items.positions]),
        fields(conditions),
        length,
        lines,
        tuple([(Fixed(left), Fixed(right)) for left, right in sums]),
        *[tuple([each.data for each in views]) for views in (out[:count], out[count:])],
    )
    backend.for_each(sample_sums, CASES, arguments)
