"""Where threads wait for each other: exchanges within a warp, and the block's barrier."""

from __future__ import annotations

from collections.abc import Iterator

from ..._dtypes import int64
from ..._stage import Int, Value, Var, as_value, loop, when, where
from .routines import Routine, Variable
from .threads import (
    AT_BARRIER,
    CONVERGING,
    DONE,
    IN_EXCHANGE,
    POISON,
    READY,
    THREADS,
    Event,
    current,
    lane,
    pause,
    states,
    tell_python,
    thread_count,
)

# Lanes meet only in an exchange of the same kind. With this bit, it goes ahead without lanes that have returned or
# never were, as a card's does. Our own primitives are held to exact masks.
FORGIVING = 1

kinds, masks = Variable(THREADS), Variable(THREADS)
_offers = Variable(THREADS)
# What the last meeting gave. It lasts until all who took part have run again, while they make their next offers.
_seen, _votes = Variable(THREADS), Variable(THREADS)


def _has(mask: Value, number: Value) -> Value:
    return mask >> number & 1 != 0  # type: ignore[no-any-return]


def _bit_if(condition: Value, number: Value) -> Value:
    return condition.to(int64) << number


def lanes_of(mask: Value) -> Iterator[Value]:
    for number in loop(as_value(0, int64), 32):
        with when(_has(mask, number)):
            yield number


def _meet(state: int, kind: Value, offer: Int) -> Value:
    kinds[current.value], _offers[current.value] = kind, offer
    pause(state)
    return _votes[current.value]


@Routine
def exchange(kind: Value, mask: Value, offer: Value) -> Value:
    """Waits for the lanes of `mask`, and gives the mask of those whose offer is not 0."""
    with when(~_has(mask, lane()), likely=False):
        tell_python(Event.BAD_MASK, mask)
    masks[current.value] = mask
    return _meet(IN_EXCHANGE, kind, offer)


@Routine
def lanes_met() -> Value:
    return masks[current.value]


@Routine
def offer_of(source: Value) -> Value:
    poison = int.from_bytes([POISON] * 8, "little", signed=True)
    return where(_has(lanes_met(), source), _seen[(current.value & -32) + source], poison)  # type: ignore[no-any-return]


@Routine
def lanes_that_offered(offer: Value) -> Value:
    warp, same = current.value & -32, Var(offer & 0)
    for number in loop(as_value(0, int64), 32):
        same.value |= _bit_if(_seen[warp + number] == offer, number)
    return same.value & lanes_met()  # type: ignore[no-any-return]


@Routine
def converge(site: Value) -> Value:
    """The lanes that get to this place in the code, once the warp's others have gone as far as they can."""
    return _meet(CONVERGING, site, 0)


@Routine
def barrier(site: Value, offer: Value) -> Value:
    """How many threads of the block offered other than 0."""
    return _meet(AT_BARRIER, site, offer)


@Routine
def release_exchange(warp: Value, lanes: Value, first: Value) -> Value:
    """Whether the exchange that the thread at `first` waits in is complete, and so has been let go."""
    mask, kind = masks[first], kinds[first]
    arrived, gone, votes = Var(mask & 0), Var(-1 << lanes), Var(mask & 0)
    for number in loop(0, lanes):
        place = warp + number
        arrived.value |= _bit_if(
            (states[place] == IN_EXCHANGE) & (masks[place] == mask) & (kinds[place] == kind), number
        )
        gone.value |= _bit_if(states[place] == DONE, number)
        votes.value |= _bit_if(_offers[place] != 0, number)
    is_complete = arrived.value == where(kind & FORGIVING != 0, mask & ~gone.value, mask)
    with when(is_complete):
        for number in lanes_of(arrived.value):
            place = warp + number
            _seen[place], _votes[place], masks[place] = _offers[place], votes.value & arrived.value, arrived.value
            states[place] = READY
    return is_complete  # type: ignore[no-any-return]


@Routine
def release_converged(warp: Value, lanes: Value) -> None:
    """Those at the earliest site go first, since they may catch up with the others."""
    earliest, mask = Var(as_value(2**63 - 1)), Var(lanes & 0)
    for number in loop(0, lanes):
        site = kinds[warp + number]
        with when((states[warp + number] == CONVERGING) & (site <= earliest.value)):
            mask.value = where(site == earliest.value, mask.value, 0) | 1 << number
            earliest.value = site
    for number in lanes_of(mask.value):
        states[warp + number], _votes[warp + number] = READY, mask.value


@Routine
def release_barrier(first: Value, alive: Value) -> None:
    stop, waiting, votes = first + thread_count.value, Var(alive & 0), Var(alive & 0)
    for place in loop(first, stop):
        waiting.value += states[place] == AT_BARRIER
        votes.value += _offers[place] != 0
    with when((waiting.value == alive) & (alive > 0)):
        with when(alive < thread_count.value):
            tell_python(Event.MISSED_BARRIER, first)
        for place in loop(first, stop):
            with when(kinds[place] != kinds[first], likely=False):
                tell_python(Event.SPLIT_BARRIER, place)
            states[place], _votes[place] = READY, votes.value
