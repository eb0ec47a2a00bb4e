"""Items whose fields are read through indices. An item counts as `zero` unless all of those are in range."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import TypeVar

from .._compiler.cache import remembered
from .._dtypes import DTypes
from .._ring import StagedRing
from .._stage import Int, State, Value, as_value, choose, where
from .._stage.records import Pointer
from .derived import by_row, number_like, words_of
from .source import Items
from .views import INT32_LIMIT, Axes, Probe, Shape, Through, View, Views

T = TypeVar("T")


class Relifted(StagedRing):
    """`ring` with another form of item."""

    def __init__(self, ring: StagedRing, details: object) -> None:
        for name in (
            *StagedRing.__annotations__,
            "can_fail",
            "lift_may_loop",
            "whole_zero",
            "zero",
            "cast",
            "add",
            "finish",
            "final",
            "error",
        ):
            setattr(self, name, getattr(ring, name, None))
        self._ring, self.key = ring, f"{type(self).__name__} {details} {ring.key}"
        self.has_lift, self.lift_takes_position = True, False


class _Indexed(Relifted):
    """Its items end in the fields of a weight, then in a position, and then in `count` probes."""

    def __init__(self, ring: StagedRing, weights: int, count: int) -> None:
        super().__init__(ring, (weights, count))
        self._weights, self._count = weights, count

    def lift(self, item: State, position: Int, weight: State | None = None) -> State:
        ring, place = self._ring, len(item) - self._count - 1
        is_found, split = all_of(item[place + 1 :]), place - self._weights

        def lifted() -> State:
            return ring.lift(item[:split], item[place], item[split:place] or None)

        return choose(is_found, lifted, ring.zero) if ring.lift_may_loop else where(is_found, lifted(), ring.zero())


class _Gathered(Relifted):
    """Each field comes with the item, or with the weight, or is a probe that is known to hold."""

    def __init__(self, ring: StagedRing, routes: tuple[str, ...]) -> None:
        super().__init__(ring, routes)
        self._routes = routes

    def lift(self, item: State, position: Int, weight: State | None = None) -> State:
        parts = {"item": iter(item), "weight": iter(weight or ())}
        return self._ring.lift(
            tuple(next(parts[each]) if each in parts else as_value(True) for each in self._routes), 0
        )


class _Streamed(Relifted):
    """The same ring, with only some of its `inputs` counted in the shape of a tile."""

    def __init__(self, ring: StagedRing, inputs: DTypes) -> None:
        super().__init__(ring, inputs)
        self.inputs, self.input_words, self.lift_takes_position = inputs, words_of(inputs), ring.lift_takes_position

    def lift(self, item: State, position: Int, weight: State | None = None) -> State:
        return self._ring.lift(item, position, weight)


_indexed, _gathered, _streamed = remembered(_Indexed), remembered(_Gathered), remembered(_Streamed)


def streaming(items: Items, axes: Axes) -> Items:
    """For a kernel that reads runs along the last of `axes`. A field that repeats there is read once for a run."""
    if not (axes and items.ring.has_lift):
        return items
    inputs = tuple([each.dtype for each in items.x if type(each.data) is Pointer and each.strides[axes[-1]]])
    return items._replace(ring=_streamed(items.ring, inputs)) if 0 < len(inputs) < len(items.ring.inputs) else items


def all_of(flags: Sequence[Value]) -> Value:
    return functools.reduce(operator.and_, flags, as_value(True))


def probe(indirection: Through, shape: Shape) -> View:
    """For each item, whether its row's index is in range."""
    return by_row(indirection.index, shape)._replace(indirection=Probe(indirection.rows))


def without_repeats(values: Sequence[T]) -> list[T]:
    """In their order. A set would hash their sizes, and so pin them."""
    return [each for k, each in enumerate(values) if each not in values[:k]]


def by_index(ring: StagedRing, x: Views, weights: Views = ()) -> Items:
    shape = x[0].shape
    indirections = without_repeats([each.indirection for each in x if isinstance(each.indirection, Through)])
    positions = View.counting(shape, (0,)) if ring.lift_takes_position else number_like(0, shape)
    probes = [probe(each, shape) for each in indirections]
    return Items(_indexed(ring, len(weights), len(probes)), [*x, *weights, positions, *probes])


def as_gather(items: Items) -> Items:
    """The same items, with the index that leads to the most bytes as their `gather`, which kernels fetch ahead."""
    routed = [each for each in items.x if isinstance(each.indirection, Through) and not each.is_number]
    if not routed or items.edges > INT32_LIMIT:
        return items
    indirection = max(routed, key=_row_bytes).indirection
    assert isinstance(indirection, Through)
    if indirection.rows > INT32_LIMIT:
        return items
    shape, own_probe = (indirection.rows, *items.x[0].shape[1:]), probe(indirection, items.x[0].shape)

    def route_of(view: View) -> str:
        if view.is_number or (isinstance(view.indirection, Through) and view.indirection == indirection):
            return "item"
        return "known" if isinstance(view.indirection, Probe) and view == own_probe else "weight"

    routes = tuple(map(route_of, items.x))
    x = [each._replace(shape=shape, indirection=None) for each, route in zip(items.x, routes) if route == "item"]
    weights = [each for each, route in zip(items.x, routes) if route == "weight"]
    return items._replace(
        ring=_gathered(items.ring, routes), x=x, gather=indirection.index, weights=weights, gather_fault=None
    )


def _row_bytes(view: View) -> int:
    return view.dtype.size * math.prod([length for length, step in zip(view.shape[1:], view.strides[1:]) if step])
