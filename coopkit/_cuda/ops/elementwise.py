"""Kernels whose threads need nothing from each other."""

from __future__ import annotations

import functools

from ..._arrays.array import Array, Arrays
from ..._coop import ptx
from ..._dtypes import DType, int32, int64
from ..._operands import Seed, SeedTypes, addresses, read_seed
from ..._ring import BoundRing
from ..._stage import Value, as_value, ceil_div, when
from ..._stage.function import Arguments
from .. import tuning
from ..grid.memory import all_aligned, load_runs, store_runs
from ..grid.tiles import block_index, count_up_to, runs_of, thread_index
from ..runtime.kernel import Kernel
from ..runtime.queue import Queue
from ..tuning import Tuning

_MOST_AXES = 8


@functools.cache
def _geometry(tune: Tuning, ring: BoundRing) -> tuple[int, int]:
    """Narrow items are packed several to a register."""
    packed = 4 // min(4, max(dtype.size for dtype in ring.inputs))
    return runs_of(tune._replace(registers=tune.registers * packed), ring.inputs + ring.outputs, ring.words)


def _tile(tune: Tuning, ring: BoundRing, items: Value) -> tuple[list[Value], list[Value], Value]:
    """Where this thread's runs start, how many items each has left, and whether none is cut short."""
    run, runs = _geometry(tune, ring)
    first = block_index().to(int64) * (tune.threads * run * runs)
    count = count_up_to(items - first, tune.threads * run * runs)
    offsets = [(k * tune.threads + ptx.special("tid.x")) * run for k in range(runs)]
    return [first + each for each in offsets], [count - each for each in offsets], count & (run - 1) == 0


@Kernel
def scale_items(arguments: Arguments, tune: Tuning, ring: BoundRing, factor: SeedTypes) -> None:
    x = arguments.arrays(ring.inputs)
    out = arguments.arrays(ring.outputs)
    alpha = read_seed(arguments, ring, factor)(0)
    starts, counts, is_whole = _tile(tune, ring, arguments.integer())
    run, _ = _geometry(tune, ring)
    loaded = load_runs(x, starts, counts, run, all_aligned(x, run) & is_whole)
    scaled = [[ring.finish(ring.mul(alpha, item)) for item in each] for each in loaded]
    store_runs(out, starts, counts, scaled, all_aligned(out, run) & is_whole)


@Kernel
def fill_with_zero(arguments: Arguments, tune: Tuning, ring: BoundRing) -> None:
    out = arguments.arrays(ring.outputs)
    starts, counts, is_whole = _tile(tune, ring, arguments.integer())
    run, runs = _geometry(tune, ring)
    store_runs(out, starts, counts, [[ring.finish(ring.zero())] * run] * runs, all_aligned(out, run) & is_whole)


@Kernel
def pack_items(arguments: Arguments, tune: Tuning, dtype: DType) -> None:
    source, out, count = arguments.array(dtype), arguments.array(dtype), arguments.integer()
    item = rest = thread_index(tune)
    offset = as_value(0, int64)
    for length, step in [arguments.integers(2) for _ in range(_MOST_AXES)]:  # the last axis first
        offset, rest = offset + rest % length * step, rest // length
    with when(item < count):
        out.store(item, source.load(offset))


@Kernel
def subtract_neighbours(arguments: Arguments, tune: Tuning) -> None:
    offsets = arguments.array(int32)
    out = arguments.array(int64)
    count = arguments.integer()
    item = thread_index(tune)
    with when(item < count):
        out.store(item, offsets.load(item + 1) - offsets.load(item))


def _tiles(tune: Tuning, ring: BoundRing, count: int) -> int:
    run, runs = _geometry(tune, ring)
    return ceil_div(count, tune.threads * run * runs)


def scale(queue: Queue, ring: BoundRing, x: Arrays, out: Arrays, count: int, factor: Seed) -> None:
    tune = tuning.SCALE
    function = scale_items(queue.device, tune, ring, factor.types)
    queue.launch(function, _tiles(tune, ring, count), [*addresses(x), *addresses(out), *factor.words, count])


def fill(queue: Queue, ring: BoundRing, out: Arrays) -> None:
    tune, count = tuning.SMALL, out[0].size
    queue.launch(fill_with_zero(queue.device, tune, ring), _tiles(tune, ring, count), [*addresses(out), count])


def pack(queue: Queue, array: Array) -> Array:
    """A copy without gaps, in scratch memory."""
    axes: list[tuple[int, int]] = []
    for length, stride in zip(reversed(array.shape), reversed(array.strides or ())):
        step = stride // array.dtype.size
        if axes and step == axes[-1][0] * axes[-1][1]:
            axes[-1] = axes[-1][0] * length, axes[-1][1]
        elif length > 1:
            axes.append((length, step))
    if len(axes) > _MOST_AXES:
        raise ValueError(f"an array with gaps along more than {_MOST_AXES} axes must be made contiguous first")
    address, tune = queue.scratch(array.size * array.dtype.size), tuning.SMALL
    sizes = [number for axis in axes + [(1, 0)] * (_MOST_AXES - len(axes)) for number in axis]
    function = pack_items(queue.device, tune, array.dtype)
    queue.launch(function, ceil_div(array.size, tune.threads), [array.address, address, array.size, *sizes])
    return Array(None, array.library, array.device, address, array.shape, array.dtype)


def differences(queue: Queue, offsets: Array, out: Array) -> None:
    if count := out.shape[0]:
        function = subtract_neighbours(queue.device, tuning.SMALL)
        queue.launch(function, ceil_div(count, function.threads), [offsets.address, out.address, count])
