"""cuda.coop's calling forms, on our own algorithms.

Any call may begin with a `temp` array. It goes unused: each primitive has its own shared memory and barriers.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

from numba import TypingError, types

from .._bindings.combine import MOST_ITEMS, as_result, finished, for_kernels, reduce_items, value_type
from .._bindings.operands import ThreadItems, is_array, read_count, require_count
from .._bindings.pickling import pickled_as_its_call
from .._bindings.scopes import Scope, checked_count
from .._bindings.transfer import Transfer
from .._compiler import Primitive, Typed
from .._coop.monoids import WithIdentity
from .._ring import BoundRing, describe
from .._stage import as_value
from ._callbacks import Callback


def refuse_methods(methods: Any) -> None:
    if methods is not None:
        raise NotImplementedError(
            "coopkit.compat has no support for methods; use a tuple dt or dtype with coopkit.block or coopkit.warp"
        )


def _bind(dtype: Any, operation: Any, methods: Any, zero: Any = None) -> BoundRing:
    refuse_methods(methods)
    ring = SimpleNamespace(dt=dtype, add=operation, zero=zero, __name__=getattr(operation, "__name__", "operator"))
    return for_kernels(describe(ring, needs_zero=False))


def primitive(name: str, has_temp: Callable[[int, int], bool], typer: Callable[..., Typed]) -> Any:
    """`has_temp` decides from the number of leading arrays and the number of arguments."""

    def call(*kinds: Any) -> Typed:
        skipped = int(has_temp(len(list(itertools.takewhile(is_array, kinds))), len(kinds)))
        try:
            result_type, body = typer(*kinds[skipped:])
        except TypeError:
            raise TypingError(f"{name} has no form that takes {kinds}") from None
        return result_type, lambda *values: body(*values[skipped:])

    call.__name__ = name
    made: Any = Primitive(call)
    # Users size a shared array with this, and a size of 0 would mean dynamic shared memory.
    made.files, made.temp_storage_bytes, made.temp_storage_alignment = [], 16, 16
    return made


def _items(ring: BoundRing, kind: Any, count: int) -> ThreadItems:
    items = ThreadItems(kind, count)
    items.require_fit(ring)
    return items


@pickled_as_its_call
def reduce(scope: Scope, dtype: Any, operation: Any, items_per_thread: Any, methods: Any) -> Any:
    count = checked_count(items_per_thread, "items_per_thread", MOST_ITEMS)
    ring = _bind(dtype, operation, methods)

    def typer(x: Any, valid: Any = None) -> Typed:
        items = _items(ring, x, count)
        require_count(valid)

        def body(x_value: Any, valid_value: Any = None) -> Any:
            states = list(map(ring.cast, items.read(x_value)))
            total = reduce_items(scope, ring, states, read_count(valid_value), broadcast=False)
            return as_result(ring, total, scope.rank() == 0)

        return value_type(ring), body

    made = primitive("reduce", lambda arrays, given: arrays == 2 or (arrays == count == 1 < given), typer)
    made.temp_storage_alignment = ring.definition.dtypes[0].size  # what cuda.coop reports for a reduction
    return made


@pickled_as_its_call
def scan(
    scope: Scope,
    dtype: Any,
    operation: Any,
    zero: Any,
    items_per_thread: Any,
    exclusive: bool,
    methods: Any,
    prefix_op: Any = None,
) -> Any:
    """The last argument of a call is the state of `prefix_op`, if there is one, or else an optional prefix."""
    count = checked_count(items_per_thread, "items_per_thread", MOST_ITEMS)
    ring = _bind(dtype, operation, methods, zero)
    monoid, flag = (WithIdentity(ring), 1) if zero is None else (ring, 0)

    callback = None if prefix_op is None else Callback(prefix_op)

    def scan_items(source: Any, target: Any, last: Any = None) -> Typed:
        items, results = _items(ring, source, count), _items(ring, target, count)
        start = None if callback or last is None else _items(ring, last, 1)
        if callback:
            callback.require_state(last)

        def present(states: Sequence[Any]) -> list[Any]:
            return [(as_value(True),) * flag + ring.cast(state) for state in states]

        def body(source_value: Any, target_value: Any, last_value: Any = None) -> Any:
            scanned, total = scope.scan(monoid, present(items.read(source_value)), exclusive)
            prefixes = start.read(last_value) if start else []
            if callback:
                prefixes = [callback.prefix(scope, last_value, finished(ring, total[flag:]))]
            for first in present(prefixes):
                scanned = [monoid.add(first, state) for state in scanned]
            result = results.write(target_value, [finished(ring, state[flag:]) for state in scanned])
            return None if results.arrays else result

        return types.none if results.arrays else value_type(ring), body

    def typer(*kinds: Any) -> Typed:
        if kinds and is_array(kinds[0]):
            return scan_items(*kinds)
        result_type, body = scan_items(*kinds[:1], *kinds)
        return result_type, lambda x, *rest: body(x, x, *rest)

    return primitive("scan", lambda arrays, given: min(arrays, given - bool(callback)) % 2 == 1, typer)


@pickled_as_its_call
def transfer(scope: Scope, loads: bool, dtype: Any, items_per_thread: Any, striped: bool) -> Any:
    tile = Transfer(scope, dtype, items_per_thread, striped)

    def typer(array: Any, items: Any) -> Typed:
        return types.none, tile.typed(loads, array, items, None)

    return primitive("load" if loads else "store", lambda arrays, given: given == 3, typer)
