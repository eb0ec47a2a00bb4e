"""Runs one pass of a call on XLA's buffers, when a compiled program reaches it. Nothing here may call JAX."""

from __future__ import annotations

import functools
import json
import math
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

from .._arrays import HOST, Array, Library
from .._arrays.array import Facts
from .._arrays.host import NUMPY
from .._arrays.libraries import by_type
from .._dtypes import BY_NAME, DType, DTypes, int32, int64, uint8, uint32, uint64
from .._op.passes import backward_for, backward_pass, forward_pass, split_cotangents
from .._op.record import Op, filled
from .._op.serialization import deserialize
from .._operands.views import Shape
from .._run.operation import Operation
from .ffi import Frame, register

TARGET = "coopkit"


class Pass(NamedTuple):
    """A backward pass takes the inputs, what was kept, and the cotangents that are `given`."""

    text: str  # of the `Op`
    wanted: tuple[bool, ...] = ()  # empty for a forward pass
    given: tuple[bool, ...] = ()
    unread: tuple[int, ...] = ()  # the inputs that XLA need not keep for it

    def request(self, types: Sequence[tuple[Shape, DType]], operands: int, has_x64: bool) -> str:
        """All that a run must know. `types` are those of so many operands, and then of the results."""
        return json.dumps([*self, [(shape, dtype.name) for shape, dtype in types], operands, has_x64])


class _Request(NamedTuple):
    op: Op
    backward: Operation | None
    step: Pass
    shapes: list[Shape]
    dtypes: list[DType]
    operands: int
    has_x64: bool


@functools.lru_cache(maxsize=1024)
def _parsed(request: bytes) -> _Request:
    text, *flags, types, operands, has_x64 = json.loads(request)
    op, step = deserialize(text), Pass(text, *map(tuple, flags))
    shapes, dtypes = [tuple(shape) for shape, _ in types], [BY_NAME[name] for _, name in types]
    return _Request(op, backward_for(op, step.wanted) if step.wanted else None, step, shapes, dtypes, operands, has_x64)


class _Run(threading.local):
    frame: Frame
    device: int
    stream: int
    has_x64: bool


_run = _Run()


class Buffer:
    """It lies in C order, or has no address if it is not to be read."""

    __slots__ = ("address", "dtype", "shape")

    def __init__(self, address: int | None, shape: Shape, dtype: DType) -> None:
        self.address, self.shape, self.dtype = address, shape, dtype


class _Xla(Library):
    """It serves the run that the current thread is in."""

    keeps_out_whole = False

    def view(self, value: Any, name: str, stream: int | None) -> Array:
        strides = (0,) * len(value.shape) if value.address is None else None
        return Array(value, self, _run.device, value.address or 0, value.shape, value.dtype, strides)

    def facts(self, value: Any) -> Facts:
        return value.address or 0, value.shape, (id(value.dtype), _run.device, _run.has_x64, value.address is None)

    def empty(self, shape: Shape, dtype: DType, device: int, stream: int) -> Array:
        if device == HOST:
            return NUMPY.empty(shape, dtype)
        return Array(None, self, device, _run.frame.allocate(math.prod(shape) * dtype.size), shape, dtype)

    def scratch(self, size: int, device: int, stream: int) -> Array:
        return self.empty((size,), uint8, device, stream)

    def sum_dtypes(self) -> DTypes:
        return (int64, uint64) if _run.has_x64 else (int32, uint32)

    def current_stream(self, device: int) -> int:
        return _run.stream

    def may_drop(self, array: Array, is_ordered: bool) -> bool:
        return True


by_type[Buffer] = _Xla()


def _execute(on_gpu: bool, frame: Frame) -> None:
    op, backward, step, shapes, dtypes, count, _run.has_x64 = _parsed(frame.text())
    _run.frame = frame
    _run.device, _run.stream = (frame.device(), frame.stream()) if on_gpu else (HOST, 0)
    addresses: list[Any] = frame.addresses()
    for place in step.unread:
        addresses.insert(place, None)
    buffers = list(map(Buffer, addresses, shapes, dtypes))
    arrays, out = buffers[:count], tuple(buffers[count:])
    if backward is None:
        *operands, values = filled(op.layout, iter(arrays))
        forward_pass(op, tuple(operands), values, out)
    else:
        saved, cotangents = split_cotangents(arrays, step.given)
        inputs = len(step.wanted)
        backward_pass(op, backward, saved[:inputs], tuple(saved[inputs:]), cotangents, out)


register(TARGET, "cpu", functools.partial(_execute, False))
register(TARGET, "CUDA", functools.partial(_execute, True))
