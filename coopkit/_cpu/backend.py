"""One call's work on the host."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from .._arrays.array import HOST, Array, Arrays
from .._arrays.host import NUMPY, as_numpy
from .._dtypes import DType
from .._faults import Check
from .._operands import Items, Seed, Shape
from .._ring import BoundRing
from .ops import reduce, scale, scan, scatter
from .ops.validate import validate
from .runtime.job import Job


class CpuBackend(Job):
    group = staticmethod(scatter.group)
    scale = scale.scale

    def __init__(self, first: Array) -> None:
        super().__init__()
        self._library = first.library

    def follow(self, array: Array) -> None:
        """Host arrays have no stream to wait for."""

    def empty(self, shape: tuple[int, ...], dtype: DType) -> Array:
        return self._library.empty(shape, dtype, HOST, 0)

    def pack(self, array: Array) -> Array:
        self.is_repeatable = False
        copy = np.ascontiguousarray(as_numpy(array))
        self._temporaries.append(Array(copy, NUMPY, HOST, copy.ctypes.data, array.shape, array.dtype))
        return self._temporaries[-1]

    def validate(self, checks: Sequence[Check], has_work: bool, protects_out: bool) -> None:
        """There is nothing to wait for on the host, so faults are always found first."""
        for check in checks:
            validate(self, *check)

    def differences(self, offsets: Array, out: Array) -> None:
        as_numpy(out)[:] = np.diff(as_numpy(offsets))

    def reduce(self, ring: BoundRing, x: Arrays, out: Arrays, shape: Shape, seed: Seed) -> None:
        reduce.reduce(self, ring, _as_items(x, shape), shape.length, shape.outer, seed, out)

    def scan(
        self, ring: BoundRing, x: Arrays, out: Arrays, shape: Shape, seed: Seed, exclusive: bool, reverse: bool
    ) -> None:
        scan.scan(self, ring, _as_items(x, shape), shape.length, shape.outer, seed, out, exclusive, reverse)

    def segmented_reduce(self, ring: BoundRing, items: Items, offsets: Array, out: Arrays, accumulate: bool) -> None:
        reduce.reduce(self, ring, items, offsets, offsets.shape[0] - 1, _seed(ring, out, accumulate), out)

    def segmented_scan(
        self, ring: BoundRing, items: Items, offsets: Array, out: Arrays, exclusive: bool, reverse: bool
    ) -> None:
        scan.scan(self, ring, items, offsets, offsets.shape[0] - 1, Seed.zero(ring), out, exclusive, reverse)

    def scatter(
        self, ring: BoundRing, items: Items, index: Array, out: Arrays, accumulate: bool, deterministic: bool
    ) -> None:
        scatter.scatter(self, ring, items, index, _seed(ring, out, accumulate), out, accumulate)


def _as_items(x: Arrays, shape: Shape) -> Items:
    return Items(x, shape.outer * shape.length, shape.inner)


def _seed(ring: BoundRing, out: Arrays, accumulate: bool) -> Seed:
    return Seed.of_arrays(out) if accumulate else Seed.zero(ring)
