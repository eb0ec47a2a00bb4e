"""The front door, through which every call goes. It hands the call to a replay, Dask, a framework, or the planner.

A framework takes part in a call that needs a gradient, or that it traces or transforms. No such call has a recording,
so a warm one is asked only whether it `is_compiled`.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeAlias

from .._arrays.torch_internals import eagerness_test, is_compiled
from .._arrays.torch_memory import runs_for_real
from .._compiler import built_ins
from .._ring.captured import runtime_values
from .._run import perform
from .._run.operation import Operation
from .._run.perform import Arguments, replay
from .._run.recordings import recordings
from .nulls import has_columns, masking_nulls

MoreOperands: TypeAlias = Callable[[], Arguments] | None
# The function that takes a call to a framework, and the ring's `runtime` values.
Part: TypeAlias = tuple[Callable[..., Any], Arguments]

_eagerness_test = functools.cache(eagerness_test)


def call(
    operation: Operation,
    ring: Any,
    operands: Arguments,
    options: Arguments,
    out: Any = None,
    stream: Any = None,
    check: bool = False,
    for_gradients: MoreOperands = None,
) -> Any:
    """`for_gradients` gives the operation's last operands, which only a backward pass reads."""
    if is_compiled():
        return _call_compiled(operation, ring, operands, options, out, stream, check, for_gradients)
    reading = perform.read(operands, options, (operation.number, not check, out))
    if (result := replay(reading, ring, operands, out, stream)) is not None:
        return result
    repeat = recordings.with_gradients.get(key := (reading[0], type(ring)))
    if repeat and stream is None and (result := repeat(ring, operands, options, for_gradients)) is not None:
        return result
    if built_ins.are_replaced():
        with built_ins.restored():
            return call(operation, ring, operands, options, out, stream, check, for_gradients)
    if _has_dask_arrays(operands):
        from .._dask.graphs import lazily

        return lazily(operation, ring, operands, options, not (out is None and stream is None))
    if has_columns(operation.kinds, operands):
        operands = masking_nulls(operation, operands, options)
        return call(operation, ring, operands, options, out, stream, check, for_gradients)
    if operation.name and out is None and stream is None and (found := _part_of_a_framework(ring, operands, key)):
        run, values = found
        return run(operation, ring, operands + for_gradients() if for_gradients else operands, values, options, check)
    return perform.plan_and_run(operation, ring, operands, options, out, stream, check)


def _has_dask_arrays(operands: Arguments) -> bool:
    dask = sys.modules.get("dask.array.core")
    return dask is not None and bool(_arrays_in(operands, dask.Array))


def _call_compiled(
    operation: Operation,
    ring: Any,
    operands: Arguments,
    options: Arguments,
    out: Any,
    stream: Any,
    check: bool,
    for_gradients: MoreOperands,
) -> Any:
    from .._torch import compiled

    if operation.name is not None:
        whole = operands if for_gradients is None else operands + for_gradients()
        result = compiled.in_graph(operation.name, ring, whole, options, out is None and stream is None, check)
        if result is not None:
            return result
    return compiled.between_graphs(call, operation, ring, operands, options, out, stream, check, for_gradients)


def between_graphs(work: Callable[[], Any]) -> Any:
    """For a call that `is_compiled`, and cannot be part of a graph."""
    from .._torch import compiled

    return compiled.between_graphs(work)


@functools.cache
def _eager_layer() -> ModuleType:
    from .._torch import eager

    return eager


def _values_of(ring: Any) -> Arguments:
    try:
        return () if ring is None else runtime_values(ring)
    except Exception:  # it runs the user's code, and reading the ring in full will say what is wrong
        return ()


def _part_of_a_framework(ring: Any, operands: Arguments, key: Any = None) -> Part | None:
    return _part_of_torch(ring, operands, key) or _part_of_jax(ring, operands)


def _part_of_jax(ring: Any, operands: Arguments) -> Part | None:
    core = sys.modules.get("jax.core")
    if core is None or not _arrays_in((*operands, values := _values_of(ring)), core.Tracer):
        return None
    from .._jax.transforms import run_traced

    return run_traced, values


def _part_of_torch(ring: Any, operands: Arguments, key: Any) -> Part | None:
    torch = sys.modules.get("torch")
    if torch is None or not _starts_with(operands[0], torch.Tensor):
        return None
    is_eager, has_gradients = _eagerness_test(torch)(), torch.is_grad_enabled()
    if is_eager and not has_gradients:
        return None
    tensors = _arrays_in((*operands, values := _values_of(ring)), torch.Tensor)
    if has_gradients and any(each.requires_grad for each in tensors):
        layer = _eager_layer()
        return functools.partial(layer.run_recorded, key, len(operands)) if is_eager else layer.run_traced, values
    return None if is_eager or runs_for_real(torch, tensors) else (_eager_layer().run_traced, values)


def concerns_a_framework(ring: Any, operands: Arguments) -> bool:
    return is_compiled() or _part_of_a_framework(ring, operands) is not None


def _arrays_in(values: Arguments, kind: type) -> list[Any]:
    found = []
    for value in values:
        if isinstance(value, tuple):
            found += [each for each in value if isinstance(each, kind)]
        elif value is not None and isinstance(value, kind):
            found.append(value)
    return found


def _starts_with(x: object, kind: type) -> bool:
    """The first array of `x` decides what kind of array the result is."""
    if isinstance(x, tuple):
        x = next((each for each in x if isinstance(each, kind | list) or getattr(each, "shape", False)), None)
    return isinstance(x, kind)


def wants_repeats(x: object) -> bool:
    """Whether `x` is torch's, under `torch.use_deterministic_algorithms`. A compiled graph asks when it runs."""
    torch = None if is_compiled() else sys.modules.get("torch")
    return torch is not None and torch.are_deterministic_algorithms_enabled() and _starts_with(x, torch.Tensor)
