"""Plans both passes of a scan whose results are summed over some axes. `turns.py` has the steps."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from .._dtypes import DType, int32, int64, uint64
from .._operands.backend import Backend
from .._operands.bundles import scratch_fields
from .._operands.costs import cost_of_add
from .._operands.derived import by_row, sum_of, words_of
from .._operands.fields import field_of
from .._operands.line_tiles import CHUNK, Cut, LineAxes, Output, Turn, Varies
from .._operands.sink import Results
from .._operands.source import Items
from .._operands.stored import stored_of
from .._operands.views import Axes, Shape, View, Views
from .._ring import StagedRing
from .._stage import ceil_div
from .formulas import named
from .forward import Cotangents, Forward, Named, split_targets
from .rings import backwards_of
from .step import Step, step_of
from .targets import deliver, stored_shares, unchanged
from .totals import Reading
from .turns import MARK_BITS, Forwards, Marking, Reversing, mark_rows
from .walking import Pattern, walking_of

# A tile has a thread for each line, and keeps a chunk of each streamed array in shared memory.
_FEWEST_LINES, _MOST_STREAMED_BYTES, _MOST_WORDS = 32, 48, 16


def summed_dtype(dtype: DType) -> DType:
    """That of a result which has been summed. Integers widen, as in NumPy."""
    return dtype if dtype.kind in "fc" else uint64 if dtype.kind == "u" else int64


def shape_of_checkpoints(x: Shape, axis: int) -> Shape:
    return (*x[:axis], (x[axis] + CHUNK - 1) // CHUNK, *x[axis + 1 :])


def _inputs(backend: Backend, forward: Forward) -> Named:
    """With segments, the axis is the first."""
    inputs, (shape, _, offsets, *_) = forward.items, forward.lines
    inputs.pop("position", None)
    if offsets:
        segments = offsets.shape[0] - 1
        marks = backend.scratch(int32 if segments < 1 << 30 - MARK_BITS else int64, shape[:1])
        backend.for_each(mark_rows, shape[0], Marking(field_of(offsets), segments, marks.data))
        inputs["mark"] = by_row(marks, shape)
    return inputs


def _axes(forward: Forward) -> LineAxes:
    return LineAxes.of(forward.x, forward.lines.along[0], forward.summed)


class _Walks:
    """The passes of one direction, which share their tiles."""

    def __init__(self, backend: Backend, forward: Forward, inputs: Named, targets: Named, words: int) -> None:
        """The `targets` have the rank of the items, and length 1 along the axes to sum over."""
        self._backend, self._targets = backend, targets
        self.axes = axes = _axes(forward)
        arrays = [(axes.varies(each), each.dtype, False) for each in inputs.values()]
        arrays += [(self._varies(each), each.dtype, True) for each in targets.values()]
        self.cut: Cut = backend.cut_lines(axes, arrays, max(words, 1), cost_of_add(forward.ring) + 1)

    def _varies(self, target: View) -> Varies:
        varies = self.axes.varies(target)
        return Varies.ROW if varies is Varies.STEP else varies

    def _output(self, name: str, target: View) -> Output:
        axes, cut, varies = self.axes, self.cut, self._varies(target)

        def by_tile(group: Axes, size: int) -> Shape:
            lengths = dict.fromkeys(group, 1) | {k: ceil_div(axes.size(group), size) for k in group[:1]}
            return tuple([lengths.get(k, length) for k, length in enumerate(axes.shape)])

        shape = axes.with_length(cut.parts) if varies is Varies.LINE else axes.shape
        if varies in (Varies.ROW, Varies.COLUMN):
            shape = by_tile(axes.columns, cut.columns) if varies is Varies.ROW else by_tile(axes.rows, cut.rows)
        # The CPU adds into it, which would round a 16-bit float each time.
        is_direct = shape == target.shape and (self._backend.on_gpu or not target.dtype.is_half)
        return Output(name, varies, target if is_direct else self._backend.scratch(target.dtype.computed, shape))

    def joined(
        self, ring: StagedRing, turn: Forwards | Reversing, inputs: Named, reverse: bool, seeds: Views = ()
    ) -> Views:
        """For each part, the total of those that a scan in this direction meets before it."""
        if self.cut.parts == 1:
            return ()
        backend, axes, stored = self._backend, self.axes, stored_of(ring, turn.has_segments)
        totals = scratch_fields(backend, stored.dtypes, shape := axes.with_length(self.cut.parts))
        backend.walk_lines(axes, self.cut, turn._replace(totals=axes.fields(totals)), inputs, ())
        results = Results.starting(stored, totals, [each.broadcast(shape) for each in seeds])
        backend.scan(Items(stored, totals), results, (axes.axis,), True, reverse)
        return totals

    def finish(self, turn: Turn, inputs: Named) -> None:
        outputs = [self._output(*each) for each in self._targets.items()]
        self._backend.walk_lines(self.axes, self.cut, turn, inputs, outputs)
        for varies in Varies:
            partial = {name: view for name, own, view in outputs if own is varies and view is not self._targets[name]}
            if partial:
                shape = next(iter(partial.values())).shape
                deliver(self._backend, stored_shares(partial), shape, {name: self._targets[name] for name in partial})


def _fields(axes: LineAxes, views: Views) -> object:
    return axes.fields(views) if views else ()


def _seeds(forward: Forward) -> list[View]:
    initial = Results.starting(forward.ring, (), forward.initial).initial
    return [each.broadcast(forward.lines.shape) for each in initial]


def scan_and_sum(
    backend: Backend, forward: Forward, results: Views, finals: Views, checkpoints: Mapping[str, View]
) -> None:
    """All have the rank of the items, of which there must be some. Any may be left out."""
    ring, inputs = forward.ring, _inputs(backend, forward)
    walks = _Walks(backend, forward, inputs, named("result", results), ring.words // 2)
    axes = walks.axes
    turn = Forwards(ring, forward.exclusive, forward.reverse, bool(forward.lines.offsets), axes.fields(_seeds(forward)))
    turn = turn._replace(
        earlier=_fields(axes, walks.joined(ring, turn, inputs, forward.reverse)),
        finals=_fields(axes, finals),
        fields=tuple(checkpoints),
        checkpoints=_fields(axes, [*checkpoints.values()]),
        results=tuple([each.dtype.computed for each in results]),
        faults=backend.failures(ring) if ring.can_fail and results else None,
    )
    walks.finish(turn, inputs)


def _checkpoints(backend: Backend, forward: Forward, names: Sequence[str]) -> Views:
    if set(names) <= set(forward.kept):
        return [forward.kept[name] for name in names]
    dtypes, shape = (
        named("before", forward.ring.field_dtypes),
        shape_of_checkpoints(forward.lines.items, *forward.lines.along),
    )
    made = scratch_fields(backend, [dtypes[name] for name in names], shape)
    scan_and_sum(backend, forward, (), (), dict(zip(names, made)))
    return made


def _items_before(backend: Backend, forward: Forward, mask: View) -> View:
    """How many that count there are before each, in its line."""
    lines, (axis,) = forward.lines, forward.lines.along
    shape = tuple(
        [length if step or k == axis else 1 for k, (length, step) in enumerate(zip(mask.shape, mask.strides))]
    )
    counts, sums = backend.scratch(lines.place_dtype, shape), sum_of((mask.dtype,), (lines.place_dtype,))
    items = Items(sums, [mask._replace(shape=shape)], window=lines.offsets if lines.is_partial else None)
    backend.scan(items, Results.starting(sums, [counts]), lines.along, True, forward.reverse, lines.offsets)
    return counts.broadcast(lines.items)


def suits_tiles(forward: Forward, targets: Named) -> bool:
    """Whether a scan without `sum_over` had better go back this way too.

    It does where `finish` hides the states and a gradient is summed along the lines, since both would be stored.
    """
    ring, lines = forward.ring, forward.lines
    if lines.keys or lines.order or not ring.has_finish or ring.words > _MOST_WORDS:
        return False
    (axis,), of_items = lines.along, split_targets(targets)[0].values()
    streamed = [each.dtype for each in (*forward.x, *of_items) if each.shape[axis] > 1 and each.strides[axis]]
    return (
        any(each.shape[axis] < lines.rows for each in of_items)
        and sum([each.computed.size for each in (*streamed, *ring.outputs)]) <= _MOST_STREAMED_BYTES
        and math.prod([lines.items[k] for k in lines.across]) >= _FEWEST_LINES
    )


def of_summed_scan(
    backend: Backend, forward: Forward, cotangents: Cotangents, targets: Named, of_finals: Cotangents
) -> None:
    """All have the rank of the items."""
    lines, shape, (of_items, of_initial) = forward.lines, forward.lines.items, split_targets(targets)
    step = step_of(forward.case(of_items, cotangents, of_finals))
    if not step.heeds_first_item:
        step = step_of(step.case._replace(has_initial=True))
    dtypes = forward.ring.field_dtypes
    firsts = {f"before{k}": backend.scratch(dtypes[k], lines.shape) for k in step.live if of_initial}
    if lines.offsets or 0 in shape:  # a line may be empty
        deliver(backend, unchanged(named("before", of_finals), firsts, lines.shape), lines.shape, firsts)
    if 0 in shape:
        deliver(backend, unchanged({}, of_items, shape), shape, of_items)
    else:
        _pull_back(backend, forward, step, cotangents, of_items, of_finals, [*firsts.values()])
    deliver(backend, unchanged(firsts, of_initial, lines.shape), lines.shape, of_initial)


def _pull_back(
    backend: Backend,
    forward: Forward,
    step: Step,
    cotangents: Cotangents,
    targets: Named,
    of_finals: Cotangents,
    firsts: Views,
) -> None:
    lines, axes = forward.lines, _axes(forward)
    shown = {name: each.broadcast(lines.items) for name, each in named("shown", cotangents).items()}
    views = _inputs(backend, forward) | shown

    def names_of(arrays: Named, *kinds: Varies) -> tuple[str, ...]:
        return tuple([name for name, each in arrays.items() if axes.varies(each) in kinds])

    shared = Varies.STEP, Varies.ROW
    pattern = Pattern(names_of(views, Varies.LINE), names_of(views, *shared), names_of(targets, *shared))
    formulas = walking_of(step.case, pattern, not lines.offsets)
    inputs = {name: each for name, each in views.items() if name in formulas.reads or name in ("mask", "mark")}
    if "mask" in inputs and not step.case.has_initial:
        inputs["earlier"] = _items_before(backend, forward, inputs["mask"])
    ring, checkpoints = (
        backwards_of(step, Reading((), (), 0), (), (), ()),
        _checkpoints(backend, forward, formulas.carried),
    )
    walks = _Walks(backend, forward, inputs, targets, words_of(tuple([each.dtype for each in checkpoints])))
    seeds = named("before", _seeds(forward))
    lasts = ring.seeds(of_finals if any(of_finals) else [None] * len(seeds), lines.shape)
    states = _fields(axes, checkpoints), _fields(axes, [seeds[name] for name in formulas.carried])
    turn = Reversing(
        ring, formulas, forward.reverse, bool(lines.offsets), states, axes.fields(lasts[ring.entry_count :])
    )
    later = walks.joined(ring, turn, inputs, not forward.reverse, () if lines.offsets else lasts)
    walks.finish(turn._replace(of_initial=_fields(axes, firsts), later=_fields(axes, later)), inputs)
