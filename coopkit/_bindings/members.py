"""A ring's own functions, for one thread to call."""

from __future__ import annotations

from collections.abc import Callable
from types import ModuleType
from typing import Any

from numba import TypingError, types

from .._compiler import Primitive, Typed
from .._dtypes import DTypes
from .._ring import BoundRing, RingError, describe
from .._ring.binding import Raw, bind_definition, follows_data, refuse_runtime
from .._ring.definition import ring_name
from .._stage import State
from .combine import leaves, on_gpu, trap_on_failure
from .forms import Form
from .operands import ThreadItems, read_count
from .pickling import pickled_as_its_call


def _one_or_tuple(fields: tuple[Any, ...], is_tuple: bool) -> Any:
    return fields if is_tuple else fields[0]


def _item_by_item(
    ring: BoundRing, member: Callable[..., State], kinds: tuple[Any, ...], dtypes: DTypes, form: Form | None = None
) -> Typed:
    """Each operand is a value, which meets all, or a tuple of them. `form` is that of a result, if no state."""
    states = Form.of_states(ring)
    are_several, written = [not states.is_one_value(kind) for kind in kinds], form or states
    count = max((len(kind) for kind, several in zip(kinds, are_several) if several), default=1)
    operands = [ThreadItems(kind, count if several else 1, states) for kind, several in zip(kinds, are_several)]
    for operand in operands:
        if operand.arrays:
            raise TypingError(f"a ring's member takes values or tuples of them, not {operand.kind}")
        operand.require_fit(ring)

    def body(*values: Any) -> Any:
        columns = [list(map(ring.cast, each.read(value))) for each, value in zip(operands, values)]
        rows = zip(*[column * (count // len(column)) for column in columns])
        results = tuple(written.value(trap_on_failure(ring, member(*row))) for row in rows)
        return _one_or_tuple(results, any(are_several))

    result = written.kind(dtypes)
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
        form = Form.of_states(own)
        return form.kind(own.field_dtypes), lambda: form.value(own.zero()[: len(own.field_dtypes)])

    def lift(x: Any, position: Any = None) -> Typed:
        definition = describe(ring, leaves(x))
        item, has_lift = ThreadItems(x, 1, Form(True, definition.input_layout)), "lift" in definition.functions
        if item.arrays:
            raise TypingError(f"lift takes one item, not {x}")
        own = on_gpu(bind_definition(definition, item.dtypes[0] if has_lift else definition.dtypes))
        if not has_lift:
            item.require_fit(own)
        if not isinstance(position, types.Integer) and (own.lift_takes_position or position is not None):
            raise TypingError(f"ring {own.name}: lift needs the item's position, an integer, as its second argument")

        def body(x_value: Any, position_value: Any) -> Any:
            place = read_count(position_value)
            state = own.lift(item.read(x_value)[0], 0 if place is None else place)
            return Form.of_states(own).value(trap_on_failure(own, state))

        return Form.of_states(own).kind(own.field_dtypes), body

    def add(a: Any, b: Any) -> Typed:
        own = bound(raw, (a, b))
        return _item_by_item(own, own.add, (a, b), own.field_dtypes)

    def mul(a: Any, b: Any) -> Typed:
        own = bound(raw, (a, b), multiplies=True)
        own.require_mul()
        return _item_by_item(own, own.mul, (a, b), own.field_dtypes)

    def finish(state: Any) -> Typed:
        if describe(ring, leaves(state), of_states=True).finish_takes_item:
            raise RingError(
                f"ring {ring_name(ring)}: its finish takes an item, which only a whole-array scan can give it"
            )
        own = bound(ring, (state,))
        return _item_by_item(
            own, own.finish, (state,), own.outputs, Form.of(own.definition, own.result_layout, own.returns_tuple)
        )

    # A module is the one kind of object whose attributes Numba resolves at compile time, whatever they are.
    members = ModuleType(f"the members of ring {ring_name(ring)}")
    for member in (zero, lift, add, mul, finish):
        setattr(members, member.__name__, Primitive(member))
    return members
