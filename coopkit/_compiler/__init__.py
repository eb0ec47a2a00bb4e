"""Everything that leans on the internals of Numba, and of the two compilers of users' kernels.

Numba compiles a ring's members once, to LLVM text. `cpu` and `gpu` make machine code of that, and only `gpu` needs
the CUDA packages.
"""

import numpy as np

from .functions import call_compiled, compile_function, optimised_ir
from .gpu_code import OLDEST_ARCH
from .kinds import dtypes_of, is_tuple, type_of
from .primitive import ArrayValue, Primitive, Typed
from .targets import gpu_compiler, load_kernel_compiler
from .toolkit import toolkit

__all__ = [
    "OLDEST_ARCH",
    "ArrayValue",
    "Primitive",
    "Typed",
    "call_compiled",
    "compile_function",
    "dtypes_of",
    "gpu_compiler",
    "is_tuple",
    "load_kernel_compiler",
    "optimised_ir",
    "toolkit",
    "type_of",
]

# numba-cuda 0.30 refers to this alias, which NumPy 2.5 removed, on its first compile. That may be a user's kernel.
if "row_stack" not in vars(np):
    vars(np)["row_stack"] = np.vstack
