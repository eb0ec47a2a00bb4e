"""Puts into words why the machine stopped a kernel."""

from __future__ import annotations

from ._machine import meetings, memory, scheduler, threads, waits
from ._machine.memory import Region
from ._machine.routines import Variable
from ._machine.threads import MOST_THREADS, Event
from ._retarget.variables import PADDING


def _index(number: int, sides: Variable) -> str:
    width, height, depth = sides.host
    coordinates = number % width, number // width % height, number // width // height
    return str(coordinates if depth > 1 else coordinates[:2] if height > 1 else number)


def _thread(place: int) -> str:
    return f"thread {_index(place % MOST_THREADS, threads.block_sides)}"


def name_of(place: int) -> str:
    return f"block {_index(threads.block_numbers.host[place // MOST_THREADS], threads.grid_sides)}, {_thread(place)}"


def _block_of(place: int) -> range:
    first = place - place % MOST_THREADS
    return range(first, first + threads.thread_count.host[0])


def _out_of_bounds(address: int, size: int, space: int, shared: list[Region], live: list[Region]) -> str:
    if any(not each.is_writable and 0 <= address - each.start <= each.size - size for each in live):
        return "a write to a read-only array"
    is_near_shared = any(-PADDING <= address - each.start < each.size + PADDING for each in shared)
    is_shared = space == memory.SHARED_SPACE or (space == memory.ANY_SPACE and is_near_shared)
    return f"{'shared' if is_shared else 'global'} access of {size} bytes out of bounds"


def _deadlock(unstarted: int) -> str:
    states = threads.states.host
    resident = [block for block, count in enumerate(scheduler.alive.host) if count]
    resident.sort(key=threads.block_numbers.host.__getitem__)
    places = [place for block in resident for place in _block_of(block * MOST_THREADS) if states[place] != threads.DONE]
    if looping := [place for place in places if waits.stuck_in.host[place]]:
        text = f"{name_of(looping[0])}: deadlock: it waits in a loop, and no thread changes memory any more"
        if unstarted:
            text += f"; {unstarted} more blocks cannot start until one of the {len(resident)} resident ones ends"
        return text
    place = next(place for place in places if states[place] == threads.IN_EXCHANGE)
    mask = meetings.masks.host[place]
    return f"{name_of(place)}: deadlock: a shuffle, vote or syncwarp that a lane of its mask {mask:#010x} never joins"


def fault(
    event: Event, shared: list[Region], live: list[Region], sites: list[str], last_printed: dict[str, str]
) -> str:
    place, (first, second, third) = threads.current.host[0], threads.details.host
    match event:
        case Event.DEADLOCK:
            return _deadlock(first)
        case Event.MISSED_BARRIER:
            states = [threads.states.host[each] for each in _block_of(first)]
            place, waiting = first + states.index(threads.DONE), first + states.index(threads.AT_BARRIER)
            text = f"it ended without reaching a barrier that {_thread(waiting)} waits at"
        case Event.SPLIT_BARRIER:
            place, text = first, f"it waits at a barrier other than the one that {_thread(0)} waits at"
        case Event.BAD_INDEX:
            # A negative index has had the size added to it.
            text = f"index {first - second if first < 0 else first} is out of bounds for size {second} ({sites[third]})"
        case Event.OUT_OF_BOUNDS:
            text = _out_of_bounds(first, second, third, shared, live)
        case Event.MISALIGNED:
            text = f"misaligned access of {second} bytes"
        case Event.BAD_PREFETCH:
            text = f"a prefetch of {first} bytes"
        case Event.BAD_MASK:
            text = f"the mask {first:#010x} leaves out its own lane"
        case Event.STACK_OVERFLOW:
            text = "its calls nest too deeply for its stack"
        case Event.TRAP:
            text = f"trap: {last_printed.get(name_of(place), '').strip()}"
    return f"{name_of(place)}: {text}"
