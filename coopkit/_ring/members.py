"""Compiles one member of a ring, and turns whatever Numba says about it into a line or two."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from typing import Any

from numba import types

from .. import _compiler
from .._compiler import failures, signedness
from .._compiler.gpu_code import obstacle
from .._compiler.kinds import shapes_of
from .._compiler.modules import Linked
from .._compiler.named_tuples import names_of, with_names
from .._compiler.rebuild import Built, entry
from .._compiler.small_arrays.kinds import Small
from .._stage import Value, emitter
from .._stage.emitter import NO_BACK_END
from .definition import FUNCTIONS, Definition, RingError
from .layouts import Layout

_MOST_RINGS = 128  # only new kernels need Numba's work on a ring, which is larger than all else that is kept of it


class Work:
    """What has been compiled of one ring."""

    def __init__(self) -> None:
        self.built = {has_arrays: Built(has_arrays) for has_arrays in (False, True)}
        self.why_on_heap: dict[Any, str] = {}  # for a member's library, why its arrays are not small ones
        self.members: dict[tuple[Any, ...], Any] = {}
        self.causes: failures.Causes = {}
        self.by_mul: dict[str, failures.Causes | None] = {}


@functools.lru_cache(maxsize=_MOST_RINGS)
def work_on(key: str) -> Work:
    return Work()


def causes_in(ring: Definition) -> failures.Causes:
    """The ways to fail in the members that have been compiled so far."""
    return work_on(ring.key).causes


def finished_layout(ring: Definition, arguments: tuple[Any, ...]) -> Layout:
    """That of what `finish` returns."""
    kind = compile_member(ring, "finish", arguments).signature.return_type
    return Layout(shapes_of(kind), _compiler.is_tuple(kind), names_of(kind))


def _layouts_of_arguments(ring: Definition, member: str, arguments: tuple[Any, ...]) -> tuple[Layout | None, ...]:
    """For each of them, at least."""
    if member.startswith("finish"):
        own = (ring.layout, ring.item_layout if ring.takes_items else ring.layout)[: 1 + ring.finish_takes_item]
        return own if member == "finish" else (*own, finished_layout(ring.stated_for, arguments[:-1]))
    if member in ("lift", "lift_vjp"):
        return ring.item_layout, *[None] * (len(arguments) - 2), ring.layout if member == "lift_vjp" else None
    return (ring.item_layout if member.startswith("mul") and ring.takes_items else ring.layout,) * 3


def _as_written(kind: Any, layout: Layout | None) -> Any:
    """Numba's type for an argument, given that of its numbers."""
    numbers = list(kind) if _compiler.is_tuple(kind) else [kind]
    if layout and layout.has_arrays and len(numbers) == sum(layout.counts):
        fields = [
            Small(own[0], shape) if shape else own[0] for own, shape in zip(layout.grouped(numbers), layout.shapes)
        ]
        kind = types.BaseTuple.from_types(fields) if layout.is_tuple else fields[0]
    return with_names(kind, layout and layout.names)


def compile_member(ring: Definition, member: str, arguments: tuple[Any, ...]) -> Any:
    """`arguments` holds a DType or a staged value, or a tuple of them, for each argument."""
    layouts = _layouts_of_arguments(ring, member, arguments)
    argument_types = tuple(map(_as_written, map(_compiler.type_of, arguments), layouts))
    work, key = work_on(ring.key), (member, argument_types)
    if key not in work.members:
        if member not in ring.functions:
            raise RingError(f"ring {ring.name} has no member '{member}', which this operation needs")
        causes: list[str] = []
        # Arrays that cannot be kept in registers may still be kept on the heap, for the CPU alone.
        for has_arrays in dict.fromkeys((ring.has_arrays, False)):
            try:
                jitted, own = entry(ring.functions[member], len(arguments), work.built[has_arrays])
                compiled = _compiler.compile_function(jitted, own + argument_types)
                if causes and member in FUNCTIONS:  # an array on the heap is no result, and the first cause says why
                    _compiler.dtypes_of(compiled.signature.return_type)
                break
            except Exception as error:  # Numba raises at least five unrelated classes
                causes.append(_cause(error))
        else:
            signature = f"{member}({', '.join(map(str, argument_types))})"
            raise RingError(f"ring {ring.name}: {signature} cannot be compiled: {causes[0]}")
        work.why_on_heap[compiled.library] = "".join(f", and not in registers: {each}" for each in causes)
        _refuse_mixed_signs(ring, member, compiled)
        work.members[key] = compiled
        work.causes.update(Linked([compiled.library]).causes)
    return work.members[key]


def require_back_end(ring: Definition, member: str, compiled: Any, on_gpu: bool) -> None:
    if cause := obstacle(compiled.library, on_gpu):
        cause += work_on(ring.key).why_on_heap.get(compiled.library, "") if on_gpu else ""
        raise RingError(
            f"ring {ring.name}: {member} cannot run on {'a GPU' if on_gpu else 'the CPU'}, because it {cause}"
        )


def call_member(ring: Definition, member: str, compiled: Any, arguments: Sequence[Any]) -> tuple[Any, Value]:
    """Code that is only analysed belongs to no back end."""
    if emitter().arch != NO_BACK_END and compiled.library not in emitter().libraries:
        require_back_end(ring, member, compiled, emitter().on_gpu)
    return _compiler.call_compiled(compiled, arguments)


def _cause(error: Exception) -> str:
    """The innermost complaint, without Numba's list of candidates and passes."""
    text = re.sub(r"\x1b\[[0-9;]*m", "", str(error))
    text = re.sub(r"Failed in \w+ mode pipeline \(step: [^)]*\)", "", text)
    text = re.sub(r"Function\(<(?:built-in function|function|ufunc|intrinsic) '?([\w.]+)[^>]*>\)", r"\1", text)
    lines = [line.strip() for line in text.splitlines() if line.strip()] or [""]
    call = next((line.removeprefix(">>> ") for line in lines if line.startswith(">>> ")), None)
    cause = f"there is no {call}" if call and lines[0].startswith("No implementation") else lines[0]
    if isinstance(error, KeyError | AttributeError):
        cause = f"it uses something that Numba lacks ({cause})"
    place = re.search(r'File "([^"]+)", line (\d+)', text)
    return cause[:300] + (f" ({place[1]}, line {place[2]})" if place and "coopkit/_" not in place[1] else "")


def result_dtypes(ring: Definition, member: str, returned: Any) -> Any:
    """A DType or a tuple of them, from Numba's type for what a member returns."""
    try:
        return _compiler.dtypes_of(returned)
    except TypeError:
        raise RingError(f"ring {ring.name}: {member} must return a number or a tuple of them, not {returned}") from None


def _refuse_mixed_signs(ring: Definition, member: str, compiled: Any) -> None:
    is_read_again = member == "finish" or (member == "mul" and "lift" in ring.functions)
    try:
        signedness.check(compiled, tuple(dtype.kind in "iub" and not is_read_again for dtype in ring.state))
    except signedness.MixedSignsError as error:
        raise RingError(
            f"ring {ring.name}: {member} mixes uint64 with a signed integer (line {error.line}), which Numba "
            "computes in int64 or float64, so large values would come out wrong; write the constant as np.uint64(...)"
        ) from None
