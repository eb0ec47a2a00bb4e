"""A ring's `runtime` values as they are now, brought to the host, where the checks run."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import MethodType
from typing import Any

import numpy as np

from .._compiler.copies import Kind
from .._cpu.ops.members import supplying
from .._ring.bound import BoundRing
from .._ring.definition import holder_of
from .._ring.runtime import NUMBERS
from .._ring.stand_ins import with_values
from .._run.operation import OperandKind
from .._run.reading import OperandReader
from .._run.runtime_values import read_values

Functions = dict[str, Callable[..., Any]]


def _on_host(value: Any) -> Any:
    if hasattr(value, "detach"):
        return value.detach().cpu()
    if hasattr(value, "copy_to_host"):
        return value.copy_to_host()
    if type(value).__module__.startswith("cupy"):
        return value.get()
    return value if isinstance(value, NUMBERS) else np.asarray(value)


def _as_members_see(value: Any, kind: Kind) -> Any:
    is_half_tensor = hasattr(value, "detach") and value.is_floating_point() and value.element_size() == 2
    return np.asarray(value.float() if is_half_tensor else value).astype(kind.dtype.computed.numpy)[()]


@contextmanager
def current_values(ring: Any, typed: Any, bound: BoundRing) -> Iterator[Functions]:
    """Compiled members get the values meanwhile. Gives the members as plain Python, with the same values."""
    values = [_on_host(each) for each in read_values(ring, bound)] if bound.runtime else []
    call = OperandReader({"x": OperandKind.ITEMS}, (np.empty(0),), None)
    call.admit_runtime(bound, values)
    functions = {name: getattr(typed, name) for name in bound.definition.functions}
    if values:
        plain = {kind.name: _as_members_see(value, kind) for kind, value in zip(bound.runtime, values)}
        holder = holder_of(typed)
        twin = with_values(holder, tuple(plain), plain.__getitem__)
        for name, function in functions.items():
            if twin is not None and isinstance(function, MethodType) and function.__self__ is holder:
                functions[name] = MethodType(function.__func__, twin)
    with supplying(call.runtime, [array.address for array in call.arrays]):
        yield functions
