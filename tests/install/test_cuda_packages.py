"""CUDA packages that are missing, broken, or of different releases."""

import ast
import importlib
import re

import pytest

from coopkit._compiler import gpu as gpu_compiler

from ..support.catalogue import all_kernels
from ..support.processes import ROOT, output_of, start

# It finds the packages before the real finders do, and fails as `error`.
SPOIL = """
import sys

class Spoiler:
    def find_spec(self, name, path, target=None):
        if (name + ".").startswith({prefixes}):
            raise {error}

for loaded in [each for each in sys.modules if (each + ".").startswith({prefixes})]:
    del sys.modules[loaded]
sys.meta_path.insert(0, Spoiler())
"""
FAULTS = {
    "none-installed": ("cuda numba_cuda numba.cuda", "ModuleNotFoundError('No module named cuda')"),
    "broken-bindings": ("cuda.bindings", "RuntimeError('undefined symbol')"),
}
EVERYTHING_ON_THE_CPU = """
import runpy
import numpy as np
import coopkit, rings

class Mine:
    dt, zero, one = np.int64, 0, 1
    add, mul = staticmethod(lambda a, b: a + b), staticmethod(lambda a, b: a * b)

x, index, offsets = np.int64([5, 6, 9]), np.int64([1, 0, 1]), np.int64([0, 1, 3])
for ring in (Mine, rings.PlusTimes()):
    coopkit.check_ring(ring)
    assert coopkit.reduce(x, ring) == 20
    assert coopkit.scan(x, ring).tolist() == [5, 11, 20]
    assert coopkit.scale(x, 2, ring).tolist() == [10, 12, 18]
    assert coopkit.scatter_reduce(x, index, 2, ring).tolist() == [6, 14]
    assert coopkit.ScatterPlan(index, 2).reduce(x, ring).tolist() == [6, 14]
    assert coopkit.segmented_reduce(x, offsets, ring).tolist() == [5, 15]
    assert coopkit.segmented_scan(x, offsets, ring).tolist() == [5, 6, 15]
    assert coopkit.spmv((offsets, index, x), x[:2], ring).tolist() == [30, 84]
assert coopkit.scatter_add(np.float16(x), index, 2).tolist() == [6, 14]
coopkit.synchronize()

from coopkit._compiler import gpu_compiler
try:
    gpu_compiler()
except ImportError as error:
    print(error)
try:
    runpy.run_module("coopkit", run_name="__main__")
except SystemExit as end:
    print("status", end.code)
"""


@pytest.mark.parametrize("fault", FAULTS)
def test_the_cpu_works_without_them_and_the_report_says_what_to_install(fault):
    names, error = FAULTS[fault]
    spoil = SPOIL.format(prefixes=tuple(f"{name}." for name in names.split()), error=error)
    output = re.sub(" +", " ", output_of(start(spoil + EVERYTHING_ON_THE_CPU)))
    cause = error.split("'")[1]
    assert re.search(rf"do not load \(.*{cause}.*`python -m coopkit`", output), output
    assert re.search(rf"CUDA packages do not load: .*{cause}", output), output
    assert "test on CPU passed" in output and "pip install 'cuda-toolkit[nv" in output
    assert output.endswith("status 0" if "driver not found" in output else "status 1")


def test_whole_array_calls_import_no_compiler_of_kernels():
    program = """
import sys
import numpy as np, coopkit, rings
from coopkit._compiler import gpu_compiler
from tests.support.backends import CPU, EMULATOR
from tests.support.catalogue import all_kernels

for backend in (CPU, EMULATOR):
    assert backend.back(coopkit.reduce(backend.to(np.float32([0, 0])), rings.LogSumExp)) == np.float32(np.log(2))
kernel, *options = all_kernels()["scale"]
gpu_compiler().ir_to_ptx(kernel.ir(90, *options)[0], 90)
print([name for name in sys.modules if name.startswith(("numba.cuda", "numba_cuda"))])
"""
    assert output_of(start(program)) == "[]"


def test_a_kernel_of_numba_cuda_mlir_needs_no_numba_cuda():
    pytest.importorskip("numba_cuda_mlir")
    program = """
import sys
sys.modules["numba.cuda"] = sys.modules["numba_cuda"] = None
import numpy as np, coopkit, rings
from numba_cuda_mlir import cuda, tools, types
tools.get_gpu_compute_capability = lambda form=str: "sm_80" if form is str else (8, 0)
scan = coopkit.block.scan(rings.LogSumExp(np.float32), 32)
@cuda.jit
def kernel(x):
    x[cuda.threadIdx.x] = scan(x[cuda.threadIdx.x])
print(kernel.compile((types.float32[::1],)).metadata["cubin"][1:4].decode())
"""
    assert output_of(start(program)) == "ELF"


def scale_ptx():
    kernel, *options = all_kernels()["scale"]
    return gpu_compiler.ir_to_ptx(kernel.ir(90, *options)[0], 90)


def test_ptx_from_a_newer_nvvm_assembles():
    ptx = scale_ptx()
    newer = re.sub(r"(?m)^\.version (\d+)\.\d+", lambda found: f".version {int(found[1]) + 1}.0", ptx)
    assert newer != ptx and gpu_compiler._link(newer, 90, ())[0] is None
    assert gpu_compiler.ptx_to_cubin(newer, 90).startswith(b"\x7fELF")
    with pytest.raises(RuntimeError, match=r"(?s)unheardof.*`python -m coopkit`"):
        gpu_compiler.ptx_to_cubin(newer.replace("ret;", "unheardof; ret;"), 90)


def test_a_card_newer_than_the_assembler_is_named():
    with pytest.raises(RuntimeError, match=r"(?s)sm_990.*`python -m coopkit`"):
        gpu_compiler.ptx_to_cubin(scale_ptx(), 990)


def test_the_installed_bindings_have_every_name_that_we_use():
    """Without a GPU nothing calls most of them, so this is what tests the lowest allowed release."""
    used = set()
    for path in ROOT.glob("coopkit/**/*.py"):
        nodes = list(ast.walk(ast.parse(path.read_text())))
        imports = [node for node in nodes if isinstance(node, ast.ImportFrom) and node.module == "cuda.bindings"]
        modules = {alias.asname or alias.name: alias.name for node in imports for alias in node.names}
        attributes = [node for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name)]
        used |= {(modules[node.value.id], node.attr) for node in attributes if node.value.id in modules}
    assert ("driver", "cuInit") in used
    assert not [each for each in used if not hasattr(importlib.import_module(f"cuda.bindings.{each[0]}"), each[1])]
