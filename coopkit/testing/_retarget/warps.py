"""What a warp's instructions and the special registers give, whether PTX or an NVVM intrinsic asks."""

from __future__ import annotations

import zlib

from ..._dtypes import int64, uint32
from ..._stage import Int, Value, as_value, where
from .._machine import meetings, memory, threads
from .stand_ins import Table

special = Table()


@special(r"(tid|ntid|ctaid|nctaid)\.([xyz])")
def _coordinate(name: str, axis: str) -> Value:
    routines = threads.thread_index, threads.block_side, threads.block_index, threads.grid_side
    return routines[("tid", "ntid", "ctaid", "nctaid").index(name)]("xyz".index(axis))


special("laneid")(threads.lane)
special("warpsize")(lambda: as_value(32))
special("clock")(lambda: as_value(0))  # time stands still, so that a wait that cannot end is seen to repeat itself
special("lanemask_lt")(lambda: (1 << threads.lane()) - 1)
special("dynamic_smem_size")(memory.dynamic_shared_bytes)


def exchange(name: str, mask: Value, offer: Int, is_forgiving: bool) -> Value:
    kind = zlib.crc32(name.encode()) << 1 | meetings.FORGIVING * is_forgiving
    return meetings.exchange(kind, mask.to(uint32), offer)


def shuffle(
    mode: str, mask: Value, offer: Value, lane: Value, limits: Value, is_forgiving: bool = False
) -> tuple[Value, Value]:
    """The source's offer, and whether there is a source. `limits` is PTX's operand `c`."""
    exchange(f"shuffle {mode}", mask, offer, is_forgiving)
    own, lane, limits = threads.lane(), lane.to(int64) & 31, limits.to(int64)
    segment = limits >> 8 & 31
    first = own & segment
    limit = first | limits & 31 & ~segment
    source = {
        "idx": lambda: first | lane & ~segment,
        "up": lambda: own - lane,
        "down": lambda: own + lane,
        "bfly": lambda: own ^ lane,
    }[mode]()
    has_source = source >= limit if mode == "up" else source <= limit
    return meetings.offer_of(where(has_source, source, own)), has_source


def vote(mode: str, mask: Value, offer: Value, is_forgiving: bool = False) -> Value:
    ayes = exchange(f"vote {mode}", mask, offer, is_forgiving)
    if mode == "ballot":
        return ayes
    any_, all_ = ayes != 0, ayes == meetings.lanes_met()
    return {"any": any_, "all": all_, "uni": all_ | ~any_}[mode]  # type: ignore[no-any-return]


def match(mode: str, mask: Value, offer: Value, is_forgiving: bool = False) -> tuple[Value, Value]:
    exchange(f"match {mode}", mask, offer, is_forgiving)
    same = meetings.lanes_that_offered(offer)
    agree = same == meetings.lanes_met()
    return same if mode == "any" else where(agree, same, 0), agree
