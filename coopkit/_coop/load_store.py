"""A thread's runs of consecutive items, moved between memory and registers in accesses of up to 16 bytes.

Every kernel loads and stores through these two functions, and so do `block.load` and `block.store`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

from .._stage import Bool, Int, State, Value, choose, constant, doubling, where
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


def _bundles(arrays: Sequence[Any]) -> Iterator[tuple[Any, slice]]:
    """An array may have a `bundle`, and then accesses the next few arrays too, which follow it in memory."""
    start = 0
    while start < len(arrays):
        bundle = getattr(arrays[start], "bundle", None)
        yield arrays[start], slice(start, start := start + (bundle.fields if bundle else 1))


def _alone(arrays: Sequence[Any]) -> list[Any]:
    """For accesses in which no other lane helps."""
    return [each.alone() if getattr(each, "bundle", None) else each for each in arrays]


def load_fields(
    arrays: Sequence[Addressable],
    place: Any,
    run: int,
    when: Bool,
    padding: Sequence[Any] = (),
    skip: int = 0,
    streams: bool = False,
) -> Callable[[], list[State]]:
    """Starts to load a run of each array. What it returns gives them, so that other loads can be started first."""
    fills = [*padding, *[None] * len(arrays)]
    started = [
        (array.load_bundle(place, run, when, skip, streams), fills[own])
        if getattr(array, "bundle", None)
        else array.load_run(place, run, when, fills[own.start], skip, streams)
        for array, own in _bundles(arrays)
    ]

    def padded(values: State, fill: Any) -> Any:
        is_zero = fill is None or not any(fill.tobytes())
        return values if is_zero else where(when, values, (constant(fill, values[0].dtype),) * run)

    def runs_of(own: Any) -> list[State]:
        return list(map(padded, zip(*own[0]()), own[1])) if callable(own[0]) else [own]

    return lambda: [each for own in started for each in runs_of(own)]


def store_fields(
    arrays: Sequence[Addressable], place: Any, items: Sequence[State], when: Bool = True, skip: int = 0
) -> None:
    assert len(items[0]) == len(arrays)
    for array, own in _bundles(arrays):
        if getattr(array, "bundle", None):
            array.store_bundle(place, [item[own] for item in items], when, skip)
        else:
            array.store_run(place, [item[own.start] for item in items], when, skip)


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
    runs = list(zip(places, counts, wanted or [count > 0 for count in counts]))

    def in_full(streams: bool) -> State:
        loaded = [load_fields(arrays, place, run, on, padding, 0, streams) for place, _, on in runs]
        return tuple(value for fields in loaded for item in zip(*fields()) for value in item)

    def as_vectors() -> State:
        return choose(streams, lambda: in_full(True), lambda: in_full(False), likely=True)

    def one_by_one() -> State:
        items = [
            load_fields(_alone(arrays), place, 1, (count > k) & on, padding, k)
            for place, count, on in runs
            for k in range(run)
        ]
        return tuple(value for item in items for (value,) in item())

    values = choose(run == 1 or whole, as_vectors, one_by_one, likely=True)
    items = [values[k : k + len(arrays)] for k in range(0, len(values), len(arrays))]
    return [items[k : k + run] for k in range(0, len(items), run)]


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
            store_fields(arrays, place, run, count > 0)

    def one_by_one() -> None:
        for place, count, run in zip(places, counts, runs):
            for k, item in enumerate(run):
                store_fields(_alone(arrays), place, [item], count > k, k)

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
