"""`rings.Zip`, which is read, and then compiled, one part at a time."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

from .._compiler.guards import Guards
from .definition import MEMBERS, Definition, RingError, read_member, ring_name
from .layouts import Layout, side_by_side, trailing_of

T = TypeVar("T")


def is_zip(ring: Any) -> bool:
    return getattr(type(ring), "zips_rings", False) is True


def parts_of(ring: Any, guards: Guards) -> tuple[Any, ...]:
    for name in (*MEMBERS, "for_dtype", "runtime"):
        if read_member(ring, name, guards) is not None:
            raise RingError(f"ring {ring_name(ring)} is a Zip, which can have no {name}; give that to one of its rings")
    parts = read_member(ring, "rings", guards)
    if type(parts) is not tuple or not parts:
        raise RingError(f"ring {ring_name(ring)}: rings must be a tuple of at least one ring, not {parts!r}")
    return parts


def split(fields: Sequence[T], counts: Sequence[int]) -> list[tuple[T, ...]]:
    return [tuple(fields[stop - count : stop]) for count, stop in zip(counts, itertools.accumulate(counts))]


class Zipped(NamedTuple):
    """What `specialise` makes of a Zip."""

    name: str
    parts: tuple[Any, ...]  # each specialised
    keep_halves: tuple[bool, ...]  # whether each stores its results as the data's 16-bit float
    shares_items: bool  # if not, an item is a state, and each part gets its own fields of it


class ZipDefinition(Definition):
    """Its `functions` have only their names."""

    is_tuple, one = True, None

    def __init__(self, ring: Zipped, guards: Guards, needs_zero: bool) -> None:
        self.name, _, self.keep_halves, self.shares_items = ring
        self.parts = parts = tuple([define(each, guards, needs_zero) for each in ring.parts])
        self.takes_items = self.shares_items
        layouts = [part.input_layout for part in parts if self.shares_items and part.input_layout]
        with_arrays = [each for each in layouts if each.has_arrays]
        if with_arrays and any(each.shapes != with_arrays[0].shapes for each in layouts):
            shapes = " and ".join(dict.fromkeys([str(list(each.shapes)) for each in layouts]))
            raise RingError(f"ring {self.name}: its rings take items of different shapes, {shapes}")
        self.take_item_layout(next((each for each in with_arrays + layouts if each.has_arrays or each.names), None))
        self.layout = self.stored_layout = side_by_side([part.stored_layout for part in parts if part.stored_layout])
        self.dtypes, self.state, self.runtime = (
            tuple([each for part in parts for each in getattr(part, name)]) for name in ("dtypes", "state", "runtime")
        )
        self.zero = tuple([each for part in parts for each in part.zero or ()]) or None
        self.claims_commutative = all(part.claims_commutative for part in parts)
        self.claims_associative = all(part.claims_associative for part in parts)
        self.lift_takes_position = self.shares_items and any(part.lift_takes_position for part in parts)
        self.finish_takes_item = any(part.finish_takes_item for part in parts)
        self.fastmath = all(part.fastmath for part in parts)
        has = {
            "add": True,
            "mul": all("mul" in part.functions for part in parts),
            "lift": self.shares_items,
            "finish": any("finish" in part.functions for part in parts),
        }
        self.functions = dict.fromkeys([name for name, is_there in has.items() if is_there])
        self.key = f"zip {[(part.name, part.key) for part in parts]} {self.keep_halves} {self.shares_items}"

    def take_item_layout(self, layout: Layout | None) -> None:
        self.item_layout = self.item_layout or layout
        for part in self.parts:
            part.take_item_layout(layout)

    def take_one_array(self) -> None:
        for part in self.parts if self.shares_items else ():
            part.take_one_array()
        self.stored_layout = side_by_side([part.stored_layout for part in self.parts if part.stored_layout])
        stacked = [part.input_layout for part in self.parts if trailing_of(part.input_layout)]
        self.take_item_layout(next(iter(stacked), None))


def define(ring: Any, guards: Guards, needs_zero: bool = True) -> Definition:
    """`ring` has been specialised."""
    return ZipDefinition(ring, guards, needs_zero) if type(ring) is Zipped else Definition(ring, guards, needs_zero)
