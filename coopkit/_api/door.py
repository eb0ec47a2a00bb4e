"""The front door, through which every call goes. It chooses who runs the call: a replay, torch, or the planner.

torch has to take part in a call that needs a gradient, or that it traces or transforms. None of those can be replayed,
so a warm call is asked only whether it `is_compiled`.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple, TypeAlias

from .._arrays.torch_internals import eagerness_test, is_compiled
from .._arrays.torch_memory import runs_for_real
from .._ring.captured import runtime_values
from .._run import perform
from .._run.operation import Operation
from .._run.perform import Arguments, replay
from .nulls import has_columns, masking_nulls

MoreOperands: TypeAlias = Callable[[], Arguments] | None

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
    if (result := replay(operation, ring, operands, options, out, stream, check)) is not None:
        return result
    found = _part_of_torch(ring, operands) if operation.name and out is None and stream is None else None
    if not (found and found.has_only_tensors) and has_columns(operation.kinds, operands):
        operands = masking_nulls(operation, operands, options)
        return call(operation, ring, operands, options, out, stream, check, for_gradients)
    if found:
        operands += for_gradients() if for_gradients else ()
        return found.run(operation, ring, operands, found.values, options, check)
    return perform.plan_and_run(operation, ring, operands, options, out, stream, check)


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


class _Handover(NamedTuple):
    run: Callable[..., Any]  # takes the call to torch
    values: Arguments  # the ring's `runtime` values
    has_only_tensors: bool


def _part_of_torch(ring: Any, operands: Arguments) -> _Handover | None:
    """None if torch has no part in the call."""
    torch = sys.modules.get("torch")
    if torch is None or not (type(operands[0]) is (kind := torch.Tensor) or _starts_with(operands[0], kind)):
        return None
    is_eager, has_gradients = _eagerness_test(torch)(), torch.is_grad_enabled()
    if is_eager and not has_gradients:
        return None
    try:
        values = () if ring is None else runtime_values(ring)
    except Exception:  # it runs the user's code, and reading the ring in full will say what is wrong
        values = ()
    tensors, needs_gradient, has_only_tensors = [], False, True
    for operand in (*operands, values):
        for each in operand if isinstance(operand, tuple) else (operand,):
            if each is not None and (type(each) is kind or isinstance(each, kind)):
                tensors.append(each)
                needs_gradient = needs_gradient or (has_gradients and each.requires_grad)
            elif each is not None:
                has_only_tensors = False
    if not needs_gradient and (is_eager or runs_for_real(torch, tensors)):
        return None
    return _Handover(_eager_layer().run_recorded if is_eager else _eager_layer().run_traced, values, has_only_tensors)


def _starts_with(x: object, kind: type) -> bool:
    """The first array of `x` decides what kind of array the result is."""
    if isinstance(x, tuple):
        if x and type(x[0]) is kind:
            return True
        x = next((each for each in x if isinstance(each, kind | list) or getattr(each, "shape", False)), None)
    return isinstance(x, kind)


def wants_repeats(x: object) -> bool:
    """Whether `x` is torch's, under `torch.use_deterministic_algorithms`. A compiled graph asks when it runs."""
    torch = None if is_compiled() else sys.modules.get("torch")
    return torch is not None and torch.are_deterministic_algorithms_enabled() and _starts_with(x, torch.Tensor)
