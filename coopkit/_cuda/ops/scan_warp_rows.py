"""A scan of rows that are so many that each gets a warp. It needs no barrier and no look-back."""

from __future__ import annotations

import functools
from typing import NamedTuple

from ..._coop import warp
from ..._coop.load_store import load_runs, store_runs
from ..._coop.ptx import WARP
from ..._coop.warp import Team
from ..._dtypes import int32
from ..._operands.line_ends import End
from ..._operands.sink import Results, Sink
from ..._operands.source import Items, Source
from ..._operands.views import Arrangement
from ..._ring import StagedRing
from ..._stage import Var, ceil_div, clamp, loop, when, where
from ..._stage.records import Int32, Int64
from .. import tuning
from ..grid.coalescing import Coalescer
from ..grid.tiles import runs_of, scanned_words, thread_index
from ..runtime.kernel import Kernel
from ..runtime.queue import Queue
from ..tuning import Tuning
from .scan_run import Run
from .scan_tile import Direction, one_line, revisited, with_ends


class Rows(NamedTuple):
    """Every run is whole and aligned."""

    source: Source  # by row and item
    sink: Sink  # likewise
    direction: Direction
    rows: Int64
    length: Int32


def _geometry(tune: Tuning, ring: StagedRing) -> tuple[int, int]:
    run, runs = runs_of(tune, ring.inputs + ring.outputs, scanned_words(ring))
    enough = tuning.WARP_ROW_LANE_BYTES // (run * sum([dtype.size for dtype in ring.inputs]))
    return run, runs if ring.revisits else clamp(enough, 1, runs)


@Kernel
def scan_warp_rows(tune: Tuning, arguments: Rows) -> None:
    whole_source, whole_sink, (exclusive, reverse), rows, length = arguments
    ring, row, team = whole_source.ring, thread_index(tune) >> 5, Team.of(thread_index(tune).to(int32))
    (run, runs), order = _geometry(tune, ring), -1 if reverse else 1
    chunk, line = WARP * run * runs, functools.partial(one_line, 0)
    with when(row < rows):
        source, sink = whole_source.at(row), whole_sink.at(row)
        together = Coalescer(tune.threads, order * run)
        source, sink = source._replace(x=together.of(source.x)), sink._replace(out=together.of(sink.out))
        carry = Var(sink.seed(0))
        for done in loop(0, length, chunk):
            passed = [done + (k * WARP + team.lane) * run for k in range(runs)]
            starts = [length - run - each for each in passed] if reverse else passed
            counts = [where(each < length, run, 0) for each in passed]
            loaded = load_runs(source.direct, starts, counts, run, True, source.padding)
            if tune.prefetch:
                ahead = done + tune.prefetch * chunk
                ahead = length - chunk - ahead if reverse else ahead
                with when(team.leads):
                    for field in source.direct:
                        field.prefetch(clamp(ahead, 0, length), clamp(ahead + chunk, 0, length))
            ends = [[End(k == run - 1 and each == length - run, line) for k in range(run)][::order] for each in passed]
            items = with_ends(sink, ends, loaded)
            # What lies past the row's end comes last, so it need not be `zero`.
            states = [
                [source.state(item, start + k, not ring.lift_may_loop or count > 0) for k, item in enumerate(each)]
                for start, count, each in zip(starts, counts, items)
            ]
            if ring.revisits:
                own = [Run(ring, each[::order]) for each in states]
                befores, carry.value = warp.scan(ring, [[each.total] for each in own], team, True, carry.value)
                scanned = [each.exclusive(before, walks_again=True) for each, (before,) in zip(own, befores)]
            else:
                scanned, carry.value = warp.scan(ring, [each[::order] for each in states], team, exclusive, carry.value)
            results = revisited(sink, ends, [each[::order] for each in scanned], items)
            store_runs(sink.out, starts, counts, sink.finished(results, counts), True)


def try_scan(queue: Queue, items: Items, results: Results, axes: Arrangement, direction: Direction) -> bool:
    """False if the rows do not suit. `axes` has no inner ones."""
    ring, (rows, length, _) = items.ring, axes.sizes(items.x[0].shape)
    if rows < tuning.ENOUGH_WARPS or not tuning.SHORTEST_WARP_ROW <= length <= tuning.LONGEST_WARP_ROW:
        return False
    if len(ring.inputs) == 1 and ring.inputs[0].size >= 4 and not ring.revisits:  # the look-back costs these nothing
        return False
    tune = tuning.RESCAN_WARP_ROWS if ring.revisits else tuning.SCAN_WARP_ROWS
    run = _geometry(tune, ring)[0]
    source, sink = items.direct(*axes[:2]), results.sink(queue, *axes[:2])
    is_mask_aligned = not source.mask or source.mask.is_number or source.mask.longest_run >= run
    if (
        length % run
        or length < WARP * run
        or not (source.x.has_whole_runs(run) and sink.out.has_whole_runs(run) and is_mask_aligned)
    ):
        return False
    queue.launch(scan_warp_rows, tune, ceil_div(rows * WARP, tune.threads), Rows(source, sink, direction, rows, length))
    return True
