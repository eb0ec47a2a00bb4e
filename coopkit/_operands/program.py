"""A call's steps, planned once for all the calls like it.

Small calls spend longer in Python than in compiled code. Planning sees no addresses, only `Pointer`s into numbered
buffers, so its result serves any later call with the same shapes, strides, dtypes, alignments and options.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

from .._dtypes import DType
from .._ring import BoundRing
from .._ring.runtime import WithValues
from .._stage.records import Form, Pointer, Supplied, Word, compiled_in, flatten
from .views import Shape, View

# A call's operands and results are the buffers from 0 up. These are the ones that each run supplies itself.
SCRATCH, FAULTS, MAILBOX, TAG = -1, -2, -3, -4
_SCRATCH_ALIGNMENT = 256

Picker = Callable[[list[int]], tuple[int, ...]]


class Program:
    """A run puts the buffers' addresses in one list with the program's words, and each step picks from that list."""

    def __init__(self, buffers: int) -> None:
        self._buffers = buffers
        self._words: list[int] = [0] * -TAG
        self._offset_pointers: list[tuple[int, int, int]] = []  # its place in the list, its buffer and its offset
        self.scratch_bytes = 0
        self.runtime: tuple[Any, ...] = ()  # a record for each of the ring's `runtime` values

    def with_runtime(self, form: Form, words: list[Word]) -> tuple[Form, list[Word]]:
        """A step's flattened record, behind the `runtime` values if it has a ring that reads them."""
        if not (self.runtime and any(isinstance(leaf, BoundRing) and leaf.runtime for leaf in compiled_in(form))):
            return form, words
        own: list[Word] = []
        return (WithValues, flatten(self.runtime, own), form), own + words

    def scratch(self, dtype: DType, shape: Shape) -> View:
        """An array that lasts as long as one run."""
        view = View.dense(SCRATCH, dtype, shape, self.scratch_bytes)
        self.scratch_bytes += -(-max(1, view.size * dtype.size) // _SCRATCH_ALIGNMENT) * _SCRATCH_ALIGNMENT
        return view

    def nothing(self, dtype: DType) -> Pointer:
        """An array that is never touched."""
        return Pointer(SCRATCH, 0, dtype)

    def _picker(self, words: Sequence[Word]) -> Picker:
        constants: list[Word] = []
        places, first = [], self._buffers + len(self._words) + TAG
        for word in words:
            if type(word) is Supplied or (type(word) is Pointer and not word.offset):
                places.append(word.buffer)
                continue
            places.append(first + len(constants))
            if type(word) is Pointer:
                self._offset_pointers.append((places[-1], word.buffer, word.offset))
            constants.append(word)
        self._words[TAG:TAG] = constants  # type: ignore[assignment]
        return operator.itemgetter(*places)

    def _fill_in_offsets(self, words: list[int]) -> None:
        for place, buffer, offset in self._offset_pointers:
            words[place] = words[buffer] + offset

    def replay(self, addresses: list[int], stream: int | None, arrays: Any) -> bool:
        """Runs again on new `arrays`, which are at `addresses`. False if it declined, and did nothing."""
        raise NotImplementedError
