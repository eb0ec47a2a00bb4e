"""Runs an operation: by the program of an earlier call like it if there is one, or else by planning a new one."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

from .._arrays import HOST, Library
from .._arrays.libraries import by_type
from .._arrays.streams import stream_handle
from .._arrays.torch_internals import is_compiled
from .._dtypes import int64
from .._ring import BoundRing, bind
from .._ring.binding import Raw, sameness_test
from .._ring.forms import Widening
from .._stage.sizes import Trace
from .call import Call
from .description import Description, Role
from .handover import Layers, handed_over
from .lawfulness import try_laws
from .nulls import has_columns, masking_nulls
from .planning import Described
from .recordings import Plan, Recording, recordings, traced_arguments
from .runtime_values import read_values, replay_key
from .signature import reader

_numbers = itertools.count()
operations: dict[str, Operation] = {}  # those that have a name


class Operation:
    """`describe(ring, *operands, *options)` checks how its arguments fit together, and returns a `Description`.

    It sees views, which have no addresses, and may depend on nothing but its arguments. So what it plans serves every
    later call with the same signature. Their lengths and the integers among the options may be `Size`s.
    """

    def __init__(
        self,
        describe: Callable[..., Description],
        roles: dict[str, Role],
        scales: bool,
        differentiates: bool,
        widens: bool,
        name: str | None,
    ) -> None:
        self._describe, self._roles, self._scales, self._differentiates = describe, roles, scales, differentiates
        self._widens = widens
        self.name = name
        if name is not None:
            operations[name] = self
        self._has_ring = Role.ITEMS in roles.values() or Role.FIELDS in roles.values()
        self._number = next(_numbers)
        self._read: Callable[[Any, Any, Any], tuple[Any, Any, Any]] = self._read_first

    def _read_first(self, operands: Any, options: Any, rest: Any) -> tuple[Any, Any, Any]:
        """Nothing is compiled on import."""
        self._read = reader()
        return self._read(operands, options, rest)

    def perform(
        self,
        ring: Any,
        operands: tuple[Any, ...],
        options: tuple[Any, ...],
        out: Any,
        stream: Any,
        check: bool,
        plan: Any = None,
    ) -> Any:
        """`plan` is the `ScatterPlan` that some of the operands come from, for a backward pass."""
        if is_compiled():
            return Layers.compiled().run_compiled(self, ring, operands, options, out, stream, check, plan)
        if stream is not None:
            stream = stream_handle(stream)
        take = self._read
        signature, sizes, addresses = read = take(operands, options, (self._number, not check, out))
        seen = recordings.get(signature)
        if seen is not None and seen.may_replay():
            (latest, is_unchanged, recording), values = seen.latest, None
            if ring is not latest or not (ring is None or is_unchanged()):  # nobody can edit the default ring
                recording, addresses, values = seen.find(ring, addresses)
            replay = recording and (recording.by_sizes.get(sizes) or recording.derive(sizes))
            if replay and (usual := replay[0].usual_stream()) is not None:
                program, words, makers, clashes = replay
                if recording.numbers:
                    for place, word_for in recording.numbers:
                        addresses[place] = word = word_for[addresses[place]]
                        if word is None:
                            return self._in_full(ring, operands, options, out, stream, check, read)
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
        if signature is None and has_columns(self._roles, operands):
            return self.perform(ring, masking_nulls(self._roles, operands), options, out, stream, check, plan)
        name = self.name if out is None and stream is None else None
        if name is not None and (result := handed_over(name, ring, operands, options, check, plan)) is not None:
            return result
        return self._in_full(ring, operands, options, out, stream, check, read)

    def applied_ring(self, ring: Any, operands: tuple[Any, ...]) -> Any:
        """The bound ring that a call would apply, which knows the dtypes of the results."""
        return self._bind(ring, Call(self._roles, operands[: len(self._roles)], None), None)[2]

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

        def describe(call: Call, options: tuple[Any, ...], out: Any) -> Described:
            if bound and values:
                call.admit_runtime(bound, values)
            description = self._describe(applied, *(views := call.views(applied)), *options)
            if description.needs_out and out is None:
                raise ValueError("accumulate=True combines into out, so it needs one")
            return Described(call, views, description, () if out is None else call.admit_out(out, description))

        described, (*spelled, hidden_arrays) = describe(call, options, out), self._read(None, options, self._number)
        if out is None:
            _require_held(call.first.library, described.description, applied)
        is_on_trial = described.description.combined is not None and applied is not None and not applied.is_lawful
        may_record = not is_on_trial or try_laws(ring, binding, described, stream)
        program, results, new_backend = described.run(
            stream, bool(check), (applied, *spelled) if hidden_arrays == [] else None
        )
        library = call.first.library
        returns_tuple = applied.returns_tuple if applied else len(described.description.results) > 1
        signature, sizes, addresses = read
        key, words = replay_key(bound, values, library) if bound and values and signature else (bound, [])
        # A library may have handed over a copy, as torch does of a lazily conjugated tensor.
        if may_record and new_backend and signature and key != () and call.has_buffers(words + addresses):
            arrays = [each for k, each in enumerate(call.arrays) if k >= len(words) and k not in call.numbers]

            def plan_again(trace: Trace) -> Plan:
                (own_operands, own_out), own_options = traced_arguments(trace, (operands, out), arrays, options)
                traced = Call(self._roles, own_operands, stream)
                return describe(traced, own_options, own_out).plan_for_aligned_results(new_backend)

            seen, plan = recordings.seen(signature, binding, arrays), described.recordable(program)
            if seen.may_replay():
                fresh = Recording(call.first, sizes, plan, returns_tuple, tuple(call.numbers.items()))
                recording = seen.by_ring.setdefault(key, fresh)
                # Other sizes must come this way while they might be the first with enough items for a trial.
                recording.add(sizes, plan, None if is_on_trial and applied and not applied.is_lawful else plan_again)
                if not values and (is_unchanged := sameness_test(ring, *binding) if binding else None):
                    seen.latest = ring, is_unchanged, recording
        if out is not None:
            for array in call.arrays[-len(described.out) :]:
                array.library.mark_written(array.owner)
            return out
        finished = [library.result(array.owner) for array in results]
        return tuple(finished) if returns_tuple else finished[0]

    def _bind(self, ring: Any, call: Call, out: Any) -> tuple[Any, BoundRing | None, BoundRing | None]:
        """The arguments of `bind`, what it gives, and the ring to apply."""
        if not self._has_ring:
            return None, None, None
        on_gpu = call.first.device != HOST
        binding: Any = call.item_dtypes(ring), on_gpu, call.weight_dtypes(), self._scales, self._differentiates
        binding += (self._widening(ring, call, out, binding),)
        bound = applied = bind(ring, *binding)
        if self._scales and (bound.has_lift or bound.has_finish):
            applied = bind(Raw(ring, keeps_lift=False), *binding)
        elif isinstance(ring, Raw) and out is not None and any(each.is_half for each in call.out_dtypes(out)):
            # The caller asks for rounded states.
            applied = bind(Raw(ring.ring, ring.keeps_lift, rounds=True), *binding)
        if self._scales:
            applied.require_mul()
        if binding[2]:
            applied.require_weights(binding[2])
        return binding, bound, applied

    def _widening(self, ring: Any, call: Call, out: Any, binding: Any) -> Widening:
        """Integers are totalled as their library does it, unless `out` asks for another integer dtype."""
        if not (self._widens and any(dtype.kind in "biu" for dtype in binding[0])):
            return ()
        usual = call.first.library.sum_dtypes()
        if out is None:
            return usual
        asked = call.out_dtypes(out)
        if len(asked) > 1:  # the other rings of a Zip have results too
            binding += (usual,)
            asked = tuple([own for own, got in zip(asked, bind(ring, *binding).outputs) if own is not got])
        return asked[:1] * 2 if asked and asked[0].kind in "biu" else usual


def _require_held(library: Library, description: Description, ring: BoundRing | None) -> None:
    """An int64 counts as a position or a count, which may be narrowed, unless it is the only result of a ring."""
    parts = ring.leaves if ring else ()
    are_alone = [len(part.outputs) == 1 for part in parts for _ in part.outputs]
    for (_, dtype), is_alone in itertools.zip_longest(description.results, are_alone[: len(description.results)]):
        if not library.holds(dtype) and (dtype is not int64 or is_alone):
            owner = f"ring {ring.name}" if ring else "this call"
            raise TypeError(
                f"{owner} gives {dtype}, which JAX holds only with jax_enable_x64; set that, or use a 32-bit dtype"
            )


def operation(
    roles: dict[str, Role],
    scales: bool = False,
    differentiates: bool = False,
    widens: bool = False,
    name: str | None = None,
) -> Callable[[Callable[..., Description]], Any]:
    """`roles` names the operands. One that `scales` uses a ring's `mul`, and neither its `lift` nor its `finish`.

    One that `differentiates` gets the ring with its overrides. One that `widens` sums integers in a wider dtype, as
    NumPy's `sum` does. One with a `name` is public, and torch can follow it.
    """
    return lambda describe: Operation(describe, roles, scales, differentiates, widens, name).perform
