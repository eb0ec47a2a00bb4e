"""Runs an operation: by the program of an earlier call like it if there is one, or else by planning a new one."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import Any, TypeAlias

from .._arrays import HOST, Library
from .._arrays.libraries import by_type
from .._arrays.streams import stream_handle
from .._compiler.named_tuples import named
from .._dtypes import int64
from .._ring import BoundRing, RingError, bind
from .._ring.binding import Raw, sameness_test
from .._ring.bound import require_room_on_gpu
from .._ring.forms import Widening
from .._ring.layouts import spread, trailing_of, with_finals
from .._stage.sizes import Trace
from .lawfulness import try_laws
from .operation import Mode, Operation, ResultTypes
from .planning import Described
from .reading import OperandReader
from .recordings import Plan, Recording, recordings, traced_arguments
from .runtime_values import read_values, replay_key
from .signature import reader

Arguments: TypeAlias = tuple[Any, ...]  # a call's operands or options, in the order of its operation's
Reading: TypeAlias = tuple[Any, Any, Any]  # its signature, its sizes and its addresses


def _first_read(operands: Arguments | None, options: Arguments, rest: object) -> Reading:
    """It puts the native reader in its place, so that nothing is compiled on import."""
    global read
    read = reader()
    return read(operands, options, rest)


read: Callable[[Any, Any, Any], Reading] = _first_read


def run(
    operation: Operation, ring: Any, operands: Arguments, options: Arguments, out: Any = None, check: bool = False
) -> Any:
    """For a call that no framework has to see."""
    result = replay(read(operands, options, (operation.number, not check, out)), ring, operands, out, None)
    return plan_and_run(operation, ring, operands, options, out, None, check) if result is None else result


def replay(reading: Reading, ring: Any, operands: Arguments, out: Any, stream: Any) -> Any:
    """The result, or None if no earlier call's program serves. Every warm call pays for each line of this."""
    signature, sizes, addresses = reading
    entry = recordings.get(signature)
    if entry is None or not entry.may_replay():
        return None
    latest = entry.latest.get(type(ring))
    if latest and (ring is None or latest[0](ring)):  # nobody can edit the default ring
        recording, values = latest[1], None
    else:
        recording, addresses, values = entry.find(ring, addresses)
    ready = recording and (recording.by_sizes.get(sizes) or recording.derive(sizes))
    if not ready or (usual := ready[0].usual_stream()) is None:
        return None
    program, words, makers, clashes = ready
    if recording.numbers:
        for place, word_for in recording.numbers:
            addresses[place] = word = word_for[addresses[place]]
            if word is None:
                return None
    if out is not None:
        for one, other, least, most, may_coincide in clashes:
            distance = addresses[one] - addresses[other]
            if least < distance < most and (distance or not may_coincide):
                return None
        if stream is None:
            program.run(words, addresses, usual)
        elif not program.run_on_chosen(words, addresses, stream_handle(stream), usual, (operands, out, values)):
            return None
        if entry.marks_writes:
            for each in out if isinstance(out, tuple) else (out,):
                by_type[type(each)].mark_written(each)
        return out
    if stream is not None:
        return None
    library = recording.library
    if recording.packed:
        results = [make() for make in makers]
        program.run(words, [*addresses, *map(library.address, results)], usual)
        return recording.packed(map(library.result, results))
    addresses.append(library.address(result := makers[0]()))
    program.run(words, addresses, usual)
    return library.result(result)


def plan_and_run(
    operation: Operation, ring: Any, operands: Arguments, options: Arguments, out: Any, stream: Any, check: bool
) -> Any:
    """Checks the call in full, and records its program for `replay`."""
    stream = None if stream is None else stream_handle(stream)
    signature, sizes, addresses = read(operands, options, (operation.number, not check, out))
    call = OperandReader(operation.kinds, operands, stream)
    binding, bound, applied = _bind(operation, ring, call, out)
    shown = _shown_ring(operation, applied)
    layout = shown.result_layout if shown else None
    values = read_values(ring, bound) if bound and bound.runtime else []

    def describe(call: OperandReader, options: Arguments, out: Any) -> Described:
        if bound and values:
            call.admit_runtime(bound, values)
        made = _described(operation, applied, call, options, out is not None)
        return made if out is None else made._replace(out=call.admit_out(out, made.description, made.results))

    described, (*spelled, hidden_arrays) = describe(call, options, out), read(None, options, operation.number)
    _require_held(call.first.library, described.new_results, shown)
    forward = described.description.forward
    is_on_trial = bool(forward and forward.combines and not forward.ring.is_lawful)
    may_record = not is_on_trial or try_laws(ring, binding, described, stream)
    program, results, new_backend = described.run(
        stream, bool(check), (applied, *spelled) if hidden_arrays == [] else None
    )
    library = call.first.library
    packed: Any = tuple if operation.is_derived or len(results) > 1 else None
    if layout and layout.is_tuple and not operation.is_derived:
        packed = functools.partial(named, layout.names) if layout.names else tuple
    if shown and layout and operation.option("has_finals", options) and not operation.is_derived:
        packed = functools.partial(with_finals, layout, shown.definition.stored_layout)
    key, words = replay_key(bound, values, library) if bound and values and signature else (bound, [])
    # A library may have handed over a copy, as torch does of a lazily conjugated tensor.
    if may_record and new_backend and signature and key != () and call.has_buffers(words + addresses):
        arrays = [each for k, each in enumerate(call.arrays) if k >= len(words) and k not in call.numbers]

        def plan_again(trace: Trace) -> Plan:
            (own_operands, own_out), own_options = traced_arguments(trace, (operands, out), arrays, options)
            traced = OperandReader(operation.kinds, own_operands, stream)
            return describe(traced, own_options, own_out).plan_for_aligned_results(new_backend)

        entry, plan = recordings.entry_for(signature, binding, arrays), described.recordable(program)
        if entry.may_replay():
            fresh = Recording(call.first, sizes, plan, packed, tuple(call.numbers.items()))
            recording = entry.by_ring.setdefault(key, fresh)
            # Other sizes must come this way while they might be the first with enough items for a trial.
            recording.add(sizes, plan, None if is_on_trial and applied and not applied.is_lawful else plan_again)
            if not values:
                entry.latest[type(ring)] = binding and sameness_test(ring, *binding), recording
    if out is not None:
        for array in call.arrays[-len(described.out) :]:
            array.library.mark_written(array.owner)
        return out
    finished = [library.result(array.owner) for array in results]
    return packed(finished) if packed else finished[0]


def _shown_ring(operation: Operation, applied: BoundRing | None) -> BoundRing | None:
    """The one whose results the call gives."""
    return None if operation.types else applied.parts[0] if applied and operation.is_keyed else applied


def _described(
    operation: Operation, applied: BoundRing | None, call: OperandReader, options: Arguments, has_out: bool
) -> Described:
    views, shown = call.views(applied), _shown_ring(operation, applied)
    description = operation.description(applied, views, operation.options_by_number(applied, options))
    if description.needs_out and not has_out:
        raise ValueError("accumulate=True combines into out, so it needs one")
    if description.trailing is None:
        description = description._replace(trailing=trailing_of(shown.result_layout if shown else None))
    return Described(call, views, description, (), applied.name if applied else None)


def rehearse(operation: Operation, ring: Any, operands: Arguments, options: Arguments) -> None:
    """Raises what the call would, as far as shapes and dtypes tell. The arrays may be stand-ins."""
    call = OperandReader(operation.kinds, operands, None)
    applied = _bind(operation, ring, call, None)[2]
    results = _described(operation, applied, call, options, False).results
    _require_held(call.first.library, results, _shown_ring(operation, applied))


def applied_ring(operation: Operation, ring: Any, operands: Arguments) -> BoundRing | None:
    """The bound ring that a call would apply, which knows the dtypes of the results."""
    return _bind(operation, ring, OperandReader(operation.kinds, operands, None), None)[2]


def _bind(
    operation: Operation, ring: Any, call: OperandReader, out: Any
) -> tuple[Any, BoundRing | None, BoundRing | None]:
    """The arguments of `bind`, what it gives, and the ring to apply."""
    if not operation.has_ring:
        return None, None, None
    scales = operation.mode is Mode.MAP
    binding: Any = call.item_dtypes(ring), call.weight_dtypes(), scales, operation.is_derived
    binding += (_widening(ring, call, out, binding) if operation.widens else (),)
    bound = applied = bind(ring, *binding)
    if bound.finish_takes_item and "sum_over" not in operation.options:
        raise RingError(f"ring {bound.name}: its finish takes an item, which only scan and segmented_scan can give it")
    if scales and (bound.has_lift or bound.has_finish):
        applied = bind(Raw(ring, keeps_lift=False), *binding)
    elif isinstance(ring, Raw) and out is not None and any(each.is_half for each in call.out_dtypes(out)):
        # The caller asks for rounded states.
        applied = bind(Raw(ring.ring, ring.keeps_lift, rounds=True), *binding)
    if call.first.device != HOST:
        require_room_on_gpu(applied.name, applied.field_dtypes)
    if scales:
        applied.require_mul()
    for name, dtypes in call.weights().items():
        applied.require_weights(
            spread(dtypes, applied.item_axes), name if operation.mode is Mode.CHAIN else "the weights"
        )
    return binding, bound, applied


def _widening(ring: Any, call: OperandReader, out: Any, binding: Any) -> Widening:
    """Integers are totalled as their library does it, unless `out` asks for another integer dtype."""
    if not any(dtype.kind in "biu" for dtype in binding[0]):
        return ()
    usual = call.first.library.sum_dtypes()
    if out is None:
        return usual
    asked = call.out_dtypes(out)
    if len(asked) > 1:  # the other rings of a Zip have results too
        binding += (usual,)
        asked = tuple([own for own, got in zip(asked, bind(ring, *binding).outputs) if own is not got])
    return asked[:1] * 2 if asked and asked[0].kind in "biu" else usual


def _require_held(library: Library, results: ResultTypes, ring: BoundRing | None) -> None:
    """An int64 counts as a position or a count, which may be narrowed, unless it is the only result of a ring."""
    parts = ring.leaves if ring else ()
    are_alone = [len(part.outputs) == 1 for part in parts for _ in part.outputs]
    for (_, dtype), is_alone in itertools.zip_longest(results, are_alone[: len(results)]):
        if not library.holds(dtype) and (dtype is not int64 or is_alone):
            owner = f"ring {ring.name}" if ring else "this call"
            raise TypeError(
                f"{owner} gives {dtype}, which JAX holds only with jax_enable_x64; set that, or use a 32-bit dtype"
            )
