"""Sorts an `edge_index` by target and by source, in one call that never waits for a GPU.

A layer does this on every call, since nothing can tell it whether the edges are still those of an earlier one.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from .._dtypes import BY_NAME, bool_, int32
from .._operands.backend import Backend
from .._operands.derived import sum_of
from .._operands.each import Batch
from .._operands.faults import Check, Fault
from .._operands.fields import Field, field_of
from .._operands.sink import Results
from .._operands.source import Items
from .._operands.views import INT32_LIMIT, Views
from .._run.operation import Description, OperandKind, operation
from .._stage import Value, emitter, is_within, where
from .._stage.records import Int32, Int64


class Joining(NamedTuple):
    ends: tuple[Field, Field]  # the sources and the targets, as given
    nodes: tuple[Int64, Int64]
    given: Int64  # how many edges there are before the added loops
    has_loops: bool
    sources: Any
    targets: Any


def join_loops(arguments: Joining, batch: Batch) -> None:
    """An edge that must be skipped gets the source -1, and a target that can be sorted."""
    ends, nodes, given, has_loops, sources, targets = arguments
    loaded = [[each.load(edge, exists & (edge < given)) for each in ends] for edge, exists in batch]
    for (edge, exists), (source, target) in zip(batch, loaded):
        is_good = is_within(source, nodes[0]) & is_within(target, nodes[1])
        source, target = source.to(int32), target.to(int32)
        counts, loop = is_good & (source != target) if has_loops else is_good, (edge - given).to(int32)
        sources.store(edge, where(edge < given, where(counts, source, -1), loop), exists)
        targets.store(edge, where(edge < given, where(is_good, target, 0), loop), exists)


class Ordering(NamedTuple):
    origins: Any
    joined: tuple[Any, Any]
    sources: Any
    targets: Any
    keys: Any  # to sort by source
    is_live: Any
    spare: Int32  # the key of an edge that is skipped


def order_edges(arguments: Ordering, batch: Batch) -> None:
    origins = [arguments.origins.load(*each) for each in batch]
    loaded = [[each.load(origin, exists) for each in arguments.joined] for origin, (_, exists) in zip(origins, batch)]
    for (edge, exists), (source, target) in zip(batch, loaded):
        key = where(source >= 0, source, arguments.spare)
        for array, value in zip(arguments[2:], (source, target, key, source >= 0)):
            array.store(edge, value, exists)


class Weighing(NamedTuple):
    sources: Any  # None for a mean
    targets: Any
    degrees: Any
    weights: Any


def weigh_edges(arguments: Weighing, batch: Batch) -> None:
    """A mean divides by the target's degree, and GCN by the root of the product of both ends' degrees."""
    sources, targets, degrees, weights = arguments
    real = weights.dtype

    def degrees_at(ends: Any) -> list[Value]:
        nodes = [ends.load(*each) for each in batch]
        return [degrees.load(node, exists & (node >= 0)).to(real) for node, (_, exists) in zip(nodes, batch)]

    divisors = degrees_at(targets)
    if sources:
        products = [(one * other).llvm for one, other in zip(divisors, degrees_at(sources))]
        divisors = [Value(emitter().call(f"llvm.sqrt.f{8 * real.size}", each.type, [each]), real) for each in products]
    for (edge, exists), divisor in zip(batch, divisors):
        weights.store(edge, where(divisor > 0, 1 / divisor, 0), exists)


def lengths_of(edges: Any, sources: Any, targets: Any, has_back: bool) -> list[Any]:
    """Those of the arrays of a `Graph`, with its weights."""
    return [targets + 1, edges, edges, edges, *((sources + 2, edges) if has_back else (0, 0)), edges]


@operation({"edge_index": OperandKind.ARRAYS})
def sort_edges(ring: None, arrays: Views, *options: Any) -> Description:
    """The arrays of a `Graph`. Those in the order of sources are empty unless it `has_back`."""
    (edge_index,), (is_reversed, sources, targets, has_loops, scaling, dtype, has_back) = arrays, options
    given, rows = edge_index.shape[1], [edge_index.rows(k, 1).without((0,)) for k in range(2)]
    edges, nodes = given + (min(sources, targets) if has_loops else 0), (sources, targets)
    if max(sources + 1, targets, edges) >= INT32_LIMIT:
        raise ValueError(f"a graph must have fewer than {INT32_LIMIT} nodes and edges, counting added self loops")
    if given and not (sources and targets):
        raise IndexError(f"edge_index has {given} edges, but there are {sources} sources and {targets} targets")
    step = -1 if is_reversed else 1

    def plan(backend: Backend, out: Views, is_callers: bool) -> None:
        (offsets, *in_order, origins, back_offsets, back_order), weights = out[:6], out[6:]
        checks = list(map(Check, (Fault.EDGE_ROW_0, Fault.EDGE_ROW_1), rows, nodes[::step]))
        backend.validate(checks, is_left_to_work=False, protects_out=False)
        *joined, keys, is_live = (backend.scratch(each, (edges,)) for each in (int32, int32, int32, bool_))

        def for_each_edge(work: Any, record: tuple[Any, ...]) -> None:
            if edges:
                backend.for_each(work, edges, record)

        ends = tuple(map(field_of, rows[::step]))
        for_each_edge(join_loops, Joining(ends, nodes, given, has_loops, *_data(joined)))  # type: ignore[arg-type, misc]
        backend.group(joined[1], origins, offsets)
        ordered = _data([*in_order, keys, is_live])
        for_each_edge(order_edges, Ordering._make([origins.data, _data(joined), *ordered, sources]))
        if scaling and edges:
            count, degrees = sum_of((bool_,), (int32,)), backend.scratch(int32, (targets,))
            backend.segmented_reduce(Items(count, [is_live]), offsets, Results(count, [degrees]))
            by_source = in_order[0].data if scaling == "symmetric" else None
            for_each_edge(weigh_edges, Weighing(by_source, in_order[1].data, degrees.data, weights[0].data))
        if has_back:
            backend.group(keys, back_order, back_offsets)

    dtypes = [int32] * 6 + [BY_NAME[dtype]] * bool(scaling)
    return Description([((length,), own) for length, own in zip(lengths_of(edges, *nodes, has_back), dtypes)], plan)


def _data(views: Views) -> Any:
    return tuple([each.data for each in views])
