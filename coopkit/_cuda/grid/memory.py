"""Global memory: single items, and runs of consecutive items in accesses of up to 16 bytes."""

from __future__ import annotations

import functools
import itertools
import operator
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..._coop.ptx import computed_here, instruction
from ..._dtypes import DType, int64, uint32
from ..._stage import Bool, Int, State, Value, as_value, choose, emitter, when
from ..._stage.values import pack_run, unpack_run

VECTOR_BYTES = 16


def _suffix(size: int) -> str:
    return {1: "u8", 2: "u16", 4: "b32", 8: "v2.b32", 16: "v4.b32"}[size]


def _registers(first: int, count: int) -> str:
    names = ", ".join(f"${first + k}" for k in range(count))
    return names if count == 1 else f"{{{names}}}"


@dataclass(frozen=True)
class Global:
    address: Value
    dtype: DType

    def at(self, index: Int) -> Value:
        return self.address + as_value(index, int64) * self.dtype.size

    def from_item(self, index: Int) -> Global:
        """The rest of the array. Its address is worked out once, and not again at each access."""
        return Global(computed_here(self.at(index)), self.dtype)

    def is_aligned(self, run: int) -> Value:
        return self.address & (min(VECTOR_BYTES, run * self.dtype.size) - 1) == 0

    def _access_bytes(self, run: int) -> int:
        """A lone complex number is only as aligned as its parts."""
        size = self.dtype.size
        return size // 2 if run == 1 and self.dtype.kind == "c" else min(VECTOR_BYTES, run * size)

    def load_run(
        self, index: Int, run: int, when: Bool = True, hint: str = "", padding: Any = None, skip: int = 0
    ) -> State:
        """`run` items from an address aligned to them, `skip` items past `index`.

        Where `when` is false they are `padding`, a NumPy scalar, or else 0.
        """
        size, step, start = self.dtype.size, self._access_bytes(run), self.at(index)
        count = -(-step // 4)
        words: list[Value] = []
        padded = struct.unpack(
            f"{-(-run * size // 4)}I",
            (b"" if padding is None else padding.tobytes() * run).ljust(max(4, run * size), b"\0"),
        )
        for offset in range(0, run * size, step):
            text = f"ld.global{hint}.{_suffix(step)} {_registers(0, count)}, [${count}+{skip * size + offset}];"
            words += instruction(text, (uint32,) * count, start, when=when, otherwise=padded[offset // 4 :][:count])
        return unpack_run(words, self.dtype, run)

    def store_run(self, index: Int, values: Sequence[Value], when: Bool = True, skip: int = 0) -> None:
        step, start = self._access_bytes(len(values)), self.at(index)
        count = -(-step // 4)
        words = pack_run([as_value(value, self.dtype) for value in values])
        for k in range(0, len(words), count):
            text = f"st.global.{_suffix(step)} [$0+{skip * self.dtype.size + 4 * k}], {_registers(1, count)};"
            instruction(text, (), start, *words[k : k + count], when=when)

    def load(self, index: Int, when: Bool = True) -> Value:
        return self.load_run(index, 1, when)[0]

    def store(self, index: Int, value: Int, when: Bool = True) -> None:
        self.store_run(index, [value], when)

    def prefetch(self, first: Value, stop: Value) -> None:
        """Asks for these items to be brought to the L2 cache, where the card can do so in one instruction."""
        if emitter().arch >= 90:
            start = (self.at(first) + (VECTOR_BYTES - 1)) & -VECTOR_BYTES
            size = (self.at(stop) & -VECTOR_BYTES) - start
            with when(size > 0):
                instruction("cp.async.bulk.prefetch.L2.global [$0], $1;", (), start, size.to(uint32))


Fields = Sequence[Global]


def all_aligned(arrays: Fields, run: int) -> Value:
    return functools.reduce(operator.and_, [array.is_aligned(run) for array in arrays])


def load_runs(
    arrays: Fields,
    starts: Sequence[Int],
    counts: Sequence[Int],
    run: int,
    whole: Bool,
    padding: Sequence[Any] = (),
    streams: Bool = False,
    wanted: Sequence[Bool] = (),
) -> list[list[State]]:
    """From each start, `run` items, of which those past its count are `padding`, or else 0.

    `whole` promises that the runs are aligned, and that one with any item to read may be read in full. With
    `streams` the items are the first to leave the cache, instead of pushing out what it held. Runs that
    are not `wanted` are all padding.
    """
    fields = list(itertools.zip_longest(arrays, padding))
    runs = zip(starts, counts, wanted or [count > 0 for count in counts])
    loads = [(array, fill, *each) for each in runs for array, fill in fields]

    def with_hint(hint: str) -> State:
        return tuple(each for array, fill, start, _, on in loads for each in array.load_run(start, run, on, hint, fill))

    def as_vectors() -> State:
        return choose(streams, lambda: with_hint(".cs"), lambda: with_hint(""), likely=True)

    def one_by_one() -> State:
        return tuple(
            array.load_run(start, 1, (count > k) & on, "", fill, k)[0]
            for array, fill, start, count, on in loads
            for k in range(run)
        )

    values = choose(run == 1 or whole, as_vectors, one_by_one, likely=True)
    size = run * len(arrays)
    return [[values[first + k : first + size : run] for k in range(run)] for first in range(0, len(values), size)]


def store_runs(
    arrays: Fields,
    starts: Sequence[Int],
    counts: Sequence[Int],
    runs: Sequence[Sequence[State]],
    whole: Bool,
) -> None:
    """The reverse of `load_runs`. Here `whole` promises that a run with any item to write is written in full."""

    def as_vectors() -> None:
        for start, count, run in zip(starts, counts, runs):
            for array, values in zip(arrays, zip(*run)):
                array.store_run(start, values, count > 0)

    def one_by_one() -> None:
        for start, count, run in zip(starts, counts, runs):
            for k, item in enumerate(run):
                for array, value in zip(arrays, item):
                    array.store_run(start, [value], count > k, skip=k)

    choose(len(runs[0]) == 1 or whole, as_vectors, one_by_one, likely=True)
