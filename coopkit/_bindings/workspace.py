"""The array through which the blocks of a user's kernel meet: a header, and then the mailbox of a look-back.

The library's own launches get their tags from the host. Here the tag is the high half of a counter in the header.
As it finishes, each block adds 1 to that, except the first, which adds what makes them 2^32 together. So the tag
changes exactly when every block is done with it, however many there are, and nobody waits for that.
"""

from __future__ import annotations

import functools
import hashlib
import operator
from typing import Any

import numpy as np
from numba import TypingError, types

from .._arrays import HOST, view
from .._coop import atomic, ptx
from .._coop.block import Block
from .._cuda.grid.mailbox import LookBack, Mailbox, Post, Tree, slot_words, tree_levels, tree_slots
from .._cuda.grid.memory import Global
from .._cuda.grid.tiles import block_index
from .._cuda.runtime.gpu import open_gpu
from .._dtypes import DTypes, int64, uint32, uint64
from .._ring import BoundRing, describe
from .._ring.binding import Raw, refuse_runtime
from .._stage import Int, Memory, Value, emitter, loop, when, where
from .combine import for_kernels
from .operands import KernelArray
from .scopes import checked_count, trap_if

_RADIX_BITS = 5
_RING, _COUNTER, _HEADER_WORDS = 0, 1, 16  # the header has a cache line to itself
_FIRST_TAG = 1
_MOST_BLOCKS = 2**24
_SWEEP_PERIOD = 2**31  # in launches
_REMEMBERED_USES = 4


def grid_ring(ring: Any, dtypes: DTypes) -> BoundRing:
    """The ring as a workspace knows it. Data of 16 bits and the float32 that it is computed in give the same."""
    raw = ring if ring is None else Raw(ring, keeps_lift=False)
    return for_kernels(describe(raw, tuple(dtype.computed for dtype in dtypes)), accumulates=True)


def _fingerprint(ring: BoundRing) -> int:
    return int.from_bytes(hashlib.sha256(ring.definition.key.encode()).digest()[:8], "little", signed=True)


def _words_for(blocks: Int, ring: BoundRing) -> Int:
    """With one tile more, even a grid of one block has a slot for its mark."""
    return _HEADER_WORDS + tree_slots(blocks + 1, _RADIX_BITS) * slot_words(ring.dtypes)


def make_workspace(ring: Any, blocks: Any, like: Any) -> Any:
    refuse_runtime(ring)
    blocks = checked_count(blocks, "blocks", _MOST_BLOCKS)
    arrays = [view(each, "like") for each in (like if isinstance(like, tuple) and like else [like])]
    bound, first = grid_ring(ring, tuple(array.dtype for array in arrays)), arrays[0]
    header, words = np.zeros(_HEADER_WORDS, np.int64), _words_for(blocks, bound)
    header[_RING], header[_COUNTER] = _fingerprint(bound), _FIRST_TAG << 32
    if first.device == HOST:
        return np.pad(header, (0, words - _HEADER_WORDS))
    device, stream = open_gpu(first.device).device, first.library.stream(first)
    with device.entered(stream):
        if device.is_capturing(stream):
            raise RuntimeError("a workspace cannot be made while a CUDA graph is captured; make it beforehand")
        space = first.library.for_kernels().empty((words,), int64, first.device, stream)
        device.clear(space.address, 8 * words, stream)
        device.wait(stream)
        device.write(space.address, header.tobytes())
    return space.owner


def require_workspace(kind: Any) -> None:
    if not (isinstance(kind, types.Array) and (kind.dtype, kind.ndim, kind.layout) == (types.int64, 1, "C")):
        raise TypingError(f"the first argument of a grid primitive must come from coopkit.grid.workspace, not {kind}")


def _was_used_by_this_function(address: Value) -> Value:
    """Notes the use. Where the function has no loop and one call, the optimiser leaves nothing of this."""
    builder = emitter().builder
    if not hasattr(builder.function, "coopkit_workspaces"):
        builder.function.coopkit_workspaces = recent = Memory.local(int64, _REMEMBERED_USES)
        with builder.goto_entry_block():
            for k in range(_REMEMBERED_USES):
                recent.store(k, 0)
    recent = builder.function.coopkit_workspaces
    earlier = [recent.load(k) for k in range(_REMEMBERED_USES)]
    for k, each in enumerate([address, *earlier[:-1]]):
        recent.store(k, each)
    return functools.reduce(operator.or_, [(each != 0) & (each == address) for each in earlier])


class Visit:
    """One block's use of a workspace. The whole block makes this, which takes a barrier, then enters and leaves.

    The header is read at once, while the caller's own loads are in flight. Traps wait for `enter`, because whatever
    is held across one costs registers of its own.
    """

    def __init__(self, what: str, array: KernelArray, ring: BoundRing, known_as: BoundRing, block: Block) -> None:
        self._ring, self._block, self._header = ring, block, Global(array.memory.address, uint64)
        self._words, self._word_count = self._header.offset(_HEADER_WORDS), array.size - _HEADER_WORDS
        self.number, self.blocks = block_index(), ptx.special("nctaid.x")
        is_small = (self.blocks > _MOST_BLOCKS) | (array.size < _words_for(self.blocks, ring))
        is_misplaced = (self._header.address & 15 != 0) | ~ptx.is_in("global", array.memory)
        found = ptx.shared(uint32, 3)
        with when((block.thread == 0) & ~is_small & ~is_misplaced):
            fingerprint, counter = atomic.peek("global", self._header.address, uint64, 2)
            tag = (counter >> 32).to(uint32)
            # A function cannot remember an earlier call of itself, but the block's own slot does.
            has_posted = Mailbox(Post(self._words, tag), ring.dtypes).has_arrived(self.number)
            for k, value in enumerate([tag, fingerprint.to(int64) != _fingerprint(known_as), has_posted]):
                found.store(k, value)
        ptx.barrier()
        self._tag, is_foreign, is_second = map(found.load, range(3))

        name = f"{known_as.name} of dt {', '.join(map(str, known_as.definition.dtypes))}".replace("%", "%%")
        subject, twice = f"grid.{what}: the workspace", "was used a second time in one launch"
        foreign = f"was made for another ring than {name}, or is no workspace"
        otherwise = "or by two launches at once, or not by every block of the launch before"
        self._faults = [
            (ptx.special("nctaid.y") | ptx.special("nctaid.z") != 1, f"grid.{what} needs a one-dimensional grid"),
            (is_small, f"{subject} is too small for this grid, or was made for another ring"),
            (is_misplaced | (is_foreign != 0), f"{subject} {foreign}"),
            (_was_used_by_this_function(self._header.address), f"{subject} {twice}"),
            (is_second != 0, f"{subject} {twice}, {otherwise}"),
        ]
        self._too_long = f"grid.{what} was not called by every block: one waited too long for an earlier one"
        self._has_fault = functools.reduce(operator.or_, [condition for condition, _ in self._faults])
        # This branch also keeps the assembler from waiting for the caller's items before it asks for the header.
        with when((self._tag & (_SWEEP_PERIOD - 1) == 0) & ~self._has_fault, likely=False):
            self._sweep()

    def enter(self) -> LookBack:
        with when(self._has_fault, likely=False):
            for condition, message in self._faults:
                trap_if(condition, message)
        tree = Tree(Post(self._words, self._tag), self.blocks, tree_levels(self.blocks, _RADIX_BITS), 0)
        give_up = functools.partial(trap_if, message=self._too_long)
        return LookBack(tree, self._ring, _RADIX_BITS, min(self._block.threads, ptx.WARP), give_up)

    def leave(self) -> None:
        """The block reads the mailbox no more, and has passed a barrier since it last did."""
        with when(self._block.thread == 0):
            # Nobody needs the last block's total, so the look-back left its slot without the mark of a first use.
            with when(self.number == self.blocks - 1):
                Mailbox(Post(self._words, self._tag), self._ring.dtypes).post(self.number, self._ring.zero())
            step = where(self.number == 0, 2**32 + 1 - self.blocks.to(int64), 1)
            atomic.reduce_at("global", self._header.at(_COUNTER), "add", (step,))

    def _sweep(self) -> None:
        """A word that only some larger grid wrote would seem new again after 2^32 launches, so old tags are renewed."""
        threads, previous = self._block.threads, (self._tag - 1).to(uint64) << 32
        first = self.number.to(int64) * threads + self._block.thread
        for index in loop(first, self._word_count, self.blocks.to(int64) * threads):
            (word,) = atomic.peek("global", self._words.at(index), uint64, 1)
            with when((word >> 32).to(uint32) != self._tag):  # if a post comes in between, the swap leaves it alone
                atomic.swap("global", self._words.at(index), (word,), (previous,))
        ptx.barrier()
