"""Runs an operation: by the program of an earlier call like it if there is one, or else by planning a new one."""

from __future__ import annotations

import marshal
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._arrays import HOST, Array, Arrays, Library
from .._arrays.libraries import by_type
from .._arrays.streams import stream_handle
from .._coop.load_store import VECTOR_BYTES
from .._cpu.backend import CpuBackend
from .._cuda.backend import CudaBackend
from .._cuda.runtime.program import GpuProgram
from .._cuda.runtime.visit import visit
from .._dtypes import DTypes
from .._operands.program import Program
from .._operands.views import View, Views
from .._ring import BoundRing, bind
from .._ring.binding import Raw
from .call import Call
from .description import Backend, Description, Role
from .overlap import is_same
from .runtime_values import read_values, replay_key

_MOST_RECORDINGS = 1024
_NUMBERS = frozenset({bool, int, float, complex, *np.sctypeDict.values()})


class _Replay(NamedTuple):
    program: Program
    makers: list[Callable[[], Any]]  # of the results, if the caller gives no `out`
    # For two buffers of which one is written: their addresses may not differ by less than this, except by nothing
    # if the last is true.
    clashes: list[tuple[int, int, int, int, bool]]
    returns_tuple: bool


class _Seen(NamedTuple):
    """What is known of the calls with one signature."""

    binding: tuple[DTypes, bool, DTypes, bool] | None  # the arguments of `bind` after the ring
    by_ring: dict[Any, _Replay]  # by the bound ring, or by its `replay_key` if it has `runtime` values


recordings: dict[tuple[Any, ...], _Seen] = {}


class Operation:
    """`describe(ring, *operands, *options)` checks how its arguments fit together, and returns a `Description`.

    It sees views, which have no addresses, and may depend on nothing but its arguments. So what it plans serves every
    later call with the same signature.
    """

    def __init__(self, describe: Callable[..., Description], roles: dict[str, Role], scales: bool) -> None:
        self._describe, self._roles, self._scales = describe, roles, scales
        self._has_ring = Role.ITEMS in roles.values()

    def __call__(
        self, ring: Any, operands: tuple[Any, ...], options: tuple[Any, ...], out: Any, stream: Any, check: bool
    ) -> Any:
        first, values = operands[0], None
        kind = type(first)
        if kind is tuple:
            kind = next((type(each) for each in first if type(each) not in _NUMBERS), tuple)
        if stream is not None:
            stream = stream_handle(stream)
        library, addresses, signature = by_type.get(kind), [], None  # type: ignore[var-annotated]
        if library is not None and (stream is None or out is not None) and library.can_replay:
            try:
                # By their bits, because 1 == True.
                parts = [self, kind, not check, marshal.dumps(options, 2)]
                signature = _signature(parts, library, kind, (*operands, out), addresses)
                seen = recordings.get(signature)  # type: ignore[arg-type]
                found = seen and seen.by_ring.get(bound := seen.binding and bind(ring, *seen.binding))
                if not found and seen and bound and bound.runtime:
                    key, words = replay_key(bound, values := read_values(ring, bound), library)
                    if found := seen.by_ring.get(key):
                        addresses = words + addresses
            except (TypeError, ValueError):  # the full way says what is wrong, if anything is
                found = None
            if found:
                program, makers, clashes, returns_tuple = found
                if out is None:
                    results = [make() for make in makers]
                    if program.replay([*addresses, *map(library.address, results)], None, None):
                        return tuple(map(library.result, results)) if returns_tuple else library.result(results[0])
                elif _are_apart(addresses, clashes) and program.replay(addresses[:], stream, (operands, out, values)):
                    for each in out if type(out) is tuple else (out,):
                        library.mark_written(each)
                    return out
        return self._in_full(ring, operands, options, out, stream, check, signature, addresses)

    def _in_full(
        self,
        ring: Any,
        operands: tuple[Any, ...],
        options: tuple[Any, ...],
        out: Any,
        stream: int | None,
        check: bool,
        signature: tuple[Any, ...] | None,
        addresses: list[int],
    ) -> Any:
        call = Call(self._roles, operands, stream)
        binding, bound, applied = self._bind(ring, call, out)
        key: Any = bound
        if bound and applied and applied.runtime:
            call.admit_runtime(applied, values := read_values(ring, applied))
            key, words = replay_key(bound, values, call.first.library) if applied.runtime == bound.runtime else ((), [])
            signature, addresses = key and signature, words + addresses
        description = self._describe(applied, *call.views(applied), *options)
        if description.needs_out and out is None:
            raise ValueError("accumulate=True combines into out, so it needs one")
        inputs = len(call.arrays)
        views = None if out is None else call.admit_out(out, description)
        if call.first.device == HOST:
            program, results = _run_on_host(call, description, views)
        else:
            program, results = _run_on_gpu(call, description, views, stream, bool(check))
        library = call.first.library
        returns_tuple = applied.returns_tuple if applied else len(description.results) > 1
        # A library may have handed over a copy, as torch does of a lazily conjugated tensor.
        if program and signature and addresses == [array.address for array in call.arrays]:
            makers = [library.maker(each.shape, each.dtype, each.device) for each in results]
            replay = _Replay(program, makers, _clashes(call.arrays, inputs), returns_tuple)
            _record(signature, binding, key, replay)
        if out is not None:
            for array in call.arrays[inputs:]:
                array.library.mark_written(array.owner)
            return out
        finished = [library.result(array.owner) for array in results]
        return tuple(finished) if returns_tuple else finished[0]

    def _bind(self, ring: Any, call: Call, out: Any) -> tuple[Any, BoundRing | None, BoundRing | None]:
        """The arguments of `bind`, what it gives, and the ring to apply."""
        if not self._has_ring:
            return None, None, None
        binding = call.item_dtypes(ring), call.first.device != HOST, call.weight_dtypes(), self._scales
        bound = applied = bind(ring, *binding)
        if self._scales and (bound.has_lift or bound.has_finish):
            applied = bind(Raw(ring, keeps_lift=False), *binding)
        elif isinstance(ring, Raw) and out is not None and call.has_halves(out):  # the caller asks for rounded states
            applied = bind(Raw(ring.ring, ring.keeps_lift, rounds=True), *binding)
        if self._scales:
            applied.require_mul()
        if binding[2]:
            applied.require_weights(binding[2])
        return binding, bound, applied


def operation(roles: dict[str, Role], scales: bool = False) -> Callable[[Callable[..., Description]], Operation]:
    """`roles` names the operands. One that `scales` uses a ring's `mul`, and neither its `lift` nor its `finish`."""
    return lambda describe: Operation(describe, roles, scales)


def _plan(backend: Backend, description: Description, out: Views | None, results: Arrays, first_buffer: int) -> Any:
    views = out or [View.of_array(first_buffer + k, array) for k, array in enumerate(results)]
    description.plan(backend, views, out is not None)
    return backend.finish()


def _run_on_host(call: Call, description: Description, out: Views | None) -> tuple[Program | None, Arrays]:
    """Gives the program, if it can be run again, and the new results."""
    first, given = call.first, call.arrays
    results = [] if out else [first.library.empty(shape, dtype, HOST, 0) for shape, dtype in description.results]
    backend = CpuBackend(len(given) + len(results))
    backend.runtime = call.runtime
    program = _plan(backend, description, out, results, len(given))
    program.replay([array.address for array in (*given, *results)], None, None)
    return program, results


def _run_on_gpu(
    call: Call, description: Description, out: Views | None, stream: int | None, check: bool
) -> tuple[Program | None, Arrays]:
    first, given = call.first, call.arrays
    with visit(first, stream) as here:
        results = [] if out else [here.empty(shape, dtype) for shape, dtype in description.results]
        backend = CudaBackend(
            GpuProgram(here.gpu, first.library, len(given) + len(results)), check and not here.is_captured
        )
        backend.program.runtime = call.runtime
        program = _plan(backend, description, out, results, len(given))
        here.run(program, [*given, *results], len(given))
    # A program that is planned for a graph does not wait, and one for odd results needs such again.
    is_reusable = not (check and here.is_captured) and not any(each.address % VECTOR_BYTES for each in results)
    return program if is_reusable else None, results


def _signature(parts: list[Any], library: Library, kind: type, values: Any, addresses: list[int]) -> Any:
    """Everything that a program depends on, or None if that is not known. The addresses go to `addresses`."""
    for value in values:
        if value is None:
            parts.append(None)
        elif type(value) is kind:
            if (facts := library.facts(value)) is None:
                return None
            addresses.append(address := library.address(value))
            parts += facts, address % VECTOR_BYTES
        elif type(value) in _NUMBERS:
            parts += type(value), marshal.dumps(value, 2)  # its bits, because 0.0 == -0.0
        elif type(value) is tuple and (inner := _signature([], library, kind, value, addresses)):
            parts.append(inner)
        else:
            return None
    return tuple(parts)


def _record(signature: tuple[Any, ...], binding: Any, key: Any, replay: _Replay) -> None:
    seen = recordings.get(signature)
    if seen is None or seen.binding != binding:
        if len(recordings) >= _MOST_RECORDINGS:
            recordings.clear()
        seen = recordings[signature] = _Seen(binding, {})
    if len(seen.by_ring) >= _MOST_RECORDINGS:
        seen.by_ring.clear()
    seen.by_ring[key] = replay


def _clashes(arrays: Arrays, inputs: int) -> list[tuple[int, int, int, int, bool]]:
    """Those after the first `inputs` are written. Where that was done in place, it may be again."""

    def bounds(array: Array) -> list[int]:
        return [end - array.address for end in array.extent()]

    clashes = []
    for k in range(inputs, len(arrays)):
        low, high = bounds(arrays[k])
        for other in range(k):
            other_low, other_high = bounds(arrays[other])
            if low < high and other_low < other_high:
                clashes.append((k, other, other_low - high, other_high - low, is_same(arrays[k], arrays[other])))
    return clashes


def _are_apart(addresses: list[int], clashes: list[tuple[int, int, int, int, bool]]) -> bool:
    for one, other, least, most, may_coincide in clashes:
        distance = addresses[one] - addresses[other]
        if least < distance < most and (distance or not may_coincide):
            return False
    return True
