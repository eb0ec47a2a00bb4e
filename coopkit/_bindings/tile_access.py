"""Which of a tile's items a thread of a user's kernel reads and writes, and in what accesses."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence

from .._coop import ptx
from .._coop.load_store import VECTOR_BYTES, load_runs, store_runs, trade_runs
from .._coop.ptx import WARP
from .._cuda.grid.memory import Global
from .._dtypes import int32, int64
from .._stage import Bool, Int, State, Value, clamp, minimum, when
from .operands import (
    KernelArray,
)
from .scopes import BlockScope, Scope

# Where each thread has several vectors, this many neighbours access one thread's at a time, and then trade them.
# The cache joins a thread's loads well enough until it has many, so loads trade only from more vectors on.
_TRADING_LANES, FEWEST_LOADED, FEWEST_STORED = 4, 8, 2


class TileAccess:
    """This thread's items among those from `start` on. Nothing past an array's end, or past `valid`, is touched."""

    def __init__(
        self, scope: Scope, count: int, striped: bool, arrays: list[KernelArray], valid: Value | None, start: Int
    ) -> None:
        self._arrays, self._start, self._count, self._striped = arrays, start, count, striped
        self._rank, self._size = scope.rank(), scope.size * count
        self._trades = isinstance(scope, BlockScope) and scope.size % WARP == 0 and not striped
        own = self._rank if striped else self._rank * count
        # Offsets that are known here go into the instructions, so that a thread needs just one address.
        self._offsets = [k * scope.size if striped else k for k in range(count)]
        self._first = start + own.to(int64)
        left = [array.size - start if valid is None else minimum(valid, array.size - start) for array in arrays]
        self._limits = [clamp(each, 0, self._size).to(int32) for each in left]
        self._left = [limit - own for limit in self._limits]

    def positions(self) -> list[Value]:
        return [self._first + offset for offset in self._offsets]

    def _run(self, array: KernelArray) -> int:
        run = math.gcd(self._count, VECTOR_BYTES // array.dtype.size)
        return run if run * array.dtype.size >= 4 and not self._striped else 1

    def _group(self, array: KernelArray, fewest: int) -> int:
        runs = self._count // self._run(array)
        return math.gcd(runs, _TRADING_LANES) if self._trades and runs >= fewest else 1

    def is_whole(self, fewest: int) -> Value:
        """Whether all these items exist, and are aligned to vectors. Lanes that trade get one answer."""
        trades = any(self._group(array, fewest) > 1 for array in self._arrays)
        conditions = [left > self._offsets[-1] for left in self._left]
        if trades:
            conditions = [limit >= ((self._rank | WARP - 1) + 1) * self._count for limit in self._limits]
        for array in self._arrays:
            if (run := self._run(array)) > 1:
                is_aligned = array.at(self._start).address & (run * array.dtype.size - 1) == 0
                conditions.append(is_aligned & (array.stride == array.dtype.size))
        return functools.reduce(operator.and_, conditions)

    def _vectors(self, array: KernelArray, fewest: int) -> list[Value]:
        """Where the runs that this thread accesses start."""
        run, group = self._run(array), self._group(array, fewest)
        if self._striped:
            return self.positions()
        own = self._rank & (group - 1)
        first = self._start + ((self._rank - own) * self._count + own * run)
        return [first + (k % group * self._count + (k - k % group) * run) for k in range(self._count // run)]

    def load_whole(self, streaming: bool) -> list[State]:
        """Every field is asked for before any is waited for."""
        loaded, fields = [], []
        for array in self._arrays:
            places, run = self._vectors(array, FEWEST_LOADED), self._run(array)
            streams = streaming and ptx.is_in("global", array.memory)
            loaded.append(load_runs([array], places, [run] * len(places), run, True, streams=streams))
        for array, runs in zip(self._arrays, loaded):
            values = [tuple(value for (value,) in run) for run in runs]
            traded = trade_runs(values, self._rank & (WARP - 1), self._group(array, FEWEST_LOADED))
            fields.append([value for run in traded for value in run])
        return list(zip(*fields))

    def store_whole(self, items: Sequence[State]) -> None:
        for array, values in zip(self._arrays, zip(*items)):
            places, run = self._vectors(array, FEWEST_STORED), self._run(array)
            runs = [tuple(value.to(array.dtype) for value in values[k : k + run]) for k in range(0, self._count, run)]
            traded = trade_runs(runs, self._rank & (WARP - 1), self._group(array, FEWEST_STORED))
            store_runs([array], places, [run] * len(places), [[(value,) for value in each] for each in traded], True)

    def exists(self) -> list[tuple[Bool, ...]]:
        """For each item and field."""
        return [tuple(left > offset for left in self._left) for offset in self._offsets]

    def load_each(self) -> list[State]:
        return [
            tuple(array.load_run(place, 1, on)[0] for array, on in zip(self._arrays, exists))
            for place, exists in zip(self.positions(), self.exists())
        ]

    def store_each(self, items: Sequence[State]) -> None:
        for place, exists, item in zip(self.positions(), self.exists(), items):
            for array, on, value in zip(self._arrays, exists, item):
                array.store_run(place, [value], on)

    def prefetch(self, tiles: int) -> None:
        first = self._start + tiles * self._size
        with when(self._rank == 0):
            for array in self._arrays:
                with when(ptx.is_in("global", array.memory) & (array.stride == array.dtype.size)):
                    ends = minimum(first, array.size), minimum(first + self._size, array.size)
                    Global(array.memory.address, array.dtype).prefetch(*ends)
