"""What is kept of a call, so that later calls like it need no planning, even if their sizes differ."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from .._arrays import HOST, Array, Arrays, Library
from .._arrays.libraries import by_type
from .._coop.load_store import VECTOR_BYTES
from .._dtypes import DType
from .._operands.program import Program, Words
from .._operands.views import Axes, Shape
from .._ring import bind
from .._stage.sizes import Size, Trace
from .overlap import is_same
from .runtime_values import read_values, replay_key
from .supplied_numbers import Numbers

T = TypeVar("T")

_MOST_KEPT = 1024  # of signatures and of programs, which are then all planned again
_MOST_RINGS = 256  # of one signature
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
    order: Axes = ()  # as in a `Description`


def in_order(shape: Shape, order: Axes) -> tuple[Shape, Axes]:
    """The shape of a result's memory, and the axes that transpose such an array into the result."""
    axes = (*order, *range(len(order), len(shape)))
    return tuple([shape[axis] for axis in axes]), tuple(map(axes.index, range(len(shape))))


# A program, its words, the makers of its results, and its clashes. A plain tuple is the quickest to make and to read.
Replay = tuple[Program, Words, list[Callable[[], Any]], Sequence[Clash]]


class _Formula(NamedTuple):
    """Gives, from other sizes, the words at `places`, the results' shapes and the clashes, or else None."""

    evaluate: Callable[..., Any]
    places: list[int]
    plan: Plan
    words: Words


class Recording:
    """The calls that differ in nothing but their sizes, their addresses and their supplied numbers."""

    def __init__(self, first: Array, sizes: bytes, plan: Plan, packed: Any, numbers: Numbers) -> None:
        """`packed` makes a tuple of its results, or is None for a single one."""
        self.library, self.packed, self._device = first.library, packed, first.device
        self.numbers = numbers
        self.by_sizes: dict[bytes, Replay] = {}
        self._dtypes = [dtype for _, dtype in plan.results]
        self._unpack = struct.Struct(f"{len(sizes) // 8}q").unpack
        self._formulas: list[_Formula] = []
        self._traces = 0

    def _maker(self, order: Axes, shape: Shape, dtype: DType) -> Callable[[], Any]:
        if not order:
            return self.library.maker(shape, dtype, self._device)
        return self.library.transposed_maker(*in_order(shape, order), dtype, self._device)

    def _keep(self, sizes: bytes, plan: Plan, words: Words, shapes: Any, clashes: Sequence[Clash]) -> Replay:
        if len(self.by_sizes) >= _MOST_SIZES:
            self.by_sizes.clear()
        makers = [self._maker(plan.order, shape, dtype) for shape, dtype in zip(shapes, self._dtypes)]
        replay = self.by_sizes[sizes] = plan.program, words, makers, clashes
        return replay

    def add(self, sizes: bytes, plan: Plan, plan_again: Callable[[Trace], Plan] | None) -> None:
        """A trace takes several times as long as a plan, so it is only made once the sizes have been seen to vary."""
        varies = bool(self.by_sizes) and sizes not in self.by_sizes
        replay = self._keep(sizes, plan, plan.program.words(), [each for each, _ in plan.results], plan.clashes)
        if plan_again and varies and self._traces < _MOST_TRACES:
            self._traces += 1
            if formula := _formula(self._unpack(sizes), plan, replay[1], plan_again):
                self._formulas.insert(0, formula)

    def derive(self, sizes: bytes) -> Replay | None:
        """For sizes that were never planned for."""
        numbers = self._unpack(sizes)
        for evaluate, places, plan, planned in self._formulas:
            if found := evaluate(*numbers):
                varying, shapes, clashes = found
                words = planned[:]
                try:
                    for place, word in zip(places, varying):
                        words[place] = word
                except OverflowError:
                    return None
                return self._keep(sizes, plan, words, shapes, clashes)
        return None


def _formula(sizes: tuple[int, ...], plan: Plan, words: Words, plan_again: Callable[[Trace], Plan]) -> _Formula | None:
    """None unless the traced plan is the real one, word for word. Such calls are then planned for each new size."""
    trace = Trace()
    try:
        program, results, clashes, _ = plan_again(trace)
    except (TypeError, AttributeError):  # something wanted more of an integer than a `Size` can do
        return None
    traced = program.planned_words()
    places = [place for place, word in enumerate(traced) if type(word) is Size]
    evaluate = trace.function(([traced[place] for place in places], [shape for shape, _ in results], clashes))
    if tuple(each.value for each in trace.inputs) != sizes or len(traced) != len(words):
        return None
    expected = tuple(words[place] for place in places), tuple(shape for shape, _ in plan.results), tuple(plan.clashes)
    are_rest_alike = all(type(own) is Size or own == word for own, word in zip(traced, words))
    return _Formula(evaluate, places, plan, words) if are_rest_alike and evaluate(*sizes) == expected else None


class CacheEntry:
    """What is known of the calls with one signature."""

    def __init__(self, binding: Any, arrays: Arrays) -> None:
        self.binding = binding  # the arguments of `bind` after the ring
        self.by_ring: dict[Any, Recording] = {}  # by the bound ring, or by its `replay_key` if it has `runtime` values
        # For each class, a test for the ring that was recorded last, and its recording. This spares a `bind`.
        self.latest: dict[type, tuple[Any, Any]] = {}
        self._library, self._device = arrays[0].library, arrays[0].device
        self._libraries = {array.library for array in arrays}
        self.may_replay = self._library.may_replay if len(self._libraries) == 1 else self._may_all_replay
        self.marks_writes = any(type(each).mark_written is not Library.mark_written for each in self._libraries)

    def _may_all_replay(self) -> bool:
        streams = {0} if self._device == HOST else {each.current_stream(self._device) for each in self._libraries}
        return len(streams) == 1 and all(each.may_replay() for each in self._libraries)

    def find(self, ring: Any, addresses: list[int]) -> tuple[Recording | None, list[int], Any]:
        """The recording, the addresses of all the buffers, and the ring's `runtime` values."""
        try:
            bound = self.binding and bind(ring, *self.binding)
            if not (bound and bound.runtime):
                return self.by_ring.get(bound), addresses, None
            key, words = replay_key(bound, values := read_values(ring, bound), self._library)
            return self.by_ring.get(key), words + addresses, values
        except (TypeError, ValueError):  # the full way says what is wrong, if anything is
            return None, addresses, None


class _Recordings(dict[bytes, CacheEntry]):
    """By signature. `programs` are by their views, for the calls that have none.

    `with_gradients` are by signature and class of ring. Each repeats a call that autograd has recorded, or gives None.
    """

    __slots__ = ("programs", "with_gradients")

    def __init__(self) -> None:
        self.programs: dict[Any, Program] = {}
        self.with_gradients: dict[Any, Callable[..., Any]] = {}

    def clear(self) -> None:
        super().clear()
        self.programs.clear()
        self.with_gradients.clear()

    def entry_for(self, signature: bytes, binding: Any, arrays: Arrays) -> CacheEntry:
        entry = self.get(signature)
        if entry is None or entry.binding != binding or len(entry.by_ring) >= _MOST_RINGS:
            if len(self) >= _MOST_KEPT:
                super().clear()
            entry = self[signature] = CacheEntry(binding, arrays)
        return entry


def keep(cache: dict[Any, T], key: Any, value: T) -> T:
    if len(cache) >= _MOST_KEPT:
        cache.clear()
    cache[key] = value
    return value


recordings = _Recordings()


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
            return tuple(map(stand_in, value)) if isinstance(value, tuple) else value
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
