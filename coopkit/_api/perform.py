"""Runs an operation: from a recording of an earlier call like it if there is one, or else in full."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from .._arrays import HOST, Array, Arrays, view
from .._cuda.driver import stream_handle
from .._cuda.replay import Recording
from .._ring import BoundRing, bind
from .call import Call

_MOST_RECORDINGS = 1024
_VECTOR_BYTES = 16
_PLAIN = frozenset({type(None), bool, int, float, complex, *np.sctypeDict.values()})

recordings: dict[tuple[Any, ...], Recording] = {}


def bind_to(ring: Any, x: Arrays, weights: Arrays = ()) -> BoundRing:
    dtypes = (x[0].dtype,) if len(x) == 1 else tuple([array.dtype for array in x])
    if not weights:
        return bind(ring, dtypes, x[0].device != HOST)
    weight_dtypes = tuple([array.dtype for array in weights])
    bound = bind(ring, dtypes, x[0].device != HOST, weight_dtypes)
    bound.require_mul()
    if not bound.has_lift:
        bound.require_castable(weight_dtypes, "the weights")
    return bound


def _signature(work: Any, ring: BoundRing, arrays: Arrays, options: tuple[Any, ...]) -> tuple[Any, ...] | None:
    """Everything that a launch depends on, except the addresses."""
    if not _PLAIN.issuperset(map(type, options)):
        return None
    library = arrays[0].library
    signature = [work.__code__, ring, library, repr(options)]  # spelled out, because 1 == 1.0 and 0.0 == -0.0
    for array in arrays:
        if array.strides is not None or array.library is not library:
            return None
        signature += array.shape, array.dtype, array.device, array.writable, array.address % _VECTOR_BYTES
    return tuple(signature)


def perform(
    work: Callable[[Call, list[Array] | None], Arrays],
    ring: BoundRing,
    inputs: list[Array],
    options: tuple[Any, ...],
    out: Any,
    stream: Any,
    check: bool = False,
) -> Any:
    """`work(call, given)` checks the arguments, launches, and returns the outputs.

    It may depend on nothing but `ring`, `inputs`, `options` and the `given` arrays of `out`.
    """
    first, signature = inputs[0], None
    library = first.library
    given = None if out is None else [view(each, "out") for each in (out if isinstance(out, tuple) else (out,))]
    outputs: Arrays | None = None
    if first.device != HOST and not check and (library.has_current_stream or stream is not None):
        arrays = inputs if given is None else inputs + given
        signature = _signature(work, ring, arrays, (len(inputs), *options))
        recording = recordings.get(signature)  # type: ignore[arg-type]
        if recording is not None:
            outputs = recording.replay(arrays, given is not None, library.stream(first) if stream is None else stream_handle(stream))
    if outputs is None:
        with Call(first, "x", stream, check) as call:
            outputs = work(call, given)
            if signature is not None and (recording := call.backend.recording(inputs, outputs)):  # type: ignore[union-attr]
                if len(recordings) >= _MOST_RECORDINGS:
                    recordings.clear()
                recordings[signature] = recording
    if out is not None:
        for array in outputs:
            array.library.mark_written(array)
        return out
    return tuple(map(library.result, outputs)) if ring.returns_tuple else library.result(outputs[0])
