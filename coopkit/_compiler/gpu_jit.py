"""numba-cuda's dispatcher for a ring's code, by the rules of `strict`. Reach this through `jit` in `functions`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numba.cuda import compiler, utils
from numba.cuda.core import compiler_machinery
from numba.cuda.core import ir as nodes
from numba.cuda.core.callconv import CUDACallConv
from numba.cuda.core.compiler_lock import global_compiler_lock
from numba.cuda.dispatcher import CUDADispatcher
from numba.cuda.flags import CUDAFlags
from numba.cuda.target import CUDATargetContext

from .strict import StrictContext, StrictConvention, strict_pipeline
from .targets import OLDEST_ARCH


class _Convention(StrictConvention, CUDACallConv):  # type: ignore[misc]
    pass


class _Context(StrictContext, CUDATargetContext):  # type: ignore[misc]
    table_space = 1  # global memory

    def convention(self) -> _Convention:
        return _Convention(self)


class _Dispatcher(CUDADispatcher):  # type: ignore[misc]
    is_strict = True

    @global_compiler_lock  # type: ignore[untyped-decorator]
    def compile_device(self, args: tuple[Any, ...], return_type: Any = None) -> Any:
        """numba-cuda's own takes no other pipeline, and opens a context on device 0 for IR that suits any card."""
        if args not in self.overloads:
            flags = CUDAFlags()
            flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
            flags.error_model, flags.nvvm_options = "numpy", {"opt": 3}
            flags.compute_capability = divmod(OLDEST_ARCH, 10)
            with self._compiling_counter, utils.numba_target_override():
                compiled = compiler.compile_extra(
                    self.typingctx, self.targetctx, self.py_func, args, return_type, flags, {}, pipeline_class=_PIPELINE
                )
            compiled.library.finalize()
            self.overloads[args] = compiled
            self.targetctx.insert_user_function(compiled.entry_point, compiled.fndesc, [compiled.library])
        return self.overloads[args]


def jit(function: Callable[..., Any]) -> Any:
    return _Dispatcher(function, {"device": True, "debug": False, "opt": True})


def _prepare(state: Any) -> None:
    state.targetctx = _Context.copy_of(state.targetctx)
    state.call_conv = state.targetctx.convention()


_PIPELINE = strict_pipeline(compiler.CUDACompiler, compiler_machinery, nodes, jit, _prepare)
