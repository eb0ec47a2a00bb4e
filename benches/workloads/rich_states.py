"""Rings whose states are small arrays, and a scatter by a function: top k, a histogram, a lexer and matrix products."""

import functools
import itertools
from typing import Any

import numpy as np

import coopkit
import rings
from benches._arrays import each, generate, nbytes
from benches._benchmark import Axis, Point, Skip
from benches._workload import Candidate, Workload, impl, returned
from benches.peers import compute
from benches.peers.libraries import in_torch
from benches.workloads._common import SCALE, plain_copy, scaled


class _OwnRing(Workload):
    def empty_like(self, arrays: Any) -> Any:
        return each(lambda array: self.machine.empty(array.shape, array.dtype), arrays)

    def keep(self, expected: Any, x: np.ndarray) -> None:
        self.host_x, self.x, self.expected = x, self.machine.put(x), expected
        self.out = self.empty_like(expected)
        self.elements, self.bytes_read, self.bytes_written = x.size, x.nbytes, nbytes(expected)
        self.options = {"out": self.out, "stream": self.machine.stream, "check": False}


class TopK(_OwnRing):
    name = "top_k"

    @classmethod
    def axes(cls, on_gpu: bool) -> list[Axis]:
        return [Axis("K", (8,)), Axis("Length", (8192,)), SCALE]

    def set_up(self, point: Point) -> None:
        self.k, length = point["K"], point["Length"]
        rows = max(1, scaled(2**25, point["Scale"], self.machine) // length)
        x = generate(lambda rng, n: rng.standard_normal(n, np.float32), (rows, length), seed=0)
        best = np.sort(np.argpartition(-x, self.k - 1)[:, : self.k])
        positions = np.take_along_axis(best, np.argsort(-np.take_along_axis(x, best, 1), kind="stable"), 1)
        self.keep((np.take_along_axis(x, positions, 1), positions), x)

    @impl("coopkit")
    def ours(self) -> Candidate:
        return Candidate(functools.partial(coopkit.reduce, self.x, rings.TopK(self.k), axis=1, **self.options))

    @impl("torch")
    def torch(self) -> Candidate:
        x = in_torch(self.machine, self.x)[1]
        # It settles a tie as it likes, so only its values are checked.
        return Candidate(lambda: x.topk(self.k), result=lambda best: best.values, expected=self.expected[0])


class Histogram(_OwnRing):
    name = "histogram"

    @classmethod
    def axes(cls, on_gpu: bool) -> list[Axis]:
        return [Axis("Bins", (256,), powers_of_two=True), Axis("Data", ("uniform", "peaked")), SCALE]

    def set_up(self, point: Point) -> None:
        self.bins, power = point["Bins"], 1 if point["Data"] == "uniform" else 16
        shape = (scaled(2**25, point["Scale"], self.machine),)
        x = generate(lambda rng, n: rng.random(n, np.float32) ** power, shape, seed=0)
        self.keep(np.bincount((x * self.bins).astype(np.int32), minlength=self.bins), x)

    @impl("coopkit")
    def ours(self) -> Candidate:
        bins = self.bins
        arguments = self.x, lambda x: int(x * bins), bins, rings.Count
        return Candidate(functools.partial(coopkit.scatter_reduce, *arguments, **self.options))

    @impl(compute.NAME, cpu=False)
    def cuda_compute(self) -> Candidate:
        counts = self.machine.empty((self.bins,), np.int32)
        return Candidate(compute.histogram(self.machine, self.x, counts), result=lambda _: counts)

    @impl("torch")
    def torch(self) -> Candidate:
        if self.expected.max() > 2**24:
            raise Skip("torch counts in float32, which cannot hold the largest bin")
        torch, x = in_torch(self.machine, self.x)
        return Candidate(lambda: torch.histc(x, self.bins, 0, 1), returned, self.expected.astype(np.float32))

    @impl("numpy", gpu=False)
    def numpy(self) -> Candidate:
        return Candidate(lambda: np.histogram(self.x, self.bins, (0, 1))[0], result=returned)


# Where each byte takes each state: outside a string, inside one, after a backslash there, and in a comment.
_MOVES = np.tile(np.array([0, 1, 1, 3], np.uint8), (256, 1))
_MOVES[list(b'"\\#\n')] = [1, 0, 1, 3], [0, 2, 1, 3], [3, 1, 1, 3], [0, 1, 1, 0]
_PERIOD = 1_000_003  # of the text, so that Python need not lex all of it


class Automaton:
    dt, zero = np.dtype((np.uint8, 4)), (0, 1, 2, 3)

    @staticmethod
    def lift(byte: Any) -> Any:
        return _MOVES[byte]

    @staticmethod
    def add(a: Any, b: Any) -> Any:
        return b[a & 3]

    @staticmethod
    def finish(total: Any) -> Any:
        return total[0]


class Lexer(_OwnRing):
    name = "lexer"

    @classmethod
    def axes(cls, on_gpu: bool) -> list[Axis]:
        return [SCALE]

    def set_up(self, point: Point) -> None:
        length, moves = scaled(2**27, point["Scale"], self.machine), _MOVES.tolist()
        text = np.random.default_rng(0).choice(list(b'"\\#\n abcdefghijklmnop'), min(length, _PERIOD)).tolist()

        @functools.cache
        def lexed(start: int) -> np.ndarray:
            states = itertools.accumulate(text, lambda state, byte: moves[byte][state], initial=start)
            return np.fromiter(states, np.uint8)[1:]

        pieces = itertools.accumulate(
            range(length // len(text)), lambda last, _: lexed(int(last[-1])), initial=lexed(0)
        )
        self.keep(np.concatenate(list(pieces))[:length], np.resize(np.array(text, np.uint8), length))

    @impl("coopkit")
    def ours(self) -> Candidate:
        return Candidate(functools.partial(coopkit.scan, self.x, Automaton, **self.options))

    @impl(compute.NAME, cpu=False)
    def cuda_compute(self) -> Candidate:
        """It gets each byte's moves packed in a byte, and leaves the totals packed. Neither step is timed."""
        packed = self.machine.put((_MOVES @ np.array([1, 4, 16, 64], np.uint8))[self.host_x])
        launch = compute.scan_of_bytes(self.machine, "automaton", packed, self.out)
        return Candidate(launch, result=lambda _: in_torch(self.machine, self.out)[1] & 3)

    @impl("copy")
    def copy(self) -> Candidate:
        return plain_copy(self.machine, self.x, self.out, self.host_x)


class SmallMatrices(_OwnRing):
    """Running products of permutation matrices, which are exact. They come in one array, or in one for each entry."""

    name = "small_matrices"

    @classmethod
    def axes(cls, on_gpu: bool) -> list[Axis]:
        return [Axis("K", (2, 3, 4)), Axis("Rows", (4, 2048)), SCALE]

    def set_up(self, point: Point) -> None:
        self.k, rows = point["K"], point["Rows"]
        length = max(1, scaled(2**26, point["Scale"], self.machine) // (rows * self.k**2))
        orders = np.random.default_rng(0).permuted(np.tile(np.arange(self.k, dtype=np.int8), (rows, length, 1)), axis=2)
        totals, reach = orders.copy(), 1
        while reach < length:
            totals[:, reach:], reach = np.take_along_axis(totals[:, reach:], totals[:, :-reach], 2), 2 * reach
        self.keep(*(np.eye(self.k, dtype=np.float32)[own] for own in (totals, orders)))
        self.ring = rings.Matrix(rings.PlusTimes, self.k)

    @impl("coopkit")
    def ours(self) -> Candidate:
        return Candidate(functools.partial(coopkit.scan, self.x, self.ring, axis=1, **self.options))

    @impl("fields")
    def as_fields(self) -> Candidate:
        x, expected = (
            tuple(np.moveaxis(own.reshape(*own.shape[:2], -1), 2, 0).copy()) for own in (self.host_x, self.expected)
        )
        options = self.options | {"out": self.empty_like(x)}
        return Candidate(functools.partial(coopkit.scan, self.put(x), self.ring, axis=1, **options), returned, expected)

    @impl("copy")
    def copy(self) -> Candidate:
        return plain_copy(self.machine, self.x, self.out, self.host_x)
