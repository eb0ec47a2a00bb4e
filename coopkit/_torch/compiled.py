"""The calls that Dynamo traces, for `torch.compile` and a strict export.

Dynamo follows only the few lines that gather a call's tensors. The ring is read by ordinary code, as for any call, and
the graph is guarded by the ring's meaning. A call that cannot be put in the graph is run between two graphs.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from .._arrays.dynamo_internals import Frame, stepping_out
from .._arrays.torch_internals import export_test
from .._compiler.runtime_reads import runtime_names
from .._op.record import ARRAY, Op, fields_of, filled, flattened, setting_of, split_length
from .._ring.captured import Reads, capture, holder_in, meaning
from .._ring.forms import Raw
from .._ring.runtime import NUMBERS
from .._ring.zips import is_zip
from .._run.operation import OperandKind, operations
from .._run.perform import Arguments
from . import version
from .calls import as_text, with_results
from .operators import plain

_is_exporting = export_test(torch)
_step_out = stepping_out(torch)


def _require_unedited(frame: Frame, reads: Reads) -> None:
    """What the traced function assigns is not yet in the objects that the ring was read from."""
    names = {name for _, name in reads.places}
    for owner, name in frame.edits():
        if name in names if owner is None or isinstance(owner, type) else (id(owner), name) in reads.places:
            raise ValueError(f"the compiled function changes {name or 'a container'}, which the ring reads")


def _names_in(ring: Any) -> tuple[Any, ...]:
    """Those of its `runtime` values, or for a Zip a tuple of them for each part."""
    holder = holder_in(ring)
    if is_zip(holder):
        by_part = tuple(map(_names_in, holder.rings))
        return by_part if any(by_part) else ()
    return runtime_names(holder() if isinstance(holder, type) else holder)


def _values_in(ring: Any, names: tuple[Any, ...]) -> tuple[Any, ...]:
    while type(ring) is Raw:
        ring = ring.ring
    holder, values = ring() if names and isinstance(ring, type) else ring, []
    for k, name in enumerate(names):
        values += [getattr(holder, name)] if isinstance(name, str) else list(_values_in(holder.rings[k], name))
    return tuple(values)


def _read_names(frame: Frame) -> None:
    """`_read_call` guards them."""
    if not frame.read("is_offered"):
        raise ValueError("out and stream make a call run between two graphs")
    frame.assign("names", _names_in(frame.read_guarded("ring", None, "operation")))


def _require_tensors(op: Op) -> None:
    for (name, kind), operand in zip(op.operation.kinds.items(), op.layout):
        fields, is_mask = fields_of(operand), kind is OperandKind.MASK and type(operand) is bool
        is_item = kind in (OperandKind.ITEMS, OperandKind.FIELDS) and ARRAY in fields
        constants = NUMBERS if is_item else type(None) if kind is OperandKind.INDICES else ()
        others = [each for each in fields if each is not ARRAY and not isinstance(each, constants)]
        if (
            kind is not OperandKind.STATE
            and not is_mask
            and (others or (operand == () and kind is not OperandKind.INDICES))
        ):
            raise TypeError(f"{name} is not a tensor")


def _counts(op: Op) -> tuple[int | None]:
    return (len(op.results) if isinstance(op.results, tuple) else None,)


def _read_call(frame: Frame) -> None:
    name, layout, constants, check, tensors, wrappers = map(
        frame.read, ("name", "layout", "constants", "check", "tensors", "wrappers")
    )
    _require_tensors(op := Op(operations[name], layout, constants, check, None))
    (*operands, values), captured = filled(layout, iter(tensors)), None

    def wrapped(ring: Any) -> Any:
        for keeps_lift in reversed(wrappers):
            ring = Raw(ring, keeps_lift)
        return ring

    def is_unchanged(ring: Any) -> bool:
        try:
            return ring is None if captured is None else capture(wrapped(ring), captured.setting) is captured
        except Exception:  # tracing again will say what is wrong
            return False

    if (ring := frame.read_guarded("ring", is_unchanged, "operation")) is not None:
        captured = capture(wrapped(ring), setting_of(op.operation, tuple(operands), values))
        _require_unedited(frame, meaning(wrapped(ring), captured.setting)[2])
    # This refuses a gradient that cannot be had. If the operator did, Dynamo would fail with an error of its own.
    op = with_results(op._replace(ring=captured), tensors)
    frame.assign("counts", tuple([len(each.shapes) if each.is_tuple else None for each in op.written]) or _counts(op))
    for name, written in zip(("kind", "final_kind"), op.written):
        if written.names:
            frame.assign_class(name, written.names)
    frame.assign("text", as_text(op, _is_exporting()))


def _step(read: Callable[[Frame], None]) -> Callable[[Any], None]:
    def step(dynamo: Any) -> None:
        try:
            if version.RELEASE > version.NEWEST:  # a private name that has kept its spelling may have another meaning
                raise NotImplementedError(f"it has not been tested with the Dynamo of torch {torch.__version__}")
            read(Frame(torch, dynamo))
        except Exception as error:  # a bad call raises it again when it is run
            dynamo.graph_break(f"coopkit cannot put this call in the graph: {type(error).__name__}: {error}")

    return step


_NAMES, _CALL = _step(_read_names), _step(_read_call)


def _as_it_is(value: Any, name: str, kind: OperandKind) -> Any:
    return value


def in_graph(name: str, ring: Any, operands: Arguments, options: Arguments, is_offered: bool, check: bool) -> Any:
    """None if the graph broke. Each step out of the trace reads these locals by name, and sets those that are None."""
    operation, wrappers = operations[name], []
    names = text = counts = kind = final_kind = None
    while type(ring) is Raw:
        wrappers.append(ring.keeps_lift)
        ring = ring.ring
    _step_out(_NAMES)
    if names is None:
        return None
    values = _values_in(ring, names)
    layout, tensors = flattened(operation, operands, values, torch.Tensor, _as_it_is)  # noqa: RUF059
    size, constants = split_length(operation, options)  # noqa: RUF059
    if not isinstance(size, int) or isinstance(size, bool) or size < 0:
        return None
    _step_out(_CALL)
    if text is None:
        return None
    results = plain(tensors, size, text)
    shown = _packed(results, counts[0], kind)
    return shown if len(counts) == 1 else (shown, _packed(results[counts[0] or 1 :], counts[1], final_kind))


def _packed(arrays: list[Any], count: int | None, kind: Any) -> Any:
    return arrays[0] if count is None else tuple(arrays[:count]) if kind is None else kind(*arrays[:count])


@torch.compiler.disable  # type: ignore[untyped-decorator]
def between_graphs(work: Callable[..., Any], *arguments: Any) -> Any:
    return work(*arguments)
