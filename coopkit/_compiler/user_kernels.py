"""A user's `@cuda.jit` kernel as LLVM IR, for the emulator. Nothing here asks for a device."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from numba import types
from numba.cuda import cgutils, compiler, dispatcher
from numba.cuda.core import errors
from numba.cuda.cudadrv import nvvm
from numba.cuda.np import arrayobj
from numba.cuda.typing.typeof import typeof

from .gpu import _without_asking_the_device
from .strict import StrictContext


def _mark(context: Any, builder: Any, index: Any, size: Any) -> None:
    """The mark is only a comment, since a device function that is compiled now may later run on a card."""
    if not isinstance(context, StrictContext):  # a ring's code checks its own indices
        place = errors.loc_info.get("loc")
        site = f"{os.path.basename(place.filename)}, line {place.line}" if place else "in Numba's own code"
        builder.comment(f"index {index.get_reference()} of {size.get_reference()} at {site}")


@contextmanager
def _marking_indices() -> Iterator[None]:
    """Marks each index into an array, once a negative one has been wrapped, beside the size of its axis."""
    fix_index, item_pointer = arrayobj.fix_integer_index, cgutils.get_item_pointer

    def fix_and_mark(context: Any, builder: Any, kind: Any, index: Any, size: Any) -> Any:
        index = fix_index(context, builder, kind, index, size)
        _mark(context, builder, index, size)
        return index

    def mark_and_point(context: Any, builder: Any, kind: Any, array: Any, inds: Any, *rest: Any, **options: Any) -> Any:
        if options.get("wraparound"):  # only the atomics and the cache hints leave that to this function
            for index, size in zip(inds, cgutils.unpack_tuple(builder, array.shape, kind.ndim)):
                fix_and_mark(context, builder, types.intp, index, size)
        return item_pointer(context, builder, kind, array, inds, *rest, **options)

    arrayobj.fix_integer_index, cgutils.get_item_pointer = fix_and_mark, mark_and_point
    try:
        yield
    finally:
        arrayobj.fix_integer_index, cgutils.get_item_pointer = fix_index, item_pointer


def _exception(call_helper: Any, code: int, thread: str) -> BaseException:
    kind, arguments, place = call_helper.get_exception(code)
    first, *rest = arguments or ("raised",)
    site = f" ({os.path.basename(place[1])}, line {place[2]})" if place else ""
    return kind(f"{thread}: {first}{site}", *rest)  # type: ignore[no-any-return]


class KernelSource:
    def __init__(self, kernel: Any) -> None:
        if not isinstance(kernel, dispatcher.CUDADispatcher) or kernel.targetoptions.get("device"):
            raise TypeError(f"emulate takes a kernel that `@cuda.jit` made, and no device function, not {kernel!r}")
        self._function, self._options = kernel.py_func, kernel.targetoptions
        self.name: str = kernel.py_func.__name__
        bounds = self._options.get("launch_bounds")
        self.most_threads: int | None = bounds[0] if isinstance(bounds, tuple) else bounds

    def signature_for(self, arguments: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(map(typeof, arguments))

    def lower(self, signature: tuple[Any, ...], arch: int) -> tuple[list[str], str, Any]:
        """Its modules, the name of its function, and what makes an exception of a status, if the kernel raises any."""
        debug, fastmath = (bool(self._options.get(name)) for name in ("debug", "fastmath"))
        with _without_asking_the_device(), _marking_indices():
            compiled = compiler.compile_cuda(
                self._function,
                types.void,
                signature,
                debug=debug,
                fastmath=fastmath,
                nvvm_options={"fastmath": fastmath, "opt": 3 if self._options.get("opt", True) else 0},
                cc=divmod(arch, 10),
            )
        # Numba leaves the bodies of some atomics to this last step.
        modules = [nvvm.llvm_replace(text) for text in compiled.library.llvm_strs]
        exception_for = functools.partial(_exception, compiled.call_helper) if debug else None
        return modules, compiled.fndesc.llvm_func_name, exception_for
