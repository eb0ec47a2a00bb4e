"""A thread's runs of consecutive items, moved between memory and registers in accesses of up to 16 bytes.

Every kernel loads and stores through these two functions, and so do `block.load` and `block.store`.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, Protocol

from .._stage import Bool, Int, State, Value, choose, doubling, where
from .._stage.values import pack_run, unpack_run
from . import ptx

VECTOR_BYTES = 16


class Addressable(Protocol):
    """An array. What a place in it is, such as an index or a row and a column, is its own business."""

    def load_run(
        self, place: Any, run: int, when: Bool = True, padding: Any = None, skip: int = 0, streams: bool = False
    ) -> State:
        """`run` items that start `skip` items past `place`. Where `when` is false they are `padding`, or else 0."""

    def store_run(self, place: Any, values: Sequence[Value], when: Bool = True, skip: int = 0) -> None: ...


def load_runs(
    arrays: Sequence[Addressable],
    places: Sequence[Any],
    counts: Sequence[Int],
    run: int,
    whole: Bool,
    padding: Sequence[Any] = (),
    streams: Bool = False,
    wanted: Sequence[Bool] = (),
) -> list[list[State]]:
    """From each place, `run` items, of which those past its count are `padding`, or else 0.

    `whole` promises that the runs are aligned, and that one with any item to read may be read in full. With
    `streams` the items are the first to leave the cache, instead of pushing out what it held. Runs that
    are not `wanted` are all padding.
    """
    fields = list(itertools.zip_longest(arrays, padding))
    runs = zip(places, counts, wanted or [count > 0 for count in counts])
    loads = [(array, fill, *each) for each in runs for array, fill in fields]

    def in_full(streams: bool) -> State:
        return tuple(
            each for array, fill, place, _, on in loads for each in array.load_run(place, run, on, fill, 0, streams)
        )

    def as_vectors() -> State:
        return choose(streams, lambda: in_full(True), lambda: in_full(False), likely=True)

    def one_by_one() -> State:
        return tuple(
            array.load_run(place, 1, (count > k) & on, fill, k)[0]
            for array, fill, place, count, on in loads
            for k in range(run)
        )

    values = choose(run == 1 or whole, as_vectors, one_by_one, likely=True)
    size = run * len(arrays)
    return [[values[first + k : first + size : run] for k in range(run)] for first in range(0, len(values), size)]


def store_runs(
    arrays: Sequence[Addressable],
    places: Sequence[Any],
    counts: Sequence[Int],
    runs: Sequence[Sequence[State]],
    whole: Bool,
) -> None:
    """The reverse of `load_runs`. Here `whole` promises that a run with any item to write is written in full."""

    def as_vectors() -> None:
        for place, count, run in zip(places, counts, runs):
            for array, values in zip(arrays, zip(*run), strict=True):
                array.store_run(place, values, count > 0)

    def one_by_one() -> None:
        for place, count, run in zip(places, counts, runs):
            for k, item in enumerate(run):
                for array, value in zip(arrays, item, strict=True):
                    array.store_run(place, [value], count > k, skip=k)

    choose(len(runs[0]) == 1 or whole, as_vectors, one_by_one, likely=True)


def trade_runs(runs: Sequence[State], lane: Value, group: int) -> list[State]:
    """A whole warp calls this. In each `group` of lanes and of runs, lane i's run j and lane j's run i change places.

    A lane can thus access memory beside its neighbours, and yet hold consecutive items.
    """
    words = [tuple(pack_run(run)) for run in runs]
    for step in doubling(1, group):
        is_upper = lane & step != 0
        for k in [k for k in range(len(runs)) if not k & step]:
            low, high = words[k], words[k + step]
            received = ptx.shuffle("idx", where(is_upper, low, high), lane ^ step)
            words[k], words[k + step] = where(is_upper, (received, high), (low, received))
    return [unpack_run(each, run[0].dtype, len(run)) for each, run in zip(words, runs)] if group > 1 else list(runs)
