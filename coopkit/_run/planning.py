"""Plans a call that has been checked and described, and runs it, for whichever libraries and streams it involves."""

from __future__ import annotations

from collections.abc import Callable
from concurrent import futures
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .._arrays import HOST, Array, Arrays, Library
from .._arrays.array import dense_steps
from .._compiler.notice import for_ring
from .._coop.load_store import VECTOR_BYTES
from .._cpu.backend import CpuBackend
from .._cuda.backend import CudaBackend
from .._cuda.runtime.gpu import Gpu
from .._cuda.runtime.program import GpuProgram
from .._cuda.runtime.visit import visit
from .._dtypes import DType
from .._operands.backend import Backend
from .._operands.views import Axes, Shape, View, Views, by_number
from .._ring.layouts import for_each_field, with_axes
from .operation import Description, ResultTypes
from .reading import OperandReader
from .recordings import Plan, clashes_of, in_order, keep, recordings

NewBackend = Callable[[tuple[Any, ...]], Backend]  # from the records of the ring's `runtime` values


@dataclass(frozen=True)
class _OnGpu:
    gpu: Gpu
    library: Library
    waits: bool

    def __call__(self, runtime: tuple[Any, ...]) -> Backend:
        return CudaBackend(GpuProgram(self.gpu, self.library, runtime), self.waits)


def _spelled(operand: Any) -> Any:
    """Numbers that are part of the program go by their bits, since 0.0 == -0.0."""
    if type(operand) is not View:
        return None if operand is None else tuple(map(_spelled, operand))
    return (
        (type(operand.data), operand.data.tobytes(), *operand[1:]) if isinstance(operand.data, np.generic) else operand
    )


class Described(NamedTuple):
    call: OperandReader
    operands: list[Any]  # as views
    description: Description
    out: Views  # none unless the caller gives `out`
    ring_name: str | None

    @property
    def results(self) -> ResultTypes:
        trailing = self.description.trailing or ()
        types = with_axes(for_each_field(self.description.results, trailing), trailing)
        return [((*shape, *own), dtype) for (shape, dtype), own in types]

    def _draft(self, new_backend: NewBackend, results: Views) -> Any:
        backend = new_backend(self.call.runtime)
        out = by_number(self.out or results, self.description.trailing or ())
        self.description.plan(backend, out, bool(self.out) and self.call.first.library.keeps_out_whole)
        return backend.finish()

    def _plan(self, new_backend: NewBackend, results: Views) -> Any:
        with for_ring(self.ring_name):
            while (program := self._draft(new_backend, results)).awaited:
                futures.wait(program.awaited)
        return program

    def start_compiling(self, stream: int | None) -> None:
        """So that a GPU's kernels compile while something else is done."""
        if (first := self.call.first).device != HOST:
            with visit(first, stream) as here, for_ring(self.ring_name):
                self._draft(_OnGpu(here.gpu, first.library, False), self._aligned_results())

    @property
    def order(self) -> Axes:
        return self.description.order if self.call.first.library.has_layouts else ()

    def _aligned_results(self) -> Views:
        results = enumerate(self.new_results, len(self.call.arrays))
        return [View.dense(k, dtype, shape)._replace(strides=self._steps(shape)) for k, (shape, dtype) in results]

    def _steps(self, shape: Shape) -> tuple[int, ...]:
        stored, axes = in_order(shape, self.order)
        return tuple([dense_steps(stored)[axis] for axis in axes])

    def _allocated(self, empty: Callable[[Shape, DType], Array]) -> Arrays:
        results = []
        for shape, dtype in self.new_results:
            stored, axes = in_order(shape, self.order)
            results.append(array := empty(stored, dtype))
            if self.order:
                array.owner, array.shape = array.library.transposed(array.owner, axes), shape
                array.strides = tuple([step * dtype.size for step in self._steps(shape)])
        return results

    @property
    def new_results(self) -> ResultTypes:
        return () if self.out else self.results

    def recordable(self, program: Any) -> Plan:
        arrays = self.call.arrays
        return Plan(program, self.new_results, clashes_of(arrays, len(arrays) - len(self.out)), self.order)

    def plan_for_aligned_results(self, new_backend: NewBackend) -> Plan:
        return self.recordable(self._plan(new_backend, self._aligned_results()))

    def _program(self, new_backend: NewBackend, results: Arrays, key: Any) -> Any:
        """A call that cannot be replayed, such as one on Numba's arrays, is still planned only once for its views."""
        views = [View.of_array(k, array) for k, array in enumerate(results, len(self.call.arrays))]
        if key is None:
            return self._plan(new_backend, views)
        key = key, new_backend, self.call.runtime, _spelled(self.operands), (*self.out,), (*views,)
        return recordings.programs.get(key) or keep(recordings.programs, key, self._plan(new_backend, views))

    def run(self, stream: int | None, check: bool, key: Any) -> tuple[Any, Arrays, NewBackend | None]:
        """Gives the program, the new results and, if the program may be replayed, the way to plan another.

        `key` is all that the description depends on besides the operands, or None if that is not known.
        """
        first, given = self.call.first, self.call.arrays
        if first.device == HOST:
            results = self._allocated(lambda shape, dtype: first.library.empty(shape, dtype, HOST, 0))
            program = self._program(CpuBackend, results, key)
            program.run(program.words(), [array.address for array in (*given, *results)])
            return program, results, CpuBackend
        with visit(first, stream) as here:
            new_backend = _OnGpu(here.gpu, first.library, check and not here.is_captured)
            results = self._allocated(here.empty)
            program = self._program(new_backend, results, key)
            here.run(program, [*given, *results], len(given))
        # A program that is planned for a graph does not wait, and one for odd results needs such again.
        is_reusable = not (check and here.is_captured) and not any(each.address % VECTOR_BYTES for each in results)
        return program, results, new_backend if is_reusable else None
