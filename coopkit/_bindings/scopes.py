"""Who takes part in a call: a logical warp or the whole block."""

from __future__ import annotations

import dataclasses
import math
import numbers
from typing import Any

from llvmlite import ir

from .._coop import block as blocks
from .._coop import ptx, warp
from .._coop.block import Block, SharedStates
from .._coop.exchange import BlockTile, WarpTile, shared_words
from .._coop.monoids import Monoid
from .._coop.ptx import ALL_LANES, WARP
from .._coop.warp import Team
from .._dtypes import int32, uint32
from .._stage import Bool, Int, State, Value, as_value, emitter, minimum, when

_GLOBAL_SPACE = 1
_MOST_THREADS = 1024
_MOST_SHARED_BYTES = 48 << 10  # that a kernel can declare


def checked_count(value: Any, name: str, most: int) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if not 1 <= int(value) <= most:
        raise ValueError(f"{name} must be from 1 to {most}, not {value}")
    return int(value)


def _global_variable(name: str, initial: ir.Constant) -> ir.GlobalVariable:
    module = emitter().builder.module
    variable = ir.GlobalVariable(module, initial.type, module.get_unique_name(name), _GLOBAL_SPACE)
    variable.initializer, variable.linkage = initial, "internal"
    return variable


def trap_if(condition: Bool, message: str) -> None:
    """One thread of the grid prints the message and ends the launch; the others stop where they are."""
    with when(condition, likely=False):
        target = emitter()
        claimed = _global_variable("coopkit_trapped", as_value(0).llvm)
        with when(Value(target.builder.atomic_rmw("xchg", claimed, as_value(1).llvm, "monotonic"), int32) == 0):
            text = bytearray(f"coopkit: {message}\n\0".encode())
            stored = _global_variable("coopkit_message", ir.ArrayType(ir.IntType(8), len(text))(text))
            pointer = ir.IntType(8).as_pointer()
            target.call("vprintf", ir.IntType(32), [target.builder.addrspacecast(stored, pointer), pointer(None)])
            ptx.instruction("trap;", ())
        ptx.instruction("exit;", ())
        # The optimiser cannot see that an `exit` ends the thread, and would keep values in registers for what follows.
        target.builder.unreachable()
        target.builder.position_at_end(target.builder.append_basic_block("never"))


def _thread_and_count() -> tuple[Value, Value]:
    (x, y, z), (width, height, depth) = ([ptx.special(f"{name}.{axis}") for axis in "xyz"] for name in ("tid", "ntid"))
    return x + width * (y + height * z), width * height * depth


class WarpScope:
    """Each warp splits into groups of `width` lanes. The last group of a warp or a block may be shorter."""

    def __init__(self, width: Any) -> None:
        self.size = checked_count(width, "width", WARP)

    def _team(self) -> Team:
        thread, threads = _thread_and_count()
        lane = thread & (WARP - 1)
        rank = lane % self.size
        size = minimum(minimum(threads - (thread - rank), WARP - (lane - rank)), self.size)
        mask = as_value(ALL_LANES, uint32) >> (WARP - size).to(uint32) << (lane - rank).to(uint32)
        return Team(lane, rank, self.size, size, mask)

    def require_size(self, what: str) -> None:
        """Any block splits into warps."""

    def require_room(self, what: str, count: int) -> None:
        """A warp's items move by shuffles."""

    def tile(self, what: str, count: int) -> WarpTile:
        return WarpTile.of(self._team(), count)

    def rank(self) -> Value:
        return self._team().rank

    def reduce(self, monoid: Monoid, state: State, valid: Int | None, broadcast: bool) -> State:
        return warp.reduce(monoid, state, self._team(), valid, broadcast)

    def scan(self, monoid: Monoid, run: list[State], exclusive: bool) -> tuple[list[State], State]:
        (scanned,), total = warp.scan(monoid, [run], self._team(), exclusive)
        return scanned, total


class BlockScope:
    def __init__(self, threads_per_block: Any, module: str = "block") -> None:
        self._module = module
        shape = tuple(threads_per_block) if isinstance(threads_per_block, tuple | list) else (threads_per_block,)
        if not 1 <= len(shape) <= 3:
            raise ValueError(f"threads_per_block has {len(shape)} dimensions, but a block has 1 to 3")
        sides = [checked_count(side, "threads_per_block", _MOST_THREADS) for side in shape]
        self.size = checked_count(math.prod(sides), "threads_per_block", _MOST_THREADS)

    def require_size(self, what: str) -> None:
        built = f"{self._module}.{what} was built for {self.size} threads per block"
        trap_if(_thread_and_count()[1] != self.size, f"{built}, but launched with another number")

    def require_room(self, what: str, count: int) -> None:
        if (size := 4 * shared_words(self.size, count)) > _MOST_SHARED_BYTES:
            raise ValueError(
                f"block.{what} of {self.size} threads with {count} items each needs {size} bytes of shared memory, "
                f"and a kernel can declare {_MOST_SHARED_BYTES}; use fewer threads or items"
            )

    def tile(self, what: str, count: int) -> BlockTile:
        self.require_size(what)
        return BlockTile.of(Block.of(self.size, ptx.computed_here(self.rank())), count)

    def _block(self, what: str, monoid: Monoid) -> Block:
        """Nothing here needs the caller's value, so it all passes while the caller's loads are in flight."""
        block = Block.of(self.size, ptx.computed_here(self.rank()))
        if block.warps > 1:
            block = dataclasses.replace(block, totals=SharedStates(monoid.dtypes, block.warps))
            ptx.barrier()  # in a loop, the call before may still be reading the totals
        self.require_size(what)
        return block

    def rank(self) -> Value:
        return _thread_and_count()[0]

    def reduce(self, monoid: Monoid, state: State, valid: Int | None, broadcast: bool) -> State:
        return blocks.reduce(monoid, state, self._block("reduce", monoid), valid, broadcast)

    def scan(self, monoid: Monoid, run: list[State], exclusive: bool) -> tuple[list[State], State]:
        return blocks.scan(monoid, run, self._block("scan", monoid), exclusive)


Scope = WarpScope | BlockScope
