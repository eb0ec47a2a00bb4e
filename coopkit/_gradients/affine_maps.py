"""The maps `u -> J u + v` under composition, with only as much of `J` in registers as can ever differ."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Hashable, Sequence
from operator import and_
from typing import Any

from .._dtypes import DTypes, int32, int64
from .._stage import State, Value, as_value, bitcast, constant, where
from .symbolic import Expr, value_of

_ZERO, _ONE = -1, -2  # in place of an entry's number
Cell = tuple[int, int]


def _numbered(labels: dict[Cell, Hashable]) -> dict[Cell, int]:
    numbers: dict[Hashable, int] = {}
    return {
        cell: label if type(label) is int else numbers.setdefault(label, len(numbers)) for cell, label in labels.items()
    }


def _terms(entries: dict[Cell, int], cell: Cell, size: int) -> list[tuple[int, int]]:
    """The pairs of entries whose products add up to this cell of a product of two matrices."""
    pairs = [(entries[cell[0], k], entries[k, cell[1]]) for k in range(size)]
    return [pair for pair in pairs if _ZERO not in pair]


def shared_entries(jacobian: Sequence[Sequence[Expr]]) -> dict[Cell, int]:
    """A number for each cell, alike for cells that are equal in every product of such matrices, the empty one too.

    Cells start out together if their formulas are the same, and are split until products keep them together.
    """
    size = len(jacobian)
    labels: dict[Cell, Hashable] = {}
    for i, j in itertools.product(range(size), repeat=2):
        is_as_in_identity = value_of(jacobian[i][j]) == (i == j)
        labels[i, j] = (_ONE if i == j else _ZERO) if is_as_in_identity else (id(jacobian[i][j]), i == j)
    entries = _numbered(labels)
    while True:
        for cell, own in entries.items():
            terms = tuple(sorted(_terms(entries, cell, size)))
            stays = (own, terms) in ((_ZERO, ()), (_ONE, ((_ONE, _ONE),)))
            labels[cell] = own if stays else (own, terms)
        if (split := _numbered(labels)) == entries:
            return entries
        entries = split


def _is_joined(entry: Value) -> Value:
    """An entry of +0.0 was given as 0. One of -0.0 is a product that underflowed, which still passes a NaN on."""
    return bitcast(entry, int32 if entry.dtype.size == 4 else int64) != 0  # type: ignore[no-any-return]


def _add_product(total: Any, entry: Any, value: Any, counts: Callable[[Value], Value]) -> Any:
    """None stands for 0 as a total, and for 1 as a factor. An entry that does not count is 0.

    A factor of 0 gives 0 whatever the other is. A branch that was not taken then lets no NaN through, and a product
    of Jacobians that overflows does no harm where the loop would have had nothing to multiply.
    """
    if entry is None or value is None:
        term = value if entry is None else entry
        return term if total is None else total + term
    is_added, term = counts(entry) & (value != 0), entry * value
    return where(is_added, term, 0) if total is None else where(is_added, total + term, total)


def _factor(state: State, entry: int) -> Value | None:
    return None if entry == _ONE else state[entry]


class AffineMaps:
    """A state is the distinct entries of `J`, and then `v`. The map on the left is applied first."""

    def __init__(self, jacobian: Sequence[Sequence[Expr]], offsets: Sequence[Expr]) -> None:
        self._entries, self._size = shared_entries(jacobian), len(offsets)
        cells = {number: cell for cell, number in self._entries.items() if number >= 0}
        self._cells = [cells[number] for number in range(len(cells))]
        self.formulas = [*[jacobian[i][j] for i, j in self._cells], *offsets]
        self.dtypes: DTypes = tuple(each.dtype for each in self.formulas)
        self.identity = [*[int(i == j) for i, j in self._cells], *[0] * self._size]
        self.entry_count = len(cells)

    def state_of(self, values: State) -> State:
        """From the values of the `formulas`. Adding 0 turns -0.0 into +0.0."""
        return *[each + 0.0 for each in values[: self.entry_count]], *values[self.entry_count :]

    def compose(self, first: State, second: State) -> State:
        def cell_of(cell: Cell, like: Value) -> Value:
            total, is_joined = None, as_value(False)
            for left, right in _terms(self._entries, cell, self._size):
                own = constant(1, like.dtype) if left == right == _ONE else _factor(second, left)
                total = _add_product(total, own, other := _factor(first, right), lambda entry: entry != 0)
                is_joined |= functools.reduce(and_, [_is_joined(each) for each in (own, other) if each is not None])
            if total is None:
                return constant(0, like.dtype)
            total = total.to(like.dtype)
            return where(total != 0, total, where(is_joined, constant(-0.0, like.dtype), 0))  # type: ignore[no-any-return]

        count = self.entry_count
        return *map(cell_of, self._cells, first), *self.applied(second, first[count:], second[count:])

    def applied(self, state: State, vector: State, offsets: State | None = None) -> State:
        """The state's `J` times `vector`, plus `offsets`."""

        def row_of(row: int, like: Value) -> Value:
            total = offsets[row] if offsets else None
            for column, value in enumerate(vector):
                if (entry := self._entries[row, column]) != _ZERO:
                    total = _add_product(total, _factor(state, entry), value, _is_joined)
            return total.to(like.dtype)  # type: ignore[union-attr]

        return tuple(map(row_of, range(self._size), vector))
