"""Runs an operation: by the program of an earlier call like it if there is one, or else by planning a new one."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import Any

from .._arrays import HOST, Array, Arrays, Library
from .._arrays.libraries import by_type
from .._arrays.streams import stream_handle
from .._coop.load_store import VECTOR_BYTES
from .._cpu.backend import CpuBackend
from .._cuda.backend import CudaBackend
from .._cuda.runtime.program import GpuProgram
from .._cuda.runtime.visit import visit
from .._operands.views import View, Views
from .._ring import BoundRing, bind
from .._ring.binding import Raw, sameness_test
from .._stage.sizes import Trace
from .call import Call
from .description import Backend, Description, Role
from .recordings import Plan, Recording, clashes_of, traced_arguments
from .runtime_values import read_values, replay_key
from .signature import reader

_MOST_RECORDINGS = 1024
_numbers = itertools.count()
NewBackend = Callable[[tuple[Any, ...]], Backend]  # from the records of the ring's `runtime` values


class _Seen:
    """What is known of the calls with one signature."""

    def __init__(self, binding: Any, arrays: Arrays) -> None:
        self.binding = binding  # the arguments of `bind` after the ring
        self.by_ring: dict[Any, Recording] = {}  # by the bound ring, or by its `replay_key` if it has `runtime` values
        # The ring that was recorded last, whether it still means the same, and its recording. This spares a `bind`.
        self.latest: tuple[Any, Any, Any] = self, None, None
        self._library, self._device = arrays[0].library, arrays[0].device
        self._libraries = {array.library for array in arrays}
        self.may_replay = self._library.may_replay if len(self._libraries) == 1 else self._may_all_replay
        self.marks_writes = any(type(each).mark_written is not Library.mark_written for each in self._libraries)

    def _may_all_replay(self) -> bool:
        streams = {0} if self._device == HOST else {each.current_stream(self._device) for each in self._libraries}
        return len(streams) == 1 and all(each.may_replay() for each in self._libraries)

    def find(self, ring: Any, addresses: list[int]) -> tuple[Recording | None, list[int], Any]:
        """The recording, the addresses of all the buffers, and the ring's `runtime` values."""
        try:
            bound = self.binding and bind(ring, *self.binding)
            if not (bound and bound.runtime):
                return self.by_ring.get(bound), addresses, None
            key, words = replay_key(bound, values := read_values(ring, bound), self._library)
            return self.by_ring.get(key), words + addresses, values
        except (TypeError, ValueError):  # the full way says what is wrong, if anything is
            return None, addresses, None


recordings: dict[bytes, _Seen] = {}


class Operation:
    """`describe(ring, *operands, *options)` checks how its arguments fit together, and returns a `Description`.

    It sees views, which have no addresses, and may depend on nothing but its arguments. So what it plans serves every
    later call with the same signature. Their lengths and the integers among the options may be `Size`s.
    """

    def __init__(self, describe: Callable[..., Description], roles: dict[str, Role], scales: bool) -> None:
        self._describe, self._roles, self._scales = describe, roles, scales
        self._has_ring = Role.ITEMS in roles.values()
        self._number = next(_numbers)
        self._read: Callable[[Any, Any], tuple[Any, Any, Any]] = self._read_first

    def _read_first(self, values: Any, options: Any) -> tuple[Any, Any, Any]:
        """Nothing is compiled on import."""
        self._read = reader()
        return self._read(values, options)

    def perform(
        self, ring: Any, operands: tuple[Any, ...], options: tuple[Any, ...], out: Any, stream: Any, check: bool
    ) -> Any:
        if stream is not None:
            stream = stream_handle(stream)
        take = self._read
        signature, sizes, addresses = read = take((self._number, not check, operands, out), options)
        seen = recordings.get(signature)
        if seen is not None and seen.may_replay():
            (latest, is_unchanged, recording), values = seen.latest, None
            if ring is not latest or not (ring is None or is_unchanged()):  # nobody can edit the default ring
                recording, addresses, values = seen.find(ring, addresses)
            replay = recording and (recording.by_sizes.get(sizes) or recording.derive(sizes))
            if replay and (usual := replay[0].usual_stream()) is not None:
                program, words, makers, clashes = replay
                if out is not None:
                    for one, other, least, most, may_coincide in clashes:
                        distance = addresses[one] - addresses[other]
                        if least < distance < most and (distance or not may_coincide):
                            return self._in_full(ring, operands, options, out, stream, check, read)
                    if stream is None:
                        program.run(words, addresses, usual)
                    elif not program.run_on_chosen(words, addresses, stream, usual, (operands, out, values)):
                        return self._in_full(ring, operands, options, out, stream, check, read)
                    if seen.marks_writes:
                        for each in out if type(out) is tuple else (out,):
                            by_type[type(each)].mark_written(each)
                    return out
                if stream is None:
                    library = recording.library
                    if recording.returns_tuple:
                        results = [make() for make in makers]
                        program.run(words, [*addresses, *map(library.address, results)], usual)
                        return tuple(map(library.result, results))
                    addresses.append(library.address(result := makers[0]()))
                    program.run(words, addresses, usual)
                    return library.result(result)
        return self._in_full(ring, operands, options, out, stream, check, read)

    def _in_full(
        self,
        ring: Any,
        operands: tuple[Any, ...],
        options: tuple[Any, ...],
        out: Any,
        stream: int | None,
        check: bool,
        read: tuple[Any, Any, Any],
    ) -> Any:
        call = Call(self._roles, operands, stream)
        binding, bound, applied = self._bind(ring, call, out)
        values = read_values(ring, bound) if bound and bound.runtime else []

        def describe(call: Call, options: tuple[Any, ...], out: Any) -> tuple[Description, Views]:
            if bound and values:
                call.admit_runtime(bound, values)
            description = self._describe(applied, *call.views(applied), *options)
            if description.needs_out and out is None:
                raise ValueError("accumulate=True combines into out, so it needs one")
            return description, () if out is None else call.admit_out(out, description)

        description, views = describe(call, options, out)
        run = _run_on_host if call.first.device == HOST else functools.partial(_run_on_gpu, stream, bool(check))
        plan, results, new_backend = run(call, description, views)
        library = call.first.library
        returns_tuple = applied.returns_tuple if applied else len(description.results) > 1
        signature, sizes, addresses = read
        key, words = replay_key(bound, values, library) if bound and values and signature else (bound, [])
        # A library may have handed over a copy, as torch does of a lazily conjugated tensor.
        if new_backend and signature and key != () and words + addresses == [each.address for each in call.arrays]:
            arrays = call.arrays[len(words) :]

            def plan_again(trace: Trace) -> Plan:
                (own_operands, own_out), own_options = traced_arguments(trace, (operands, out), arrays, options)
                traced = Call(self._roles, own_operands, stream)
                return _plan(new_backend, traced, *describe(traced, own_options, own_out))

            seen = _seen(signature, binding, arrays)
            if seen.may_replay():
                recording = seen.by_ring.setdefault(key, Recording(call.first, sizes, plan, returns_tuple))
                recording.add(sizes, plan, plan_again)
                if not values and (is_unchanged := sameness_test(ring, *binding) if binding else None):
                    seen.latest = ring, is_unchanged, recording
        if out is not None:
            for array in call.arrays[-len(views) :]:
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


def operation(roles: dict[str, Role], scales: bool = False) -> Callable[[Callable[..., Description]], Any]:
    """`roles` names the operands. One that `scales` uses a ring's `mul`, and neither its `lift` nor its `finish`."""
    return lambda describe: Operation(describe, roles, scales).perform


def _plan(new_backend: NewBackend, call: Call, description: Description, out: Views, results: Arrays = ()) -> Plan:
    """Without `out` or `results`, the results are taken to be aligned."""
    backend, given = new_backend(call.runtime), len(call.arrays)
    views = out or [View.of_array(given + k, array) for k, array in enumerate(results)]
    views = views or [View.dense(given + k, dtype, shape) for k, (shape, dtype) in enumerate(description.results)]
    description.plan(backend, views, bool(out))
    return Plan(backend.finish(), () if out else description.results, clashes_of(call.arrays, given - len(out)))


def _run_on_host(call: Call, description: Description, out: Views) -> tuple[Plan, Arrays, NewBackend | None]:
    """Gives the plan, the new results and, unless the plan is for this call alone, the way to make another."""
    first = call.first
    results = [] if out else [first.library.empty(shape, dtype, HOST, 0) for shape, dtype in description.results]
    plan = _plan(CpuBackend, call, description, out, results)
    plan.program.run(plan.program.words(), [array.address for array in (*call.arrays, *results)])
    return plan, results, CpuBackend


def _run_on_gpu(
    stream: int | None, check: bool, call: Call, description: Description, out: Views
) -> tuple[Plan, Arrays, NewBackend | None]:
    first, given = call.first, call.arrays
    with visit(first, stream) as here:

        def new_backend(runtime: tuple[Any, ...]) -> Backend:
            return CudaBackend(GpuProgram(here.gpu, first.library, runtime), check and not here.is_captured)

        results = [] if out else [here.empty(shape, dtype) for shape, dtype in description.results]
        plan = _plan(new_backend, call, description, out, results)
        here.run(plan.program, [*given, *results], len(given))  # type: ignore[arg-type]
    # A program that is planned for a graph does not wait, and one for odd results needs such again.
    is_reusable = not (check and here.is_captured) and not any(each.address % VECTOR_BYTES for each in results)
    return plan, results, new_backend if is_reusable else None


def _seen(signature: bytes, binding: Any, arrays: list[Array]) -> _Seen:
    seen = recordings.get(signature)
    if seen is None or seen.binding != binding or len(seen.by_ring) >= _MOST_RECORDINGS:
        if len(recordings) >= _MOST_RECORDINGS:
            recordings.clear()
        seen = recordings[signature] = _Seen(binding, arrays)
    return seen
