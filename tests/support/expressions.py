"""Runs expressions on arrays: as code for the CPU, or as a kernel that NVVM assembles and the emulator runs."""

import ctypes
from types import SimpleNamespace

import numpy as np
import pytest
from llvmlite import ir

from coopkit._compiler import gpu as gpu_compiler
from coopkit._compiler.cpu import compile_for_cpu
from coopkit._compiler.cpu_code import NativeFunction
from coopkit._compiler.gpu_code import kernel_ir
from coopkit._dtypes import as_dtype, int64
from coopkit._gradients.symbolic import emit, number, pull_back, symbol, symbolic_ring
from coopkit._ring import bind
from coopkit._stage import emitter, loop
from coopkit._stage.function import stage
from coopkit.testing._arguments import region_of
from coopkit.testing._host_kernel import HostKernel
from coopkit.testing._retarget.module import compile_for_host

_ARCH = 80
on_both = pytest.mark.parametrize("on_gpu", [pytest.param(False, id="cpu"), pytest.param(True, id="emulator")])


def ring_of(dt, zero, add, **members):
    return SimpleNamespace(__name__="Mine", dt=dt, zero=zero, add=add, **members)


def symbolic(ring, *dtypes):
    return symbolic_ring(bind(ring, tuple(map(as_dtype, dtypes)), differentiates=True))


def symbols(name, *dtypes):
    return tuple(symbol(f"{name}{k}", as_dtype(dtype)) for k, dtype in enumerate(dtypes))


def jacobian(outputs, inputs):
    """A row for each output."""
    return [pull_back([output], [number(1, output.dtype)], inputs) for output in outputs]


def values_and_slopes(outputs, inputs, columns, on_gpu=False, runtime=()):
    """Arrays by output and case, and by output, input and case."""
    entries = [each for row in jacobian(outputs, inputs) for each in row]
    found = evaluate([*outputs, *entries], dict(zip(inputs, columns)), on_gpu, runtime)
    return np.array(found[: len(outputs)]), np.reshape(found[len(outputs) :], (len(outputs), len(inputs), -1))


def evaluate(exprs, arrays, on_gpu=False, runtime=()):
    """`arrays` has a 1-D array for each symbol, and `runtime` a NumPy scalar or an array for each of the ring's."""
    arrays = {name: np.ascontiguousarray(values, name.dtype.numpy) for name, values in arrays.items()}
    (length,) = {len(each) for each in arrays.values()}
    results = [np.zeros(length, each.dtype.numpy) for each in exprs]
    held = [np.asarray(each) for each in runtime]

    def body(arguments):
        inputs = arguments.arrays([each.dtype for each in arrays])
        outputs = arguments.arrays([each.dtype for each in exprs])
        emitter().runtime = tuple(
            arguments.integers(3) if each.ndim else arguments.array(as_dtype(each.dtype)).load(0) for each in held
        )
        for k in loop(0, arguments.integer(int64)):
            values = {name: array.load(k) for name, array in zip(arrays, inputs)}
            for array, value in zip(outputs, emit(exprs, values)):
                array.store(k, value)

    words = [each.ctypes.data for each in (*arrays.values(), *results)]
    for each in held:
        words += [each.ctypes.data, *([len(each), each.strides[0] // each.itemsize] if each.ndim else [])]
    if on_gpu:
        _on_the_emulator(body, [*words, length], [*arrays.values(), *results, *held])
    else:
        _on_the_cpu(body, [*words, length])
    return results


def _on_the_cpu(body, words):
    function = NativeFunction(*compile_for_cpu("evaluate", body))
    ctypes.CFUNCTYPE(None, ctypes.c_void_p)(function.address)((ctypes.c_int64 * len(words))(*words))


def _on_the_emulator(body, words, arrays):
    modules = kernel_ir(stage(ir.Module(), "body", _ARCH, body), "evaluate", _ARCH, 32, 1)
    assert gpu_compiler.ptx_to_cubin(gpu_compiler.ir_to_ptx(modules, _ARCH), _ARCH).startswith(b"\x7fELF")
    HostKernel(*compile_for_host(modules, "evaluate")).run([1] * 3, [1] * 3, words, list(map(region_of, arrays)), 0)
