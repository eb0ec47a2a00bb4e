"""All that kernels and loops know of a ring. A user's ring has this form once it is bound, and so has a derived one."""

from __future__ import annotations

from typing import Any

from .._dtypes import DTypes, int32
from .._stage import Int, State, constant


class StagedRing:
    """There is one object for each distinct piece of code, so identity serves as a cache key, and `key` on disk.

    An *item* is a tuple of values as loaded. `lift` makes it a *state*, which `add` combines, and `finish` makes
    a state the tuple of values to store.
    """

    key: str
    name: str
    runtime: tuple[Any, ...] = ()  # the kinds of the values that each call supplies

    inputs: DTypes  # of the arrays that are streamed, which set the shape of a tile
    input_words: int
    dtypes: DTypes  # of a state
    field_dtypes: DTypes  # of a state as callers give and get it, which has no failure code and no accumulator
    words: int  # registers for a state
    outputs: DTypes
    zero_numbers: tuple[Any, ...] | None  # for each of `field_dtypes`

    commutative: bool
    in_order: Any = None  # a ring of the same states whose `add` is quicker, but takes its operands only in order
    native: tuple[str | None, ...]  # for each field, the one instruction that `add` is on it
    has_lift: bool
    has_finish: bool
    can_fail = False
    fastmath: bool = False
    lift_takes_position = False
    lift_may_loop = False

    # Whether a scan, which is then exclusive, hands each item to `finish` too. `_operands/line_ends.py` says how.
    revisits = False

    def __repr__(self) -> str:
        return self.key

    def whole_zero(self) -> tuple[Any, ...]:
        """A number for each of `dtypes`."""
        return self.zero_numbers or ()

    def zero(self) -> State:
        raise NotImplementedError

    def cast(self, item: State) -> State:
        """The state of an item that has the ring's fields."""
        raise NotImplementedError

    def add(self, a: State, b: State) -> State:
        raise NotImplementedError

    def mul(self, a: State, b: State) -> State:
        raise NotImplementedError

    def lift(self, item: State, position: Int, weight: State | None = None) -> State:
        """The state of one item, or of `mul(weight, item)`."""
        raise NotImplementedError

    def no_results(self) -> State:
        """Stands for what `finish` gives."""
        return tuple(constant(0, dtype) for dtype in self.outputs + (int32,) * self.can_fail)

    def absorb(self, state: State, item: State) -> State:
        """For a ring that revisits, `add(state, lift(item))`, where `state` has all the items before this one."""
        raise NotImplementedError

    def finish(self, state: State) -> State:
        """The values to store, and then the failure code if the ring can fail."""
        raise NotImplementedError

    def final(self, state: State) -> State:
        """What a scan keeps of a whole line, given what `finish` got for its last item: the ring's own fields."""
        return state[: len(self.field_dtypes)]

    def error(self, code: int) -> Exception:
        """What to raise for a failure code."""
        raise NotImplementedError
