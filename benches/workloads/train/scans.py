"""The cases that scan: `linear_recurrence`, and a user's ring with no derivatives of its own."""

import functools
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

import coopkit
import coopkit.torch as ct
from benches._arrays import nbytes
from benches._benchmark import Skip
from benches._rings import Affine
from benches.peers.libraries import require
from benches.workloads import _kalman
from benches.workloads.train import scan_peers
from benches.workloads.train.case import Case, Step, compiled


class Matrix:
    dt = (np.float32,) * 4
    zero = (1, 0, 0, 1)

    @staticmethod
    def add(a: Any, b: Any) -> Any:
        return (
            a[0] * b[0] + a[1] * b[2],
            a[0] * b[1] + a[1] * b[3],
            a[2] * b[0] + a[3] * b[2],
            a[2] * b[1] + a[3] * b[3],
        )


# Their `add` has only operators, so the peers and the reference call it on whole arrays.
RINGS: dict[str, Any] = {"affine": Affine, "matrix": Matrix}


def _one_by_one(add: Callable[[Any, Any], Any], x: Sequence[Tensor], dim: int) -> tuple[Tensor, ...]:
    totals: list[Any] = []
    for item in zip(*(field.unbind(dim) for field in x)):
        totals.append(add(totals[-1], item) if totals else item)
    return tuple(torch.stack(field, dim) for field in zip(*totals))


class Recurrence(Case):
    def __init__(self, device: torch.device, batch: int, length: int, width: int, dim: int, dtype: str) -> None:
        super().__init__(device)
        shape = (batch, length, width) if dim == 1 else (batch, width, length)
        drawn = 0.8 + 0.2 * self.uniform(*shape), self.normal(*shape), self.normal(*shape)
        a, b, g = (tensor.to(getattr(torch, dtype)) for tensor in drawn)
        self.dim, self.inputs, self.cotangents = dim, (a, b), (g,)
        self.label = f"{dtype} {shape} dim={dim}"
        # Forward, a and b give h. Backward, a, h and g give two gradients.
        self.bytes_read, self.bytes_written = 5 * a.nbytes, 3 * a.nbytes

    def reference(self, *inputs: Tensor) -> Tensor:
        return _one_by_one(Affine.add, inputs, self.dim)[1]

    def ours(self) -> Step:
        return self.step(functools.partial(ct.linear_recurrence, dim=self.dim))

    def eager(self) -> Step:
        def states(a: Tensor, b: Tensor) -> Tensor:
            x = a.float(), b.float()
            return scan_peers.by_doubling(Affine.add, x, self.dim, a.shape[self.dim])[1].to(b.dtype)

        return self.step(states, queues=False)

    def compiled(self) -> Step:
        return self.step(scan_peers.compiled_recurrence(self.dim))

    def jax(self) -> Step:
        return scan_peers.with_jax(self, Affine.add, self.dim, kept=slice(1, None))

    def accelerated_scan(self) -> Step:
        if self.dim != 2:
            return self._lacks()
        if self.inputs[0].shape[2] % scan_peers.ACCELERATED_BLOCK:
            raise Skip(f"its backward pass overruns unless the length is a multiple of {scan_peers.ACCELERATED_BLOCK}")
        return self.step(require("accelerated_scan.scalar").scan)

    def fla(self) -> Step:
        if self.dim != 1:
            return self._lacks()
        os.environ.setdefault("FLA_CACHE_RESULTS", "0")  # what a rehearsal finds by timing kernels must not be kept
        chunk_hgrn, (a, b) = require("fla.ops.hgrn").chunk_hgrn, self.inputs
        # It takes the logarithms of the slopes. Converting to them and back is not timed.
        return self.step(
            lambda logs, b: chunk_hgrn(b, logs)[0],
            (a.float().log().to(a.dtype), b),
            tensors=lambda found: (found[0], found[1] / a.float(), found[2]),
        )


class _UsersRing(Case):
    # The axis of the scan, the most items that it combines, and where it starts afresh.
    dim: int
    longest: int
    heads: Tensor | None = None

    def draw(self, ring: str, *shape: int) -> None:
        """Items near the identity, so that a total depends on all before it and neither vanishes nor overflows."""
        self.ring = RINGS[ring]()
        self.inputs = tuple(one + self.normal(*shape) / (2 * self.longest**0.5) for one in self.ring.zero)
        self.cotangents = tuple(self.normal(*shape) for _ in self.inputs)
        # Forward, x gives y. Backward, x, y and g give the gradient.
        self.bytes_read, self.bytes_written = 4 * nbytes(self.inputs), 2 * nbytes(self.inputs)

    def _by_doubling(self) -> Callable[..., Any]:
        add, dim, longest, heads = self.ring.add, self.dim, self.longest, self.heads
        if heads is None:
            return lambda *x: scan_peers.by_doubling(add, x, dim, longest)
        add = scan_peers.segmented(add, torch.where)
        return lambda *x: scan_peers.by_doubling(add, (*x, heads), dim, longest)[:-1]

    def eager(self) -> Step:
        return self.step(self._by_doubling(), queues=False)

    def compiled(self) -> Step:
        return self.step(compiled(self._by_doubling()))

    def jax(self) -> Step:
        return scan_peers.with_jax(self, self.ring.add, self.dim, self.heads)


class RingScan(_UsersRing):
    def __init__(self, device: torch.device, batch: int, length: int, ring: str) -> None:
        super().__init__(device)
        self.dim, self.longest, self.label = 1, length, f"{(batch, length)} axis=1"
        self.draw(ring, batch, length)

    def reference(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return _one_by_one(self.ring.add, inputs, 1)

    def ours(self) -> Step:
        return self.step(lambda *x: coopkit.scan(x, self.ring, axis=1))

    def ours_under_jax(self) -> Step:
        return scan_peers.under_jit(self, lambda x, _: coopkit.scan(x, self.ring, axis=1))


class RingSegments(_UsersRing):
    """`length` rows in `batch` segments, which have from none to about twice the mean."""

    def __init__(self, device: torch.device, batch: int, length: int, width: int, ring: str) -> None:
        super().__init__(device)
        if length >= 2**31:
            raise Skip("the offsets are int32, and this Length is too large for them")
        ends = np.random.default_rng(0).random(batch).cumsum()
        offsets = np.append(0, np.rint(ends / ends[-1] * length)).astype(np.int32)
        shape, heads = (length, width) if width > 1 else (length,), np.zeros(length + 1, bool)
        heads[offsets] = True
        self.dim, self.longest, self.label = 0, int(np.diff(offsets).max()), f"{shape} in {batch} segments"
        self.offsets = torch.as_tensor(offsets, device=device)
        self.heads = torch.as_tensor(heads[:-1], device=device).reshape(length, *[1] * (len(shape) - 1))
        self.draw(ring, *shape)
        self.bytes_read += 2 * offsets.nbytes

    def reference(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        """Each segment becomes a row of a table, filled up with the items that follow it."""
        offsets, length = self.offsets.long(), len(inputs[0])
        places = torch.arange(self.longest, device=self.device)
        rows = (offsets[:-1, None] + places).clamp(max=length - 1)
        inside = (places < offsets.diff()[:, None]).reshape(-1).nonzero()[:, 0]
        tables = [field.index_select(0, rows.reshape(-1)).unflatten(0, rows.shape) for field in inputs]
        return tuple(field.flatten(0, 1).index_select(0, inside) for field in _one_by_one(self.ring.add, tables, 1))

    def ours(self) -> Step:
        return self.step(lambda *x: coopkit.segmented_scan(x, self.offsets, self.ring, check=self.checks))

    def ours_under_jax(self) -> Step:
        return scan_peers.under_jit(self, lambda x, cuts: coopkit.segmented_scan(x, cuts[0], self.ring), [self.offsets])


class Kalman(Case):
    def __init__(self, device: torch.device, batch: int, length: int, width: int) -> None:
        super().__init__(device)
        self.label, self.size = f"{(batch, length)} steps in {width} dimensions", width
        self.inputs = tuple(torch.as_tensor(each, device=device) for each in _kalman.random_steps(width, batch, length))
        self.cotangents = tuple(self.normal(*each.shape) for each in self.inputs)
        self.bytes_read, self.bytes_written = 4 * nbytes(self.inputs), 2 * nbytes(self.inputs)

    def _add(self, dtype: torch.dtype) -> Callable[[Any, Any], Any]:
        eye = torch.eye(self.size, dtype=dtype, device=self.device)
        return _kalman.batched_add(lambda matrix: torch.linalg.inv_ex(matrix)[0], eye)

    def reference(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return _one_by_one(self._add(torch.float64), _kalman.symmetric(inputs), 1)

    def check(self, tensors: Sequence[Tensor]) -> None:
        super().check((*tensors[:5], *_kalman.symmetric(tensors[5:])))

    def ours(self) -> Step:
        ring = _kalman.kalman_ring(self.size)
        return self.step(lambda *x: coopkit.scan(x, ring, axis=1))

    def ours_under_jax(self) -> Step:
        ring = _kalman.kalman_ring(self.size)
        return scan_peers.under_jit(self, lambda x, _: coopkit.scan(x, ring, axis=1))

    def eager(self) -> Step:
        add, length = self._add(torch.float32), self.inputs[0].shape[1]
        return self.step(lambda *x: scan_peers.by_doubling(add, x, 1, length), queues=False)

    def jax(self) -> Step:
        add = _kalman.batched_add((jax := require("jax")).numpy.linalg.inv, np.eye(self.size, dtype=np.float32))
        with jax.default_matmul_precision("highest"):
            return scan_peers.with_jax(self, add, 1)
