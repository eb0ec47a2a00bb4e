"""Reduce and scan, for either scope."""

from __future__ import annotations

from typing import Any

from numba import TypingError, types

from .. import _compiler
from .._compiler import Primitive, Typed
from .._coop.monoids import Monoid, Segmented, fold
from .._dtypes import DTypes, bool_, int32
from .._ring import BoundRing, Definition, describe
from .._ring.binding import Raw, bind_definition, follows_data, refuse_runtime
from .._ring.bound import require_room_on_gpu
from .._stage import Bool, State, Value, as_value, ceil_div, clamp, when, where
from .forms import Form, scalar_dtype
from .operands import ThreadItems, is_array, read_count, require_count
from .pickling import pickled_as_its_call
from .scopes import Scope, checked_count, trap_if

MOST_ITEMS = 1024


def on_gpu(ring: BoundRing) -> BoundRing:
    require_room_on_gpu(ring.name, ring.field_dtypes)
    return ring


def for_kernels(definition: Definition, accumulates: bool = False) -> BoundRing:
    return on_gpu(bind_definition(definition, definition.dtypes, accumulates=accumulates))


class KernelRing:
    """A ring's `add` and `zero`. If it takes the data's dtype, that of the argument decides."""

    def __init__(self, ring: Any) -> None:
        refuse_runtime(ring)
        self._ring = ring if ring is None else Raw(ring, keeps_lift=False)
        self._typed = None if follows_data(ring) else for_kernels(describe(self._ring), accumulates=True)

    def bind(self, kind: Any, count: int) -> tuple[BoundRing, ThreadItems]:
        ring = self._typed
        if ring is None:
            dtypes = leaves(kind)
            ring = for_kernels(describe(self._ring, dtypes), accumulates=True)
        items = ThreadItems(kind, count, Form.of_states(ring))
        items.require_fit(ring)
        return ring, items


def leaves(kind: Any) -> DTypes:
    if _compiler.is_tuple(kind):
        return tuple(dtype for each in kind for dtype in leaves(each))
    return (scalar_dtype(kind.dtype if is_array(kind) else kind),)


def value_type(ring: BoundRing) -> Any:
    return Form.of_states(ring).kind(ring.outputs)


def trap_on_failure(ring: BoundRing, values: State, counts: Bool = True) -> State:
    """Takes off the failure code. If a member failed on the way to these values, and they count, the launch ends."""
    if not ring.can_fail:
        return values
    with when((values[-1] != 0) & counts, likely=False):
        for code in ring.codes():
            trap_if(values[-1] == code, str(ring.error(code)).replace("%", "%%"))
        trap_if(True, f"ring {ring.name}: a member failed in a library function that it calls".replace("%", "%%"))
    return values[:-1]


def finished(ring: BoundRing, state: State, counts: Bool = True) -> State:
    return trap_on_failure(ring, ring.finish(state), counts)


def as_result(ring: BoundRing, state: State, counts: Bool = True) -> Any:
    return Form.of_states(ring).value(finished(ring, state, counts))


def reduce_items(scope: Scope, monoid: Monoid, states: list[State], valid: Value | None, broadcast: bool) -> State:
    """The total of the first `valid` items, taken as at least one. It needs no identity."""
    rank = scope.rank()
    if valid is None:
        return scope.reduce(monoid, fold(monoid, states), None, broadcast)
    count, total = clamp(valid, 1, scope.size * len(states)).to(int32), states[0]
    for k, state in enumerate(states[1:], 1):
        total = where(rank * len(states) + k < count, monoid.add(total, state), total)
    return scope.reduce(monoid, total, ceil_div(count, len(states)), broadcast)


@pickled_as_its_call
def make_reduce(scope: Scope, ring: Any, items_per_thread: Any, broadcast: bool) -> Any:
    kernel_ring = KernelRing(ring)
    count = checked_count(items_per_thread, "items_per_thread", MOST_ITEMS)

    def reduce(x: Any, valid: Any = None) -> Typed:
        bound, items = kernel_ring.bind(x, count)
        require_count(valid)

        def body(x_value: Any, valid_value: Any) -> Any:
            limit = read_count(valid_value)
            total = reduce_items(scope, bound, list(map(bound.cast, items.read(x_value))), limit, broadcast)
            total = total if limit is None else where(limit > 0, total, bound.zero())
            return as_result(bound, total, broadcast or scope.rank() == 0)

        return value_type(bound), body

    return Primitive(reduce)


def scan_items(
    scope: Scope, monoid: Monoid, states: list[State], valid: Value | None, prefix: State | None, exclusive: bool
) -> tuple[list[State], State]:
    if valid is not None:
        first = scope.rank() * len(states)
        states = [where(first + k < valid, state, monoid.zero()) for k, state in enumerate(states)]
    scanned, whole = scope.scan(monoid, states, exclusive)
    if prefix is None:
        return scanned, whole
    return [monoid.add(prefix, state) for state in scanned], monoid.add(prefix, whole)


def scan_segments(
    scope: Scope,
    monoid: Monoid,
    heads: list[Value],
    states: list[State],
    valid: Value | None,
    prefix: State | None,
    exclusive: bool,
) -> tuple[list[State], State]:
    """The prefix belongs to the segment that is open at the start, and the total is that of the last."""
    flagged = [(head, *state) for head, state in zip(heads, states)]
    start = None if prefix is None else (as_value(False), *prefix)
    scanned, whole = scan_items(scope, Segmented(monoid), flagged, valid, start, exclusive)
    results = [state[1:] for state in scanned]
    if exclusive:
        first = scope.rank() * len(states)
        heads = [head & (valid is None or first + k < valid) for k, head in enumerate(heads)]
        results = [where(head, monoid.zero(), state) for head, state in zip(heads, results)]
    return results, whole[1:]


@pickled_as_its_call
def make_scan(scope: Scope, ring: Any, items_per_thread: Any, exclusive: bool, total: bool, segmented: bool) -> Any:
    kernel_ring = KernelRing(ring)
    count = checked_count(items_per_thread, "items_per_thread", MOST_ITEMS)

    def segmented_scan(x: Any, heads: Any, valid: Any = None, prefix: Any = None) -> Typed:
        bound, items = kernel_ring.bind(x, count)
        flags = ThreadItems(heads, count) if segmented else None
        if flags and not all(len(each) == 1 and each[0].kind in "biu" for each in flags.dtypes):
            raise TypingError(f"heads must be one bool or integer for each item, not {heads}")
        require_count(valid)
        start = None if prefix is None else ThreadItems(prefix, 1, Form.of_states(bound))
        if start:
            start.require_fit(bound)
        result_type = items.result_type(value_type(bound))
        if total:
            result_type = types.BaseTuple.from_types([result_type, value_type(bound)])

        def body(x_value: Any, heads_value: Any, valid_value: Any, prefix_value: Any) -> Any:
            limit = read_count(valid_value)
            states = list(map(bound.cast, items.read(x_value)))
            first = bound.cast(start.read(prefix_value)[0]) if start else None
            if flags:
                own_heads = [head.to(bool_) for (head,) in flags.read(heads_value)]
                scanned, whole = scan_segments(scope, bound, own_heads, states, limit, first, exclusive)
            else:
                scanned, whole = scan_items(scope, bound, states, limit, first, exclusive)
            result = items.write(x_value, [finished(bound, state) for state in scanned])
            return (result, as_result(bound, whole)) if total else result

        return result_type, body

    def scan(x: Any, valid: Any = None, prefix: Any = None) -> Typed:
        result_type, body = segmented_scan(x, None, valid, prefix)
        return result_type, lambda x_value, *rest: body(x_value, None, *rest)

    return Primitive(segmented_scan if segmented else scan)
