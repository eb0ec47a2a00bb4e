"""Plans the backward pass of `rolling`.

In a narrow window, where an item's gradient follows from that item and the total, each item adds up its shares of the
windows that hold it.

Otherwise each segment is cut into *blocks* as long as the window, in items or in time. A window is then a suffix of one
block and a prefix of the next. A map takes each result's cotangent to those two, and the backward passes of two scans
take them to the items.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from .._dtypes import int32, int64
from .._operands.backend import Backend
from .._operands.derived import by_row, sum_of
from .._operands.each import Batch
from .._operands.fields import Field, field_of, fields_of
from .._operands.groups import copy_into
from .._operands.lookups import all_of, probe
from .._operands.searches import offsets_of_sorted
from .._operands.sink import Results
from .._operands.source import Items, Source
from .._operands.times import Times, find_blocks, has_suffix, offsets_of_blocks
from .._operands.views import Through, View, arrange
from .._operands.walks import Divisor
from .._stage import Value, Var, as_value, binary_search, choose, clamp, loop, minimum, when, where
from .._stage.records import Int32, Int64
from .formulas import named
from .forward import Cotangents, Forward, Named
from .lines import Lines
from .reductions import once_by_line
from .rings import Pulled, pulled_of, shares_of
from .scans import of_scan
from .shares import Sharing, sharing_of
from .step import Case, joining_of
from .targets import add_up, deliver, scratch_like, stored_shares, summed_axes
from .totals import Reading, parts_of_totals, totals_of

WIDEST_NARROW_WINDOW = 32


class Blocks(NamedTuple):
    offsets: Field | None  # of the segments; without them all rows are one
    segments: Int64
    rows: Int64
    window: Int64
    cuts: Any  # the offsets of the blocks, some of which are empty
    far: Any  # for each row, where the suffix of its window starts, or -1 if that has none
    near: Any  # the other way round, or else row 0, which has none

    def start(self, segment: Value) -> Value:
        """The segments after the last are empty."""
        own = minimum(segment, self.segments)
        return self.offsets.load(own).to(int64) if self.offsets else own * self.rows  # type: ignore[no-any-return]

    def last_where(self, holds: Any) -> Value:
        """The last segment of which something holds, or else the first."""
        return binary_search(as_value(1, int64), self.segments + 1, lambda segment: ~holds(segment)) - 1


def cut_into_blocks(blocks: Blocks, batch: Batch) -> None:
    def first_block(segment: Value) -> Value:
        return blocks.start(segment) // blocks.window + segment

    for block, exists in batch:
        with when(exists):
            segment = blocks.last_where(lambda each: first_block(each) <= block)  # noqa: B023
            own = (
                blocks.start(segment)
                + where(block > first_block(segment), block - first_block(segment), 0) * blocks.window
            )
            blocks.cuts.store(block, minimum(own, blocks.start(segment + 1)))


def pair_rows(blocks: Blocks, batch: Batch) -> None:
    for row, exists in batch:
        with when(exists):
            segment = blocks.last_where(lambda each: blocks.start(each) <= row)  # noqa: B023
            start, stop, reach = blocks.start(segment), blocks.start(segment + 1), blocks.window - 1
            for array, first, other, otherwise in ((blocks.far, row - reach, -reach, -1), (blocks.near, row, reach, 0)):
                has_suffix = (first > start) & (first + reach < stop) & ((first - start) % blocks.window != 0)
                array.store(row, where(has_suffix, row + other, otherwise))


class _Pairing(NamedTuple):
    """How the windows are made of blocks."""

    lines: Lines  # the blocks
    far: View  # for each row, where the suffix of its window starts
    has_suffix: View  # for each item
    to_suffixes: Callable[[View], View]  # from what each window hands its suffix, to what each suffix gets


def _by_count(backend: Backend, lines: Lines, window: int) -> _Pairing:
    rows, segments = lines.items[0], lines.offsets.shape[0] - 1 if lines.offsets else 1
    count = rows // window + segments
    cuts, far, near = (backend.scratch(int64, (length,)) for length in (count + 1, rows, rows))
    blocks = Blocks(field_of(lines.offsets), segments, rows, window, cuts.data, far.data, near.data)
    backend.for_each(cut_into_blocks, count + 1, blocks)
    backend.for_each(pair_rows, rows, blocks)
    flags = probe(Through(far, rows), lines.items)
    return _Pairing(lines._replace(offsets=cuts, number=count), far, flags, lambda each: each.through(near))


def _by_time(backend: Backend, lines: Lines, times: Times) -> _Pairing:
    """Several windows may start at one row."""
    blocks, rows = find_blocks(backend, times, lines.offsets, lines.is_partial, checks=False), lines.items[0]
    sharers = offsets_of_sorted(backend, blocks.starts, rows)

    def summed(shares: View) -> View:
        sums, out = sum_of((shares.dtype,), (shares.dtype,)), backend.scratch(shares.dtype, shares.shape)
        backend.segmented_reduce(Items(sums, [shares]), sharers, Results(sums, [out]))
        return out

    cut = lines._replace(offsets=offsets_of_blocks(backend, blocks, lines.offsets), number=rows)
    return _Pairing(cut, blocks.starts, by_row(has_suffix(backend, blocks), lines.items), summed)


def _running_totals(backend: Backend, forward: Forward, has_flag: bool) -> list[View]:
    """The states of an inclusive scan by segments, with or without whether each holds any item."""
    lines, item = forward.lines, forward.items
    reading, views = Reading.of(item, item, (), lines.items)
    stored = (*named("before", forward.ring.field_dtypes), *["has_before"] * has_flag)
    ring = totals_of(forward.ring, reading, stored, forward.flips)
    out = [backend.scratch(dtype, lines.items) for dtype in ring.outputs]
    items = Items(ring, views, window=lines.offsets if lines.is_partial else None)
    backend.scan(items, Results.starting(ring, out), lines.along, False, forward.reverse, lines.offsets)
    return out


def _sorted(backend: Backend, view: View, order: View) -> View:
    if not view.strides[0]:
        return view
    compact = view.compact()
    copy_into(backend, compact.through(order), copy := backend.scratch(view.dtype, compact.shape))
    return copy.broadcast(view.shape)


def in_order(backend: Backend, forward: Forward) -> Forward:
    """The same call with a plan's groups as segments. Windows read each row several times, so the rows are copied."""
    if (order := forward.lines.order) is None:
        return forward
    times = forward.times
    return forward._replace(
        lines=forward.lines._replace(order=None),
        x=[_sorted(backend, each, order) for each in forward.x],
        mask=forward.mask and _sorted(backend, forward.mask, order),
        positions=order,
        times=times and times._replace(by=_sorted(backend, times.by, order), rows=order),
    )


def of_windows(backend: Backend, forward: Forward, cotangents: Cotangents, targets: Named) -> None:
    """The windows lie along axis 0."""
    if 0 in forward.lines.items:  # it has no windows, as a scan has no totals
        of_scan(backend, forward._replace(lines=Lines(forward.lines.items), window=0), cotangents, targets)
    elif order := forward.lines.order:
        of_sorted = scratch_like(backend, {name: each for name, each in targets.items() if each.shape[0] > 1})
        shown = [each and _sorted(backend, each, order) for each in cotangents]
        of_windows(backend, in_order(backend, forward), shown, targets | of_sorted)
        for name, each in of_sorted.items():
            rounded = sum_of((each.dtype,), (targets[name].dtype,))
            backend.scale(Items(rounded, [each]), Results(rounded, [targets[name].through(order)]))
    elif (
        forward.times is None
        and forward.window <= WIDEST_NARROW_WINDOW
        and (sharing := sharing_of(forward.case(targets, cotangents))).is_possible
    ):
        _by_shares(backend, forward, sharing, named("shown", cotangents), targets)
    else:
        _by_scans(backend, forward._replace(results=(), kept={}), cotangents, targets)


class Sliding(NamedTuple):
    """The arrays take three coordinates: what is slower in memory than the rows, what is faster, and the row."""

    shares: Pulled
    fields: Any
    moves: tuple[bool, ...]  # for each field, whether it is the window's, and not the item's
    out: Any
    window: Int32
    rows: Divisor
    inner: Divisor
    segments: Field | None  # of each row, or -1
    offsets: Field | None


def add_shares(sliding: Sliding, batch: Batch) -> None:
    ring, length = sliding.shares, sliding.rows.value.to(int64)
    places, counts, fields = [], [], []
    for number, exists in batch:
        rest, inner = sliding.inner.divmod(where(exists, number, 0))
        outer, row = sliding.rows.divmod(rest)
        stop = length
        if sliding.offsets and sliding.segments:
            segment = sliding.segments.load(row)
            stop = minimum(sliding.offsets.load(segment + 1, segment >= 0).to(int64), length)
        places.append((outer, inner, row))
        counts.append(where(exists, clamp(stop - row, 0, sliding.window), 0).to(int32))
        fields.append([each.moved(places[-1]) for each in sliding.fields])
    own = [[None if moves else each.load((0, 0, 0)) for each, moves in zip(arrays, sliding.moves)] for arrays in fields]
    totals = [Var(ring.zero()) for _ in batch]

    def add_all(are_whole: bool) -> None:
        for step in loop(0, sliding.window):
            tests = [are_whole or step < count for count in counts]
            items = [
                tuple(each.load((0, 0, step), on) if x is None else x for each, x in zip(arrays, values))
                for arrays, values, on in zip(fields, own, tests)
            ]
            for total, item, on in zip(totals, items, tests):
                total.value = ring.add(total.value, Source(ring, ()).lifted(on, item, 0))

    choose(all_of([count == sliding.window for count in counts]), lambda: add_all(True), lambda: add_all(False), True)
    for place, total, (_, exists) in zip(places, totals, batch):
        for array, value in zip(sliding.out, ring.finish(total.value)):
            array.store(place, value, exists)


def _by_shares(backend: Backend, forward: Forward, sharing: Sharing, shown: Named, targets: Named) -> None:
    lines, shape = forward.lines.with_keys(backend), forward.lines.items
    by_window = shown | forward.totals(backend, parts_of_totals(sharing.needs() | sharing.by_line.needs()))
    made, earlier = once_by_line(backend, forward, sharing.by_line, by_window, targets)
    by_window |= made
    summed = {name: each for name, each in targets.items() if summed_axes(each, shape) or name in earlier}
    out = targets | {name: backend.scratch(each.dtype.computed, shape) for name, each in summed.items()}
    reading, views = Reading.of(forward.items | by_window | {"place": lines.places}, sharing.needs(), [], shape)
    ring = pulled_of(sharing, reading, tuple(out), tuple([each.dtype for each in out.values()]))
    outer, along, inner = axes = arrange([*out.values()], (0,))
    count, (_, rows, columns) = math.prod(shape), axes.sizes(shape)
    sliding = Sliding(
        ring,
        fields_of(views, outer, inner, along),
        tuple([name in by_window for name in reading.names]),
        fields_of([*out.values()], outer, inner, along),
        forward.window,
        Divisor.of(rows, count),
        Divisor.of(columns, count),
        field_of(lines.keys),
        field_of(lines.offsets),
    )
    backend.for_each(add_shares, count, sliding)
    deliver(backend, stored_shares(out), shape, summed, earlier=earlier)


def _by_scans(backend: Backend, forward: Forward, cotangents: Cotangents, targets: Named) -> None:
    ring, shape = forward.ring, forward.lines.items
    lines, far, has_before, to_suffixes = (
        _by_time(backend, forward.lines, forward.times)
        if forward.times
        else _by_count(backend, forward.lines, forward.window)
    )
    of_prefixes = forward._replace(lines=lines, finishes=False, window=0, times=None)
    of_suffixes, may_be_empty = of_prefixes._replace(reverse=True, flips=True), bool(forward.mask or lines.is_partial)
    learnt = tuple([name for name in targets if name.startswith("runtime")])
    joining = joining_of(Case(ring, learnt, shown=tuple(map(bool, cotangents)), may_skip=may_be_empty))

    views, prefixes, suffixes = named("shown", cotangents) | {"has_before": has_before}, list[View](), list[View]()
    if joining.needs() - set(views):  # the slopes of a sum do not depend on its totals
        prefixes, suffixes = (_running_totals(backend, each, may_be_empty) for each in (of_prefixes, of_suffixes))
        views |= named("state", prefixes) | named("before", [each.through(far) for each in suffixes])
        if may_be_empty:
            views |= {"mask": prefixes.pop(), "is_filled": suffixes.pop().through(far)}
    made = {
        name: backend.scratch(each.dtype, targets[name].shape if name in learnt else shape)
        for name, each in joining.gradients.items()
    }
    deliver(backend, shares_of(joining, views, [], shape), shape, made)

    terms = [{name: made[name] for name in learnt}]
    for scan, totals, side in ((of_prefixes, prefixes, "state"), (of_suffixes, suffixes, "before")):
        shown = [made.get(f"{side}{k}") for k in range(len(ring.field_dtypes))]
        shown = [each and to_suffixes(each) if scan.flips else each for each in shown]
        terms.append(scratch_like(backend, targets))
        of_scan(backend, scan._replace(results=totals), shown, terms[-1])
    add_up(backend, terms, targets)
