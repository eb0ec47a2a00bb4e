"""Reduce and scan across all the blocks of a launch, by the look-back that the library's own kernels use."""

from __future__ import annotations

import dataclasses
from typing import Any

from numba import types

from .._compiler import Primitive, Typed
from .._coop.block import Block, SharedStates, reduce
from .._coop.monoids import fold
from .._cuda.ops.scan_tile import Direction, Tile
from .._ring import BoundRing
from .._stage import State, Var, when, where
from .combine import MOST_ITEMS, KernelRing, leaves, trap_on_failure
from .forms import Form
from .operands import KernelArray, ThreadItems, read_count, require_count
from .pickling import pickled_as_its_call
from .scopes import BlockScope, checked_count
from .workspace import Visit, grid_ring, require_workspace


def _state_type(ring: BoundRing) -> Any:
    return Form.of_states(ring).kind(ring.field_dtypes)


class _Primitive:
    """What the two have in common."""

    def __init__(self, what: str, ring: Any, threads_per_block: Any, items_per_thread: Any) -> None:
        self._what, self._ring, self._kernel_ring = what, ring, KernelRing(ring)
        self._scope = BlockScope(threads_per_block, "grid")
        self._count = checked_count(items_per_thread, "items_per_thread", MOST_ITEMS)

    def bind(self, space: Any, x: Any, valid: Any) -> tuple[BoundRing, ThreadItems]:
        require_workspace(space)
        require_count(valid)
        return self._kernel_ring.bind(x, self._count)

    def begin(self, kinds: tuple[Any, ...], values: tuple[Any, ...]) -> tuple[Block, Visit, list[State]]:
        """`kinds` and `values` are those of the workspace, the items and `valid`."""
        ring, items = self.bind(*kinds)
        block = Block.of(self._scope.size, self._scope.rank())
        block = dataclasses.replace(block, totals=SharedStates(ring.dtypes, block.warps))
        self._scope.require_size(self._what)
        known_as = grid_ring(self._ring, leaves(kinds[1]))
        visit = Visit(self._what, KernelArray(values[0]), ring, known_as, block)
        states, limit = list(map(ring.cast, items.read(values[1]))), read_count(values[2])
        if limit is not None:
            states = [where(block.thread * self._count + k < limit, each, ring.zero()) for k, each in enumerate(states)]
        return block, visit, states


@pickled_as_its_call
def make_grid_reduce(ring: Any, threads_per_block: Any, items_per_thread: Any) -> Any:
    primitive = _Primitive("reduce", ring, threads_per_block, items_per_thread)

    def grid_reduce(space: Any, x: Any, valid: Any = None) -> Typed:
        bound, _ = primitive.bind(space, x, valid)
        result_type = types.BaseTuple.from_types([_state_type(bound), types.boolean])

        def body(*values: Any) -> Any:
            block, visit, states = primitive.begin((space, x, valid), values)
            own, look_back = fold(bound, states), visit.enter()
            total = Var(reduce(bound, own, block))
            with when(block.warp == 0):
                look_back.publish(block, 0, visit.number, total.value)
            # The last block collects, since it alone waits for no block that the card has yet to start.
            is_last = visit.number == visit.blocks - 1
            with when(is_last):
                total.value = bound.add(look_back.prefix(block, 0, visit.number), total.value)
            visit.leave()
            is_holder = is_last & (block.thread == 0)
            fields = bound.final(trap_on_failure(bound, where(is_holder, total.value, bound.zero())))
            return Form.of_states(bound).value(fields), is_holder

        return result_type, body

    return Primitive(grid_reduce)


@pickled_as_its_call
def make_grid_scan(ring: Any, threads_per_block: Any, items_per_thread: Any, exclusive: bool) -> Any:
    primitive = _Primitive("scan", ring, threads_per_block, items_per_thread)

    def grid_scan(space: Any, x: Any, valid: Any = None) -> Typed:
        bound, items = primitive.bind(space, x, valid)

        def body(*values: Any) -> Any:
            block, visit, states = primitive.begin((space, x, valid), values)
            tile = Tile(block, visit.enter(), 0, visit.number)
            (scanned,) = tile.scan(bound, [states], bound.zero(), Direction(exclusive, reverse=False))
            visit.leave()
            return items.write(values[1], [bound.final(trap_on_failure(bound, state)) for state in scanned])

        return items.result_type(_state_type(bound)), body

    return Primitive(grid_scan)
