"""The CUDA driver. Nothing here runs, and no context exists, until a device array is seen."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import struct
import threading
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from cuda.bindings import driver as cu

_MOST_ARGUMENTS = 480  # a kernel's parameters may take 4 KB

_CONFIG = "7I4xQQI4x"  # a CUlaunchConfig
# The one CUlaunchAttribute that it points to.
_OVERLAP = ctypes.create_string_buffer(
    struct.pack("I4xI60x", cu.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, 1)
)
_OVERLAP_ADDRESS = ctypes.addressof(_OVERLAP)


def _check(result: tuple[Any, ...]) -> Any:
    status = cu.CUresult(result[0])
    if status == cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise MemoryError("the GPU is out of memory")
    if status != cu.CUresult.CUDA_SUCCESS:
        raise RuntimeError(f"CUDA reports {status.name}: {cu.cuGetErrorString(status)[1].decode()}")
    return result[1] if len(result) > 1 else None


class _Buffers(threading.local):
    """A launch releases the GIL, so each thread packs into memory of its own."""

    def __init__(self) -> None:
        memory = ctypes.create_string_buffer(struct.calcsize(f"{_CONFIG}{_MOST_ARGUMENTS}q"))
        first = ctypes.addressof(memory) + struct.calcsize(_CONFIG)
        self.launch = memory, (ctypes.c_void_p * _MOST_ARGUMENTS)(*range(first, first + 8 * _MOST_ARGUMENTS, 8))
        self.answer = (ctypes.c_uint64 * 1)()


class Function(NamedTuple):
    handle: Any
    threads: int
    layout: struct.Struct  # of a launch's configuration and then its arguments
    resident_blocks: int  # how many the whole card runs at once


class Device:
    """One GPU's primary context, which torch, CuPy and Numba use too."""

    def __init__(self, ordinal: int) -> None:
        _check(cu.cuInit(0))
        self.ordinal = ordinal
        self._handle = _check(cu.cuDeviceGet(ordinal))
        self._context = int(_check(cu.cuDevicePrimaryCtxRetain(self._handle)))
        self.arch = 10 * self._attribute("COMPUTE_CAPABILITY_MAJOR") + self._attribute("COMPUTE_CAPABILITY_MINOR")
        self.multiprocessors = self._attribute("MULTIPROCESSOR_COUNT")
        self._buffers = _Buffers()
        # The calls that every operation makes skip cuda.bindings, whose conversions cost as much as the calls.
        self._quick = ctypes.PyDLL("libcuda.so.1")
        self._launch = ctypes.CDLL("libcuda.so.1").cuLaunchKernelEx

    def _attribute(self, name: str) -> int:
        return int(
            _check(cu.cuDeviceGetAttribute(getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}"), self._handle))
        )

    def is_current(self) -> bool:
        answer = self._buffers.answer
        return not self._quick.cuCtxGetCurrent(answer) and answer[0] == self._context

    def enter(self) -> bool:
        """Makes the context current. If it was not, the caller must `leave`."""
        if self.is_current():
            return False
        _check(cu.cuCtxPushCurrent(self._context))
        return True

    def leave(self) -> None:
        _check(cu.cuCtxPopCurrent())

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        pushed = self.enter()
        try:
            yield
        finally:
            if pushed:
                self.leave()

    @contextlib.contextmanager
    def _beside_any_capture(self) -> Iterator[None]:
        """Set-up that belongs to no stream must not spoil a graph that some thread is capturing."""
        mode = _check(cu.cuThreadExchangeStreamCaptureMode(cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED))
        try:
            yield
        finally:
            cu.cuThreadExchangeStreamCaptureMode(mode)

    def load(self, kernel: Any, tune: Any, *options: Any) -> Function:
        cubin, argument_count = kernel.compile(self.arch, tune, *options)
        threads = tune.threads
        with self._beside_any_capture():
            function = _check(cu.cuModuleGetFunction(_check(cu.cuModuleLoadData(cubin)), kernel.name.encode()))
        resident = _check(cu.cuOccupancyMaxActiveBlocksPerMultiprocessor(function, threads, 0)) * self.multiprocessors
        return Function(ctypes.c_void_p(int(function)), threads, struct.Struct(f"{_CONFIG}{argument_count}q"), resident)

    def launch(self, function: Function, blocks: int, stream: int, words: Sequence[int], overlaps: bool) -> None:
        """With `overlaps`, the kernel may start before the one ahead of it ends, and waits for that itself."""
        (handle, threads, layout, _), (memory, pointers) = function, self._buffers.launch
        layout.pack_into(memory, 0, blocks, 1, 1, threads, 1, 1, 0, stream, _OVERLAP_ADDRESS, overlaps, *words)
        if status := self._launch(memory, handle, pointers, None):
            _check((status,))

    def is_capturing(self, stream: int) -> bool:
        if not stream:
            return False
        answer = self._buffers.answer
        answer[0] = 0
        if status := self._quick.cuStreamIsCapturing(ctypes.c_void_p(stream), answer):
            _check((status,))
        return bool(answer[0])

    def stream_identity(self, stream: int) -> int:
        """Unlike a handle, never reused by a later stream nor shared by the default streams of two threads."""
        if not stream:
            return -1
        answer = self._buffers.answer
        if status := self._quick.cuStreamGetId(ctypes.c_void_p(stream), answer):
            _check((status,))
        return int(answer[0])

    @functools.cached_property
    def _pool(self) -> Any:
        properties = cu.CUmemPoolProps()
        properties.allocType = cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        properties.location.type = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        properties.location.id = self.ordinal
        with self._beside_any_capture():
            pool = _check(cu.cuMemPoolCreate(properties))
            # By default a pool returns its memory at every wait, and mapping it again takes milliseconds.
            kept = cu.cuuint64_t(_check(cu.cuDeviceTotalMem(self._handle)) // 32)
            _check(cu.cuMemPoolSetAttribute(pool, cu.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, kept))
        return pool

    def allocate(self, size: int, stream: int) -> int:
        pool = self._pool
        with self._beside_any_capture():
            return int(_check(cu.cuMemAllocFromPoolAsync(max(size, 1), pool, stream)))

    def free(self, address: int, stream: int) -> None:
        with self._beside_any_capture():
            _check(cu.cuMemFreeAsync(address, stream))

    def allocate_for_good(self, contents: bytes) -> int:
        """Device memory that holds `contents` on return, whatever the streams are doing."""
        with self._beside_any_capture():
            address = int(_check(cu.cuMemAlloc(len(contents))))
        self.write(address, contents)
        return address

    def allocate_flag(self) -> tuple[Any, int]:
        """A word of host memory that kernels can set, and its address on the device."""
        with self._beside_any_capture():
            address = int(_check(cu.cuMemHostAlloc(4, cu.CU_MEMHOSTALLOC_DEVICEMAP)))
        flag = ctypes.c_uint32.from_address(address)
        flag.value = 0
        return flag, int(_check(cu.cuMemHostGetDevicePointer(address, 0)))

    @functools.cached_property
    def _side_stream(self) -> Any:
        return _check(cu.cuStreamCreate(cu.CUstream_flags.CU_STREAM_NON_BLOCKING))

    def write(self, address: int, contents: bytes) -> None:
        with self._beside_any_capture():
            _check(cu.cuMemcpyHtoDAsync(address, contents, len(contents), self._side_stream))
            _check(cu.cuStreamSynchronize(self._side_stream))

    def read(self, address: int, size: int) -> bytes:
        contents = bytearray(size)
        with self._beside_any_capture():
            _check(cu.cuMemcpyDtoHAsync(contents, address, size, self._side_stream))
            _check(cu.cuStreamSynchronize(self._side_stream))
        return bytes(contents)

    def clear(self, address: int, size: int, stream: int) -> None:
        _check(cu.cuMemsetD8Async(address, 0, size, stream))

    def order(self, first: int, then: int) -> None:
        """Makes stream `then` wait for what stream `first` has been given so far."""
        event = _check(cu.cuEventCreate(cu.CUevent_flags.CU_EVENT_DISABLE_TIMING))
        try:
            _check(cu.cuEventRecord(event, first))
            _check(cu.cuStreamWaitEvent(then, event, 0))
        finally:
            cu.cuEventDestroy(event)

    def wait(self, stream: int | None = None) -> None:
        """Waits for one stream, or for all."""
        _check(cu.cuCtxSynchronize() if stream is None else cu.cuStreamSynchronize(stream))
