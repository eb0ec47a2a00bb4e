"""Reduce, scan and search across the lanes of a warp."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from .._dtypes import int32, int64, uint32
from .._stage import (
    Int,
    State,
    Value,
    Var,
    as_value,
    clamp,
    doubling,
    emitter,
    from_words,
    maximum,
    minimum,
    repeat,
    to_words,
    where,
)
from . import ptx
from .monoids import Monoid, fold
from .ptx import ALL_LANES, WARP

Runs = list[list[State]]


@dataclass(frozen=True)
class Team:
    """Consecutive lanes that work together.

    With `columns` above 1 they hold that many interleaved sequences: the lanes `columns` apart belong together.
    """

    lane: Value
    rank: Value
    width: Int = WARP
    size: Int = WARP  # `width`, unless the block ends sooner
    mask: Int = ALL_LANES  # the lanes that run the same shuffles
    columns: Int = 1

    @classmethod
    def of(cls, thread: Value, width: Int = WARP, columns: Int = 1) -> Team:
        """The teams of a full warp that all take the same path. `width` is a power of two."""
        return cls(thread & (WARP - 1), thread & (width - 1), width, width, ALL_LANES, columns)

    @property
    def column(self) -> Int:
        return 0 if isinstance(self.columns, int) and self.columns == 1 else self.rank & (self.columns - 1)

    @property
    def leads(self) -> Value:
        """Whether this lane is the first of its column."""
        return self.rank < self.columns

    def from_lane(self, rank: Int, state: State) -> State:
        return ptx.shuffle("idx", state, self.lane - self.rank + rank + self.column, self.mask)


def _is(value: Int, number: int) -> bool:
    return isinstance(value, int) and value == number


def _has_redux(monoid: Monoid, team: Team) -> bool:
    # Narrower teams would take turns at the instruction, which is slower than shuffling.
    return (
        emitter().arch >= 80
        and _is(team.width, WARP)
        and _is(team.columns, 1)
        and all(
            operator in ("and", "or", "xor") or (operator is not None and dtype.is_integer and dtype.size <= 4)
            for operator, dtype in zip(monoid.native, monoid.dtypes)
        )
    )


def _redux(operator: str, value: Value, team: Team, valid: Int | None) -> Value:
    is_signed = value.dtype.kind == "i" and operator in ("min", "max")
    identities = {"and": ALL_LANES, "min": 2**31 - 1 if is_signed else ALL_LANES, "max": -(2**31) if is_signed else 0}
    words = [value.to(int32)] if is_signed else to_words([value])
    if valid is not None:
        words = [where(team.rank < valid, word, identities.get(operator, 0)) for word in words]
    return from_words([ptx.redux(operator, word, team.mask) for word in words], (value.dtype,))[0]


def reduce(monoid: Monoid, state: State, team: Team, valid: Int | None = None, broadcast: bool = False) -> State:
    """The total of the first `valid` lanes, in the leading lane or in all. It needs no identity."""
    if _has_redux(monoid, team):
        return tuple(_redux(str(operator), value, team, valid) for operator, value in zip(monoid.native, state))
    if not (isinstance(team.size, int) and team.size.bit_count() == 1) and team.size is not team.width:
        valid = team.size if valid is None else minimum(valid, team.size)
    total = Var(state)
    for step in doubling(team.columns, team.width):
        both = monoid.add(total.value, ptx.shuffle("down", total.value, step, team.mask))
        total.value = both if valid is None else where(team.rank + step < valid, both, total.value)
    return team.from_lane(0, total.value) if broadcast else total.value


def inclusive_scan(monoid: Monoid, state: State, team: Team) -> State:
    total = Var(state)
    for step in doubling(team.columns, team.width):
        earlier = ptx.shuffle("up", total.value, step, team.mask)
        total.value = where(team.rank >= step, monoid.add(earlier, total.value), total.value)
    return total.value


def scan(monoid: Monoid, runs: Runs, team: Team, exclusive: bool, carry: State | None = None) -> tuple[Runs, State]:
    """Scans each lane's first run in lane order, then each lane's second, and so on. Also gives the total.

    `carry` is what comes before them all.
    """
    scanned = []
    for run in runs:
        running = [run[0]]
        for state in run[1:]:
            running.append(monoid.add(running[-1], state))
        inclusive = inclusive_scan(monoid, running[-1], team)
        if carry is not None:
            inclusive = monoid.add(carry, inclusive)
        if exclusive or len(run) > 1:
            before = where(team.leads, carry or monoid.zero(), ptx.shuffle("up", inclusive, team.columns, team.mask))
            within = [monoid.add(before, state) for state in running[:-1]]
        scanned.append([before, *within] if exclusive else [*within, inclusive] if len(run) > 1 else [inclusive])
        carry = team.from_lane(team.size - team.columns, inclusive)
    assert carry is not None
    return scanned, carry


def segmented_scan(monoid: Monoid, restarts: Value, state: State, team: Team) -> tuple[State, State]:
    """The exclusive scan and the total of `Segmented(monoid)` over a whole warp. A vote stands in for the flags."""
    flags, up_to_here = ptx.ballot(restarts), (as_value(2, uint32) << team.lane.to(uint32)) - 1
    reach = team.lane - ptx.highest_bit(flags & up_to_here | 1)
    for step in doubling(1, WARP):
        state = where(reach >= step, monoid.add(ptx.shuffle("up", state, step), state), state)
    before = where(team.leads, monoid.zero(), ptx.shuffle("up", state, 1))
    return (flags & up_to_here >> 1 != 0, *before), (flags != 0, *team.from_lane(WARP - 1, state))


def segmented_reduce(monoid: Monoid, heads: Value, state: State, lane: Value, columns: Value) -> tuple[Value, State]:
    """`heads` has a bit for each lane that starts a segment, lane 0 among them. Lanes `columns` apart belong together.

    Gives whether this lane is the first of its column in its segment, and if so their total.
    """
    up_to_here = (as_value(2, uint32) << lane.to(uint32)) - 1
    later_heads = heads & ~up_to_here
    left = where(later_heads == 0, WARP, ptx.lowest_bit(later_heads)) - lane
    total = Var(state)
    for step in doubling(columns, WARP):
        both = monoid.add(total.value, ptx.shuffle("down", total.value, step))
        total.value = where(step < left, both, total.value)
    return lane - ptx.highest_bit(heads & up_to_here) < columns, total.value


def reduce_runs(monoid: Monoid, runs: Sequence[Sequence[State]], team: Team) -> State:
    """The total of runs laid out as for `scan`, in the leading lane."""
    totals = [fold(monoid, run) for run in runs]
    if monoid.commutative:
        return reduce(monoid, fold(monoid, totals), team)
    return fold(monoid, [reduce(monoid, total, team) for total in totals])


def search(team: Team, low: Value, high: Value, is_past: Callable[[Value, Value], Value]) -> Value:
    """The first number from `low` for which `is_past(number, is_asked)` holds, or else `high`.

    Every lane tries one number a round, so it takes a fraction of a binary search's trips to memory.
    """
    first, last = Var(low), Var(high)
    for _ in repeat(lambda: ptx.ballot(first.value < last.value) != 0):
        step = (last.value - first.value) // team.width + 1
        tried = first.value + (team.rank + 1) * step - 1
        is_asked = tried < last.value
        answers = ptx.ballot(~is_asked | is_past(tried, is_asked)) >> as_value(team.lane - team.rank, uint32)
        first.value += ptx.lowest_bit(answers) * step
        last.value = minimum(last.value, first.value + step - 1)
    return first.value


def bracket(team: Team, low: Value, high: Value, guess: Value, is_past: Callable[[Value, Value], Value]) -> State:
    """Narrows the range of a `search` in one trip to memory, by trying ever further to each side of a guess."""
    half = team.width // 2

    def tried_by(rank: Value) -> Value:
        distance = 1 << 3 * where(rank < half, half - 1 - rank, rank - half).to(int64)
        return clamp(where(rank < half, guess - distance, guess + distance - 1), low, high)

    tried = tried_by(team.rank)
    answers = ptx.ballot((tried >= high) | is_past(tried, tried < high)) >> as_value(team.lane - team.rank, uint32)
    first = ptx.lowest_bit(answers | 1 << team.width)
    return where(first > 0, tried_by(maximum(first, 1) - 1) + 1, low), where(first < team.width, tried_by(first), high)
