"""A user's `@cuda.jit` kernel as LLVM IR, for the emulator. Nothing here asks for a device."""

from __future__ import annotations

import functools
import os
import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

from numba import types
from numba.cuda import cgutils, compiler, dispatcher
from numba.cuda.core import errors
from numba.cuda.core.callconv import MinimalCallConv
from numba.cuda.core.compiler_lock import global_compiler_lock
from numba.cuda.cudadrv import nvvm
from numba.cuda.np import arrayobj
from numba.cuda.typing.typeof import typeof

from .failures import STATUS_BITS
from .gpu_code import OLDEST_ARCH

_FIRST_MARKED_STATUS = 1 << STATUS_BITS  # above those of rings
_MARKED_RETURN = re.compile(r"^  ; status (\d+)\n  ret i32 \d+", re.MULTILINE)
_exceptions: list[tuple[Any, Any, str]] = []  # the class, the arguments and the site, for each marked status


@contextmanager
def _replaced(owner: Any, name: str, new: Any) -> Iterator[Any]:
    original = getattr(owner, name)
    setattr(owner, name, new)
    try:
        yield original
    finally:
        setattr(owner, name, original)


@contextmanager
def without_asking_the_device() -> Iterator[None]:
    """numba-cuda opens a context on device 0 just to compile a device function, whose IR suits any card."""
    owner, any_card = threading.get_ident(), SimpleNamespace(compute_capability=divmod(OLDEST_ARCH, 10))

    def current_device() -> Any:
        return any_card if threading.get_ident() == owner else original()

    with global_compiler_lock, _replaced(dispatcher, "get_current_device", current_device) as original:
        yield


def _site() -> str:
    """The line that Numba is compiling."""
    place = errors.loc_info.get("loc")
    return f"{os.path.basename(place.filename)}, line {place.line}" if place else "in Numba's own code"


def _mark(builder: Any, index: Any, size: Any) -> None:
    """The mark is only a comment, since a device function that is compiled now may later run on a card."""
    index = builder.sext(index, size.type)
    builder.comment(f"index {index.get_reference()} of {size.get_reference()} at {_site()}")


@contextmanager
def _marking_indices() -> Iterator[None]:
    """Marks each index into an array, once a negative one has been wrapped, beside the size of its axis."""

    def fix_and_mark(context: Any, builder: Any, kind: Any, index: Any, size: Any) -> Any:
        index = fix_index(context, builder, kind, index, size)
        _mark(builder, index, size)
        return index

    def mark_and_point(context: Any, builder: Any, kind: Any, array: Any, inds: Any, *rest: Any, **options: Any) -> Any:
        if options.get("wraparound"):  # only the atomics and the cache hints leave that to this function
            for index, size in zip(inds, cgutils.unpack_tuple(builder, array.shape, kind.ndim)):
                fix_and_mark(context, builder, types.intp, index, size)
        return item_pointer(context, builder, kind, array, inds, *rest, **options)

    def marking_flat_class(iterator_kind: Any) -> Any:
        class Flat(flat_class(iterator_kind)):  # type: ignore[misc]
            def getitem(self, context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
                _mark(builder, index, array.nitems)
                return super().getitem(context, builder, kind, array, index)

            def setitem(self, context: Any, builder: Any, kind: Any, array: Any, index: Any, value: Any) -> Any:
                _mark(builder, index, array.nitems)
                return super().setitem(context, builder, kind, array, index, value)

        return Flat

    with _replaced(arrayobj, "fix_integer_index", fix_and_mark) as fix_index:
        with _replaced(cgutils, "get_item_pointer", mark_and_point) as item_pointer:
            with _replaced(arrayobj, "make_array_flat_cls", marking_flat_class) as flat_class:
                yield


@contextmanager
def _marking_exceptions() -> Iterator[None]:
    """Numba numbers each function's exceptions afresh, so a device function's would pass for one of the kernel's."""

    def mark_and_return(convention: Any, builder: Any, kind: Any, *rest: Any, **options: Any) -> None:
        if kind is not None:
            _exceptions.append((kind, rest[0] if rest else options.get("exc_args"), _site()))
            builder.comment(f"status {_FIRST_MARKED_STATUS + len(_exceptions) - 1}")
        return_exception(convention, builder, kind, *rest, **options)

    with _replaced(MinimalCallConv, "return_user_exc", mark_and_return) as return_exception:
        yield


def _exception(debug: bool, status: int, thread: str) -> BaseException | None:
    """Without `debug`, a thread that raises just ends, as on a card. But no bad index may go unseen."""
    if status < _FIRST_MARKED_STATUS:
        return RuntimeError(f"{thread}: a function that was compiled earlier raised an exception") if debug else None
    kind, arguments, site = _exceptions[status - _FIRST_MARKED_STATUS]
    first, *rest = arguments or ("raised",)
    if debug:
        return kind(f"{thread}: {first} ({site})", *rest)  # type: ignore[no-any-return]
    return RuntimeError(f"{thread}: {first} ({site})") if kind is IndexError else None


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
        """Its modules, the name of its function, and what makes an exception of a status and a thread's name."""
        debug, fastmath = (bool(self._options.get(name)) for name in ("debug", "fastmath"))
        with without_asking_the_device(), _marking_indices(), _marking_exceptions():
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
        modules = [_MARKED_RETURN.sub(r"  ret i32 \1", nvvm.llvm_replace(text)) for text in compiled.library.llvm_strs]
        return modules, compiled.fndesc.llvm_func_name, functools.partial(_exception, debug)
