"""Everything that leans on the internals of Numba and numba-cuda.

`cpu` and `gpu` have the same functions, and `target` picks one. Only `gpu` needs the CUDA packages.
"""

import numpy as np

from .functions import call_compiled, compile_function, compiler_for, intrinsic, jit, optimised_ir, staged_codegen
from .kinds import array_geometry, array_parts, dtypes_of, from_numba, is_tuple, to_numba, tuple_of, type_of
from .targets import OLDEST_ARCH, target
from .toolkit import compiler_version, toolkit

__all__ = [
    "OLDEST_ARCH",
    "array_geometry",
    "array_parts",
    "call_compiled",
    "compile_function",
    "compiler_for",
    "compiler_version",
    "dtypes_of",
    "from_numba",
    "intrinsic",
    "is_tuple",
    "jit",
    "optimised_ir",
    "staged_codegen",
    "target",
    "to_numba",
    "toolkit",
    "tuple_of",
    "type_of",
]

# numba-cuda 0.30 refers to this alias, which NumPy 2.5 removed, on its first compile. That may be a user's kernel.
if "row_stack" not in vars(np):
    vars(np)["row_stack"] = np.vstack
