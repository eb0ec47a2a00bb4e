"""The CUDA driver. Nothing here runs, and no context exists, until a device array is seen."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import mmap
import weakref
from collections.abc import Iterator
from typing import Any

from cuda.bindings import driver as cu

from ..._arrays.streams import LEGACY_STREAM, PER_THREAD_STREAM
from .launcher import MOST_ARGUMENTS, Function, asker

_FIRST_WITH_GREEN_CONTEXTS = 12040


def _check(result: tuple[Any, ...]) -> Any:
    if not result[0]:
        return result[1] if len(result) > 1 else None
    if (status := cu.CUresult(result[0])) == cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise MemoryError("the GPU is out of memory")
    raise RuntimeError(f"CUDA reports {status.name}: {cu.cuGetErrorString(status)[1].decode()}")


def _entry(name: str) -> int:
    return ctypes.cast(getattr(ctypes.CDLL("libcuda.so.1"), name), ctypes.c_void_p).value or 0


class Device:
    """One GPU's primary context, which torch, CuPy and Numba use too.

    Stream 0 is the legacy default stream. cuda.bindings can be set to take 0 for the per-thread one, so it gets the
    handle that always means the same.
    """

    def __init__(self, ordinal: int) -> None:
        _check(cu.cuInit(0))
        self.ordinal = ordinal
        self._handle = _check(cu.cuDeviceGet(ordinal))
        self._context = int(_check(cu.cuDevicePrimaryCtxRetain(self._handle)))
        self.arch = 10 * self._attribute("COMPUTE_CAPABILITY_MAJOR") + self._attribute("COMPUTE_CAPABILITY_MINOR")
        self.multiprocessors = self._attribute("MULTIPROCESSOR_COUNT")
        # The calls that every operation makes skip cuda.bindings, whose conversions cost as much as the calls.
        self.launch_entry, self._ask = _entry("cuLaunchKernelEx"), asker()
        self._stream_id, self._capture_status = _entry("cuStreamGetId"), _entry("cuStreamIsCapturing")
        self.context = functools.partial(self._ask, _entry("cuCtxGetId"), 0)  # the current one's number
        # Unlike its handle, a context's number is new after a reset.
        self.context_number = int(_check(cu.cuCtxGetId(self._context)))
        self._has_pools = bool(self._attribute("MEMORY_POOLS_SUPPORTED"))
        self._pages: list[Any] = []  # which must stay mapped for as long as the context lives
        self._unused_modules: list[Any] = []

    def _attribute(self, name: str) -> int:
        return int(
            _check(cu.cuDeviceGetAttribute(getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}"), self._handle))
        )

    def is_current(self) -> bool:
        return self.context() == self.context_number

    def is_alive(self) -> bool:
        status, number = cu.cuCtxGetId(self._context)
        return not status and int(number) == self.context_number

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        if self.is_current():
            yield
            return
        _check(cu.cuCtxPushCurrent(self._context))
        try:
            yield
        finally:
            _check(cu.cuCtxPopCurrent())

    @contextlib.contextmanager
    def entered(self, stream: int) -> Iterator[bool]:
        """Makes a context current in which to queue work on `stream`. Gives whether it is the primary one."""
        # A thread with no context, such as autograd's, keeps the one that the CUDA runtime would give it. Otherwise
        # none of its calls could be replayed.
        if not (self.ordinal or self.is_current() or int(_check(cu.cuCtxGetCurrent()))):
            _check(cu.cuCtxSetCurrent(self._context))
        if self.is_current():
            yield True
            return
        status, device = cu.cuCtxGetDevice()
        is_callers = not status and int(device) == int(self._handle)  # and on this device
        if is_callers and self._is_green():  # it shares our code and memory, and has a part of the card
            yield False
            return
        # The caller's default streams are not ours, so the two are put in order.
        is_apart = is_callers and stream in (0, PER_THREAD_STREAM)
        before = self.mark(stream) if is_apart else None
        with self.current():
            self._follow(before, stream)
            yield True
            after = self.mark(stream) if is_apart else None
        self._follow(after, stream)

    def _is_green(self) -> bool:
        if _check(cu.cuDriverGetVersion()) < _FIRST_WITH_GREEN_CONTEXTS:
            return False
        status, green = cu.cuStreamGetGreenCtx(LEGACY_STREAM)
        return not status and bool(int(green))

    def leave_captures_alone(self) -> Any:
        """From now on this thread's calls do not spoil a graph that some thread is capturing. Gives the old mode."""
        return _check(cu.cuThreadExchangeStreamCaptureMode(cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED))

    @contextlib.contextmanager
    def beside_any_capture(self) -> Iterator[None]:
        mode = self.leave_captures_alone()
        try:
            yield
        finally:
            cu.cuThreadExchangeStreamCaptureMode(mode)

    @contextlib.contextmanager
    def _aside(self) -> Iterator[None]:
        """For set-up that belongs to no stream, and must outlast whichever context the caller is in."""
        with self.current(), self.beside_any_capture():
            yield

    def start_compiling(self, kernel: Any, tune: Any, form: Any) -> Any:
        return kernel.start_compiling(self.arch, tune, form)

    def load(self, kernel: Any, tune: Any, form: Any) -> Function:
        cubin, argument_count = kernel.compile(self.arch, tune, form)
        if argument_count > MOST_ARGUMENTS:
            raise ValueError("the fields of this call lie in too many different ways; make some of them contiguous")
        threads = tune.threads
        with self._aside():
            self._unload_unused()
            module = _check(cu.cuModuleLoadData(cubin))
            handle = _check(cu.cuModuleGetFunction(module, kernel.name.encode()))
            each = _check(cu.cuOccupancyMaxActiveBlocksPerMultiprocessor(handle, threads, 0))
        function = Function(int(handle), threads, each * self.multiprocessors)
        weakref.finalize(function, self._unused_modules.append, module)
        return function

    def _unload_unused(self) -> None:
        """The driver waits for their launches, so this is left to a call that is slow anyway."""
        with contextlib.suppress(IndexError):
            while True:
                _check(cu.cuModuleUnload(self._unused_modules.pop()))

    def refuse_launch(self, status: int) -> None:
        """Raises what a status of `launch_entry` means."""
        _check((status,))

    def _ask_of_stream(self, entry: int, stream: int) -> int:
        if (answer := self._ask(entry, stream)) < 0:
            _check((-answer,))
        return answer

    def is_capturing(self, stream: int) -> bool:
        return bool(stream and self._ask_of_stream(self._capture_status, stream))

    def stream_identity(self, stream: int) -> int:
        """Unlike a handle, never reused by a later stream nor shared by the default streams of two threads."""
        return self._ask_of_stream(self._stream_id, stream) if stream else -1

    @functools.cached_property
    def _pool(self) -> Any:
        properties = cu.CUmemPoolProps()
        properties.allocType = cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        properties.location.type = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        properties.location.id = self.ordinal
        with self._aside():
            pool = _check(cu.cuMemPoolCreate(properties))
            # By default a pool returns its memory at every wait, and mapping it again takes milliseconds.
            kept = cu.cuuint64_t(_check(cu.cuDeviceTotalMem(self._handle)) // 32)
            _check(cu.cuMemPoolSetAttribute(pool, cu.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, kept))
        return pool

    def allocate(self, size: int, stream: int) -> int:
        """Memory that is ready for work on `stream`."""
        if not self._has_pools and self.is_capturing(stream):
            raise RuntimeError("this GPU has no memory pools, so only calls on torch tensors can be captured")
        with self.beside_any_capture():
            if not self._has_pools:
                return int(_check(cu.cuMemAlloc(max(size, 1))))
            return int(_check(cu.cuMemAllocFromPoolAsync(max(size, 1), self._pool, stream or LEGACY_STREAM)))

    def free(self, address: int, stream: int) -> None:
        """Once the work on `stream` has run. Without pools, as on some virtual GPUs, that takes a wait."""
        with self.beside_any_capture():
            if self._has_pools:
                _check(cu.cuMemFreeAsync(address, stream or LEGACY_STREAM))
            else:
                self.wait(stream)
                _check(cu.cuMemFree(address))

    def allocate_for_good(self, contents: bytes) -> int:
        """Device memory that holds `contents` on return, whatever the streams are doing."""
        with self._aside():
            address = int(_check(cu.cuMemAlloc(len(contents))))
        self.write(address, contents)
        return address

    def allocate_page(self, count: int) -> tuple[Any, int]:
        """Words of host memory that kernels can reach, and their address on the device.

        The memory is Python's and not the driver's, so that it can still be read after a reset of the device.
        """
        self._pages.append(words := (ctypes.c_uint64 * count).from_buffer(mmap.mmap(-1, mmap.PAGESIZE)))
        with self._aside():
            _check(cu.cuMemHostRegister(ctypes.addressof(words), mmap.PAGESIZE, cu.CU_MEMHOSTREGISTER_DEVICEMAP))
            return words, int(_check(cu.cuMemHostGetDevicePointer(ctypes.addressof(words), 0)))

    @functools.cached_property
    def _side_stream(self) -> int:
        with self._aside():
            return int(_check(cu.cuStreamCreate(cu.CUstream_flags.CU_STREAM_NON_BLOCKING)))

    def write(self, address: int, contents: bytes) -> None:
        with self._aside():
            _check(cu.cuMemcpyHtoDAsync(address, contents, len(contents), self._side_stream))
            _check(cu.cuStreamSynchronize(self._side_stream))

    def read(self, address: int, size: int) -> bytes:
        """Whatever the streams are doing."""
        with self.current():
            return self.read_after(self._side_stream, address, size)

    def read_after(self, stream: int, address: int, size: int) -> bytes:
        contents = bytearray(size)
        with self.beside_any_capture():
            _check(cu.cuMemcpyDtoHAsync(contents, address, size, stream or LEGACY_STREAM))
            _check(cu.cuStreamSynchronize(stream or LEGACY_STREAM))
        return bytes(contents)

    def clear(self, address: int, size: int, stream: int) -> None:
        _check(cu.cuMemsetD8Async(address, 0, size, stream or LEGACY_STREAM))

    def mark(self, stream: int) -> Any:
        """An event behind what `stream` has been given so far. It must be passed to `forget`."""
        event = _check(cu.cuEventCreate(cu.CUevent_flags.CU_EVENT_DISABLE_TIMING))
        _check(cu.cuEventRecord(event, stream or LEGACY_STREAM))
        return event

    def has_passed(self, event: Any) -> bool:
        """After an error nothing will run, which is as good."""
        return bool(cu.cuEventQuery(event)[0] != cu.CUresult.CUDA_ERROR_NOT_READY)

    def forget(self, event: Any) -> None:
        cu.cuEventDestroy(event)

    def _follow(self, event: Any, stream: int) -> None:
        if event is not None:
            try:
                _check(cu.cuStreamWaitEvent(stream or LEGACY_STREAM, event, 0))
            finally:
                self.forget(event)

    def order(self, first: int, then: int) -> None:
        """Makes stream `then` wait for what stream `first` has been given so far."""
        self._follow(self.mark(first), then)

    def wait(self, stream: int | None) -> None:
        """Waits for one stream, or for all."""
        if stream is None:
            _check(cu.cuCtxSynchronize())
        else:  # while any thread captures, a wait is refused unless it says that it means no harm
            mode = self.leave_captures_alone()
            try:
                _check(cu.cuStreamSynchronize(stream or LEGACY_STREAM))
            finally:
                cu.cuThreadExchangeStreamCaptureMode(mode)
