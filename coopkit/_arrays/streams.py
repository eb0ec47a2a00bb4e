"""The many ways of naming a CUDA stream."""

from __future__ import annotations

from typing import Any, NamedTuple

from .._compiler.numba_arrays import is_of_mlir, numba_package

LEGACY_STREAM, PER_THREAD_STREAM = 1, 2


class StreamHandle(NamedTuple):
    handle: int

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle


def stream_handle(stream: Any) -> int:
    """Reads a handle or any library's stream. The legacy default stream is always 0."""
    if not isinstance(stream, int):
        protocol = getattr(stream, "__cuda_stream__", None)
        if protocol is not None:
            stream = (protocol() if callable(protocol) else protocol)[1]
        else:
            stream = next((getattr(stream, name) for name in ("cuda_stream", "ptr") if hasattr(stream, name)), stream)
    if isinstance(stream, bool) or not isinstance(stream, int) or stream < 0:
        raise TypeError(f"stream must be a CUDA stream or its handle, not {stream!r}")
    return 0 if stream == LEGACY_STREAM else stream


def wait_for_kernels(array: Any) -> None:
    """Waits for the stream of an array that both the host and a GPU can reach, and for the default stream."""
    for stream in {LEGACY_STREAM, stream_handle(getattr(array, "stream", 0) or 0) or LEGACY_STREAM}:
        numba_package(is_of_mlir(array)).external_stream(stream).synchronize()
