"""A Zip, bound: its parts' states side by side."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from .._dtypes import DTypes, int32
from .._stage import Int, State, Value, constant, emitter, maximum
from .bound import BoundRing
from .calls import first_failure
from .layouts import side_by_side
from .zips import T, ZipDefinition, split


class BoundZip(BoundRing):
    """What was proven of each part holds for the whole. The parts that can fail share one field for their codes."""

    def __init__(self, definition: ZipDefinition, inputs: DTypes, parts: tuple[BoundRing, ...]) -> None:
        self._adopt(definition, inputs)
        self.parts, self._counts = parts, [len(part.precise_dtypes) for part in parts]
        self.key = f"zip {self.has_lift} {[part.key for part in parts]}"
        self.lift_may_loop = any(part.lift_may_loop for part in parts)
        self.commutative = all(part.commutative for part in parts)
        self.returns_tuple, self.outputs = True, tuple([dtype for part in parts for dtype in part.outputs])
        self.result_layout = side_by_side([part.result_layout for part in parts if part.result_layout])
        of_codes = {part.native[-1] for part in parts if part.can_fail}
        self.can_fail = bool(of_codes)
        self.dtypes = self._side_by_side([part.dtypes for part in parts]) + (int32,) * self.can_fail
        self._zero = self._side_by_side([part.whole_zero() for part in parts])
        self.words = sum(dtype.words for dtype in self.dtypes)
        self.native = self._side_by_side([part.native for part in parts])
        self.native += (None if None in of_codes else "max",) * self.can_fail

    def _side_by_side(self, by_part: Sequence[Sequence[T]]) -> tuple[T, ...]:
        """What the parts have for each field of their states, less what they have for their failure codes."""
        return tuple([each for own, count in zip(by_part, self._counts) for each in own[:count]])

    def _shares(self, state: State) -> list[State]:
        """Each part's share of an item that has the ring's fields, or of a whole state."""
        is_item = len(state) == len(self.field_dtypes)
        shares = split(state, [len(part.field_dtypes) for part in self.parts] if is_item else self._counts)
        return [own + (constant(0, int32),) * (part.can_fail and not is_item) for own, part in zip(shares, self.parts)]

    @property
    def is_lawful(self) -> bool:
        return all(part.is_lawful for part in self.parts)

    def accept_laws(self) -> None:
        for part in self.parts:
            part.accept_laws()

    def require_weights(self, dtypes: DTypes, what: str) -> None:
        if not self.has_lift:
            return super().require_weights(dtypes, what)
        for part in self.parts:
            part.require_weights(dtypes, what)

    def require_mul(self) -> None:
        for part in self.parts:
            part.require_mul()

    def codes(self) -> list[int]:
        return [code for part in self.parts if part.can_fail for code in part.codes()]

    def error(self, code: int) -> Exception:
        """A code says how a member failed, and not whose it is, so every part that can fail in that way is named."""
        failing = [part for part in self.leaves if part.can_fail]
        suspects = [part for part in failing if code in part.codes()] or failing
        return suspects[0].error_of(" or ".join(dict.fromkeys([part.name for part in suspects])), code)

    def cast(self, item: State) -> State:
        return self._on_states("cast", item)

    def final(self, state: State) -> State:
        return tuple([each for part, own in zip(self.parts, split(state, self._counts)) for each in part.final(own)])

    def add(self, a: State, b: State) -> State:
        return self._on_states("add", a, b)

    def mul(self, a: State, b: State) -> State:
        return self._on_states("mul", a, b)

    def lift(self, item: State, position: Int, weight: State | None = None) -> State:
        if not self.has_lift:
            return super().lift(item, position, weight)
        return self._joined(lambda k, part: part.lift(item, position, weight), ())

    def finished(self, state: State, item: State = ()) -> State:
        return self._on_states("finished", state, item=item)

    def _on_states(self, member: str, *states: State, **more: State) -> State:
        shares = list(zip(*map(self._shares, states)))
        codes = [state[-1].to(int32) for state in states if self.can_fail and len(state) == len(self.dtypes)]
        return self._joined(lambda k, part: getattr(part, member)(*shares[k], **more), codes)

    def _joined(self, apply: Callable[[int, BoundRing], State], operand_codes: Sequence[Value]) -> State:
        """Each part is applied with its own `runtime` values."""
        own, fields = emitter().runtime, list[Value]()
        code = functools.reduce(maximum, operand_codes) if operand_codes else constant(0, int32)
        for k, values in enumerate(split(own, [len(part.runtime) for part in self.parts])):
            emitter().runtime = values
            fields += apply(k, self.parts[k])
            code = first_failure(code, fields.pop()) if self.parts[k].can_fail else code
        emitter().runtime = own
        return (*fields, code) if self.can_fail else tuple(fields)
