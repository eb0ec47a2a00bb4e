"""Run-time control flow. Never `break` out of these loops: the code after the `yield` closes them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir

from .._dtypes import int32, int64
from .emitter import emitter
from .values import Bool, Int, Value, as_value, where


class Var:
    """A value, or a tuple of them, that changes across branches and loops. It ends up in registers."""

    def __init__(self, initial: Any) -> None:
        self._is_tuple = isinstance(initial, tuple)
        values = [as_value(value) for value in (initial if self._is_tuple else (initial,))]
        builder = emitter().builder
        # Only slots of the entry block are promoted to registers.
        with builder.goto_entry_block():
            self._slots = [(builder.alloca(value.llvm.type), value.dtype) for value in values]
        self.value = initial

    @property
    def value(self) -> Any:
        values = tuple(Value(emitter().builder.load(slot), dtype) for slot, dtype in self._slots)
        return values if self._is_tuple else values[0]

    @value.setter
    def value(self, new: Any) -> None:
        for (slot, dtype), value in zip(self._slots, new if self._is_tuple else (new,), strict=True):
            emitter().builder.store(as_value(value, dtype).llvm, slot)


@contextmanager
def when(condition: Bool, likely: bool | None = None) -> Iterator[None]:
    if condition is True:
        yield
    else:
        builder = emitter().builder
        body, after = builder.append_basic_block("then"), builder.append_basic_block("endif")
        branch = builder.cbranch(as_value(condition).llvm, body, after)
        if likely is not None:
            branch.set_weights([99, 1] if likely else [1, 99])
        builder.position_at_end(body)
        yield
        builder.branch(after)
        builder.position_at_end(after)


def choose(condition: Bool, then: Callable[[], Any], otherwise: Callable[[], Any], likely: bool | None = None) -> Any:
    """Runs one of two functions and gives its result: a value, a tuple of them, or None."""
    if not isinstance(condition, Value):
        return then() if condition else otherwise()
    with emitter().builder.if_else(condition.llvm, likely) as (first, second):
        with first:
            value = then()
            result = None if value is None else Var(value)
        with second:
            value = otherwise()
            if result is not None:
                result.value = value
    return None if result is None else result.value


def repeat(condition: Callable[[], Bool]) -> Iterator[None]:
    """`for _ in repeat(lambda: ...)` is a while loop."""
    builder = emitter().builder
    head, body, after = (builder.append_basic_block(name) for name in ("while", "do", "done"))
    builder.branch(head)
    builder.position_at_end(head)
    builder.cbranch(as_value(condition()).llvm, body, after)
    builder.position_at_end(body)
    yield
    builder.branch(head)
    builder.position_at_end(after)


def loop(start: Int, stop: Int, step: Int = 1) -> Iterator[Value]:
    """Like `range`, upwards."""
    is_wide = any(as_value(bound).dtype.size == 8 for bound in (start, stop, step))
    counter = Var(as_value(start, int64 if is_wide else int32))
    for _ in repeat(lambda: counter.value < stop):
        yield counter.value
        counter.value += step


def plain_loop(start: Int, stop: Int, step: int = 1, unroll: int = 1) -> Iterator[Value]:
    """A `loop` that the compiler unrolls just so many times, and does not vectorise."""
    builder = emitter().builder
    for counter in loop(start, stop, step):
        yield counter
        latch = builder.block
    module, number = builder.module, ir.IntType(32)
    hints = [["llvm.loop.unroll.count", number(unroll)] if unroll > 1 else ["llvm.loop.unroll.disable"]]
    hints.append(["llvm.loop.isvectorized", number(1)])
    node = module.add_metadata([f"loop {len(module.metadata)}", *map(module.add_metadata, hints)])
    node.operands = (node, *node.operands[1:])  # LLVM knows a loop's hints by their reference to themselves
    latch.terminator.set_metadata("llvm.loop", node)


def doubling(start: Int, stop: Int) -> Iterator[Int]:
    """`start`, twice that and so on, below `stop`. Unrolled when both are known at compile time."""
    if isinstance(start, int) and isinstance(stop, int):
        yield from (start << k for k in range(stop.bit_length()) if start << k < stop)
    else:
        step = Var(as_value(start, int32))
        for _ in repeat(lambda: step.value < stop):
            yield step.value
            step.value *= 2


def binary_search(low: Value, high: Value, is_past: Callable[[Value], Value]) -> Value:
    """One thread finds the first number from `low` for which `is_past` holds, or else `high`."""
    first, last = Var(low), Var(high)
    for _ in repeat(lambda: first.value < last.value):
        middle = first.value + ((last.value - first.value) >> 1)
        past = is_past(middle)
        first.value, last.value = where(past, first.value, middle + 1), where(past, middle, last.value)
    return first.value
