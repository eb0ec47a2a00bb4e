"""A ring's states as they are kept in memory between the passes of an operation."""

from __future__ import annotations

from .._compiler.cache import remembered
from .._coop.monoids import Monoid, Segmented
from .._ring import StagedRing
from .._stage import Int, State
from .derived import words_of
from .lookups import Relifted


class Stored(StagedRing):
    """A failure code is just one more field.

    With `has_heads` a state starts with a flag, which says that it holds the first item of a line. Whatever is added
    on its left is then dropped, so no total reaches into the line before.
    """

    has_lift = has_finish = False

    def __init__(self, ring: StagedRing, has_heads: bool) -> None:
        self._monoid: Monoid = Segmented(ring) if has_heads else ring
        self.key, self.runtime = f"stored {has_heads} {ring.key}", ring.runtime
        self.fastmath = ring.fastmath
        self.commutative, self.native = self._monoid.commutative, self._monoid.native
        self.inputs = self.outputs = self.dtypes = self.field_dtypes = self._monoid.dtypes
        self.words = self.input_words = words_of(self.dtypes)
        numbers = (*[False] * has_heads, *ring.whole_zero())
        self.zero_numbers = tuple(dtype.numpy.type(each) for dtype, each in zip(self.dtypes, numbers, strict=True))

    def zero(self) -> State:
        return self._monoid.zero()

    def cast(self, item: State) -> State:
        return item

    def add(self, a: State, b: State) -> State:
        return self._monoid.add(a, b)

    def lift(self, item: State, position: Int, weight: State | None = None) -> State:
        return item

    def finish(self, state: State) -> State:
        return state


@remembered
def stored_of(ring: StagedRing, has_heads: bool = False) -> Stored:
    return ring if isinstance(ring, Stored) and not has_heads else Stored(ring, has_heads)


class _Subtotals(Relifted):
    """`ring`, for items that are its own states, failure codes included. Unlike `Stored`, it finishes them."""

    def __init__(self, ring: StagedRing) -> None:
        super().__init__(ring, ())
        self.inputs, self.input_words, self.lift_may_loop = ring.dtypes, ring.words, False

    def lift(self, item: State, position: Int, weight: State | None = None) -> State:
        return item


subtotals_of = remembered(_Subtotals)
