"""Runs an operation: from a recording of an earlier call like it if there is one, or else in full."""

from __future__ import annotations

import marshal
from collections.abc import Callable
from typing import Any

import numpy as np

from .._arrays import HOST, Array, Arrays, Library, view
from .._arrays.libraries import by_type
from .._cuda.backend import CudaBackend
from .._cuda.driver import stream_handle
from .._cuda.replay import Recording
from .._dtypes import DTypes
from .._ring import BoundRing, bind
from .._ring.binding import Raw
from .call import Call, fields, index_array

_MOST_RECORDINGS = 1024
_VECTOR_BYTES = 16
_PLAIN = frozenset({type(None), bool, int, float, complex, *np.sctypeDict.values()})
_INDICES, _WEIGHTS = ("index", "offsets", "gather", "columns"), ("weights", "values")
_OPTIONAL = ("gather", *_WEIGHTS)

# For each signature, the dtypes of x and of the weights, and a recording for each ring.
recordings: dict[tuple[Any, ...], tuple[DTypes, DTypes, dict[BoundRing, Recording]]] = {}


class Operation:
    """`work(call, ring, *operands, *options)` checks its arguments, launches, and returns the outputs.

    Each operand reaches it as a list of arrays. It may depend on nothing but its arguments.
    """

    def __init__(self, work: Callable[..., Arrays], names: tuple[str, ...], is_raw: bool) -> None:
        self._work, self._names, self._is_raw = work, names, is_raw

    def __call__(
        self, ring: Any, operands: tuple[Any, ...], options: tuple[Any, ...], out: Any, stream: Any, check: bool = False
    ) -> Any:
        first = operands[0]
        kind = type(first[0] if type(first) is tuple and first else first)
        library, addresses, signature = by_type.get(kind), [], None  # type: ignore[var-annotated]
        if library and library.can_replay and (stream is None or out is not None):
            signature = _signature([self, kind, not check], options, library, kind, (*operands, out), addresses)
        if (entry := recordings.get(signature)) is not None:  # type: ignore[arg-type]
            bound = bind(ring, entry[0], True, entry[1])
            if (recording := entry[2].get(bound)) is not None:
                results = recording.replay(addresses, None if stream is None else stream_handle(stream))
                if results:
                    return tuple(results) if recording.returns_tuple else results[0]
                if results is not None:
                    return _written(library, out)  # type: ignore[arg-type]
        return self._in_full(ring, operands, options, out, stream, check, signature, addresses)

    def _in_full(
        self,
        ring: Any,
        operands: tuple[Any, ...],
        options: tuple[Any, ...],
        out: Any,
        stream: Any,
        check: bool,
        signature: tuple[Any, ...] | None,
        addresses: list[int],
    ) -> Any:
        arrays = dict(zip(self._names, map(_read, operands, self._names)))
        x, weights = arrays["x"], [array for name in _WEIGHTS for array in arrays.get(name, ())]
        given = None if out is None else [view(each, "out") for each in (out if isinstance(out, tuple) else (out,))]
        dtypes, weight_dtypes, on_gpu = _dtypes(x), _dtypes(weights), x[0].device != HOST
        bound = applied = bind(ring, dtypes, on_gpu, weight_dtypes)
        if self._is_raw and (bound.has_lift or bound.has_finish):
            applied = bind(Raw(ring, keeps_lift=False), dtypes, on_gpu)
        if weights:
            applied.require_weights(weight_dtypes)
        with Call(x[0], "x", stream, check, given) as call:
            outputs = self._work(call, applied, *arrays.values(), *options)
            inputs = [array for each in arrays.values() for array in each]
            # A library may have handed over a copy, such as torch does for a lazily conjugated tensor.
            is_as_seen = addresses[: len(inputs)] == [array.address for array in inputs]
            if signature and is_as_seen and isinstance(call.backend, CudaBackend):
                recording = call.backend.recording(inputs, outputs, applied.returns_tuple)
                if len(recordings) >= _MOST_RECORDINGS:
                    recordings.clear()
                if recording is not None:
                    recordings.setdefault(signature, (dtypes, weight_dtypes, {}))[2][bound] = recording
        if given is not None:
            for array in given:
                array.library.mark_written(array.owner)
            return out
        library = x[0].library
        return tuple(map(library.result, outputs)) if applied.returns_tuple else library.result(outputs[0])


def operation(*names: str, is_raw: bool = False) -> Callable[[Callable[..., Arrays]], Operation]:
    """`names` are those of the operands. With `is_raw`, a ring's `lift` and `finish` do not apply."""
    return lambda work: Operation(work, names, is_raw)


def _signature(
    parts: list[Any], options: tuple[Any, ...], library: Library, kind: type, values: Any, addresses: list[int]
) -> tuple[Any, ...] | None:
    """Everything that a launch depends on but the addresses, which go to `addresses`."""
    for option in options:
        if type(option) not in _PLAIN:
            return None
        parts.append(type(option))
    parts.append(marshal.dumps(options, 2))  # their bits, because 0.0 == -0.0
    for value in values:
        if type(value) is kind:
            if (facts := library.facts(value)) is None:
                return None
            addresses.append(address := library.address(value))
            parts += facts, address % _VECTOR_BYTES
        elif value is None:
            parts.append(None)
        elif type(value) is tuple and (inner := _signature([], (), library, kind, value, addresses)):
            parts.append(inner)
        else:
            return None
    return tuple(parts)


def _written(library: Library, out: Any) -> Any:
    for each in out if type(out) is tuple else (out,):
        library.mark_written(each)
    return out


def _read(value: Any, name: str) -> list[Array]:
    if value is None and name in _OPTIONAL:
        return []
    return [index_array(value, name)] if name in _INDICES else fields(value, name)


def _dtypes(arrays: Arrays) -> DTypes:
    return tuple([array.dtype for array in arrays])
