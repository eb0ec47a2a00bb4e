"""An array as the kernels see it, and what they need from the library that it came from."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from .._dtypes import DType, DTypes, int64, uint64

HOST = -1

# An array's address, its shape, and all else that `view` would find out, in integers, bools and plain tuples.
# The strides are left out if the items lie in C order without gaps, so that other shapes have the same traits.
Facts: TypeAlias = tuple[int, tuple[int, ...], tuple[Any, ...]]


class Array:
    """`strides` are in bytes, and None when the items lie in C order without gaps."""

    __slots__ = ("address", "device", "dtype", "library", "owner", "shape", "strides", "writable")

    def __init__(
        self,
        owner: Any,
        library: Library,
        device: int,
        address: int,
        shape: tuple[int, ...],
        dtype: DType,
        strides: tuple[int, ...] | None = None,
        writable: bool = True,
    ) -> None:
        self.owner = owner
        self.library = library
        self.device = device
        self.address = address
        self.shape = shape
        self.dtype = dtype
        self.strides = strides
        self.writable = writable

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def place(self) -> str:
        return "the host" if self.device == HOST else f"GPU {self.device}"

    def extent(self) -> tuple[int, int]:
        """The address of the first byte, and the one past the last."""
        size = math.prod(self.shape)
        if self.strides is None or not size:
            return self.address, self.address + size * self.dtype.size
        spans = [(length - 1) * stride for length, stride in zip(self.shape, self.strides)]
        low = self.address + sum(span for span in spans if span < 0)
        return low, low + sum(map(abs, spans)) + self.dtype.size

    def steps(self) -> tuple[int, ...]:
        """The strides in items."""
        if self.strides is None:
            return dense_steps(self.shape)
        return tuple([stride // self.dtype.size for stride in self.strides])


Arrays = Sequence[Array]


def dense_steps(shape: tuple[int, ...]) -> tuple[int, ...]:
    if len(shape) < 2:
        return (1,) * len(shape)
    steps, step = [], 1
    for length in reversed(shape):
        steps.append(step)
        step *= length or 1
    return tuple(reversed(steps))


def unless_dense(shape: tuple[int, ...], strides: Sequence[int] | None, item_size: int) -> tuple[int, ...] | None:
    if strides is None or 0 in shape:
        return None
    pairs = zip(shape, strides, dense_steps(shape))
    return tuple(strides) if any(length > 1 and own != dense * item_size for length, own, dense in pairs) else None


def require_aligned(array: Array, name: str) -> Array:
    strides = [stride for stride, length in zip(array.strides or (), array.shape) if length > 1]
    part = array.dtype.part.size if array.dtype.kind == "c" else array.dtype.size
    if array.address % part or any(stride % array.dtype.size for stride in strides):
        raise ValueError(f"{name} is not aligned to the {array.dtype.size} bytes of its dtype")
    return array


class Library:
    """One that is in `libraries.by_type` has `facts`, `address` and `maker` too, so that its calls are replayed."""

    # The address of DLPack's `dltensor_from_py_object_no_sync`. With it, `plain_dtype` is asked in place of `facts`.
    exchange = 0
    # Whether a call must wait for its kernels before it hands new results to the library.
    needs_finished_results = False
    # Whether anyone can look at `out` after a call has failed.
    keeps_out_whole = True
    # Whether its new arrays may lie in another order than C's.
    has_layouts = False

    def view(self, value: Any, name: str, stream: int | None) -> Array:
        """`stream` is the one that the caller chose, if any. Whatever makes the array readable must happen on it."""
        raise NotImplementedError

    def empty(self, shape: tuple[int, ...], dtype: DType, device: int, stream: int) -> Array:
        """A new array that is ready for work on `stream`."""
        raise NotImplementedError

    def transposed(self, value: Any, axes: tuple[int, ...]) -> Any:
        """A new array with its axes in another order, if the library `has_layouts`."""
        return value.transpose(axes)

    def for_kernels(self) -> Library:
        """The library whose new arrays a user's kernel can write."""
        return self

    def holds(self, dtype: DType) -> bool:
        """Whether it has arrays of this dtype. If not of int64, `result` narrows those."""
        return True

    def sum_dtypes(self) -> DTypes:
        """The dtypes in which the library sums signed integers or bools, and unsigned integers."""
        return int64, uint64

    def stream(self, array: Array) -> int:
        """The stream that the array's producer works on."""
        return self.current_stream(array.device)

    def current_stream(self, device: int) -> int:
        return 0

    def may_replay(self) -> bool:
        """Whether `facts` tells all that matters just now. It is asked once for each call."""
        return True

    def facts(self, value: Any) -> Facts | None:
        """None leaves the array to `view`, on every call."""
        return None

    def plain_dtype(self, value: Any, end: int) -> Any:
        """The library's one object for its dtype, or None to leave the array to `view`. Its bytes stop at `end`."""
        raise NotImplementedError

    def address(self, value: Any) -> int:
        raise NotImplementedError

    def maker(self, shape: tuple[int, ...], dtype: DType, device: int) -> Callable[[], Any]:
        """The quickest way to a new array, for when its device is the current one."""
        raise NotImplementedError

    def transposed_maker(self, shape: tuple[int, ...], axes: tuple[int, ...], dtype: DType, device: int) -> Any:
        """A `maker` whose arrays are then `transposed`."""
        make, transposed = self.maker(shape, dtype, device), self.transposed
        return lambda: transposed(make(), axes)

    def scratch(self, size: int, device: int, stream: int) -> Array | None:
        """Bytes from the library's own pool, if that is safe to use while a CUDA graph is captured."""
        return None

    def may_drop(self, array: Array, is_ordered: bool) -> bool:
        """Whether the array's memory is safe from reuse until the work queued so far has run, even if it is dropped.

        `is_ordered` says that this work is on the library's own stream, or that the library's stream waits for it.
        """
        return False

    def pool_stream(self, value: Any) -> int | None:
        """The current stream of this array's device, if the library reuses memory in the order of such streams."""
        return None

    def keep_from_reuse(self, value: Any) -> bool:
        """Has the library's own pool wait for the current stream before it reuses this array. False if it cannot."""
        return False

    def mark_written(self, value: Any) -> None:
        """Tells the library that a caller's array has new contents."""

    def result(self, value: Any) -> Any:
        """What a caller receives for a new array."""
        return value
