"""NVVM's intrinsics, which Numba's `cuda.*` functions become, by their names after `llvm.nvvm.`."""

from __future__ import annotations

from ..._stage import Memory, Value, Var, when, where
from .._machine import meetings, memory
from . import warps
from .stand_ins import Table, call_site

intrinsic = Table()
_SPACES = {"global": memory.GLOBAL_SPACE, "shared": memory.SHARED_SPACE, "local": memory.LOCAL_SPACE}

intrinsic(r"read\.ptx\.sreg\.(.*)")(warps.special.run)
intrinsic(r"membar\.\w+")(lambda: None)
intrinsic(r"isspacep\.(global|shared|local)")(lambda space, address: memory.space_of(address) == _SPACES[space])
intrinsic("barrier0")(lambda: meetings.barrier(call_site(), 0))
intrinsic(r"barrier0\.popc")(lambda offer: meetings.barrier(call_site(), offer))
intrinsic(r"barrier0\.or")(lambda offer: meetings.barrier(call_site(), offer) != 0)
intrinsic(r"barrier0\.and")(lambda offer: meetings.barrier(call_site(), offer == 0) == 0)
intrinsic(r"bar\.warp\.sync")(lambda mask: warps.exchange("barrier", mask, 0, is_forgiving=True))
intrinsic(r"match\.(any|all)\.sync\.i\d+")(lambda mode, mask, offer: warps.match(mode, mask, offer, is_forgiving=True))


@intrinsic(r"shfl\.sync\.i32")
def _shuffle(mask: Value, mode: Value, offer: Value, lane: Value, limits: Value) -> tuple[Value, Value]:
    result = Var((offer, offer == 0))
    for code, name in enumerate(["idx", "up", "down", "bfly"]):
        with when(mode == code):
            result.value = warps.shuffle(name, mask, offer, lane, limits, is_forgiving=True)
    return result.value  # type: ignore[no-any-return]


@intrinsic(r"vote\.sync")
def _vote(mask: Value, mode: Value, offer: Value) -> tuple[Value, Value]:
    result = Var(mask)
    for code, name in enumerate(["all", "any", "uni", "ballot"]):
        with when(mode == code):
            result.value = warps.vote(name, mask, offer, is_forgiving=True)
    return result.value, result.value != 0


@intrinsic(r"atomic\.load\.(add|inc|dec)\..*")
def _update(name: str, address: Value, value: Value) -> Value:
    memory.check_access(address, value.dtype.size, value.dtype.size, memory.ANY_SPACE, 1)
    item = Memory.at(address, value.dtype)
    old = item.load(0)
    if name == "add":
        item.store(0, old + value)
    elif name == "inc":
        item.store(0, where(old >= value, 0, old + 1))
    else:
        item.store(0, where((old == 0) | (old > value), value, old - 1))
    return old
