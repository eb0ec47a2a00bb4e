"""One call's stay on a GPU: its context and its stream, and when its arrays are ready and may be dropped."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from ..._arrays import Array, Arrays, Library
from ..._arrays.libraries import library_of
from ..._dtypes import DType
from .gpu import Gpu, open_gpu
from .program import GpuProgram


class Visit:
    def __init__(self, gpu: Gpu, library: Library, stream: int, is_chosen: bool, is_primary: bool) -> None:
        self.gpu, self._library, self.stream, self._is_chosen = gpu, library, stream, is_chosen
        self.is_captured = gpu.device.is_capturing(stream)
        # A graph replays one tag on any stream, and each context has default streams of its own.
        self.is_ordinary = is_primary and not self.is_captured

    def empty(self, shape: tuple[int, ...], dtype: DType) -> Array:
        device = self.gpu.device
        with device.beside_any_capture() if self.is_captured else contextlib.nullcontext():
            return self._library.empty(shape, dtype, device.ordinal, self.stream)

    def run(self, program: GpuProgram, arrays: Arrays, given: int) -> None:
        """The first `given` arrays are the caller's, and the rest are new results."""
        device, stream, addresses = self.gpu.device, self.stream, [array.address for array in arrays]
        words = program.words()
        if self.is_captured:  # nothing runs now, and whoever replays the graph answers for its arrays
            program.keep_for_a_graph()
            return program.run(words, addresses, stream, shares_mailbox=False)
        producers = [array.library.stream(array) for array in arrays[:given]]
        others = set() if self._is_chosen else set(producers) - {stream}
        for other in others:
            device.order(other, stream)
        try:
            program.run(words, addresses, stream, self.is_ordinary)
        finally:
            for other in others:
                device.order(stream, other)
            producers += [stream] * (len(arrays) - given)
            is_ordered = [not self._is_chosen or producer == stream for producer in producers]
            at_risk = [each.owner for each, flag in zip(arrays, is_ordered) if not each.library.may_drop(each, flag)]
            if at_risk:
                self.gpu.in_flight.keep(at_risk, stream)
        if self._library.needs_finished_results and len(arrays) > given:
            device.wait(stream)


@contextlib.contextmanager
def visit(first: Array, chosen_stream: int | None) -> Iterator[Visit]:
    """The first array picks the device, the kind of the results and, unless the caller has, the stream."""
    gpu = open_gpu(first.device)
    stream = first.library.stream(first) if chosen_stream is None else chosen_stream
    with gpu.device.entered(stream) as is_primary:
        made = Visit(gpu, first.library, stream, chosen_stream is not None, is_primary)
        if gpu.deferred.flag.value and not made.is_captured:
            gpu.raise_deferred(stream)
        yield made


def is_captured(first: Array, chosen_stream: int | None) -> bool:
    with visit(first, chosen_stream) as here:
        return here.is_captured


def wait_for(array: Array, chosen_stream: int | None) -> bool:
    """False if its stream is being captured, and so has nothing to wait for."""
    with visit(array, chosen_stream) as here:
        if not here.is_captured:
            here.gpu.device.wait(here.stream)
        return not here.is_captured


def hold_for_current_stream(values: list[Any]) -> None:
    """Keeps the memory of some arrays from reuse until the work so far on their library's current stream has run."""
    library = library_of(values[0], "an array")
    if library.pool_stream(values[0]) is None:
        return
    with visit(library.view(values[0], "an array", None), None) as here:
        if not here.is_captured and (others := [each for each in values if not library.keep_from_reuse(each)]):
            here.gpu.in_flight.keep(others, here.stream)


def read_when_ready(array: Array, chosen_stream: int | None) -> bytes:
    """The array has no gaps."""
    with visit(array, chosen_stream) as here:
        return here.gpu.device.read_after(here.stream, array.address, array.size * array.dtype.size)
