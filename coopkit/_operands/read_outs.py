"""A scan whose `finish` reads each item, or that keeps the last state of an exclusive scan. Its ring revisits."""

from __future__ import annotations

from .._compiler.cache import remembered
from .._dtypes import bool_
from .._ring import BoundRing
from .._stage import Int, State, choose, where
from .lookups import Relifted


class ReadingOut(Relifted):
    """For an exclusive scan. An item has the ring's inputs, its position, whether it counts, and the line's flags."""

    revisits = True

    def __init__(self, ring: BoundRing, exclusive: bool) -> None:
        super().__init__(ring, exclusive)
        self._bound, self._exclusive, self._count = ring, exclusive, len(ring.inputs)
        del self.finish, self.final

    def lift(self, item: State, position: Int, weight: State | None = None) -> State:
        ring, (place, mask, _, is_inside) = self._bound, item[self._count :]
        is_kept = mask.to(bool_) & is_inside

        def lifted() -> State:
            return ring.lift(item[: self._count], place)

        return choose(is_kept, lifted, ring.zero) if ring.lift_may_loop else where(is_kept, lifted(), ring.zero())  # type: ignore[no-any-return]

    def absorb(self, state: State, item: State) -> State:
        return self._bound.add(state, self.lift(item, 0))

    def finish(self, state: State) -> State:
        before, item = state[: len(self.dtypes)], state[len(self.dtypes) :]
        return self._bound.finish(before if self._exclusive else self.absorb(before, item), item[: self._count])

    def final(self, state: State) -> State:
        return self._bound.final(self.absorb(state[: len(self.dtypes)], state[len(self.dtypes) :]))


reading_out = remembered(ReadingOut)
