"""Which thread runs next."""

from __future__ import annotations

from llvmlite import ir

from ..._dtypes import int64, uint64
from ..._stage import Int, Value, Var, ceil_div, emitter, loop, minimum, repeat, when
from . import meetings, memory, threads, waits
from .routines import WORD, Routine, Variable
from .stacks import new_coroutine, switch
from .threads import (
    CONVERGING,
    DONE,
    IN_EXCHANGE,
    MOST_THREADS,
    READY,
    RESIDENT_BLOCKS,
    THREADS,
    YIELDED,
    Event,
    current,
    stack_bottom,
    stack_pointers,
    states,
    tell_python,
    thread_count,
)

_PATIENCE = 1000  # rounds of idle threads alone, in which every resident block is all but sure to get many turns
_WORK_BETWEEN_EVENTS = 1 << 18  # some milliseconds, after which Python gets a chance to see Ctrl-C

alive = Variable(RESIDENT_BLOCKS)
_entry, _arguments, _random, _work = Variable(), Variable(), Variable(), Variable()


def _draw(below: Int) -> Value:
    _random.value = _random.value * 6364136223846793005 + 1
    return (_random.value.to(uint64) >> 33).to(int64) % below  # type: ignore[no-any-return]


@Routine
def _run_thread() -> None:
    builder = emitter().builder
    kernel = builder.inttoptr(_entry.value.llvm, ir.FunctionType(WORD, [WORD]).as_pointer())
    status = Value(builder.call(kernel, [_arguments.value.llvm]), int64)
    with when(status > 0, likely=False):
        tell_python(Event.RAISED, status)
    threads.pause(DONE)


def _start_block(block: Value, number: Value) -> None:
    threads.block_numbers[block], alive[block] = number, thread_count.value
    memory.poison_shared(block)
    for place in loop(block * MOST_THREADS, block * MOST_THREADS + thread_count.value):
        # Stacks that all began at the same offset would fight over a few lines of the cache.
        stack_pointers[place] = new_coroutine(stack_bottom(place + 1) - place % 64 * 1088, _run_thread.address)
        states[place], waits.stuck_in[place] = READY, 0


def _resume(place: Value) -> None:
    current.value = place
    waits.before_running()
    switch(threads.scheduler_stack_pointer.address(), stack_pointers[place])
    waits.after_running()
    alive[place // MOST_THREADS] -= states[place] == DONE
    _work.value += 1 + waits.TURNS_PER_RUN - waits.turns_left.value
    with when(_work.value > _WORK_BETWEEN_EVENTS, likely=False):
        _work.value = 0
        tell_python(Event.STILL_RUNNING)


@Routine
def _run_warp(warp: Value, lanes: Value) -> None:
    is_first_pass, goes_on = Var(True), Var(True)
    for _ in repeat(lambda: goes_on.value):
        flip = _draw(2) * 31
        for k in loop(0, 32):
            state = states[warp + (k ^ flip)]
            with when(((k ^ flip) < lanes) & ((state == READY) | (is_first_pass.value & (state == YIELDED)))):
                _resume(warp + (k ^ flip))
        is_first_pass.value = goes_on.value = False
        is_converging = Var(False)
        for place in loop(warp, warp + lanes):
            is_converging.value |= states[place] == CONVERGING
            with when(states[place] == IN_EXCHANGE):
                goes_on.value |= meetings.release_exchange(warp, lanes, place) != 0
        with when(is_converging.value & ~goes_on.value):
            meetings.release_converged(warp, lanes)
            goes_on.value = True


def _run_block(block: Value) -> None:
    warps = ceil_div(thread_count.value, 32)
    first = _draw(warps)
    memory.restore_shared(block)
    for k in loop(0, warps):
        start = (first + k) % warps * 32
        _run_warp(block * MOST_THREADS + start, minimum(thread_count.value - start, 32))
    memory.save_shared(block)
    meetings.release_barrier(block * MOST_THREADS, alive[block])


@Routine
def _run_grid() -> None:
    total = threads.grid_sides[0] * threads.grid_sides[1] * threads.grid_sides[2]
    started, ended = Var(total & 0), Var(total & 0)
    for _ in repeat(lambda: ended.value < total):
        block = _draw(RESIDENT_BLOCKS)
        with when((alive[block] == 0) & (started.value < total)):
            _start_block(block, started.value)
            started.value += 1
        with when(alive[block] > 0):
            _run_block(block)
            ended.value += alive[block] == 0
            waits.idle_rounds.value += 1
            with when(waits.idle_rounds.value > _PATIENCE):
                tell_python(Event.DEADLOCK, total - started.value)
    tell_python(Event.FINISHED)


@Routine
def begin(entry: Value, arguments: Value, seed: Value) -> None:
    """Drops whatever an earlier launch left, and readies this one for `advance`."""
    _entry.value, _arguments.value, _random.value = entry, arguments, seed
    _work.value = waits.idle_rounds.value = 0
    for block in range(RESIDENT_BLOCKS):
        alive[block] = 0
    threads.stopped_stack_pointer.value = new_coroutine(stack_bottom(THREADS + 1), _run_grid.address)
