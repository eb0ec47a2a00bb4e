"""A stand-in for the driver, and an array library for it, so that all of the GPU back end's host code runs too."""

import contextlib
import ctypes
import itertools
import os
import platform
import threading
import weakref
from concurrent.futures import Future

import numpy as np
from cuda.bindings.driver import CUlaunchAttributeID

from coopkit._arrays import Array, Library, libraries
from coopkit._arrays.array import unless_dense
from coopkit._arrays.host import numpy_dtype, read_dtype
from coopkit._compiler.cache import cached
from coopkit._compiler.modules import renumbered
from coopkit._cuda.runtime import gpu
from coopkit._cuda.runtime.launcher import Function
from coopkit.testing._host_kernel import HostKernel, machine_lock
from coopkit.testing._machine.memory import Region
from coopkit.testing._retarget.module import compile_for_host

ORDINAL = 1000  # no real card's
ARCH = int(os.environ.get("COOPKIT_EMULATED_ARCH", 90))
_OVERLAP = CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
_POISON = 0xCD
(_NOTHING_TO_WAIT_FOR := Future()).set_result(None)

_regions, _pages = {}, set()
_seeds = itertools.count()


def allocate(size):
    """Poisoned bytes that kernels may touch for as long as any view of them lives."""
    spare = np.full(size + 256, _POISON, np.uint8)
    memory = spare[-spare.ctypes.data % 256 :][:size]
    address = spare.ctypes.data + -spare.ctypes.data % 256
    _regions[address] = size
    weakref.finalize(spare, _regions.pop, address, None)
    return memory


def run(kernel, grid, block, words):
    with machine_lock:
        # A kernel may touch only arrays that it was given, and the pages that fault records point to.
        live = list(_regions.copy().items())
        given = [
            Region(start, size)
            for start, size in live
            if start in _pages or any(start <= word <= start + size for word in words)
        ]
        kernel.run((*grid, 1, 1)[:3], (*block, 1, 1)[:3], words, given, next(_seeds))


class _Attribute(ctypes.Structure):
    _fields_ = (("id", ctypes.c_int), ("padding", ctypes.c_int), ("value", ctypes.c_int * 16))


class _Config(ctypes.Structure):
    """As cuda.h has CUlaunchConfig."""

    _fields_ = (
        ("grid", ctypes.c_uint * 3),
        ("block", ctypes.c_uint * 3),
        ("shared_bytes", ctypes.c_uint),
        ("stream", ctypes.c_void_p),
        ("attributes", ctypes.POINTER(_Attribute)),
        ("attribute_count", ctypes.c_uint),
    )


_Parameters = ctypes.POINTER(ctypes.POINTER(ctypes.c_int64))
_LaunchKernelEx = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(_Config), ctypes.c_int64, _Parameters, ctypes.c_void_p)


class EmulatedDevice:
    ordinal, arch, multiprocessors = ORDINAL, ARCH, 3

    def __init__(self):
        self.memory = {}
        self._kernels, self._failure = [], threading.local()
        self._launch = _LaunchKernelEx(self._launch_or_fail)
        self.launch_entry = ctypes.cast(self._launch, ctypes.c_void_p).value

    def start_compiling(self, kernel, tune, form):
        return _NOTHING_TO_WAIT_FOR

    def load(self, kernel, tune, *options):
        def build():
            modules = renumbered(kernel.ir(self.arch, tune, *options)[0])
            with machine_lock:
                key = f"{platform.machine()} {''.join(modules)}"
                return cached(
                    key, lambda: compile_for_host(modules, kernel.name), ("testing", "_stage", "_compiler", "_dtypes")
                )

        built = cached(f"emulated {platform.machine()} {kernel.name} {self.arch} {tune} {options}", build)
        with machine_lock:
            self._kernels.append(HostKernel(*built))
            return Function(len(self._kernels) - 1, tune.threads, 4 * self.multiprocessors)

    def _launch_or_fail(self, config, handle, parameters, extra):
        try:
            config, kernel = config.contents, self._kernels[handle]
            assert extra is None and not config.shared_bytes
            for attribute in config.attributes[: config.attribute_count]:
                assert self.arch >= 90 and (attribute.id, *attribute.value) == (_OVERLAP, 1, *[0] * 15)
            run(kernel, config.grid, config.block, [parameters[k][0] for k in range(kernel.argument_count)])
        except BaseException as error:  # it cannot pass through native code
            self._failure.error = error
            return 1
        return 0

    def refuse_launch(self, status):
        raise vars(self._failure).pop("error")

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

    def allocate_page(self, count):
        address = self.allocate_for_good(bytes(8 * count))
        _pages.add(address)
        return (ctypes.c_uint64 * count).from_address(address), address

    def write(self, address, contents):
        ctypes.memmove(address, contents, len(contents))

    def read(self, address, size):
        return ctypes.string_at(address, size)

    def read_after(self, stream, address, size):
        return self.read(address, size)

    def clear(self, address, size, stream):
        ctypes.memset(address, 0, size)

    def stream_identity(self, stream):
        return stream

    context_number = 1

    def context(self):
        return self.context_number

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

    def view(self, dtype):
        return EmulatedArray(self.array.view(dtype))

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
    def view(self, value, name, stream=None):
        array, dtype = value.array, read_dtype(value.dtype, name)
        strides = unless_dense(array.shape, array.strides, dtype.size)
        return Array(value, self, ORDINAL, array.ctypes.data, array.shape, dtype, strides, array.flags.writeable)

    def empty(self, shape, dtype, device, stream):
        return self.view(empty(shape, numpy_dtype(dtype)), "the result")

    def facts(self, value):
        array = value.array
        strides = unless_dense(array.shape, array.strides, array.itemsize)
        return array.ctypes.data, array.shape, (array.dtype.num, array.flags.writeable, strides)

    def address(self, value):
        return value.array.ctypes.data

    def may_drop(self, array, is_ordered):
        return is_ordered

    def maker(self, shape, dtype, device):
        return lambda: empty(shape, numpy_dtype(dtype))


libraries.by_type[EmulatedArray] = Emulated()
gpu.gpus[ORDINAL] = gpu.Gpu(EmulatedDevice())
