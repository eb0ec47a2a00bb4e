"""A stand-in for the driver, and an array library for it, so that all of the GPU back end's host code runs too."""

import contextlib
import ctypes
import itertools
import os
import struct
import threading
import weakref

import numpy as np

from coopkit._arrays import Array, Library, libraries
from coopkit._arrays.array import unless_dense
from coopkit._arrays.host import numpy_dtype, read_dtype
from coopkit._cuda.runtime import gpu
from coopkit._cuda.runtime.driver import Function

from .retarget import HostKernel, cached_for_emulator, compile_for_host

ORDINAL = 1000  # no real card's
ARCH = int(os.environ.get("COOPKIT_EMULATED_ARCH", 90))
_POISON = 0xCD

_regions = {}
_seeds = itertools.count()
_running = threading.RLock()


def allocate(size):
    """Poisoned bytes that kernels may touch for as long as any view of them lives."""
    spare = np.full(size + 256, _POISON, np.uint8)
    memory = spare[-spare.ctypes.data % 256 :][:size]
    address = spare.ctypes.data + -spare.ctypes.data % 256
    _regions[address] = size
    weakref.finalize(spare, _regions.pop, address, None)
    return memory


def run(kernel, grid, block, words):
    with _running:
        # A kernel may touch only arrays that it was given, and the flags that fault records point to.
        live = list(_regions.copy().items())
        given = [
            (start, size) for start, size in live if size == 4 or any(start <= word <= start + size for word in words)
        ]
        kernel.run(grid, block, words, given, next(_seeds))


class EmulatedDevice:
    ordinal, arch, multiprocessors = ORDINAL, ARCH, 3

    def __init__(self):
        self.memory = {}

    def load(self, kernel, tune, *options):
        def build():
            modules, _ = kernel.ir(self.arch, tune, *options)
            with _running:
                return compile_for_host(modules, kernel.name)

        built = cached_for_emulator(f"{kernel.name} {self.arch} {tune} {options}", build)
        with _running:
            host = HostKernel(*built)
        return Function(host, tune.threads, struct.Struct(f"{host.argument_count}q"), 4 * self.multiprocessors)

    def launch(self, function, blocks, stream, words, overlaps):
        function.layout.pack(*words)
        run(function.handle, (blocks,), (function.threads,), words)

    def allocate(self, size, stream=0):
        memory = allocate(max(size, 1))
        self.memory[memory.ctypes.data] = memory
        return memory.ctypes.data

    def free(self, address, stream):
        del self.memory[address]

    def allocate_for_good(self, contents):
        address = self.allocate(len(contents))
        self.write(address, contents)
        return address

    def allocate_flag(self):
        address = self.allocate_for_good(bytes(4))
        return ctypes.c_uint32.from_address(address), address

    def write(self, address, contents):
        ctypes.memmove(address, contents, len(contents))

    def read(self, address, size):
        return ctypes.string_at(address, size)

    def clear(self, address, size, stream):
        ctypes.memset(address, 0, size)

    def stream_identity(self, stream):
        return stream

    def is_current(self):
        return True

    def is_alive(self):
        return True

    def current(self):
        return contextlib.nullcontext()

    def entered(self, stream):
        return contextlib.nullcontext(True)

    def has_passed(self, event):
        return True

    def _nothing_to_do(self, *arguments):
        return False

    is_capturing = order = wait = mark = forget = leave_captures_alone = _nothing_to_do


class EmulatedArray:
    def __init__(self, array):
        self.array, self.shape, self.dtype = array, array.shape, array.dtype

    def copy_to_host(self):
        return self.array.copy()

    def __getitem__(self, key):
        return EmulatedArray(self.array[key if isinstance(key, tuple) and ... in key else np.index_exp[key] + (...,)])

    def reshape(self, *shape):
        view = self.array.reshape(*shape)
        assert not view.size or np.may_share_memory(view, self.array)
        return EmulatedArray(view)

    def transpose(self, axes):
        return EmulatedArray(self.array.transpose(axes))

    @property
    def T(self):
        return EmulatedArray(self.array.T)


def empty(shape, dtype):
    dtype = np.dtype(dtype)
    return EmulatedArray(allocate(int(np.prod(shape)) * dtype.itemsize).view(dtype).reshape(shape))


def to_device(array):
    copy = empty(array.shape, array.dtype)
    copy.array[...] = array
    return copy


class Emulated(Library):
    can_replay = True

    def view(self, value, name, stream=None):
        array, dtype = value.array, read_dtype(value.dtype, name)
        strides = unless_dense(array.shape, array.strides, dtype.size)
        return Array(value, self, ORDINAL, array.ctypes.data, array.shape, dtype, strides, array.flags.writeable)

    def empty(self, shape, dtype, device, stream):
        return self.view(empty(shape, numpy_dtype(dtype)), "the result")

    def facts(self, value):
        return value.shape, value.array.strides, value.dtype, value.array.flags.writeable

    def address(self, value):
        return value.array.ctypes.data

    def may_drop(self, array, is_ordered):
        return is_ordered

    def maker(self, shape, dtype, device):
        return lambda: empty(shape, numpy_dtype(dtype))


libraries.by_type[EmulatedArray] = Emulated()
gpu.gpus[ORDINAL] = gpu.Gpu(EmulatedDevice())
