"""A ring's `add` into memory that other threads add to as well."""

from __future__ import annotations

import functools
import operator
from typing import Any

from numba import TypingError, types

from .. import _compiler
from .._compiler import ArrayValue, Primitive, Typed
from .._coop import ptx
from .._coop.atomic import Layout, has_instruction, has_vectors, peek, reduce_at, update_at
from .._dtypes import UNSIGNED, DType, int64, names, uint8
from .._ring import BoundRing, RingError
from .._ring.binding import Raw, describe, follows_data, refuse_runtime
from .._stage import Memory, State, Value, Var, bitcast, choose, emitter, is_within, when
from .._stage.values import parts
from .combine import MOST_ITEMS, for_kernels, trap_on_failure
from .forms import Form
from .operands import ThreadItems, as_tuple, is_array, scalar_dtype
from .pickling import pickled_as_its_call
from .scopes import checked_count, trap_if

_SWAPPED_SIZES = (1, 2, 4, 8, 16)
_VECTOR = 4


def _require_atomic(ring: BoundRing) -> None:
    if not ring.commutative:
        raise RingError(
            f"ring {ring.name} does not commute, as far as can be proven, and atomics come in any order; "
            "if it does, give it commutative = True"
        )
    size = sum(dtype.size for dtype in ring.definition.dtypes)
    if size > _SWAPPED_SIZES[-1] and not _has_independent_fields(ring):
        raise RingError(
            f"ring {ring.name} does not fit an atomic: its state has {size} bytes, and a compare-and-swap takes 8, "
            "or 16 from sm_90 on"
        )


def _has_independent_fields(ring: BoundRing) -> bool:
    return all(ring.native)


def _arrays_of(kind: Any) -> list[Any]:
    arrays = list(kind) if _compiler.is_tuple(kind) else [kind]
    if not all(map(is_array, arrays)):
        raise TypingError(f"atomic.add adds into an array, or a tuple with one for each field, not {kind}")
    if not all(array.mutable for array in arrays):
        raise TypingError(f"atomic.add cannot write to {kind}")
    return arrays


def _fields_of(element: Any) -> Layout:
    if not isinstance(element, types.Record):
        return [(0, scalar_dtype(element))]
    return [(element.offset(name), scalar_dtype(element.typeof(name))) for name in element.fields]


class _Target:
    """One array, and the fields of a state that each of its places holds.

    Several are those of a record, or lie along a last axis that the index leaves out.
    """

    def __init__(self, kind: Any, axes: int, fields: range) -> None:
        self.kind, self.fields, self.layout = kind, fields, _fields_of(kind.dtype)
        is_record = isinstance(kind.dtype, types.Record)
        self.size: int = kind.dtype.size if is_record else self.layout[0][1].size
        self._has_field_axis = not is_record and len(fields) > 1
        if self._has_field_axis:
            self.layout = [(k * self.size, self.layout[0][1]) for k in range(len(fields))]
            self.size *= len(fields)
        if kind.ndim != axes + self._has_field_axis:
            more = ", and one more for the fields of a state" * self._has_field_axis
            raise TypingError(f"atomic.add: {kind} must have an axis for each of the index's {axes} integer(s){more}")

    def locate(self, array: ArrayValue, index: State, count: int) -> tuple[Memory, Any]:
        """The bytes of the first of `count` places along the last axis, and how far apart they are."""
        data, shape, strides = array.data, array.shape, array.strides
        if self._has_field_axis:
            is_wrong = (shape[-1] != len(self.layout)) | (strides[-1] != self.layout[0][1].size)
            trap_if(
                is_wrong, f"atomic.add: the array's last axis must be a state's {len(self.layout)} fields, in a row"
            )
        ends = [*zip(index, shape), (index[-1] + (count - 1), shape[len(index) - 1])]
        is_inside = functools.reduce(operator.and_, [is_within(*end) for end in ends])
        trap_if(~is_inside, "atomic.add: the index is out of range")
        step = self.size if self.kind.layout == "C" else strides[len(index) - 1]
        offset = sum(map(operator.mul, index[:-1], strides), index[-1] * step)
        return Memory(data, uint8).view(uint8).offset(offset), step


def _targets(ring: BoundRing, kind: Any, axes: int) -> list[_Target]:
    arrays, wanted = _arrays_of(kind), ring.definition.dtypes
    if len(arrays) == 1:
        targets = [_Target(arrays[0], axes, range(len(wanted)))]
    else:
        targets = [_Target(array, axes, range(k, k + 1)) for k, array in enumerate(arrays)]
    if tuple(dtype for target in targets for _, dtype in target.layout) != wanted:
        raise TypingError(f"ring {ring.name} has dt {names(wanted)}, so an atomic cannot add it into {kind}")
    if any((offset | target.size) % _alignment(dtype) for target in targets for offset, dtype in target.layout):
        raise TypingError(f"atomic.add: the fields of {kind} are not aligned; make the dtype with align=True")
    if not _has_independent_fields(ring) and (len(targets) > 1 or targets[0].size not in _SWAPPED_SIZES):
        raise RingError(
            f"ring {ring.name}: its fields depend on each other, so they must lie side by side in 2, 4, 8 or 16 bytes "
            f"of one array, as a record or along its last axis, and {kind} does not fit that"
        )
    return targets


def _alignment(dtype: DType) -> int:
    return dtype.part.size if dtype.kind == "c" else dtype.size


def _require_aligned(address: Value, size: int) -> None:
    trap_if(address & (size - 1) != 0, f"atomic.add: the array's items are not aligned to {size} bytes")


def _add_field(ring: BoundRing, field: int, space: str, address: Value, value: Value) -> None:
    """For a field on which `add` is one operator, whatever the other fields hold."""
    dtype, name = ring.definition.dtypes[field], str(ring.native[field])
    if dtype.kind == "c":
        for k, part in enumerate(parts(value)):
            reduce_at(space, address + k * part.dtype.size, name, (part,))
    elif not has_instruction(dtype):

        def change(old: State) -> State:
            zero = ring.zero()
            a, b = ((*zero[:field], each.to(zero[field].dtype), *zero[field + 1 :]) for each in (old[0], value))
            return (ring.add(a, b)[field],)

        update_at(space, address, dtype.size, [(0, dtype)], change)
    elif dtype.kind == "f" and name != "add":
        # The instruction keeps the NaNs that it wrote, but not every one that the array may have held before.
        old = bitcast(peek(space, address, UNSIGNED[dtype.size], 1)[0], dtype)
        with when(old == old):
            reduce_at(space, address, name, (value,))
    else:
        reduce_at(space, address, name, (value,))


def _add_state(ring: BoundRing, target: _Target, space: str, address: Value, state: State) -> None:
    if _has_independent_fields(ring):
        for field, (offset, _) in zip(target.fields, target.layout):
            _add_field(ring, field, space, address + offset, state[field])
        return
    if target.size > 8 and emitter().arch < 90:
        raise RingError(f"ring {ring.name} does not fit an atomic: swapping {target.size} bytes needs sm_90 or newer")
    total = Var(state)

    def change(old: State) -> State:
        total.value = ring.add(ring.cast(old), state)
        return total.value

    if len(target.layout) > 1 or target.layout[0][1].kind == "c":
        _require_aligned(address, target.size)
    update_at(space, address, target.size, target.layout, change)
    trap_on_failure(ring, total.value)


def _add_all(ring: BoundRing, target: _Target, place: Memory, step: Any, states: list[State]) -> None:
    def one_by_one(space: str) -> None:
        address = ptx.address_in(space, place)
        for k, state in enumerate(states):
            _add_state(ring, target, space, address + k * step, state)

    def as_vectors() -> None:
        for k in range(0, len(states), _VECTOR):
            values = tuple(state[0] for state in states[k : k + _VECTOR])
            reduce_at("global", place.address + k * step, "add", values)

    def in_global() -> None:
        trap_if(~ptx.is_in("global", place), "atomic.add: the array is neither in global nor in shared memory")
        fits = len(states) % _VECTOR == 0 and has_vectors(ring.definition.dtypes, ring.native, emitter().arch)
        is_aligned = fits and (place.address & (_VECTOR * target.size - 1) == 0) & (step == target.size)
        choose(is_aligned, as_vectors, lambda: one_by_one("global"), likely=True)

    choose(ptx.is_in("shared", place), lambda: one_by_one("shared"), in_global)


@pickled_as_its_call
def make_atomic_add(ring: Any, items: Any) -> Any:
    refuse_runtime(ring)
    count = checked_count(items, "items", MOST_ITEMS)
    raw = ring if ring is None else Raw(ring, keeps_lift=False)
    if typed := None if follows_data(ring) else for_kernels(describe(raw)):
        _require_atomic(typed)

    def atomic_add(array: Any, index: Any, value: Any) -> Typed:
        held = tuple(dtype for each in _arrays_of(array) for _, dtype in _fields_of(each.dtype))
        bound = typed or for_kernels(describe(raw, held))
        _require_atomic(bound)
        axes = list(index) if _compiler.is_tuple(index) else [index]
        if not axes or not all(isinstance(each, types.Integer) for each in axes):
            raise TypingError(f"atomic.add: the index must be an integer or a tuple of them, not {index}")
        targets, own = _targets(bound, array, len(axes)), ThreadItems(value, count, Form.of_states(bound))
        own.require_fit(bound)

        def body(array_value: Any, index_value: Any, value_value: Any) -> None:
            place = tuple(each.to(int64) for each in as_tuple(index_value))
            states = list(map(bound.cast, own.read(value_value)))
            located = [target.locate(each, place, count) for target, each in zip(targets, as_tuple(array_value))]
            for target, (first, step) in zip(targets, located):
                _add_all(bound, target, first, step, states)

        return types.none, body

    return Primitive(atomic_add)
