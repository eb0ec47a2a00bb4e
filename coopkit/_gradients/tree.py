"""Plans the backward pass of any reduction, by differentiating a tree of subtotals and not the loop.

A pass up the tree stores the total of each tile. A pass down adds each tile up again, and hands the cotangent of its
total to its children. So rounding errors grow with the tree's depth, and the code only as the ring's own does.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from .._dtypes import DType
from .._operands.backend import Backend
from .._operands.derived import zeros
from .._operands.fields import Fields, field_of, fields_of
from .._operands.views import Axes, Shape, View, Views, arrange
from .._operands.walks import Divisor
from .._stage import ceil_div
from .formulas import named
from .forward import Cotangents, Forward, Named, split_targets
from .step import Case, Step, step_of
from .targets import deliver, stored_shares, summed_axes, unchanged
from .tiles import Descent, Downwards, Level, Upwards, descent_of, longest_run, share_tiles, total_tiles
from .totals import Reading

_FEWEST_COLUMNS_FOR_LANES = 8  # with so many neighbours in memory, lanes take a column each and need no team
_RUN_IN_A_TEAM = 8  # short, so that the team's loads share their sectors
_ITEMS_PER_LANE = 1 << 15  # lines are summed in batches only while that leaves so many items for each lane of a warp
_LARGEST_BATCH = 256


class Tier(NamedTuple):
    """The totals of one level's tiles, and their cotangents."""

    totals: Views
    cotangents: Views


def _joining(case: Case, learnt: tuple[str, ...]) -> Step:
    """The derivative of `add` on two totals, for all the fields that a cotangent can reach through either."""
    fields = range(len(case.seeded))
    wanted = (*[f"x{k}" for k in fields], *learnt)
    step = step_of(case._replace(wanted=wanted, weights=(), may_skip=True, lifts=False))
    seeded = tuple([k in step.live or step.reaches(f"x{k}") for k in fields])
    return step if seeded == case.seeded else _joining(case._replace(seeded=seeded), learnt)


def by_tree(backend: Backend, forward: Forward, cotangents: Cotangents, targets: Named, earlier: Named) -> None:
    """The lines must be sorted. `cotangents` are their totals', and `earlier` has what gradients hold already."""
    lines, (of_items, of_initial) = forward.lines, split_targets(targets)
    of_lines = named("before", cotangents)
    if 0 in lines.items or 0 in lines.shape:
        deliver(backend, unchanged({}, of_items, lines.items), lines.items, of_items, forward.gathers, earlier)
    else:
        of_lines = _Tree(backend, forward, cotangents, of_items, earlier).run(bool(of_initial))
    deliver(backend, unchanged(of_lines, of_initial, lines.shape), lines.shape, of_initial)


class _Tree:
    def __init__(
        self, backend: Backend, forward: Forward, cotangents: Cotangents, targets: Named, earlier: Named
    ) -> None:
        self._backend, self._forward, self._targets, self._earlier = backend, forward, targets, dict(earlier)
        self._lines = lines = forward.lines
        self._learnt = tuple([name for name in targets if name.startswith("runtime")])
        case = forward.case(targets, (), cotangents)
        self._joining = joining = _joining(case, self._learnt)
        self._step = step_of(case._replace(seeded=joining.case.seeded, has_initial=False))
        item = forward.items
        self._reading, fields = Reading.of(item, item, forward.checks, lines.items)
        self._items = lines.in_order(fields)
        self._dtypes = [forward.ring.field_dtypes[k] for k in joining.live]
        self._of_lines = [cotangents[k] or zeros(dtype, lines.shape) for k, dtype in zip(joining.live, self._dtypes)]
        self._of_initial: Views = ()

        outer, _, self._inner = arrange(forward.x, lines.along) if lines.number is None else ((), (), lines.across)
        self._columns = outer + self._inner
        run, team = longest_run(self._ring(False)), 1
        if backend.on_gpu and self._length(self._inner) < _FEWEST_COLUMNS_FOR_LANES:
            short, usual = min(run, _RUN_IN_A_TEAM), ceil_div(lines.rows, lines.number or 1)
            # Segments may be far longer than is usual, and narrow tiles would then store much.
            team = min(backend.lanes, max(run // short, 1 << (ceil_div(usual, short) - 1).bit_length()))
            run = short
        self._run_bits, self._team_bits = run.bit_length() - 1, team.bit_length() - 1
        self._tile_bits = self._run_bits + self._team_bits

    def run(self, gives_initial: bool) -> Named:
        """Writes the targets. If it `gives_initial`, it returns the gradient of each line's initial state."""
        backend, lines, tiers = self._backend, self._lines, list[Tier]()
        if gives_initial:
            self._of_initial = [backend.scratch(dtype, lines.shape) for dtype in self._dtypes]
        while lines.rows > 1 << self._tile_bits * (len(tiers) + 1):
            tiers.append(self._add_up(tiers))
        above = [zeros(dtype, lines.shape) for dtype in self._dtypes]
        for height in range(len(tiers), 0, -1):
            self._share_totals(height, tiers[height - 1], above)
            above = list(tiers[height - 1].cotangents)
        self._share_items(above)
        return dict(zip([f"before{k}" for k in self._joining.live], self._of_initial))

    def _length(self, axes: Axes) -> int:
        return math.prod([self._lines.items[axis] for axis in axes])

    def _ring(self, has_items: bool, by_child: Sequence[str] = (), by_tile: Sequence[str] = ()) -> Descent:
        step, reading = (self._step, self._reading) if has_items else (self._joining, Reading((), (), 0))
        return descent_of(step, self._joining, reading, tuple(by_child), tuple(by_tile))

    def _scratch(self, dtype: DType, places: int, summed: Axes = (), batches: int = 1) -> View:
        """An array with so many places along each line, and so many entries for all the lines along `summed`."""
        shape, along = list(self._lines.items), self._lines.along
        for axes, length in ((along, places), (summed, batches)):
            for axis in axes:
                shape[axis] = length if axis == axes[0] else 1
        return self._backend.scratch(dtype, tuple(shape))

    def _fields(self, views: Views, summed: Axes = ()) -> Fields:
        columns = tuple([axis for axis in self._columns if axis not in summed])
        return fields_of(views, summed, columns, tuple(sorted(self._lines.along)))

    def _tiles(self, height: int) -> int:
        lines = self._lines
        return (lines.number or 1) + ((lines.rows - 1) >> self._tile_bits * (height + 1))

    def _level(self, height: int, summed: Axes = (), batches: int = 1) -> tuple[Level, int]:
        """With the number of lanes that it takes."""
        lines, tiles = self._lines, self._tiles(height)
        inner = self._length(tuple([axis for axis in self._inner if axis not in summed]))
        outer = self._length(tuple([axis for axis in self._columns if axis not in summed + self._inner]))
        teams = batches * outer * tiles * inner
        sizes = lines.number or 1, lines.rows, self._tile_bits * height, self._run_bits, self._team_bits
        divisors = [Divisor.of(each, teams) for each in (inner, tiles, outer)]
        return Level(field_of(lines.offsets), *sizes, *divisors), teams << self._team_bits

    def _add_up(self, below: Sequence[Tier]) -> Tier:
        height, ring = len(below), self._ring(not below)
        slots = 2 * (self._lines.rows >> self._tile_bits * (height + 1)) if self._lines.offsets else self._tiles(height)
        tier = Tier(*[[self._scratch(dtype, slots) for dtype in each] for each in (ring.dtypes, self._dtypes)])
        level, lanes = self._level(height)
        sweep = Upwards(
            ring, level, self._fields(below[-1].totals if below else self._items), self._fields(tier.totals)
        )
        self._backend.for_each(total_tiles, lanes, sweep, weight=1 << self._run_bits)
        return tier

    def _share(
        self, height: int, children: Views, above: Views, by_child: Named, by_tile: Named, summed: Axes = ()
    ) -> None:
        batch_size = self._batch_size(summed)
        level, lanes = self._level(height, summed, ceil_div(self._length(summed), batch_size))
        arrays = children, above, self._of_lines, self._forward.initial, [*by_child.values()], [*by_tile.values()]
        sweep = Downwards(
            self._ring(not height, list(by_child), list(by_tile)),
            level,
            self._length(summed),
            batch_size,
            *[self._fields(each, summed) for each in (*arrays, () if summed else self._of_initial)],
        )
        self._backend.for_each(share_tiles, lanes, sweep, weight=batch_size << self._run_bits)

    def _batch_size(self, summed: Axes) -> int:
        room = math.prod(self._lines.items) // (_ITEMS_PER_LANE * self._backend.lanes)
        return max(1, min(room, _LARGEST_BATCH, self._length(summed))) if summed else 1

    def _share_totals(self, height: int, below: Tier, above: Views) -> None:
        backend, learnt = self._backend, {name: self._targets[name] for name in self._learnt}
        by_tile = {name: self._scratch(each.dtype.computed, self._tiles(height)) for name, each in learnt.items()}
        by_child = dict(zip([f"x{k}" for k in self._joining.live], below.cotangents))
        self._share(height, below.totals, above, by_child, by_tile)
        so_far = {name: backend.scratch(each.dtype.computed, each.shape) for name, each in learnt.items()}
        self._deliver(by_tile, so_far)
        self._earlier |= so_far

    def _share_items(self, above: Views) -> None:
        """Gradients that are summed over the same lines share a pass."""
        lines, shape = self._lines, self._lines.items
        passes: dict[Axes, Named] = {(): {}}
        by_tile: Named = {}
        for name, target in self._targets.items():
            is_gathered = name in self._forward.gathers
            summed = () if is_gathered else summed_axes(target, shape)
            if name in self._learnt or (not is_gathered and all(target.shape[axis] == 1 for axis in lines.along)):
                by_tile[name] = self._scratch(target.dtype.computed, self._tiles(0))
                continue
            across = tuple([axis for axis in self._columns if axis in summed])
            if summed or is_gathered:
                target = self._backend.scratch(target.dtype.computed, self._batched(across))
            passes.setdefault(across, {})[name] = target
        for across, stored in passes.items():
            if stored and lines.is_partial:  # no tile has the rows that are in no line
                own = next(iter(stored.values())).shape
                deliver(self._backend, unchanged({}, stored, own), own, stored)
            if stored or by_tile or self._of_initial:
                by_child = dict(zip(stored, lines.in_order(list(stored.values()))))
                self._share(0, self._items, above, by_child, {} if across else by_tile, across)
            self._deliver(
                stored, {name: self._targets[name] for name in stored if stored[name] is not self._targets[name]}
            )
        self._deliver(by_tile, {name: self._targets[name] for name in by_tile})

    def _batched(self, summed: Axes) -> Shape:
        """The shape of the items, with an entry for each batch of the lines along `summed`."""
        lengths = dict.fromkeys(summed, 1)
        if summed:
            lengths[summed[0]] = ceil_div(self._length(summed), self._batch_size(summed))
        return tuple([lengths.get(axis, length) for axis, length in enumerate(self._lines.items)])

    def _deliver(self, stored: Named, targets: Named) -> None:
        if targets:
            shape = next(iter(stored.values())).shape
            deliver(self._backend, stored_shares(stored), shape, targets, self._forward.gathers, self._earlier)
