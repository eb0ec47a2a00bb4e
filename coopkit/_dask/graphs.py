"""Builds the graph of a call. Between its layers, a Dask array of objects holds a partial in place of each chunk."""

from __future__ import annotations

import copy
import functools
import itertools
import math
import operator
import sys
import uuid
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Alias, Task, TaskRef

from .._op.record import ARRAY, fields_of, filled
from .._operands.views import INT32_LIMIT, Axes, Shape
from .._ring import BoundRing
from .._ring.layouts import for_each_field, with_axes
from .._run.arguments import axes_of
from .._run.operation import Operation
from .._run.perform import Arguments, applied_ring
from .._run.reading import OperandReader
from .chunks import ChunkCall, each_field, finished, merged, raw, reduced


class _Operand(NamedTuple):
    """An array, and for each of its leading axes the axis of the items that it runs along."""

    array: Any
    axes: Axes


def _new_name(step: str) -> str:
    """A hash would know a ring's class only by its name, and so miss an edit."""
    return f"coopkit-{step}-{uuid.uuid4().hex}"


def _mapped(step: str, work: Callable[..., Any], operands: Sequence[_Operand], chunks: Sequence[Any]) -> Any:
    """The partials of the operands' chunks. An axis that no operand has is a new one."""
    pairs, rank, known = [], len(chunks), {axis for each in operands for axis in each.axes}
    within_items = itertools.count(rank)
    for array, axes in operands:
        pairs += [array, (*axes, *itertools.islice(within_items, array.ndim - len(axes)))]
    return da.blockwise(
        work,
        tuple(range(rank)),
        *pairs,
        name=_new_name(step),
        adjust_chunks=dict(enumerate(chunks)),
        new_axes={axis: chunks[axis] for axis in range(rank) if axis not in known},
        align_arrays=False,
        concatenate=True,
        meta=np.empty((0,) * rank, object),
    )


def _whole(partials: Any) -> _Operand:
    return _Operand(partials, tuple(range(partials.ndim)))


def _is_array(value: Any) -> bool:
    return isinstance(value, list) or bool(np.ndim(value)) or isinstance(value, da.Array)


def _stand_in(value: Any) -> Any:
    """It has the dtype and the shape, and no memory."""
    if isinstance(value, tuple):
        return tuple(map(_stand_in, value))
    if not (_is_array(value) and hasattr(value, "dtype")):
        return value
    if any(map(math.isnan, value.shape)):
        raise ValueError("a Dask array has chunks of unknown size; call its compute_chunk_sizes() first")
    return np.broadcast_to(np.zeros((), value.dtype), value.shape)


class _Call:
    """A call that has been checked, with its arrays in the same chunks."""

    def __init__(self, operation: Operation, ring: Any, operands: Arguments, options: Arguments) -> None:
        # It runs later, and must not see later edits.
        self.ring = copy.deepcopy(ring, {id(each): each for each in list(sys.modules.values())})
        self.operation, self.options = operation, options
        self.given = dict(zip(operation.operands, operands))
        self.bound, self.shape = self._checked(_stand_in(operands))
        self.rank, self.operands, self.layout = len(self.shape), list[_Operand](), list[Any]()
        for name, value in self.given.items():
            self.layout.append(self._admit(name, value))
        self._like = next(each for own in operands for each in fields_of(own) if isinstance(each, da.Array))
        self._unify()

    def _checked(self, stand_ins: Arguments) -> tuple[BoundRing, Shape]:
        operation = self.operation
        bound = applied_ring(operation, self.ring, stand_ins)
        assert bound is not None
        views = OperandReader(operation.kinds, stand_ins, None).views(bound)
        shape = np.broadcast_shapes(*[each.shape for each in views[0]])
        if not operation.has_rows or not shape or shape[0] <= INT32_LIMIT:  # that limit holds only for a chunk
            operation.description(bound, views, self.options)
        return bound, shape

    def _admit(self, name: str, value: Any) -> Any:
        """Its part of the layout."""
        if value is None or name == "initial":
            return None

        def admit(field: Any, trailing: Shape = ()) -> Any:
            if not _is_array(field):
                return field
            array, is_by_row = da.asarray(field), name != "x" and self.operation.has_rows
            rank = array.ndim - len(trailing)
            if not is_by_row:
                array, rank = array[(None,) * (self.rank - rank)], self.rank
            self.operands.append(_Operand(array, tuple(range(rank))))
            return ARRAY

        fields = itertools.starmap(admit, with_axes(fields_of(value), self.bound.item_axes if name == "x" else ()))
        return tuple(fields) if isinstance(value, tuple) else next(fields)

    def _unify(self) -> None:
        """Each axis is cut wherever any operand is, and has no empty chunk."""
        self.chunks = []
        for axis, length in enumerate(self.shape):
            cut = [array.chunks[axis] for array, axes in self.operands if axis in axes and array.shape[axis] == length]
            ends = sorted({0, *[end for each in cut for end in itertools.accumulate(each)]})
            self.chunks.append(tuple(np.diff(ends).tolist()) or (0,))
        self.operands = list(map(self.aligned, self.operands))

    def aligned(self, operand: _Operand) -> _Operand:
        array, axes = operand
        chunks = [self.chunks[axis] if length == self.shape[axis] else -1 for axis, length in zip(axes, array.shape)]
        return _Operand(array.rechunk((*chunks, *[-1] * (array.ndim - len(axes)))), axes)

    def place(self, along: Axes) -> None:
        """Adds the items' positions in the whole array, if the ring reads them."""
        self.layout.append((ARRAY,) * self.bound.lift_takes_position)
        if self.bound.lift_takes_position:
            positions = da.zeros((1,) * self.rank, dtype=np.int64)
            for axis in along:
                own = da.arange(self.shape[axis], dtype=np.int64, chunks=(self.chunks[axis],))
                positions = positions * self.shape[axis] + own[(..., *[None] * (self.rank - 1 - axis))]
            self.operands.append(self.aligned(_Operand(positions, tuple(range(self.rank)))))

    def on_chunks(self, ring: Any, options: Arguments | None = None) -> ChunkCall:
        return ChunkCall(str(self.operation.name), ring, tuple(self.layout), options or self.options)

    def initial(self, along: Axes, chunks: Sequence[Any]) -> Any:
        """The partials that `initial` makes, without the axes `along`. They are None if it is."""
        value, operands = self.given.get("initial"), list[_Operand]()
        kept, ring = tuple([axis for axis in range(self.rank) if axis not in along]), self.bound

        def admit(field: Any, dtype: Any, trailing: Shape) -> Any:
            if not _is_array(field):
                return field
            array = da.asarray(np.array(field, dtype.numpy) if isinstance(field, list) else field)
            array = array.squeeze(along) if along and array.ndim - len(trailing) == self.rank else array
            array = da.broadcast_to(array, (*[self.shape[axis] for axis in kept], *trailing))
            operands.append(self.aligned(_Operand(array, kept)))
            return ARRAY

        dtypes = with_axes(for_each_field(ring.field_dtypes, ring.state_axes), ring.state_axes)
        fields = tuple([admit(field, *own) for field, own in zip(fields_of(value), dtypes)])
        layout = fields if isinstance(value, tuple) else fields[0] if fields else None
        return _mapped("initial", functools.partial(_state_of, layout, self._like._meta), operands, chunks)

    def tree(self, partials: Any, axis: int) -> Any:
        merge = functools.partial(merged, raw(self.ring, False))
        keywords = {"axis": axis, "keepdims": True, "dtype": object, "concatenate": False, "meta": partials._meta}
        return da.reduction(partials, merge, merge, name=_new_name("merge"), **keywords)

    def finishing(self) -> Callable[[Any], Any]:
        x = self.given["x"]
        pairs = with_axes(fields_of(x), self.bound.item_axes)
        items = tuple([[da.asarray(each).dtype, own] if _is_array(each) else each for each, own in pairs])
        axes = len(self.bound.state_axes[0]) if self.bound.state_axes else 0
        return functools.partial(
            finished, ring=self.ring, items=items if isinstance(x, tuple) else items[0], state_axes=axes
        )

    def results(self, partials: Any, index: tuple[Any, ...] = ()) -> Any:
        """An array for each field, taken at `index`."""
        layout, arrays = self.bound.result_layout, []
        assert layout is not None
        for k, (dtype, trailing) in enumerate(zip(for_each_field(self.bound.outputs, layout.shapes), layout.shapes)):
            rank = partials.ndim + len(trailing)
            array = da.blockwise(
                operator.itemgetter(k) if layout.is_tuple else _unchanged,
                tuple(range(rank)),
                *_whole(partials),
                name=_new_name("result"),
                new_axes=dict(enumerate(trailing, partials.ndim)),
                meta=da.utils.meta_from_array(self._like, rank, dtype.numpy),
            )
            arrays.append(array[index])
        return layout.packed(arrays) if layout.is_tuple else arrays[0]


def _unchanged(partial: Any) -> Any:
    return partial


def _state_of(layout: Any, like: Any, *chunks: Any) -> Any:
    return filled((layout,), (np.asarray(each, like=like) for each in chunks))[0]


def _with_ones(chunks: Sequence[Any], axes: Axes, is_merged: bool) -> list[Any]:
    return [(1,) * (1 if is_merged else len(each)) if axis in axes else each for axis, each in enumerate(chunks)]


def _seeded(ring: Any, along: Axes, keepdims: bool, finish: Callable[[Any], Any], total: Any, initial: Any) -> Any:
    return finish(reduced(total, ring, along, keepdims, initial))


def _reduce(call: _Call, axis: Any, keepdims: bool) -> Any:
    """To keep the C order, it merges the last axis first. A chunk also takes those before it, up to one that is cut."""
    call.place(along := tuple(sorted(axes_of(axis, call.shape))))
    count = max([k for k, each in enumerate(along) if len(call.chunks[each]) > 1], default=0)
    first = call.on_chunks(raw(call.ring, True), options=(along[count:], True))
    partials = _mapped("reduce", first, call.operands, _with_ones(call.chunks, along[count:], False))
    for each in along[: count + 1][::-1]:
        partials = call.tree(partials, each)
    seed = functools.partial(_seeded, raw(call.ring, False), along, True, call.finishing())
    chunks = _with_ones(call.chunks, along, True)
    totals = _mapped("finish", seed, [_whole(partials), _whole(call.initial(along, chunks))], chunks)
    return call.results(totals, tuple([0 if k in along and not keepdims else slice(None) for k in range(call.rank)]))


def _scan_from(scan: ChunkCall, initial: Any, *chunks: Any) -> Any:
    return scan(*chunks, initial=initial)


def _scan(call: _Call, axis: Any, exclusive: bool, reverse: bool, sum_over: Any, has_finals: bool) -> Any:
    """The chunks are totalled side by side, and only their totals wait for each other."""
    if sum_over is not None or has_finals:
        raise TypeError("a scan of Dask arrays takes neither sum_over nor return_final; sum or slice its result")
    call.place(along := axes_of(axis or 0, call.shape))
    total = ChunkCall("reduce", raw(call.ring, True), tuple(call.layout), (along, True), along[0] if reverse else None)
    totals = _mapped("total", total, call.operands, chunks := _with_ones(call.chunks, along, False))
    initial, name = call.initial(along, _with_ones(call.chunks, along, True)), _new_name("carry")
    carry, tasks = functools.partial(_seeded, raw(call.ring, False), along, False, _unchanged), dict[Any, Any]()
    for index in np.ndindex(totals.numblocks):
        (k,), key = along, (name, *index)
        before = (*index[:k], index[k] + (1 if reverse else -1), *index[k + 1 :])
        if 0 <= before[k] < totals.numblocks[k]:
            tasks[key] = Task(key, carry, TaskRef((totals.name, *before)), TaskRef((name, *before)))
        else:
            tasks[key] = Alias(key, (initial.name, *index[:k], 0, *index[k + 1 :]))
    carries = da.Array(HighLevelGraph.from_collections(name, tasks, [totals, initial]), name, chunks, meta=totals._meta)
    scan = functools.partial(_scan_from, call.on_chunks(call.ring))
    return call.results(_mapped("scan", scan, [_whole(carries), *call.operands], call.chunks))


def _scatter_chunk(scatter: ChunkCall, *chunks: Any) -> Any:
    return each_field(operator.itemgetter(None), scatter(*chunks))


def _scatter(call: _Call, size: int, deterministic: bool, accumulate: bool) -> Any:
    """The groups are a new second axis, and the first is merged."""
    call.place((0,))
    operands = [_Operand(array, tuple([axis + bool(axis) for axis in axes])) for array, axes in call.operands]
    scatter = functools.partial(_scatter_chunk, call.on_chunks(raw(call.ring, True)))
    partials = call.tree(
        _mapped("scatter", scatter, operands, [(1,) * len(call.chunks[0]), (size,), *call.chunks[1:]]), 0
    )
    return call.results(_mapped("finish", call.finishing(), [_whole(partials)], partials.chunks), (0,))


def _rolling(call: _Call, window: int, axis: Any, partial: bool) -> Any:
    if call.given["offsets"] is not None:
        raise TypeError("rolling takes no offsets with Dask arrays; call it on chunks that hold whole segments")
    call.place(along := axes_of(axis or 0, call.shape))
    (k,), length = along, call.shape[along[0]]
    depth = {k: (reach := max(min(window, length) - 1, 0), 0)}
    call.chunks[k] = da.overlap.ensure_minimum_chunksize(reach, call.chunks[k]) if reach else call.chunks[k]
    operands = [
        _Operand(da.overlap.overlap(array, depth, "none") if reach and array.shape[k] == length else array, axes)
        for array, axes in map(call.aligned, call.operands)
    ]
    chunks = [
        *call.chunks[:k],
        tuple([each + reach * bool(j) for j, each in enumerate(call.chunks[k])]),
        *call.chunks[k + 1 :],
    ]
    found = call.results(_mapped("rolling", call.on_chunks(call.ring), operands, chunks))
    trimmed = [da.overlap.trim_internal(each, depth, "none") for each in fields_of(found)]
    return (
        call.bound.result_layout.packed(trimmed)
        if isinstance(found, tuple) and call.bound.result_layout
        else trimmed[0]
    )


_BUILDERS: dict[str | None, Callable[..., Any]] = {
    "reduce": _reduce,
    "scan": _scan,
    "scatter_reduce": _scatter,
    "rolling": _rolling,
}


def lazily(operation: Operation, ring: Any, operands: Arguments, options: Arguments, has_out_or_stream: bool) -> Any:
    if operation.name not in _BUILDERS:
        raise TypeError(
            f"{operation.name or 'this call'} takes no Dask arrays: only reduce, scan, rolling by count and a "
            "scatter by an array do. Call it on each chunk with map_blocks, or compute the arrays first."
        )
    if has_out_or_stream:
        raise TypeError("a call on Dask arrays gives lazy ones, and takes neither out nor stream; use the result")
    return _BUILDERS[operation.name](_Call(operation, ring, operands, options), *options)
