"""The rings that work out gradients. Each reads named values, which `step.py` lists."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from .._compiler.cache import remembered
from .._dtypes import DType, DTypes, bool_, float32
from .._operands.derived import Sum, converted, number_like, words_of
from .._operands.source import Items
from .._operands.views import Shape, Through, View
from .._ring import RingError, StagedRing
from .._stage import Int, State, Value, constant, where
from .affine_maps import AffineMaps
from .formulas import given
from .shares import ByLine, Finishing, Sharing
from .step import Joining, Step
from .stretches import Stretches
from .symbolic import TRUE, Expr, number, substituted
from .targets import Shares, stored_shares
from .totals import Reading, read_like

Local = Sharing | ByLine | Finishing | Joining  # formulas whose gradients need no other item

_MOST_WORDS = 640  # of a backward scan's state. Its `add` grows with the cube of the fields, and so does its compile.


class Pulled(Sum):
    """Each item's own share of some gradients, for where that needs no other item. They can be stored or summed."""

    def __init__(self, formulas: Local, reading: Reading, names: tuple[str, ...], outputs: DTypes) -> None:
        super().__init__((), outputs)
        read_like(self, formulas.case.ring, reading, formulas.key, names, outputs)
        self._formulas, self._reading = formulas, reading
        self._gradients = [formulas.gradients[name] for name in names]

    def lift(self, item: State, position: Int, weight: State | None = None) -> State:
        return self.cast(self._formulas.evaluate(self._gradients, self._reading.values(item)))


class Backwards(StagedRing):
    """An exclusive scan of this, against the forward direction, gives each item the cotangent of its total.

    Every item is its own step's map of cotangents, so a tie is settled as the loop would settle it.
    """

    has_lift = has_finish = revisits = True
    commutative = False

    def __init__(
        self,
        step: Step,
        reading: Reading,
        outputs: tuple[tuple[str, DType], ...],
        finals: tuple[str, ...],
        replaced: tuple[str, ...],
    ) -> None:
        """At the forward pass's first item, the values called `replaced` are taken from the line's own."""
        read_like(self, step.case.ring, reading, step.case, outputs, finals, replaced)
        self.step, self._reading, self._replaced = step, reading, replaced
        nothing = number(0, float32)  # a scan needs some state, and something to store
        self._maps = maps = (
            Stretches(step)
            if step.spares_jacobian
            else AffineMaps(step.jacobian or [[number(1, float32)]], step.own or [nothing])
        )
        self._stored = [step.gradients.get(name, nothing) for name, _ in outputs]
        self._finals = [int(name.removeprefix("before")) for name in finals]
        self.dtypes = self.field_dtypes = maps.dtypes
        self.words, self.outputs = words_of(self.dtypes), tuple(dtype for _, dtype in outputs)
        self.zero_numbers = tuple(dtype.numpy.type(each) for dtype, each in zip(self.dtypes, maps.identity))
        self.native = (None if maps.entry_count else "add",) * len(self.dtypes)
        if self.words > _MOST_WORDS:
            raise RingError(
                f"ring {step.case.ring.name}: the derivative of its add takes {4 * self.words} bytes, and the limit "
                f"is {4 * _MOST_WORDS}; split it into rings whose fields do not depend on each other"
            )

    def seeds(self, cotangents: Sequence[View | None], shape: Shape) -> list[View]:
        """The state that a line starts from, given the cotangent of each field of its last total."""
        numbers = [number_like(each, shape, dtype) for each, dtype in zip(self.zero_numbers or (), self.dtypes)]
        for place, field in enumerate(self.step.live, self._maps.entry_count):
            numbers[place] = cotangents[field] or numbers[place]
        return numbers

    def zero(self) -> State:
        return tuple(map(constant, self._maps.identity, self.dtypes))

    def cast(self, item: State) -> State:
        return converted(item, self.dtypes)

    def add(self, a: State, b: State) -> State:
        return self._maps.compose(a, b)

    def _values(self, item: State) -> dict[str, Value]:
        values = self._reading.values(item)
        is_first, is_inside, *initial = item[self._reading.length :]
        values["is_kept"] &= is_inside
        values["has_before"] = values.get("has_before", ~is_first | self.step.case.has_initial) & is_inside
        for name, own in zip(self._replaced, initial, strict=True):
            values[name] = where(is_first, *converted([own, values[name]], (values[name].dtype.computed,) * 2))
        return values

    def lift(self, item: State, position: Int, weight: State | None = None) -> State:
        return self.map_of(self._values(item))

    @property
    def entry_count(self) -> int:
        """The fields that come before the cotangent."""
        return self._maps.entry_count

    def map_of(self, values: Mapping[str, Value]) -> State:
        state = self._maps.state_of(self.step.evaluate(self._maps.formulas, values))
        count = self._maps.entry_count
        return state if self.step.case.exclusive else (*state[:count], *self._maps.applied(state, state[count:]))

    def _at_turn(self, formulas: Sequence[Expr], state: State, item: State) -> State:
        later = {f"later{field}": each for field, each in zip(self.step.live, state[self._maps.entry_count :])}
        return self.step.evaluate(formulas, self._values(item) | later)

    def absorb(self, state: State, item: State) -> State:
        """One way back through the turn serves its own cotangent, those of later turns, and `finish`."""
        count = self._maps.entry_count
        entries = self.add(state, self._maps.state_of(self.step.evaluate(self._maps.formulas, self._values(item))))
        return *entries[:count], *(self._at_turn(self.step.passed_on, state, item) or entries[count:])

    def finish(self, state: State) -> State:
        count = len(self.dtypes)
        return converted(self._at_turn(self._stored, state[:count], state[count:]), self.outputs)

    def final(self, state: State) -> State:
        """The gradient of the initial state."""
        count, fields = len(self.dtypes), self.step.case.ring.field_dtypes
        whole = self.add(state[:count], self.lift(state[count:], 0))
        found = dict(zip(self.step.live, whole[self._maps.entry_count :]))
        return tuple(found.get(field, constant(0, fields[field])) for field in self._finals)


pulled_of, backwards_of = remembered(Pulled), remembered(Backwards)


def shares_of(formulas: Local, views: Mapping[str, View], checks: Sequence[Through], shape: Shape) -> Shares:
    """The items' shares of the gradients that `formulas` give, from the `views` that they need."""

    def shares(names: tuple[str, ...], dtypes: DTypes, in_range: Through | None = None) -> Items:
        gradients, open_checks = [formulas.gradients[name] for name in names], [x for x in checks if x != in_range]
        if not (open_checks or "mask" in views):
            plain = substituted(gradients, {given("is_kept", bool_): TRUE})
            if all(each.op == "symbol" and each.detail in views for each in plain):
                return stored_shares(views)(tuple([each.detail for each in plain]), dtypes)
        reading, fields = Reading.of(views, formulas.needs(gradients), open_checks, shape)
        return Items(pulled_of(formulas, reading, names, dtypes), fields)

    return shares
