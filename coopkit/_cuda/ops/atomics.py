"""Scatter by the card's own reduction instructions, for rings whose `add` is one of them.

A *piece* is what one instruction adds: four float32 columns where rows allow it, and otherwise one column.
"""

from __future__ import annotations

from collections.abc import Callable

from ..._arrays.array import Array, Arrays
from ..._coop import ptx
from ..._dtypes import UNSIGNED, DType, float32, int32, int64, uint32
from ..._faults import Fault
from ..._operands import Items
from ..._ring import BoundRing
from ..._stage import (
    State,
    Value,
    Var,
    as_value,
    bitcast,
    ceil_div,
    choose,
    clamp,
    emitter,
    is_within,
    loop,
    when,
    where,
)
from ..._stage.function import Arguments
from .. import tuning
from ..grid.tiles import block_index
from ..runtime.faults import Reporter
from ..runtime.kernel import kernel_that_waits_itself, wait_for_earlier_kernels
from ..runtime.queue import Queue
from ..tuning import Tuning
from . import elementwise

_CACHE_BITS = 11
_FREE = -1
_GOLDEN_RATIO = 0x9E3779B1
_PIECES_IN_FLIGHT = 4
_MOST_ITEMS_PER_LAUNCH = 2**30  # so that they can be numbered in 32 bits


def is_possible(ring: BoundRing, out: Arrays, accumulate: bool, deterministic: bool) -> bool:
    dtype, operator = ring.dtypes[0], ring.native[0]
    if dtype.kind == "f" and (deterministic if operator == "add" else accumulate):
        return False  # a sum depends on the order, and an extreme would overwrite some of the NaNs that `out` holds
    is_plain = not (ring.has_lift or ring.has_finish) and ring.outputs == ring.dtypes == (dtype,)
    fits = out[0].size < 2**31  # pieces are numbered in 32 bits
    return is_plain and operator is not None and dtype.kind in "iuf" and dtype.size >= 4 and fits


def _has_vectors(ring: BoundRing, arch: int) -> bool:
    return arch >= 90 and ring.dtypes == (float32,) and ring.native[0] == "add"


def _reduce_at(space: str, address: Value, operator: str, values: State) -> None:
    dtype = values[0].dtype
    if dtype.kind == "f" and operator != "add":
        return _extreme_at(space, address, operator, *values)
    letter = "b" if operator in ("and", "or", "xor") else "u" if operator == "add" and dtype.is_integer else dtype.kind
    suffix = f"{letter.replace('i', 's')}{8 * dtype.size}"
    operands = f"v4.{suffix} [$0], {{$1, $2, $3, $4}}" if len(values) == 4 else f"{suffix} [$0], $1"
    ptx.instruction(f"red.{space}.{operator}.{operands};", (), address, *values)


def _extreme_at(space: str, address: Value, operator: str, value: Value) -> None:
    """Floats have no such instruction, but positive ones order as their bits do, and negative ones in reverse."""
    size = value.dtype.size
    opposite, winning_nan = ("min", 2 ** (8 * size - 1) - 1) if operator == "max" else ("max", -1)
    bits = where(value != value, winning_nan, bitcast(value, int32 if size == 4 else int64))
    choose(
        bits >= 0,
        lambda: _reduce_at(space, address, operator, (bits,)),
        lambda: _reduce_at(space, address, opposite, (bits.to(UNSIGNED[size]),)),
    )


class _Pieces:
    def __init__(self, arguments: Arguments, ring: BoundRing, index: DType) -> None:
        self.ring, self.dtype = ring, ring.dtypes[0]
        self.x, self.index, self.out = arguments.arrays((ring.inputs[0], index, self.dtype))
        self.size, self.reporter, self._first_edge = arguments.integer(), Reporter(arguments), arguments.integer()
        self.count, self.per_row, self._vector = arguments.integers(3, int32)

    def for_each_width(self, body: Callable[[int], None]) -> None:
        choose(_has_vectors(self.ring, emitter().arch) and self._vector == 4, lambda: body(4), lambda: body(1))

    def load(self, piece: Value, vector: int) -> tuple[Value, Value, State]:
        edge, exists = piece // self.per_row, piece < self.count
        values = self.x.load_run(piece * vector, vector, exists)
        return edge, self.index.load(edge, exists), tuple(value.to(self.dtype) for value in values)

    def place(self, piece: Value, edge: Value, key: Value, add: Callable[[Value], None]) -> None:
        """Calls `add` with the number of the piece of `out` that this one goes to."""
        with when(piece < self.count):
            target = piece + (key.to(int32) - edge) * self.per_row
            choose(
                is_within(key, self.size),
                lambda: add(target),
                lambda: self.reporter.report(Fault.INDEX, self._first_edge + edge, key, self.size),
            )

    def add(self, target: Value, values: State) -> None:
        _reduce_at("global", self.out.at(target * len(values)), str(self.ring.native[0]), values)


@kernel_that_waits_itself
def add_pieces(arguments: Arguments, tune: Tuning, ring: BoundRing, index: DType) -> None:
    """A piece for each thread, loaded while the kernel before still fills `out`."""
    pieces, piece = _Pieces(arguments, ring, index), block_index() * tune.threads + ptx.special("tid.x")

    def body(vector: int) -> None:
        edge, key, values = pieces.load(piece, vector)
        wait_for_earlier_kernels()
        pieces.place(piece, edge, key, lambda target: pieces.add(target, values))

    pieces.for_each_width(body)


@kernel_that_waits_itself
def add_pieces_through_cache(arguments: Arguments, tune: Tuning, ring: BoundRing, index: DType) -> None:
    """Atomics on one address take turns, so under skew a few destinations would set the pace.

    Each block lets the first destinations it meets claim a slot in shared memory. The popular ones come early,
    and then cost the block one global atomic in all.
    """
    pieces = _Pieces(arguments, ring, index)
    thread = ptx.special("tid.x")
    slots = 1 << _CACHE_BITS
    owners = ptx.shared(int32, slots)
    totals = ptx.shared(pieces.dtype, slots * (4 if _has_vectors(ring, emitter().arch) else 1))

    def body(vector: int) -> None:
        def add(target: Value, values: State) -> None:
            slot = (target.to(uint32) * _GOLDEN_RATIO >> 32 - _CACHE_BITS).to(int32)
            pointer, builder = owners.offset(slot).pointer, emitter().builder
            owner = Var(
                ptx.instruction("ld.relaxed.cta.shared.b32 $0, [$1];", (int32,), owners.offset(slot).address)[0]
            )
            with when(owner.value == _FREE, likely=False):
                claim = builder.cmpxchg(pointer, as_value(_FREE).llvm, target.llvm, "monotonic")
                owner.value = Value(builder.extract_value(claim, 0), int32)

            def in_shared() -> None:
                for k, value in enumerate(values):
                    _reduce_at("shared", totals.offset(k * slots + slot).address, str(ring.native[0]), (value,))

            choose((owner.value == target) | (owner.value == _FREE), in_shared, lambda: pieces.add(target, values))

        for slot in loop(thread, slots, tune.threads):
            owners.store(slot, _FREE)
            for k in range(vector):
                totals.store(k * slots + slot, ring.zero()[0])
        wait_for_earlier_kernels()
        ptx.barrier()
        tile = tune.threads * _PIECES_IN_FLIGHT
        for first in loop(block_index() * tile + thread, pieces.count, ptx.special("nctaid.x") * tile):
            numbers = [first + k * tune.threads for k in range(_PIECES_IN_FLIGHT)]
            for piece, (edge, key, values) in zip(numbers, [pieces.load(piece, vector) for piece in numbers]):
                pieces.place(piece, edge, key, lambda target, values=values: add(target, values))  # type: ignore[misc]
        ptx.barrier()
        for slot in loop(thread, slots, tune.threads):
            with when(owners.load(slot) != _FREE):
                pieces.add(owners.load(slot), tuple(totals.load(k * slots + slot) for k in range(vector)))

    pieces.for_each_width(body)


def scatter(
    queue: Queue, ring: BoundRing, items: Items, index: Array, out: Arrays, accumulate: bool, caches: bool
) -> None:
    x, device, size = items.x[0], queue.device, out[0].shape[0]
    is_aligned = items.columns % 4 == 0 and x.address % (4 * x.dtype.size) == 0 and out[0].address % 16 == 0
    vector = 4 if is_aligned and _has_vectors(ring, device.arch) else 1
    if accumulate:
        queue.start_afresh()  # the kernel reads its input before it waits
    else:
        elementwise.fill(queue, ring, out)
    kernel, tune = (add_pieces_through_cache, tuning.CACHED_ATOMICS) if caches else (add_pieces, tuning.ATOMICS)
    function, per_row = kernel(device, tune, ring, index.dtype), items.columns // vector
    edges, sources = max(1, _MOST_ITEMS_PER_LAUNCH // items.columns), [x.address, index.address]
    for first in range(0, items.count, edges):
        if first:
            queue.is_repeatable = False
            sources = [x.address + first * items.columns * x.dtype.size, index.address + first * index.dtype.size]
        count = min(edges, items.count - first) * per_row
        blocks = ceil_div(count, tune.threads)
        if caches:
            blocks = clamp(blocks // (4 * _PIECES_IN_FLIGHT), 1, function.resident_blocks * tune.waves)
        words = [*sources, out[0].address, size, queue.reporter(), first, count, per_row, vector]
        queue.launch(function, blocks, words)
