"""A ring's own functions, for one thread to call."""

from __future__ import annotations

from collections.abc import Callable
from types import ModuleType
from typing import Any

from numba import TypingError, types

from .. import _compiler
from .._compiler import Primitive, Typed
from .._dtypes import DTypes
from .._ring import BoundRing, RingError, describe
from .._ring.binding import Raw, bind_definition, follows_data, refuse_runtime
from .._ring.definition import ring_name
from .._stage import State
from .combine import leaves, on_gpu, trap_on_failure
from .operands import ThreadItems, array_types, read_count
from .pickling import pickled_as_its_call


def _one_or_tuple(fields: tuple[Any, ...], is_tuple: bool) -> Any:
    return fields if is_tuple else fields[0]


def _item_by_item(
    ring: BoundRing, member: Callable[..., State], kinds: tuple[Any, ...], dtypes: DTypes, is_tuple: bool
) -> Typed:
    """Each operand is a value or a tuple of them, and a lone value meets all."""
    takes_tuples = ring.definition.is_tuple
    are_several = [_compiler.is_tuple(kind) and (not takes_tuples or _compiler.is_tuple(kind[0])) for kind in kinds]
    count = max((len(kind) for kind, several in zip(kinds, are_several) if several), default=1)
    operands = [ThreadItems(kind, count if several else 1, takes_tuples) for kind, several in zip(kinds, are_several)]
    for operand in operands:
        if operand.arrays:
            raise TypingError(f"a ring's member takes values or tuples of them, not {operand.kind}")
        operand.require_fit(ring)

    def body(*values: Any) -> Any:
        columns = [list(map(ring.cast, each.read(value))) for each, value in zip(operands, values)]
        rows = zip(*[column * (count // len(column)) for column in columns])
        results = tuple(_one_or_tuple(trap_on_failure(ring, member(*row)), is_tuple) for row in rows)
        return _one_or_tuple(results, any(are_several))

    result = _compiler.type_of(_one_or_tuple(dtypes, is_tuple))
    return types.UniTuple(result, count) if any(are_several) else result, body


@pickled_as_its_call
def make_members(ring: Any) -> Any:
    refuse_runtime(ring)
    raw = ring if ring is None else Raw(ring, keeps_lift=False)
    if not follows_data(ring):
        describe(ring)

    def bound(form: Any, kinds: tuple[Any, ...], multiplies: bool = False) -> BoundRing:
        dtypes = tuple(dtype for kind in kinds for dtype in leaves(kind))
        definition = describe(form, dtypes, of_states=True)
        return on_gpu(bind_definition(definition, definition.dtypes, scales=multiplies))

    def zero() -> Typed:
        if follows_data(ring):
            raise RingError(f"ring {ring_name(ring)} has no zero until it has a dtype, so make it with one")
        own = bound(raw, ())
        is_tuple, fields = own.definition.is_tuple, len(own.field_dtypes)
        kind = _compiler.type_of(_one_or_tuple(own.field_dtypes, is_tuple))
        return kind, lambda: _one_or_tuple(own.zero()[:fields], is_tuple)

    def lift(x: Any, position: Any = None) -> Typed:
        if array_types(x):
            raise TypingError(f"lift takes one item, not {x}")
        item = ThreadItems(x, 1, is_tuple_ring=_compiler.is_tuple(x) and not _compiler.is_tuple(x[0]))
        definition = describe(ring, item.dtypes[0])
        has_lift, is_tuple = "lift" in definition.functions, definition.is_tuple
        own = on_gpu(bind_definition(definition, item.dtypes[0] if has_lift else definition.dtypes))
        if not has_lift:
            item.require_fit(own)
        if not isinstance(position, types.Integer) and (own.lift_takes_position or position is not None):
            raise TypingError(f"ring {own.name}: lift needs the item's position, an integer, as its second argument")

        def body(x_value: Any, position_value: Any) -> Any:
            place = read_count(position_value)
            state = own.lift(item.read(x_value)[0], 0 if place is None else place)
            return _one_or_tuple(trap_on_failure(own, state), is_tuple)

        result = _compiler.type_of(_one_or_tuple(own.field_dtypes, is_tuple))
        return result, body

    def add(a: Any, b: Any) -> Typed:
        own = bound(raw, (a, b))
        return _item_by_item(own, own.add, (a, b), own.field_dtypes, own.definition.is_tuple)

    def mul(a: Any, b: Any) -> Typed:
        own = bound(raw, (a, b), multiplies=True)
        own.require_mul()
        return _item_by_item(own, own.mul, (a, b), own.field_dtypes, own.definition.is_tuple)

    def finish(state: Any) -> Typed:
        own = bound(ring, (state,))
        return _item_by_item(own, own.finish, (state,), own.outputs, own.returns_tuple)

    # A module is the one kind of object whose attributes Numba resolves at compile time, whatever they are.
    members = ModuleType(f"the members of ring {ring_name(ring)}")
    for member in (zero, lift, add, mul, finish):
        setattr(members, member.__name__, Primitive(member))
    return members
