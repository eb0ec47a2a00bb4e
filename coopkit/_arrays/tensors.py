"""torch tensors. The module is handed in by whoever passed a tensor; torch is never imported here."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from .._dtypes import BY_NAME, DType, DTypes, int64, uint8
from .array import HOST, Array, Facts, Library, dense_steps
from .exchange import exchange_entry
from .torch_internals import allocator, eagerness_test, stream_reader
from .torch_memory import (
    as_plain,
    has_address,
    has_own_operations,
    has_tangent,
    obstacle,
    require_dense,
    require_real_execution,
)


class Torch(Library):
    has_layouts = True

    def __init__(self, torch: Any) -> None:
        self._torch = torch
        self._to_torch = {dtype: getattr(torch, name) for name, dtype in BY_NAME.items() if hasattr(torch, name)}
        self._from_torch = {theirs: ours for ours, theirs in self._to_torch.items()}
        self._with_gradient = {dtype: (dtype,) for dtype in self._from_torch}
        self._devices: dict[int, Any] = {HOST: torch.device("cpu")}
        self.may_replay = self._is_eager = eagerness_test(torch)  # type: ignore[method-assign]
        self.exchange = exchange_entry(torch.Tensor)
        self._allocator = allocator(torch)
        self.address = operator.methodcaller("data_ptr")  # type: ignore[method-assign, assignment]
        self.current_stream = stream_reader(torch)  # type: ignore[method-assign, assignment]

    def view(self, value: Any, name: str, stream: int | None) -> Array:
        torch, is_eager = self._torch, self._is_eager()
        if not is_eager:
            require_real_execution(torch)
        dtype = self._from_torch.get(value.dtype)
        if dtype is None:
            raise TypeError(f"{name} has dtype {value.dtype}; the supported ones are {', '.join(BY_NAME)}")
        if value.requires_grad and torch.is_grad_enabled():
            raise ValueError(
                f"{name} requires a gradient, which this call would drop. For gradients x must be a tensor, with no "
                "out or accumulate (use the result, and initial) and no stream (use torch.cuda.stream); or detach it"
            )
        require_dense(torch, value, name)
        if not (value.is_cuda or value.is_cpu):
            raise TypeError(f"{name} must be a dense CPU or CUDA tensor, but is on {value.device}")
        plain = value
        if what := obstacle(torch, value, name):
            if name == "out":
                raise ValueError(f"out must be writable memory, but is {what}")
            plain = self._plain(value, name, stream)
        if not is_eager and has_tangent(torch, value):
            raise ValueError(f"{name} has a forward-mode tangent, which this call would drop; detach it")
        strides = None if plain.is_contiguous() else tuple(step * dtype.size for step in plain.stride())
        return Array(
            plain, self, plain.get_device(), plain.data_ptr(), tuple(plain.shape), dtype, strides, plain is value
        )

    def _plain(self, value: Any, name: str, stream: int | None) -> Any:
        torch = self._torch
        if stream is None or not value.is_cuda:
            return as_plain(torch, value, name)
        chosen = self._stream(stream, value.get_device())
        with torch.cuda.stream(chosen):
            plain = as_plain(torch, value, name)
        if not has_own_operations(torch, value) and has_address(value):
            # Only the copy is handed on, so the original must be kept from reuse here until it has been read.
            # That is said of its bytes, because a lazy view answers most operations by copying itself again.
            bytes_read = torch.empty(0, dtype=torch.uint8, device=value.device).set_(value.untyped_storage())
            bytes_read.record_stream(chosen)
        return plain

    def _place(self, device: int) -> Any:
        return self._devices.get(device) or self._devices.setdefault(device, self._torch.device("cuda", device))

    def _stream(self, handle: int, device: int) -> Any:
        cuda, place = self._torch.cuda, self._place(device)
        return cuda.ExternalStream(handle, place) if handle else cuda.default_stream(place)

    def empty(self, shape: tuple[int, ...], dtype: DType, device: int, stream: int) -> Array:
        torch, place = self._torch, self._place(device)
        if device == HOST or stream == self.current_stream(device):
            tensor = torch.empty(size=shape, dtype=self._to_torch[dtype], device=place)
        else:  # torch's pool reuses memory in the order of the stream that it was taken on
            with torch.cuda.stream(self._stream(stream, device)):
                tensor = torch.empty(size=shape, dtype=self._to_torch[dtype], device=place)
        return Array(tensor, self, device, tensor.data_ptr(), shape, dtype)

    def transposed(self, value: Any, axes: tuple[int, ...]) -> Any:
        """Autograd would not let a caller change a view in place."""
        return value.permute(axes).detach()

    def sum_dtypes(self) -> DTypes:
        return int64, int64

    def plain_dtype(self, value: Any, end: int) -> Any:
        """Each read here is paid on every warm call, so this leaves the rest of the judging to `view`.

        No call that `view` refused or gave a copy is recorded, and the tensor's class is part of the signature.
        A tensor that needs a gradient counts as having a dtype of its own.
        """
        try:
            storage, dtype = value.untyped_storage(), value.dtype
            start = storage.data_ptr()
            if not start or end - start > storage.nbytes() or value.is_neg() or (dtype.is_complex and value.is_conj()):
                return None
            return self._with_gradient.get(dtype) if value.requires_grad and self._torch.is_grad_enabled() else dtype
        except RuntimeError:  # it has no storage
            return None

    def facts(self, value: Any) -> Facts | None:
        try:
            address, shape = value.data_ptr(), value.shape
            if value.is_contiguous():
                strides, reach = None, value.nbytes
            else:
                strides = value.stride()
                reach = (1 + sum(map(operator.mul, shape, strides)) - sum(strides)) * value.itemsize
        except (RuntimeError, TypeError, ValueError):  # sparse, batched and nested tensors lack a storage or a shape
            return None
        dtype = self.plain_dtype(value, address + reach)
        return dtype and (address, shape, (id(dtype), value.is_cuda, value.get_device(), strides))

    def maker(self, shape: tuple[int, ...], dtype: DType, device: int) -> Callable[[], Any]:
        return self._allocator(tuple(shape), dense_steps(shape), self._to_torch[dtype], self._place(device))

    def transposed_maker(self, shape: tuple[int, ...], axes: tuple[int, ...], dtype: DType, device: int) -> Any:
        lengths, steps = (tuple([each[axis] for axis in axes]) for each in (shape, dense_steps(shape)))
        return self._allocator(lengths, steps, self._to_torch[dtype], self._place(device))

    def may_drop(self, array: Array, is_ordered: bool) -> bool:
        return is_ordered

    def pool_stream(self, value: Any) -> int | None:
        return self.current_stream(value.get_device()) if value.is_cuda and self._is_eager() else None

    def keep_from_reuse(self, value: Any) -> bool:
        value.record_stream(self._torch.cuda.current_stream(value.device))
        return True

    def mark_written(self, value: Any) -> None:
        # Autograd would otherwise use the new contents for a gradient that needs the old, without a word.
        self._torch.autograd.graph.increment_version(value)

    def scratch(self, size: int, device: int, stream: int) -> Array:
        if stream != self.current_stream(device):
            return self.empty((size,), uint8, device, stream)
        tensor = self._allocator((size,), (1,), self._torch.uint8, self._place(device))()
        return Array(tensor, self, device, tensor.data_ptr(), (size,), uint8)
