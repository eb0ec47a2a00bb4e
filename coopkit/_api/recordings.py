"""What is kept of a call, so that later calls like it need no planning, even if their sizes differ."""

from __future__ import annotations

import itertools
import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .._arrays import Array, Arrays, Library
from .._arrays.libraries import by_type
from .._coop.load_store import VECTOR_BYTES
from .._dtypes import DType
from .._operands.program import Program, Words
from .._operands.views import Shape
from .._stage.sizes import Size, Trace
from .overlap import is_same

_MOST_SIZES = 64  # that a recording keeps ready. With more, a new one would miss the processor's cache.
_MOST_TRACES = 32  # of one recording
_FAR = 1 << 56  # further than any array reaches

# For two buffers of which one is written: their addresses may not differ by anything between the two distances,
# except by nothing if the last is true.
Clash = tuple[int, int, int, int, bool]


class Plan(NamedTuple):
    program: Program
    results: Sequence[tuple[Shape, DType]]  # none if the caller gives `out`
    clashes: Sequence[Clash]


# A program, its words, the makers of its results, and its clashes. A plain tuple is the quickest to make and to read.
Replay = tuple[Program, Words, list[Callable[[], Any]], Sequence[Clash]]


class _Formula(NamedTuple):
    """Gives, from other sizes, the words at `places`, the results' shapes and the clashes, or else None."""

    evaluate: Callable[..., Any]
    places: list[int]
    program: Program
    words: Words


class Recording:
    """The calls that differ in nothing but their sizes and addresses."""

    def __init__(self, first: Array, sizes: bytes, plan: Plan, returns_tuple: bool) -> None:
        self.library, self.returns_tuple, self._devices = first.library, returns_tuple, itertools.repeat(first.device)
        self.by_sizes: dict[bytes, Replay] = {}
        self._dtypes = [dtype for _, dtype in plan.results]
        self._unpack = struct.Struct(f"{len(sizes) // 8}q").unpack
        self._formulas: list[_Formula] = []
        self._traces = 0

    def _keep(self, sizes: bytes, program: Program, words: Words, shapes: Any, clashes: Sequence[Clash]) -> Replay:
        if len(self.by_sizes) >= _MOST_SIZES:
            self.by_sizes.clear()
        makers = [*map(self.library.maker, shapes, self._dtypes, self._devices)]
        replay = self.by_sizes[sizes] = program, words, makers, clashes
        return replay

    def add(self, sizes: bytes, plan: Plan, plan_again: Callable[[Trace], Plan]) -> None:
        """A trace takes several times as long as a plan, so it is only made once the sizes have been seen to vary."""
        varies = bool(self.by_sizes) and sizes not in self.by_sizes
        replay = self._keep(sizes, plan.program, plan.program.words(), [each for each, _ in plan.results], plan.clashes)
        if varies and self._traces < _MOST_TRACES:
            self._traces += 1
            if formula := _formula(self._unpack(sizes), plan, replay[1], plan_again):
                self._formulas.insert(0, formula)

    def derive(self, sizes: bytes) -> Replay | None:
        """For sizes that were never planned for."""
        numbers = self._unpack(sizes)
        for evaluate, places, program, planned in self._formulas:
            if found := evaluate(*numbers):
                varying, shapes, clashes = found
                words = planned[:]
                try:
                    for place, word in zip(places, varying):
                        words[place] = word
                except OverflowError:
                    return None
                return self._keep(sizes, program, words, shapes, clashes)
        return None


def _formula(sizes: tuple[int, ...], plan: Plan, words: Words, plan_again: Callable[[Trace], Plan]) -> _Formula | None:
    """None unless the traced plan is the real one, word for word. Such calls are then planned for each new size."""
    trace = Trace()
    try:
        program, results, clashes = plan_again(trace)
    except (TypeError, AttributeError):  # something wanted more of an integer than a `Size` can do
        return None
    traced = program.planned_words()
    places = [place for place, word in enumerate(traced) if type(word) is Size]
    evaluate = trace.function(([traced[place] for place in places], [shape for shape, _ in results], clashes))
    if tuple(each.value for each in trace.inputs) != sizes or len(traced) != len(words):
        return None
    expected = tuple(words[place] for place in places), tuple(shape for shape, _ in plan.results), tuple(plan.clashes)
    are_rest_alike = all(type(own) is Size or own == word for own, word in zip(traced, words))
    return _Formula(evaluate, places, plan.program, words) if are_rest_alike and evaluate(*sizes) == expected else None


class _StandIns(Library):
    def view(self, value: Any, name: str, stream: int | None) -> Array:
        return value  # type: ignore[no-any-return]


by_type[Array] = _StandIns()


def traced_arguments(
    trace: Trace, values: tuple[Any, ...], arrays: Arrays, options: tuple[Any, ...]
) -> tuple[Any, Any]:
    """`values` and `options` with a `Size` for each of the signature's sizes. `arrays` are those in `values`.

    Arrays that do not start together are moved far apart, since each replay looks for overlaps itself.
    """
    remaining, addresses = iter(arrays), [array.address for array in arrays]

    def stand_in(value: Any) -> Any:
        if type(value) not in by_type:
            return tuple(map(stand_in, value)) if type(value) is tuple else value
        array = next(remaining)
        address = _FAR * (1 + addresses.index(array.address)) + array.address % VECTOR_BYTES
        shape: Any = tuple(map(trace.input, array.shape))
        return Array(value, array.library, array.device, address, shape, array.dtype, array.strides, array.writable)

    def sized(option: Any) -> Any:
        if type(option) is tuple:
            return tuple(map(sized, option))
        return trace.input(option) if type(option) is int else option

    return stand_in(values), sized(options)


def clashes_of(arrays: Arrays, inputs: int) -> list[Clash]:
    """Those after the first `inputs` are written. Where that was done in place, it may be again."""

    def bounds(array: Array) -> list[int]:
        return [end - array.address for end in array.extent()]

    clashes = []
    for k in range(inputs, len(arrays)):
        low, high = bounds(arrays[k])
        for other in range(k):
            other_low, other_high = bounds(arrays[other])
            if low < high and other_low < other_high:
                clashes.append((k, other, other_low - high, other_high - low, is_same(arrays[k], arrays[other])))
    return clashes
