"""A task carries the vector of one sequence, as `_operands/chains.py` says."""

from __future__ import annotations

from typing import Any, NamedTuple

from ..._dtypes import DTypes
from ..._operands.chains import MOST_PLACES, Chain, Sequence
from ..._operands.fields import load
from ..._stage import Memory, State, Value, loop, plain_loop
from ..._stage.records import Fixed, Int32
from ..runtime.job import Job
from ..runtime.launch import Loop, Task, threads_for

_FEW_PLACES = 64


class Sequences(NamedTuple):
    steps: Any
    size: Int32
    room: Fixed


class _Vector:
    def __init__(self, dtypes: DTypes, room: int) -> None:
        self._arrays = [Memory.local(each, room) for each in dtypes]

    def __getitem__(self, place: Value) -> State:
        return tuple(each.load(place) for each in self._arrays)

    def __setitem__(self, place: Value, state: State) -> None:
        for array, value in zip(self._arrays, state, strict=True):
            array.store(place, value)


@Loop
def carry_vectors(sequences: Sequences) -> Task:
    (steps, size, room), link = sequences, sequences.steps.link

    def task(number: Value) -> None:
        sequence = Sequence(steps, number, size)
        states, handed, totals = (_Vector(each, room) for each in (link.state_dtypes, link.handed_dtypes, link.dtypes))
        for place in plain_loop(0, size):
            states[place] = sequence.begin(place)
        for turn in plain_loop(0, steps.length):
            step = sequence.step(turn)[0]

            def own(place: Value, step: Value = step) -> Any:
                return sequence.own(sequence.load(step, place), place)

            for place in plain_loop(0, size):
                states[place], handed[place], outputs = sequence.open(states[place], own(place))
                totals[place] = link.zero()
                sequence.write(step, place, outputs)
            # The places' totals do not wait for each other, so they make the inner loop.
            for source in plain_loop(0, size):
                values = handed[source]
                for place in loop(0, size):
                    entry = load(steps.matrix, (sequence.batch, step, place, source))
                    totals[place] = link.add(totals[place], link.term(values, entry, source, own(place)))
            for place in plain_loop(0, size):
                states[place], outputs = link.close(totals[place], states[place], own(place))
                sequence.write(step, place, outputs)
        for place in plain_loop(0, size):
            sequence.end(place, states[place])

    return task


def cut_chain(job: Job, chain: Chain, copies: int) -> int:
    """A host has too few cores to make up for the copies' work."""
    return 0


def carry(job: Job, chain: Chain) -> None:
    arguments = Sequences(
        chain.steps(job), chain.size, Fixed(_FEW_PLACES if chain.size <= _FEW_PLACES else MOST_PLACES)
    )
    job.add(carry_vectors, chain.sequences, threads_for(chain.matrix[0].size), arguments)
