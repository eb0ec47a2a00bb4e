"""A team of threads carries the vector of one sequence, as `_operands/chains.py` says.

A few neighbouring lanes share a place, and each takes some runs of its sources. The steps follow each other, so
their latency sets the pace: a step's inputs are loaded during the one before, and it has one barrier.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from ..._coop import ptx
from ..._coop.load_store import VECTOR_BYTES, load_runs
from ..._coop.ptx import WARP
from ..._dtypes import DTypes, int64
from ..._operands.chains import Chain, Link, Sequence, Values
from ..._operands.derived import words_of
from ..._operands.fields import all_allow
from ..._stage import Int, State, Value, Var, ceil_div, clamp, doubling, minimum, plain_loop, when, where
from ..._stage.records import Fixed, Int64
from .. import tuning
from ..grid.tiles import block_index, count_up_to, power_of_two_above, power_of_two_below
from ..runtime.kernel import Kernel
from ..runtime.queue import Queue
from ..tuning import Tuning

_SHARED_BYTES, _MOST_THREADS = 47 << 10, 1024


class Teams(NamedTuple):
    steps: Any
    sequences: Int64
    size: Fixed
    places: Fixed  # that a team has threads for, which is `size` or a few more
    lanes: Fixed
    run: Fixed
    buffers: Fixed  # in shared memory, which steps take turns at
    is_held: bool  # whether a thread's entries of a matrix fit in its registers
    changes: bool  # whether the matrix differs from step to step


def _tree(link: Link, terms: list[State]) -> State:
    """In order, with few additions that wait for each other."""
    half = len(terms) // 2
    return link.add(_tree(link, terms[:half]), _tree(link, terms[half:])) if half else terms[0]


def _flat(runs: list[list[State]]) -> State:
    return tuple(value for run in runs for entry in run for value in entry)


class _Member:
    """One thread of a team."""

    def __init__(self, tune: Tuning, teams: Teams) -> None:
        self._teams, self._link, thread = teams, teams.steps.link, ptx.special("tid.x")
        size, places, lanes, run = teams[2:6]
        count, team = tune.threads // (places * lanes), thread // (places * lanes)
        number, own_place = block_index().to(int64) * count + team, thread // lanes % places
        self.sequence = Sequence(teams.steps, minimum(number, teams.sequences - 1), size)
        self.place, self._lane = minimum(own_place, size - 1), thread % lanes
        self.is_writer = (self._lane == 0) & (own_place < size) & (number < teams.sequences)
        self._slot, self._origin, self._buffer = team * places + own_place, team * places, count * places
        self._handed = [ptx.shared(each, self._buffer * teams.buffers) for each in self._link.handed_dtypes]
        self.runs = ceil_div(size, lanes * run)
        self._is_exact = size == self.runs * lanes * run
        self._meet = ptx.warp_barrier if places * lanes <= WARP else ptx.barrier

    def _source(self, k: Int) -> Value:
        """The first of a run. Where the order is free, neighbouring lanes read neighbouring entries."""
        number = self._lane + k * self._teams.lanes if self._link.commutative else self._lane * self.runs + k
        return number * self._teams.run

    def entries(self, step: Value, ks: Any) -> list[list[State]]:
        teams, matrix, sources = self._teams, self._teams.steps.matrix, list(map(self._source, ks))
        places = [(self.sequence.batch, step, self.place, each) for each in sources]
        counts = [teams.run if self._is_exact else count_up_to(teams.size - each, teams.run) for each in sources]
        return load_runs(matrix, places, counts, teams.run, not teams.size % teams.run and all_allow(matrix, teams.run))

    def hand_on(self, turn: Value, values: State) -> Int:
        """Gives the slot of the team's first place."""
        shift = (turn & 1).to(self._slot.dtype) * self._buffer if self._teams.buffers > 1 else 0
        if self._teams.buffers == 1:
            self._meet()
        for array, value in zip(self._handed, values, strict=True):
            array.store(self._slot + shift, value, self._lane == 0)
        self._meet()
        return self._origin + shift

    def terms(self, origin: Int, k: Int, entries: list[State], own: Values) -> list[State]:
        teams, link, first = self._teams, self._link, self._source(k)
        slot = (first if self._is_exact else minimum(first, (teams.size - 1) & -teams.run)) + origin
        fields = []
        for array in self._handed:
            width = min(teams.run, VECTOR_BYTES // array.dtype.size) if array.dtype.size >= 4 else 1
            fields.append([each for at in range(0, teams.run, width) for each in array.load_run(slot + at, width)])
        terms = [link.term(tuple(each[j] for each in fields), entries[j], first + j, own) for j in range(teams.run)]
        return [where(self._is_exact or first + j < teams.size, each, link.zero()) for j, each in enumerate(terms)]

    def across_lanes(self, total: State) -> State:
        """Each lane gets the same bits."""
        for mask in doubling(1, self._teams.lanes):
            other = ptx.shuffle("bfly", total, mask)
            is_first = self._link.is_symmetric or self._lane & mask == 0
            total = self._link.add(where(is_first, total, other), where(is_first, other, total))
        return total

    def touch(self, step: Value) -> None:
        for field in self._teams.steps.inputs:
            field.touch(self.sequence.place_of(step, self.place))


@Kernel
def carry_vectors(tune: Tuning, teams: Teams) -> None:
    member, steps, link = _Member(tune, teams), teams.steps, teams.steps.link
    sequence, place, fields = member.sequence, member.place, len(steps.matrix)

    def held_at(step: Value) -> State:
        return _flat(member.entries(step, range(member.runs))) if teams.is_held else ()

    first = sequence.step(0)[0]
    state, inputs, held = Var(sequence.begin(place)), Var(sequence.load(first, place)), Var(held_at(first))
    for turn in plain_loop(0, steps.span):
        (step, exists), following = sequence.step(turn), sequence.step(turn + 1)[0]
        own, entries = sequence.own(inputs.value, place), held.value
        inputs.value = sequence.load(following, place)
        if teams.changes:
            held.value = held_at(following)
        member.touch(sequence.step(turn + tune.prefetch)[0])
        opened, handed, outputs = sequence.open(state.value, own)
        origin = member.hand_on(turn, handed)
        if teams.is_held:
            items = [entries[at : at + fields] for at in range(0, len(entries), fields)]
            runs = [member.terms(origin, k, items[k * teams.run :], own) for k in range(member.runs)]
            total = _tree(link, [each for run in runs for each in run])
        else:
            running = Var(link.zero())
            for k in plain_loop(0, member.runs, unroll=2):
                terms = member.terms(origin, k, member.entries(step, [k])[0], own)
                running.value = link.add(running.value, _tree(link, terms))
            total = running.value
        closed, more = link.close(member.across_lanes(total), opened, own)
        sequence.write(step, place, {**outputs, **more}, member.is_writer & exists)
        state.value = where(exists, closed, state.value)
    with when(member.is_writer):
        sequence.end(place, state.value)


def _bytes_of(dtypes: DTypes) -> int:
    return sum(each.size for each in dtypes)


def cut_chain(queue: Queue, chain: Chain, copies: int) -> int:
    """The steps of a part, or 0 if the copies' terms would take longer than the latency that they save."""
    threads = math.prod(chain.batch) * copies * chain.size
    if chain.length < tuning.SHORTEST_CUT_CHAIN or threads * chain.size > tuning.MOST_TERMS_OF_COPIES:
        return 0
    room = tuning.CHAIN_THREADS * queue.device.multiprocessors
    return ceil_div(chain.length, clamp(room // threads, 4, chain.length // tuning.SHORTEST_CHAIN_PART))  # type: ignore[return-value]


def carry(queue: Queue, chain: Chain) -> None:
    tune, link, size = tuning.CHAIN, chain.link, int(chain.size)
    dtypes = tuple([each.dtype for each in chain.matrix])
    run = min(power_of_two_above(size), power_of_two_below(tune.vector // link.words), 4)
    run = min(run, VECTOR_BYTES // max(each.size for each in dtypes))
    # Each lane repeats the work at the end of a step, so there are no more than the schedulers or the registers need.
    changes, width = any(bool(each.strides[-3]) for each in chain.matrix), power_of_two_above(size)
    wanted = max(tuning.CHAIN_TEAM_THREADS // width, width * words_of(dtypes) * (1 + changes) // tune.registers)
    lanes = power_of_two_below(min(wanted, size // tune.steps, _MOST_THREADS // width, WARP))
    while lanes > 1 and chain.sequences * size * lanes > tuning.CHAIN_THREADS * queue.device.multiprocessors:
        lanes //= 2
    fills = max(WARP // lanes, run)
    places = width if size * lanes <= WARP else ceil_div(size, fills) * fills
    count = tune.threads // (places * lanes) if places * lanes <= WARP else 1
    if not (buffers := min(2, _SHARED_BYTES // max(1, count * places * _bytes_of(link.handed_dtypes)))):
        raise ValueError(
            f"ring {link.name}: {size} states of a chain take {size * _bytes_of(link.handed_dtypes)} bytes of a GPU's "
            f"shared memory in this pass, and the limit is {_SHARED_BYTES}"
        )
    held_words = ceil_div(size, lanes * run) * run * words_of(dtypes)
    is_held = held_words * (1 + changes) <= tune.registers
    shape = map(Fixed, (size, places, lanes, run, buffers))
    arguments = Teams(chain.steps(queue), chain.sequences, *shape, is_held, changes)  # type: ignore[call-arg, arg-type]
    queue.launch(
        carry_vectors, tune._replace(threads=count * places * lanes), ceil_div(chain.sequences, count), arguments
    )
