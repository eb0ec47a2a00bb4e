"""Reduce and scan across a block: each warp's own, then one exchange of totals through shared memory."""

from __future__ import annotations

from dataclasses import dataclass

from .._dtypes import DTypes, uint32
from .._stage import Int, State, Value, Var, as_value, ceil_div, loop, minimum, when, where
from . import ptx, warp
from .monoids import Monoid
from .ptx import ALL_LANES, WARP
from .warp import Runs, Team

_MOST_WARPS_IN_TURN = 8  # beyond this many totals, a second warp reduction beats adding them one by one


class SharedStates:
    """An array of states in shared memory."""

    def __init__(self, dtypes: DTypes, count: int) -> None:
        self.fields = [ptx.shared(dtype, count) for dtype in dtypes]

    def __getitem__(self, index: Int) -> State:
        return tuple(field.load(index) for field in self.fields)

    def __setitem__(self, index: Int, state: State) -> None:
        for field, value in zip(self.fields, state, strict=True):
            field.store(index, value)


@dataclass(frozen=True)
class Block:
    threads: int
    thread: Value
    warp: Value
    team: Team  # this thread's warp
    most_columns: int
    totals: SharedStates | None = None  # for one call; without it each call makes its own

    @classmethod
    def of(cls, threads: int, thread: Value | None = None, columns: Int = 1, most_columns: int = 1) -> Block:
        thread = ptx.special("tid.x") if thread is None else thread
        team = Team.of(thread, columns=columns)
        if threads % WARP:
            is_last = thread >= threads - threads % WARP
            mask = where(is_last, as_value((1 << threads % WARP) - 1, uint32), ALL_LANES)
            team = Team(team.lane, team.rank, WARP, where(is_last, threads % WARP, WARP), mask)
        return cls(threads, thread, thread >> 5, team, most_columns)

    @property
    def warps(self) -> int:
        return ceil_div(self.threads, WARP)

    @property
    def even_warps(self) -> int:
        """Those that are as long as the first."""
        return max(1, self.threads // WARP)

    def slot(self, row: Int) -> Int:
        """Where this thread's column is, in a shared array with a row for each warp."""
        return row * self.team.columns + self.team.column


def _share_totals(monoid: Monoid, total: State, block: Block) -> SharedStates:
    totals = block.totals or SharedStates(monoid.dtypes, block.warps * block.most_columns)
    with when(block.team.leads):
        totals[block.slot(block.warp)] = total
    ptx.barrier()
    return totals


def reduce_warps(
    monoid: Monoid, total: State, block: Block, warps: Int | None = None, broadcast: bool = False
) -> State:
    """Combines the totals that the leading lanes of the first `warps` warps hold. It needs no identity.

    The result is in the block's leading threads, or in all. A second call needs a barrier before it.
    """
    totals = _share_totals(monoid, total, block)
    count = block.warps if warps is None else warps
    result = Var(total)
    if block.warps > _MOST_WARPS_IN_TURN and block.most_columns == 1:
        with when(block.warp == 0):
            own = totals[minimum(block.thread, count - 1)]
            result.value = warp.reduce(monoid, own, Team.of(block.thread), valid=count)
        if broadcast:
            everyone = SharedStates(monoid.dtypes, 1)
            with when(block.thread == 0):
                everyone[0] = result.value
            ptx.barrier()
            result.value = everyone[0]
    else:
        with when(broadcast or block.thread < block.team.columns):
            result.value = totals[block.slot(0)]
            for other in loop(1, count):
                result.value = monoid.add(result.value, totals[block.slot(other)])
    return result.value


def reduce(monoid: Monoid, state: State, block: Block, valid: Int | None = None, broadcast: bool = False) -> State:
    """The total of the first `valid` threads, of which there must be at least one."""
    lanes = None if valid is None else valid - block.warp * WARP
    if block.warps == 1:
        return warp.reduce(monoid, state, block.team, lanes, broadcast)
    total = warp.reduce(monoid, state, block.team, lanes)
    return reduce_warps(monoid, total, block, None if valid is None else ceil_div(valid, WARP), broadcast)


def scan_warps(monoid: Monoid, total: State, block: Block) -> tuple[State, State]:
    """From each warp's total, what precedes this thread's warp and the block's total.

    A second call needs a barrier before it.
    """
    if block.warps == 1:
        return monoid.zero(), total
    totals = _share_totals(monoid, total, block)
    if block.warps > _MOST_WARPS_IN_TURN and block.most_columns == 1 and block.threads % WARP == 0:
        team = Team(block.team.lane, block.team.lane, block.warps, block.warps)
        scanned = warp.inclusive_scan(monoid, totals[minimum(team.lane, block.warps - 1)], team)
        earlier = team.from_lane((block.warp - 1) & (WARP - 1), scanned)
        return where(block.warp == 0, monoid.zero(), earlier), team.from_lane(block.warps - 1, scanned)
    before, running = Var(monoid.zero()), Var(totals[block.slot(0)])
    for other in loop(1, block.warps):
        before.value = where(block.warp == other, running.value, before.value)
        running.value = monoid.add(running.value, totals[block.slot(other)])
    return before.value, running.value


def prepend(monoid: Monoid, prefix: State, runs: Runs) -> Runs:
    return [[monoid.add(prefix, state) for state in run] for run in runs]


def scan(monoid: Monoid, run: list[State], block: Block, exclusive: bool) -> tuple[list[State], State]:
    """Scans one run of consecutive items for each thread. Also gives the total."""
    scanned, total = warp.scan(monoid, [run], block.team, exclusive)
    before, total = scan_warps(monoid, total, block)
    return prepend(monoid, before, scanned)[0], total
