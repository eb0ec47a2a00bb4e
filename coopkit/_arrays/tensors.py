"""torch tensors. The module is handed in by whoever passed a tensor; torch is never imported here."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from .._dtypes import BY_NAME, DType, uint8
from .array import HOST, Array, Library


class Torch(Library):
    can_replay = True

    def __init__(self, torch: Any) -> None:
        self._torch = torch
        self._to_torch = {dtype: getattr(torch, name) for name, dtype in BY_NAME.items() if hasattr(torch, name)}
        self._from_torch = {theirs: ours for ours, theirs in self._to_torch.items()}
        self._devices: dict[int, Any] = {HOST: torch.device("cpu")}
        # The public `current_stream` takes longer than a launch.
        self.address = torch.Tensor.data_ptr  # type: ignore[method-assign]
        self.current_stream = getattr(torch._C, "_cuda_getCurrentRawStream", None) or (  # type: ignore[method-assign]
            lambda device: torch.cuda.current_stream(device).cuda_stream
        )

    def view(self, value: Any, name: str, stream: int | None) -> Array:
        dtype = self._from_torch.get(value.dtype)
        if dtype is None:
            raise TypeError(f"{name} has dtype {value.dtype}; the supported ones are {', '.join(BY_NAME)}")
        if value.requires_grad and self._torch.is_grad_enabled():
            raise ValueError(f"{name} requires a gradient, which this call would drop; use coopkit.torch, or detach it")
        if value.layout is not self._torch.strided or not (value.is_cuda or value.is_cpu):
            raise TypeError(f"{name} must be a dense CPU or CUDA tensor, not {value.layout} on {value.device}")
        writable = not (value.is_neg() or (dtype.kind == "c" and value.is_conj()))
        if not writable:  # torch applies these two lazily, so the memory holds other numbers
            value = value.resolve_conj().resolve_neg()
        strides = None if value.is_contiguous() else tuple(step * dtype.size for step in value.stride())
        return Array(value, self, value.get_device(), value.data_ptr(), tuple(value.shape), dtype, strides, writable)

    def _place(self, device: int) -> Any:
        return self._devices.get(device) or self._devices.setdefault(device, self._torch.device("cuda", device))

    def empty(self, shape: tuple[int, ...], dtype: DType, device: int, stream: int) -> Array:
        torch, place = self._torch, self._place(device)
        if device == HOST or stream == self.current_stream(device):
            tensor = torch.empty(size=shape, dtype=self._to_torch[dtype], device=place)
        else:  # torch's pool reuses memory in the order of the stream that it was taken on
            other = torch.cuda.ExternalStream(stream, place) if stream else torch.cuda.default_stream(place)
            with torch.cuda.stream(other):
                tensor = torch.empty(size=shape, dtype=self._to_torch[dtype], device=place)
        return Array(tensor, self, device, tensor.data_ptr(), shape, dtype)

    def facts(self, value: Any) -> tuple[Any, ...] | None:
        if not (value.is_cuda or value.is_cpu) or value.layout is not self._torch.strided or not value.is_contiguous():
            return None
        dtype, needs_gradient = value.dtype, value.requires_grad and self._torch.is_grad_enabled()
        return (
            value.shape,
            dtype,
            value.get_device(),
            needs_gradient or value.is_neg() or (dtype.is_complex and value.is_conj()),
        )

    def maker(self, shape: tuple[int, ...], dtype: DType, device: int) -> Callable[[], Any]:
        # torch takes a microsecond longer to read a shape that is not passed by name.
        return functools.partial(self._torch.empty, size=shape, dtype=self._to_torch[dtype], device=self._place(device))

    def mark_written(self, value: Any) -> None:
        # Autograd would otherwise use the new contents for a gradient that needs the old, without a word.
        self._torch.autograd.graph.increment_version(value)

    def scratch(self, size: int, device: int, stream: int) -> Array:
        return self.empty((size,), uint8, device, stream)
