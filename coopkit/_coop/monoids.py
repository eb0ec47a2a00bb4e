"""What the algorithms need of a ring, and rings made from other rings."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

from .._dtypes import DTypes, bool_, int32, uint64
from .._stage import State, constant, where


class Monoid(Protocol):
    dtypes: DTypes
    commutative: bool
    native: tuple[str | None, ...]  # for each field, the one instruction that `add` is on it

    def zero(self) -> State: ...

    def add(self, a: State, b: State) -> State: ...


def fold(monoid: Monoid, states: Sequence[State]) -> State:
    """Combines one thread's states in order. A tree is both quicker and more accurate than a chain."""
    if len(states) == 1:
        return states[0]
    middle = len(states) // 2
    return monoid.add(fold(monoid, states[:middle]), fold(monoid, states[middle:]))


class Counts:
    """Sums of int32, for the algorithms' own bookkeeping."""

    dtypes: DTypes = (int32,)
    commutative = True
    native: tuple[str | None, ...] = ("add",)

    def zero(self) -> State:
        return (constant(0, int32),)

    def add(self, a: State, b: State) -> State:
        return (a[0] + b[0],)


class Bits:
    """The OR of 64 bits, likewise."""

    dtypes: DTypes = (uint64,)
    commutative = True
    native: tuple[str | None, ...] = ("or",)

    def zero(self) -> State:
        return (constant(0, uint64),)

    def add(self, a: State, b: State) -> State:
        return (a[0] | b[0],)


class Columns:
    """Several independent states side by side."""

    def __init__(self, inner: Monoid, count: int) -> None:
        self.inner = inner
        self.count = count
        self.dtypes = inner.dtypes * count
        self.commutative = inner.commutative
        self.native = inner.native * count

    def join(self, states: Sequence[State]) -> State:
        return tuple(value for state in states for value in state)

    def split(self, state: State) -> list[State]:
        fields = len(state) // self.count
        return [state[k * fields : (k + 1) * fields] for k in range(self.count)]

    def zero(self) -> State:
        return self.inner.zero() * self.count

    def add(self, a: State, b: State) -> State:
        return self.join(list(map(self.inner.add, self.split(a), self.split(b))))


class _Flagged:
    """A bool, followed by the fields of `inner`."""

    def __init__(self, inner: Monoid) -> None:
        self.inner = inner
        self.dtypes: DTypes = (bool_, *inner.dtypes)
        self.commutative = False
        self.native: tuple[str | None, ...] = (None,) * len(self.dtypes)


class Segmented(_Flagged):
    """The flag says that a segment starts here, so that whatever came before is dropped."""

    def zero(self) -> State:
        return constant(False, bool_), *self.inner.zero()

    def add(self, a: State, b: State) -> State:
        return a[0] | b[0], *self.after(a[1:], b)

    def after(self, earlier: State, flagged: State) -> State:
        """The total of the open segment, if it was `earlier` before `flagged` came."""
        return where(flagged[0], flagged[1:], self.inner.add(earlier, flagged[1:]))


class WithIdentity(_Flagged):
    """Gives an identity to an operator that has none. The flag says that there is a value."""

    def zero(self) -> State:
        return tuple(constant(0, dtype) for dtype in self.dtypes)

    def add(self, a: State, b: State) -> State:
        return a[0] | b[0], *where(a[0] & b[0], self.inner.add(a[1:], b[1:]), where(a[0], a[1:], b[1:]))
