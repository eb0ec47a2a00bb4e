"""`check_ring`: reads its arguments, runs the checks, and words the verdict."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
from llvmlite import ir

from .._compiler import OLDEST_ARCH
from .._compiler.guards import Guards
from .._dtypes import DTypes, as_dtype, float64, int64
from .._ring.binding import bind_definition, follows_data
from .._ring.bound import BoundRing, require_room_on_gpu
from .._ring.definition import Definition, RingError, holder_of
from .._ring.forms import Raw, dealt_to, specialise, zipped_in
from .._ring.layouts import Layout, read_layout, spread
from .._ring.overrides import with_overrides
from .._ring.runtime import leave_unknown
from .._ring.zips import split
from .._stage import constant
from .._stage.function import stage
from . import samples
from .domains import narrower
from .equations import broken_laws
from .plain import differences
from .slopes import wrong_slopes
from .trials import MemberError
from .values import Functions, current_values


def _typed(ring: Any, data: DTypes) -> Any:
    """The object whose members a call with such data would compile."""
    if data or not follows_data(ring):
        return specialise(ring, data, Guards())[0]
    try:
        return specialise(ring, (float64,), Guards())[0]
    except TypeError:  # a ring for integers only
        return specialise(ring, (int64,), Guards())[0]


def _item_dtypes(definition: Definition, data: DTypes) -> DTypes:
    if "lift" not in definition.functions:
        return definition.dtypes
    # What `lift` takes is written nowhere. Counts and positions are integers, so a float field is the best guess.
    return data or (next((each for each in definition.dtypes if each.kind in "fc"), definition.dtypes[0]),)


def _by_number(layout: Layout, columns: list[Any]) -> list[Any]:
    """A column for each number of the small arrays."""
    if columns and len(columns) != len(layout.shapes):
        raise TypeError(f"values must be a tuple of {len(layout.shapes)}, one for each field of the ring")
    numbers: list[Any] = []
    for k, each in enumerate(columns):
        layout.require_trailing_axes(k, np.shape(each), "values")
        numbers += list(np.reshape(each, (-1, layout.counts[k])).T)
    return numbers


def _counts(parts: tuple[Any, ...], data: DTypes, columns: int) -> list[int]:
    """How many fields of a state each part of a Zip has."""
    return [len(each) for each in dealt_to(parts, data * columns if len(data) == 1 else data)]


def check_ring(ring: Any, *, dtype: Any = None, values: Any = None, gradients: bool = False) -> None:
    """Raises `RingError` with a counterexample for every law that `ring` breaks, on edge values and random ones.

    It is also a law that each compiled member gives what it gives as plain Python. With `gradients`, it is one that
    the derivative of each, or its override, agrees with finite differences.

    `dtype` is that of the data, for a ring that takes the data's or has a `lift`. `values` are the items to try
    instead, in the form of an `x`, for a ring that is meant for only some. Where a ring's `add` shows such a
    limit, as a saturating sum does, and the laws hold within it, that is a warning and not an error.

    A `rings.Zip` keeps the laws if each of its rings does, so those are checked in turn.

    A ring that cannot run on a GPU gets a warning with the cause, on a machine that has none too.
    """
    cautions: list[str] = []
    leaves = _checked(ring, dtype, values, gradients, cautions)
    try:
        name = leaves[0].name if len(leaves) == 1 else "Zip"
        require_room_on_gpu(name, tuple(field for leaf in leaves for field in leaf.field_dtypes))
        for leaf in leaves:
            _stage_for_a_gpu(leaf)
    except RingError as error:
        cautions.append(str(error))
    for caution in cautions:
        warnings.warn(caution, stacklevel=2)


def _stage_for_a_gpu(ring: BoundRing) -> None:
    """Each member is refused as it is called, just as in a kernel. This needs none of the CUDA packages."""

    def body(arguments: Any) -> None:
        leave_unknown(arguments, ring.runtime)
        state = ring.lift(tuple(constant(0, dtype) for dtype in ring.inputs), 0)
        ring.finish(ring.add(state, state))
        if "mul" in ring.definition.functions and not ring.has_lift:
            ring.mul(state, state)

    stage(ir.Module(), "probe", OLDEST_ARCH, body)


def _checked(ring: Any, dtype: Any, values: Any, gradients: bool, cautions: list[str]) -> list[BoundRing]:
    """The ring, or those in a Zip, as they were bound."""
    is_tuple = isinstance(values, tuple) and len(values) > 0 and np.ndim(values[0]) > 0
    columns = [] if values is None else list(values) if is_tuple else [values]
    specs = (
        [np.asarray(each).dtype for each in columns]
        if dtype is None
        else dtype
        if isinstance(dtype, tuple)
        else [dtype]
    )
    data = tuple(map(as_dtype, specs))
    parts, shares_items = zipped_in(ring, Guards())
    if parts:
        counts = [] if shares_items or max(len(data), len(columns)) < 2 else _counts(parts, data, len(columns))
        leaves = []
        for k, part in enumerate(parts):
            own = [split(each, counts)[k] if counts and isinstance(each, tuple) else each for each in (dtype, values)]
            leaves += _checked(part, own[0], own[1], gradients, cautions)
        return leaves
    # Plain numbers have no dtype that could override the ring's own.
    is_typed = dtype is not None or follows_data(ring) or all(hasattr(each, "dtype") for each in columns)
    typed = _typed(ring, data if is_typed else ())
    definition = Definition(typed, Guards())
    if definition.finish_takes_item:  # no law speaks of such a `finish`
        definition = Definition(typed := specialise(Raw(typed, keeps_lift=True), (), Guards())[0], Guards())
    if gradients:
        definition = with_overrides(definition, typed, Guards())
    layout = definition.input_layout
    if layout and layout.has_arrays:
        columns = _by_number(layout, columns)
        data = spread(data * len(layout.shapes) if len(data) == 1 else data, layout.shapes)
    if not data and definition.item_layout:
        data = read_layout(holder_of(typed).item)[1]
    dtypes = _item_dtypes(definition, data * len(columns) if len(data) == 1 and columns else data)
    bound = bind_definition(definition, dtypes, scales="lift" not in definition.functions)
    if dtype is not None and not bound.has_lift:
        bound.require_castable(data * len(dtypes) if len(data) == 1 else data, "the data")

    with np.errstate(all="ignore"), current_values(ring, typed, bound) as functions:
        try:
            cautions += _judge(bound, functions, dtypes, columns, gradients)
        except MemberError as error:
            hint = "If the ring is meant for other items, pass dtype= or values=."
            raise RingError(f"{error}\n{'It fails on the items of values=.' if columns else hint}") from None
    return [bound]


def _listed(faults: list[str]) -> str:
    return "".join(f"\n- {fault}" for fault in faults)


def _judge(ring: BoundRing, functions: Functions, dtypes: DTypes, columns: list[Any], gradients: bool) -> list[str]:
    """Raises for broken laws, and returns what deserves a warning."""
    cautions = []
    try:
        items, states = samples.given(ring, dtypes, columns) if columns else samples.generated(ring, dtypes)
    except MemberError:
        raise
    except RingError as error:
        raise RingError(f"{error}\nIf lift is meant for other items, pass dtype= or values=.") from None
    broken, different = broken_laws(ring, states), list(differences(ring, functions, items, states))
    for domain, part in narrower(ring, states) if broken and not different and not columns else ():
        if len(part.whole) and not broken_laws(ring, part):
            cautions.append(f"ring {ring.name} keeps its laws for {domain}, but not beyond:{_listed(broken)}")
            broken, states = [], part
            break
    if faults := [*different, *broken, *(wrong_slopes(ring, items, states) if gradients else ())]:
        hint = "\nIf the ring is not meant for such values, pass some that it is meant for as values=."
        count = f"{len(faults)} law{'s' * (len(faults) > 1)}"
        raise RingError(f"ring {ring.name} breaks {count}:{_listed(faults)}{'' if columns else hint}")
    return cautions
