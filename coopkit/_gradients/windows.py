"""Plans the backward pass of `rolling`.

Each segment is cut into *blocks* as long as the window, which is then a suffix of one block and a prefix of the next.
A map takes each result's cotangent to those two, and the backward passes of two scans take them to the items.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from .._compiler.cache import remembered
from .._dtypes import DType, int64
from .._operands.backend import Backend
from .._operands.derived import Sum
from .._operands.each import Batch
from .._operands.fields import Field, field_of
from .._operands.lookups import probe
from .._operands.sink import Results
from .._operands.source import Items
from .._operands.views import Through, View
from .._stage import Int, State, Value, as_value, binary_search, minimum, when, where
from .._stage.records import Int64
from .formulas import named
from .forward import Cotangents, Forward, Named
from .lines import Lines
from .rings import shares_of
from .scans import of_scan
from .step import Case, joining_of
from .targets import deliver
from .totals import Reading, totals_of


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


class _SumOfFields(Sum):
    def __init__(self, out: DType) -> None:
        super().__init__((out.computed,), (out,))
        self.key = f"sum of fields {out}"

    def lift(self, item: State, position: Int, weight: State | None = None) -> State:
        return (sum(item[1:], item[0]),)


_sum_of_fields = remembered(_SumOfFields)


def _blocks(backend: Backend, lines: Lines, window: int) -> tuple[Lines, View, View]:
    """The blocks as lines, and `far` and `near`."""
    rows, segments = lines.items[0], lines.offsets.shape[0] - 1 if lines.offsets else 1
    count = rows // window + segments
    cuts, far, near = (backend.scratch(int64, (length,)) for length in (count + 1, rows, rows))
    blocks = Blocks(field_of(lines.offsets), segments, rows, window, cuts.data, far.data, near.data)
    backend.for_each(cut_into_blocks, count + 1, blocks)
    backend.for_each(pair_rows, rows, blocks)
    return lines._replace(offsets=cuts, number=count), far, near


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


def of_windows(backend: Backend, forward: Forward, cotangents: Cotangents, targets: Named) -> None:
    (axis,), mask = forward.lines.along, forward.mask
    x = [each.with_first(axis) for each in forward.x]
    forward = forward._replace(lines=forward.lines._replace(items=x[0].shape, along=(0,)), x=x, results=())
    forward = forward._replace(mask=mask and mask.with_first(axis))
    cotangents = [each and each.with_first(axis) for each in cotangents]
    targets = {name: each.with_first(axis) for name, each in targets.items()}
    if 0 in x[0].shape:  # it has no windows, as a scan has no totals
        of_scan(backend, forward._replace(lines=Lines(x[0].shape)), cotangents, targets)
    else:
        _down_rows(backend, forward, cotangents, targets)


def _down_rows(backend: Backend, forward: Forward, cotangents: Cotangents, targets: Named) -> None:
    """The windows lie along axis 0, which has some rows."""
    ring, shape = forward.ring, forward.lines.items
    lines, far, near = _blocks(backend, forward.lines, forward.window)
    of_prefixes = forward._replace(lines=lines, finishes=False)
    of_suffixes, may_be_empty = of_prefixes._replace(reverse=True, flips=True), bool(forward.mask or lines.is_partial)
    prefixes, suffixes = (_running_totals(backend, each, may_be_empty) for each in (of_prefixes, of_suffixes))
    views = (
        named("state", prefixes)
        | named("before", [each.through(far) for each in suffixes])
        | named("shown", cotangents)
    )
    views["has_before"] = probe(Through(far, shape[0]), shape)
    if may_be_empty:
        views |= {"mask": prefixes.pop(), "is_filled": suffixes.pop().through(far)}

    learnt = tuple([name for name in targets if name.startswith("runtime")])
    joining = joining_of(Case(ring, learnt, shown=tuple(map(bool, cotangents)), may_skip=may_be_empty))
    made = {
        name: backend.scratch(each.dtype, targets[name].shape if name in learnt else shape)
        for name, each in joining.gradients.items()
    }
    deliver(backend, shares_of(joining, views, [], shape), shape, made)

    shares = {name: [made[name]] if name in learnt else [] for name in targets}
    for scan, totals, side in ((of_prefixes, prefixes, "state"), (of_suffixes, suffixes, "before")):
        shown = [made.get(f"{side}{k}") for k in range(len(totals))]
        own = {name: backend.scratch(each.dtype.computed, each.shape) for name, each in targets.items()}
        shown = [each and each.through(near) if scan.flips else each for each in shown]
        of_scan(backend, scan._replace(results=totals), shown, own)
        for name, each in own.items():
            shares[name].append(each)
    for name, target in targets.items():
        total = _sum_of_fields(target.dtype)
        backend.scale(Items(total, shares[name]), Results(total, [target]))
