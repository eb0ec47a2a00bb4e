"""The sequence models: Mamba's selective scan, a CRF, a recursive filter, and a recurrence of complex numbers."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

import coopkit
import coopkit.torch as ct
import rings
from benches._arrays import nbytes
from benches._benchmark import Skip
from benches._rings import Affine
from benches.peers.libraries import require
from benches.workloads.train import scan_peers
from benches.workloads.train.case import Case, Step, compiled

_STATES, _CHUNK = 16, 32


class Selective:
    dt, zero, fastmath = (np.float32, np.float32), (1, 0), True

    def lift(self, item: Any) -> Any:
        return math.exp(item[0] * item[1]), item[0] * item[2] * item[3]

    add = staticmethod(Affine.add)

    def finish(self, total: Any, item: Any) -> Any:
        return total[1] * item[4]


def _selective_chunk(state: Tensor, step: Tensor, A: Tensor, u: Tensor, B: Tensor, C: Tensor) -> tuple[Tensor, Tensor]:
    step = step[..., None].to(A.dtype)
    items = torch.exp(step * A), step * u[..., None] * B[:, :, None]
    slopes, offsets = scan_peers.by_doubling(Affine.add, items, 1, step.shape[1])
    states = slopes * state[:, None] + offsets
    return states[:, -1].clone(), (states * C[:, :, None]).sum(-1).to(u.dtype)


def _in_chunks(scan_chunk: Any, step: Tensor, A: Tensor, *others: Tensor) -> Tensor:
    """The states of all steps would not fit, so the backward pass works out each chunk's again."""
    state, results = A.new_zeros(len(step), *A.shape), []
    for own, *rest in zip(*[each.split(_CHUNK, 1) for each in (step, *others)]):
        state, result = checkpoint(scan_chunk, state, own, A, *rest, use_reentrant=False, preserve_rng_state=False)
        results.append(result)
    return torch.cat(results, 1)


class Mamba(Case):
    def __init__(self, device: torch.device, batch: int, length: int, width: int, is_time_last: bool) -> None:
        super().__init__(device)
        self.label = f"bfloat16 {(batch, length, width)} x {_STATES} states{', time last' * is_time_last}"

        def laid_out(tensor: Tensor) -> Tensor:
            return tensor.bfloat16().mT.contiguous().mT if is_time_last else tensor.bfloat16()

        wide, narrow = (batch, length, width), (batch, length, _STATES)
        step = laid_out(0.001 + 0.1 * self.uniform(*wide))
        u, B, C, g = (laid_out(self.normal(*each)) for each in (wide, narrow, narrow, wide))
        self.inputs, self.cotangents = (step, -0.1 - self.uniform(width, _STATES), u, B, C), (g,)

    def reference(self, *inputs: Tensor) -> Tensor:
        return _in_chunks(_selective_chunk, *inputs)

    def ours(self) -> Step:
        def scan(step: Tensor, A: Tensor, u: Tensor, B: Tensor, C: Tensor) -> Tensor:
            items = step[..., None], A, u[..., None], B[:, :, None], C[:, :, None]
            return coopkit.scan(items, Selective, axis=1, sum_over=-1)

        return self.step(scan)

    def eager(self) -> Step:
        return self.step(self.reference, queues=False)

    def compiled(self) -> Step:
        chunk = compiled(_selective_chunk)
        return self.step(lambda *inputs: _in_chunks(chunk, *inputs), queues=False)

    def specialist(self) -> Step:
        """It takes time last, and the copies into that layout are not timed."""
        scan = require("mamba_ssm.ops.selective_scan_interface").selective_scan_fn
        inputs = [each.mT.contiguous().mT if each.dim() == 3 else each for each in self.inputs]
        self.cotangents = (self.cotangents[0].mT.contiguous().mT,)
        return self.step(lambda step, A, u, B, C: scan(u.mT, step.mT, A, B.mT, C.mT).mT, inputs)


class Crf(Case):
    """The logarithm of the partition function. Its gradient by the emissions is the marginals."""

    def __init__(self, device: torch.device, batch: int, length: int, width: int) -> None:
        super().__init__(device)
        self.label = f"{(batch, length)} steps of {width} tags"
        self.inputs = self.normal(batch, width), self.normal(width, width), self.normal(batch, length, width)
        self.cotangents = (self.uniform(batch, 1),)

    @staticmethod
    def _step(scores: Tensor, transitions: Tensor, emitted: Tensor) -> Tensor:
        return (scores[..., None] + transitions).logsumexp(1) + emitted

    def _loop(self, step: Any, scores: Tensor, transitions: Tensor, emissions: Tensor) -> Tensor:
        for emitted in emissions.unbind(1):
            scores = step(scores, transitions, emitted)
        return scores.logsumexp(1, keepdim=True)

    def reference(self, *inputs: Tensor) -> Tensor:
        return self._loop(self._step, *inputs)

    def ours(self) -> Step:
        def partition(start: Tensor, transitions: Tensor, emissions: Tensor) -> Tensor:
            scores = coopkit.chain(start, transitions, rings.LogSumExp, emissions=emissions)
            return coopkit.reduce(scores[:, -1], rings.LogSumExp, axis=1, keepdims=True)

        return self.step(partition)

    def eager(self) -> Step:
        return self.step(self.reference, queues=False)

    def compiled(self) -> Step:
        step = compiled(self._step)
        return self.step(lambda *inputs: self._loop(step, *inputs), queues=False)


class Biquad:
    dt, zero = (np.dtype((np.float64, (2, 2))), np.dtype((np.float64, 2))), (np.eye(2), 0)

    def lift(self, item: Any) -> Any:
        return np.array([[-item[1], -item[2]], [1.0, 0.0]]), np.array([item[0], 0.0])

    def add(self, p: Any, q: Any) -> Any:
        return q[0] @ p[0], q[0] @ p[1] + q[1]

    def finish(self, total: Any) -> Any:
        return np.float32(total[1][0])


class Filter(Case):
    """`y[t] = x[t] - a[0] * y[t - 1] - a[1] * y[t - 2]`, of float32 samples, with states in float64."""

    def __init__(self, device: torch.device, batch: int, length: int) -> None:
        super().__init__(device)
        self.label = f"{(batch, length)} samples"
        self.inputs = self.normal(batch, length), torch.tensor([-1.6, 0.8], device=device)
        self.cotangents = (self.normal(batch, length),)
        # Forward, x gives y. Backward, y and g give the gradient.
        self.bytes_read, self.bytes_written = 3 * nbytes(self.cotangents), 2 * nbytes(self.cotangents)

    def reference(self, *inputs: Tensor) -> Tensor:
        """By Fourier transforms, with room for the response to die away."""
        (x, a), size = inputs, inputs[0].shape[1] + 1024
        response = torch.fft.rfft(torch.cat((a.new_ones(1), a)), size)
        return torch.fft.irfft(torch.fft.rfft(x, size) / response, size)[:, : x.shape[1]]

    def ours(self) -> Step:
        return self.step(lambda x, a: coopkit.scan((x, *a), Biquad, axis=1))

    def eager(self) -> Step:
        return self.step(self.reference)

    def specialist(self) -> Step:
        lfilter, pad = require("torchaudio.functional").lfilter, torch.nn.functional.pad
        b = self.inputs[1].new_tensor([1, 0, 0])
        return self.step(lambda x, a: lfilter(x, pad(a, (1, 0), value=1), b, clamp=False), queues=False)


class ComplexRecurrence(Case):
    """Its tensors end in their real and imaginary parts."""

    def __init__(self, device: torch.device, batch: int, length: int, width: int) -> None:
        super().__init__(device)
        shape = batch, width, length
        self.label, a = f"complex64 {shape} dim=2", torch.polar(0.8 + 0.2 * self.uniform(*shape), self.normal(*shape))
        self.inputs, self.cotangents = (torch.view_as_real(a), self.normal(*shape, 2)), (self.normal(*shape, 2),)
        self.bytes_read, self.bytes_written = 5 * a.nbytes, 3 * a.nbytes

    @staticmethod
    def _in_parts(recur: Any) -> Any:
        return lambda *inputs: torch.view_as_real(recur(*map(torch.view_as_complex, inputs)))

    def reference(self, *inputs: Tensor) -> Tensor:
        return self._in_parts(lambda *x: scan_peers.by_doubling(Affine.add, x, 2, x[0].shape[2])[1])(*inputs)

    def ours(self) -> Step:
        return self.step(self._in_parts(ct.linear_recurrence))

    def eager(self) -> Step:
        return self.step(self.reference)

    def accelerated_scan(self) -> Step:
        if self.inputs[0].shape[2] % scan_peers.ACCELERATED_BLOCK:
            raise Skip(f"it needs a length that is a multiple of {scan_peers.ACCELERATED_BLOCK}")
        return self.step(self._in_parts(require("accelerated_scan.complex").scan))
