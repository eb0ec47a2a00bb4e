"""Runs an operation: from a recording of an earlier call like it if there is one, or else in full."""

from __future__ import annotations

import marshal
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._arrays import HOST, Array, Arrays, Library, view
from .._arrays.libraries import by_type
from .._arrays.streams import stream_handle
from .._cuda.grid.memory import VECTOR_BYTES
from .._dtypes import DTypes
from .._replay import Recording
from .._ring import BoundRing, bind
from .._ring.binding import Raw
from .call import Call, fields, index_array

_MOST_RECORDINGS = 1024
_PLAIN = frozenset({type(None), bool, int, float, complex, *np.sctypeDict.values()})
_INDICES, _WEIGHTS = ("index", "offsets", "gather", "columns"), ("weights", "values")
_OPTIONAL = ("gather", *_WEIGHTS)


class _Seen(NamedTuple):
    """What is known of the calls with one signature."""

    dtypes: DTypes
    on_gpu: bool
    weight_dtypes: DTypes
    by_ring: dict[BoundRing, tuple[Recording, bool]]  # and whether the result is a tuple


recordings: dict[tuple[Any, ...], _Seen] = {}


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
        if (seen := recordings.get(signature)) is not None:  # type: ignore[arg-type]
            dtypes, on_gpu, weight_dtypes, by_ring = seen
            if (found := by_ring.get(bind(ring, dtypes, on_gpu, weight_dtypes))) is not None:
                recording, returns_tuple = found
                results = recording.replay(addresses, None if stream is None else stream_handle(stream))
                if results:
                    return tuple(results) if returns_tuple else results[0]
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
            if (seen := recordings.get(signature)) is not None:  # type: ignore[arg-type]
                inputs = [array for each in arrays.values() for array in each]
                if recording := _recording(call, inputs, outputs, addresses):
                    seen.by_ring[bound] = recording, applied.returns_tuple
            elif signature:  # recording takes as long as a small call, and many shapes never come again
                if len(recordings) >= _MOST_RECORDINGS:
                    recordings.clear()
                recordings[signature] = _Seen(dtypes, on_gpu, weight_dtypes, {})
        if given is not None:
            for array in given:
                array.library.mark_written(array.owner)
            return out
        results = [x[0].library.result(array.owner) for array in outputs]
        return tuple(results) if applied.returns_tuple else results[0]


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
            parts += facts, address % VECTOR_BYTES
        elif value is None:
            parts.append(None)
        elif type(value) is tuple and (inner := _signature([], (), library, kind, value, addresses)):
            parts.append(inner)
        else:
            return None
    return tuple(parts)


def _recording(call: Call, inputs: Arrays, outputs: Arrays, addresses: list[int]) -> Recording | None:
    # A library may have handed over a copy, such as torch does for a lazily conjugated tensor.
    is_as_seen = addresses[: len(inputs)] == [array.address for array in inputs]
    if is_as_seen and all(array.size for array in (*inputs, *outputs)):
        return call.backend.recording(inputs, outputs)
    return None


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
