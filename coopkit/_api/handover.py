"""Tells the calls that torch has to take part in: those that need a gradient, and those that it traces or transforms.

They go to `coopkit.torch._plain`, which is imported when the first one comes. None of them can be replayed, so a warm
call is asked only whether it `is_compiled`.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

from .._arrays.torch_internals import eagerness_test, is_compiled
from .._arrays.torch_memory import runs_for_real
from .._ring.kept import runtime_values

_eagerness_test = functools.cache(eagerness_test)


class Layers:
    """Each imports a module that is built on this one, so `coopkit/__init__.py` fills them in."""

    eager: Callable[[], Any]
    compiled: Callable[[], Any]


def _tensors_in(values: tuple[Any, ...], kind: type) -> list[Any]:
    found = []
    for value in values:
        if isinstance(value, tuple):
            found += [each for each in value if isinstance(each, kind)]
        elif value is not None and isinstance(value, kind):
            found.append(value)
    return found


def handed_over(
    name: str, ring: Any, operands: tuple[Any, ...], options: tuple[Any, ...], check: bool, plan: Any
) -> Any:
    """The result, or None for a call that torch has no part in."""
    torch = sys.modules.get("torch")
    if torch is None or not _starts_with(operands[0], torch.Tensor):
        return None
    is_eager, has_gradients = _eagerness_test(torch)(), torch.is_grad_enabled()
    if is_eager and not has_gradients:
        return None
    try:
        values = () if ring is None else runtime_values(ring)
    except Exception:  # it runs the user's code, and reading the ring in full will say what is wrong
        values = ()
    tensors = _tensors_in((*operands, values), torch.Tensor)
    if not (is_eager or runs_for_real(torch, tensors)):
        return Layers.eager().run_traced(name, ring, operands, values, options, check, plan)
    if has_gradients:
        for tensor in tensors:
            if tensor.requires_grad:
                return Layers.eager().run_recorded(name, ring, operands, values, options, check, plan)
    return None


def _starts_with(x: Any, kind: type) -> bool:
    """The first array of `x` decides what kind of array the result is."""
    if isinstance(x, tuple):
        x = next((each for each in x if isinstance(each, kind | list) or getattr(each, "shape", False)), None)
    return isinstance(x, kind)


def wants_repeats(x: Any) -> bool:
    """Whether `x` is torch's, under `torch.use_deterministic_algorithms`. A compiled graph asks when it runs."""
    torch = None if is_compiled() else sys.modules.get("torch")
    return torch is not None and torch.are_deterministic_algorithms_enabled() and _starts_with(x, torch.Tensor)
