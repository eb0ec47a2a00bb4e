"""A bitset reduction for each block of a user's kernel, one item to a thread."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

import coopkit
from benches._benchmark import Axis, Point, Skip
from benches._machine import Gpu, Machine
from benches._mlir import launch_under_mlir
from benches._rings import SUBJECTS, Subject
from benches._workload import Candidate, Workload, impl, powers_of_two
from benches.peers import kernels
from benches.peers.libraries import in_torch

MAX_ELEMENTS = 2**26
IN_KERNEL, WHOLE_ARRAY = "in a kernel", "axis=1"
BITSET = SUBJECTS["bitset"]


@functools.cache
def user_kernel(threads: int, compat: bool) -> Any:
    from numba import cuda

    if compat:
        from coopkit import compat as coop

        block_reduce = coop.block.reduce(np.uint64, threads, lambda a, b: a | b)
    else:
        block_reduce = coopkit.block.reduce(BITSET.ring, threads_per_block=threads, broadcast=False)

    @cuda.jit(link=block_reduce.files if compat else [])
    def kernel(x: Any, out: Any) -> None:
        # Unsigned indices spare Numba's test for negative ones, which the C++ peer does not pay either.
        thread, block = np.uint32(cuda.threadIdx.x), np.uint32(cuda.blockIdx.x)
        total = block_reduce(x[np.uint64(block) * np.uint64(threads) + np.uint64(thread)])
        if thread == 0:
            out[block] = total

    return kernel


class MultiBlock(Workload):
    name = "multi_block_bench"
    default_ring = "bitset"

    @classmethod
    def axes(cls, on_gpu: bool) -> list[Axis]:
        blocks = powers_of_two("NumBlocks", 10, 11, 12, *((14, 16) if on_gpu else ()))
        return [blocks, Axis("ThreadsPerBlock", (64, 128, 192, 256))]

    @classmethod
    def start_compiling(cls, machine: Machine, point: Point, subject: Subject) -> None:
        if point["Impl"] == "cub" and isinstance(machine, Gpu):
            kernels.start_block_or(machine, point["ThreadsPerBlock"])

    def set_up(self, point: Point) -> None:
        self.shape = self.blocks, self.threads = point["NumBlocks"], point["ThreadsPerBlock"]
        count = self.blocks * self.threads
        if count > MAX_ELEMENTS:
            raise Skip("more than 2^26 elements")
        if self.threads > 1024:
            raise Skip("a block has at most 1024 threads")
        self.counting = np.arange(1, count + 1, dtype=np.uint64).reshape(self.shape)
        # Counting never sets a bit of the high word, so each implementation is also checked on these.
        self.sparse = BITSET.items(self.shape, span=self.threads)
        self.inputs = self.put(self.counting), self.put(self.sparse)
        self.expect(np.bitwise_or.reduce(self.counting, axis=1), self.counting)
        self.sparse_expected = np.bitwise_or.reduce(self.sparse, axis=1)

    def _candidate(self, launch_on: Callable[[Any], Callable[[], Any]]) -> Candidate:
        counting, sparse = map(launch_on, self.inputs)
        return Candidate(counting, also=Candidate(sparse, expected=self.sparse_expected))

    def _in_kernel(self, launch: Any) -> Candidate:
        return self._candidate(lambda x: functools.partial(launch, x.reshape(x.size), self.out))

    @impl("coopkit", cpu=False, form=IN_KERNEL)
    def block_reduce(self) -> Candidate:
        return self._in_kernel(user_kernel(self.threads, False)[self.blocks, self.threads, self.machine.stream])

    @impl("coopkit-mlir", cpu=False, form=IN_KERNEL)
    def block_reduce_under_mlir(self) -> Candidate:
        return self._in_kernel(launch_under_mlir(user_kernel(self.threads, False), *self.shape, self.machine.stream))

    @impl("coopkit-compat", cpu=False, form=IN_KERNEL)
    def compat(self) -> Candidate:
        return self._in_kernel(user_kernel(self.threads, True)[self.blocks, self.threads, self.machine.stream])

    @impl("cub", cpu=False, form=IN_KERNEL)
    def cub(self) -> Candidate:
        machine = self.machine
        assert isinstance(machine, Gpu)
        return self._candidate(lambda x: kernels.block_or(machine, self.threads, x, self.out))

    @impl("coopkit-axis", form=WHOLE_ARRAY)
    def rows(self) -> Candidate:
        ring, out, stream = self.ring, self.out, self.machine.stream
        return self._candidate(lambda x: lambda: coopkit.reduce(x, ring, axis=1, out=out, stream=stream))

    @impl("coopkit-flat", form=WHOLE_ARRAY)
    def flat(self) -> Candidate:
        """The same bytes reduced to one value: what `axis=1` should come close to."""
        x, out = self.inputs[0].reshape(self.elements), self.machine.empty((1,), np.uint64)
        return Candidate(
            lambda: coopkit.reduce(x, self.ring, out=out, stream=self.machine.stream),
            result=lambda _: out,
            expected=np.bitwise_or.reduce(self.expected, keepdims=True),
        )

    @impl("torch", form=WHOLE_ARRAY)
    def torch_row_sum(self) -> Candidate:
        """torch has no OR reduction; its sum moves the same bytes."""
        torch, x, out = in_torch(self.machine, self.inputs[0], self.out)
        x, out = x.view(torch.int64), out.view(torch.int64)
        return Candidate(lambda: torch.sum(x, 1, out=out), expected=self.counting.sum(axis=1))

    @impl("numpy", gpu=False, form=WHOLE_ARRAY)
    def numpy(self) -> Candidate:
        return self._candidate(lambda x: lambda: np.bitwise_or.reduce(x, axis=1, out=self.out))
