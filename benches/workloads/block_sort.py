"""Each block of a user's kernel sorts one tile of int32 keys, with or without an int32 value for each."""

import functools
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import numpy as np

import coopkit
from benches._benchmark import Axis, Point, Skip
from benches._machine import Gpu, Machine, address
from benches._rings import Subject
from benches._workload import Candidate, Workload, impl, powers_of_two, returned
from benches.peers import kernels
from benches.peers.background import job
from benches.peers.libraries import require

KEY_RANGES = {"random": (-(2**31), 2**31), "small": (0, 1000)}


@functools.cache
def user_kernel(threads: int, count: int, has_values: bool) -> Any:
    from numba import cuda

    load, sort, store = (
        make(np.int32, threads, items_per_thread=count)
        for make in (coopkit.block.load, coopkit.block.sort, coopkit.block.store)
    )

    @cuda.jit
    def kernel(keys: Any, values: Any, new_keys: Any, new_values: Any) -> None:
        tile = np.uint32(cuda.blockIdx.x)
        own_keys, own_values = cuda.local.array(count, np.int32), cuda.local.array(count, np.int32)
        load(keys[tile], own_keys)
        if has_values:
            load(values[tile], own_values)
            sort(own_keys, own_values)
            store(new_values[tile], own_values)
        else:
            sort(own_keys)
        store(new_keys[tile], own_keys)

    return kernel


def compile_cub(capability: tuple[int, ...], threads: int, count: int, has_values: bool) -> Any:
    paths = require("cuda.cccl").get_include_paths()
    macros = [("THREADS", str(threads)), ("ITEMS", str(count)), ("VALUES", str(int(has_values)))]
    headers = [str(paths.cub), str(paths.cuda)]
    return kernels.compile_file("block_sort.cu", capability, include_path=headers, define_macro=macros)


def _variant(point: Point) -> tuple[int, int, bool]:
    return point["ThreadsPerBlock"], point["ItemsPerThread"], point["Values"] == "int32"


def _start_cub(machine: Gpu, variant: tuple[int, int, bool]) -> Future[Any]:
    return job(compile_cub, machine.compute_capability, *variant)


class BlockSort(Workload):
    name = "block_sort"
    default_ring = "int32-sum"
    runs_by_default = False

    @classmethod
    def axes(cls, on_gpu: bool) -> list[Axis]:
        return [
            Axis("ItemsPerThread", (4, 8, 16)),
            Axis("ThreadsPerBlock", (128, 256)),
            Axis("Values", ("none", "int32")),
            Axis("Keys", ("random",), tuple(KEY_RANGES)),
            powers_of_two("Elements", 24 if on_gpu else 16),
        ]

    @classmethod
    def start_compiling(cls, machine: Machine, point: Point, subject: Subject) -> None:
        if point["Impl"].startswith("cub") and isinstance(machine, Gpu):
            _start_cub(machine, _variant(point))

    def set_up(self, point: Point) -> None:
        self.variant = self.threads, count, self.has_values = _variant(point)
        try:
            coopkit.block.sort(np.int32, self.threads, items_per_thread=count)
        except ValueError as error:
            raise Skip(str(error)) from None
        size = self.threads * count
        self.tiles = max(1, point["Elements"] // size)
        low, high = KEY_RANGES[point["Keys"]]
        keys = np.random.default_rng(0).integers(low, high, (self.tiles, size), np.int32)
        values = np.tile(np.arange(size, dtype=np.int32), (self.tiles, 1))
        # The values rise along a tile, so this order is the stable one.
        both = np.sort(keys.astype(np.int64) << 32 | values)
        fields = 1 + self.has_values
        self.expected = ((both >> 32).astype(np.int32), both.astype(np.int32))[:fields]
        self.arrays = *self.put((keys, values)), *(self.machine.empty(keys.shape, np.int32) for _ in range(2))
        self.out = self.arrays[2 : 2 + fields]
        self.elements = keys.size
        self.bytes_read = self.bytes_written = fields * keys.nbytes

    @impl("coopkit", cpu=False)
    def block_sort(self) -> Candidate:
        kernel = user_kernel(*self.variant)[self.tiles, self.threads, self.machine.stream]
        return Candidate(functools.partial(kernel, *self.arrays))

    def _cub(self, name: str) -> Callable[[], None]:
        assert isinstance(self.machine, Gpu)
        kernel = _start_cub(self.machine, self.variant).result().get_kernel(name)
        return kernels._launcher(self.machine, kernel, self.tiles, self.threads, *map(address, self.arrays))

    @impl("cub-radix", cpu=False)
    def cub_radix(self) -> Candidate:
        return Candidate(self._cub("radix"))

    @impl("cub-merge", cpu=False)
    def cub_merge(self) -> Candidate:
        if self.threads.bit_count() != 1:
            raise Skip("CUB's merge sort needs a block whose size is a power of two")
        return Candidate(self._cub("merge"))

    @impl("numpy", gpu=False)
    def numpy(self) -> Candidate:
        def sort() -> tuple[np.ndarray, ...]:
            if not self.has_values:
                return (np.sort(self.arrays[0]),)
            order = np.argsort(self.arrays[0], kind="stable")
            return tuple(np.take_along_axis(each, order, axis=1) for each in self.arrays[:2])

        return Candidate(sort, result=returned)
