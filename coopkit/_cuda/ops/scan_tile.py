"""One tile of a scan: warps scan, then the block, and a look-back supplies the rest."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ..._coop import block as blocks
from ..._coop import ptx, warp
from ..._coop.block import Block
from ..._coop.monoids import Monoid, Segmented
from ..._coop.warp import Runs
from ..._operands.fields import Field, field_of
from ..._operands.line_ends import End
from ..._operands.sink import Sink
from ..._operands.source import Source
from ..._operands.views import View
from ..._stage import Bool, Int, State, Value, Var, maximum, when, where
from ..._stage.records import Int64
from ..grid.boundaries import Boundaries
from ..grid.mailbox import LookBack
from .scan_run import Head, Run


class Direction(NamedTuple):
    exclusive: bool
    reverse: bool


class Segments(NamedTuple):
    offsets: Field
    number: Int64

    @classmethod
    def of(cls, offsets: View | None) -> Any:
        return offsets and cls(field_of(offsets), offsets.shape[0] - 1)


def segment_head(
    source: Source,
    sink: Sink,
    boundaries: Boundaries,
    place: Value,
    item: Value,
    zero: State,
    seed: Callable[..., State],
    direction: Direction,
) -> Head:
    """For the `item` at this `place` of its tile. `seed(segment)` loads from `sink.initial`."""
    is_head = boundaries.marks.load(place + int(direction.reverse))

    def load() -> State:
        if all(field.is_number for field in sink.initial):
            return where(source.is_in_window(item), seed(0), zero)
        state = Var(zero)
        with when(is_head & source.is_in_window(item)):
            segment = boundaries.segment_of(item)
            with when(boundaries.has(segment)):
                state.value = seed(segment)
        return state.value

    return Head(is_head, load)


def segment_end(
    source: Source, boundaries: Boundaries, place: Value, item: Value, lines: Callable[..., Any], direction: Direction
) -> End:
    """Likewise. `lines(segment, exists)` gives places in `sink.initial`."""

    def find() -> Any:
        segment = boundaries.segment_of(item)
        return lines(segment, boundaries.has(segment))

    return End(boundaries.marks.load(place + int(not direction.reverse)), find, source.is_in_window(item))


def one_line(place: Any, exists: Bool = True) -> list[tuple[Any, Bool]]:
    return [(place, exists)]


def with_ends(sink: Sink, ends: Sequence[Sequence[End]], runs: Runs) -> Runs:
    """Runs of items that each have an end of their own."""
    return [[end.items(sink, [item])[0] for end, item in zip(*pair)] for pair in zip(ends, runs)]


def revisited(sink: Sink, ends: Sequence[Sequence[End]], scanned: Runs, items: Runs) -> Runs:
    return [
        [end.results(sink, [state], [item])[0] for end, state, item in zip(*each)] for each in zip(ends, scanned, items)
    ]


class Tile(NamedTuple):
    block: Block
    look_back: LookBack | Var  # or, if one block takes all the tiles in turn, the total so far
    sequence: Int
    number: Value
    first_needed: Int = 0  # no tile before this one holds any of the segment that this tile starts in
    revisits: bool = False  # whether the kernel keeps its items until they are finished

    def within(self, boundaries: Boundaries, direction: Direction) -> Tile:
        """The same, looking back no further than its first segment reaches."""
        return self._replace(first_needed=maximum(self.number - boundaries.tiles_back(direction.reverse), 0))

    def _before_warp(self, monoid: Monoid, total: State) -> State:
        block = self.block
        before, total = blocks.scan_warps(monoid, total, block)
        if isinstance(self.look_back, Var):
            earlier = self.look_back.value
            self.look_back.value = monoid.add(earlier, total)
        else:
            with when(block.warp == block.even_warps - 1):
                self.look_back.publish(block, self.sequence, self.number, total, self.first_needed)
            earlier = self.look_back.prefix(block, self.sequence, self.number, self.first_needed)
        return monoid.add(earlier, before)

    def _results(self, runs: list[Run], prefix: State, lasts: list[State], direction: Direction, length: int) -> Runs:
        """From what comes before the warp, and the total up to the end of each run."""
        team, results = self.block.team, []
        is_last = team.rank >= team.size - team.columns
        neighbour = where(team.leads, team.lane + team.size, team.lane) - team.columns
        for run, earlier, last in zip(runs, [prefix, *lasts], lasts):
            # The last lane hands the first what came before this run, since nobody else needs its own total.
            needs_before = direction.exclusive or length > 1
            before = ptx.shuffle("idx", where(is_last, earlier, last), neighbour, team.mask) if needs_before else ()
            totals = run.exclusive(before, self.revisits) if direction.exclusive else run.inclusive(before, last)
            results.append(totals[:: -1 if direction.reverse else 1])
        return results

    def scan(self, monoid: Monoid, runs: Runs, seed: State, direction: Direction) -> Runs:
        """Runs are given and returned in memory order."""
        own = [Run(monoid, run[:: -1 if direction.reverse else 1]) for run in runs]
        scanned, total = warp.scan(monoid, [[run.total] for run in own], self.block.team, exclusive=False)
        prefix = monoid.add(seed, self._before_warp(monoid, total))
        return self._results(own, prefix, [monoid.add(prefix, last) for (last,) in scanned], direction, len(runs[0]))

    def scan_segments(self, monoid: Monoid, runs: Runs, heads: list[list[Head]], direction: Direction) -> Runs:
        order, flagged = -1 if direction.reverse else 1, Segmented(monoid)
        own = [Run(monoid, run[::order], each[::order]) for run, each in zip(runs, heads)]
        scanned, total = warp.scan(flagged, [[run.total] for run in own], self.block.team, exclusive=False)
        prefix = self._before_warp(flagged, total)[1:]
        return self._results(own, prefix, [flagged.after(prefix, last) for (last,) in scanned], direction, len(runs[0]))
