"""What the cases share: a step of both passes, the implementations that a case may have, and the check."""

import copy
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from benches._arrays import fields
from benches._benchmark import Skip
from benches._check import WrongResult
from benches.peers.libraries import INDUCTOR

# How far a row may be from the answer, as a share of its largest item. Some peers compute in bfloat16 throughout.
TOLERANCE = {torch.float32: 1e-3, torch.bfloat16: 5e-2}
# A row that cancels to zero keeps the rounding of its terms, which are about as large as the other rows.
_CANCELLATION = 2e-6
# At arxiv size a few of GAT's scores round to the other side of 0 than in float64. That moves the gradient of its
# attention vectors by 2.2e-3 of its norm, in PyG's layer and in ours alike.
_ACROSS_KINKS = 5e-3


@dataclass(frozen=True)
class Step:
    """Calling it runs both passes."""

    launch: Callable[[], Any]
    # Turns what `launch` returned into tensors: the results, and then the gradients.
    tensors: Callable[[Any], Sequence[Tensor]] = tuple
    # False if it has more launches than the driver can queue, or makes them on a stream of its own.
    queues: bool = True
    # Waits for a stream of its own.
    wait: Callable[[], Any] = lambda: None
    # Its peak memory in bytes, if torch's allocator does not see that.
    memory: int | None = None

    def __call__(self) -> Any:
        return self.launch()


def compiled(function: Any) -> Any:
    return torch.compile(function, dynamic=False, options=INDUCTOR)


def both_passes(forward: Callable[[], Any], leaves: Sequence[Tensor], cotangents: Sequence[Tensor]) -> Any:
    results = fields(forward())
    gradients = torch.autograd.grad(results, leaves, cotangents)
    return *(result.detach() for result in results), *gradients


class Case:
    """Inputs, and a method for each implementation, which returns a `Step` or raises `Skip`."""

    label: str
    inputs: tuple[Tensor, ...]
    cotangents: tuple[Tensor, ...]
    # The least traffic of both passes, or 0 for work that is not bound by its traffic alone.
    bytes_read = bytes_written = 0
    # Whether rounding can put an item on the other side of a kink, and so change a few rows of a gradient.
    has_kinks = False
    # What our calls get as `check`. Their default waits for a GPU, so only the wall clock can time it.
    checks = False

    def __init__(self, device: torch.device) -> None:
        self.device, self.generator = device, torch.Generator(device).manual_seed(0)

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self.generator, device=self.device)

    def uniform(self, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self.generator, device=self.device)

    def step(self, function: Callable[..., Any], inputs: Sequence[Tensor] = (), **facts: Any) -> Step:
        """Of `function`, on the case's inputs unless others are given."""
        leaves, cotangents = [tensor.detach().requires_grad_() for tensor in inputs or self.inputs], self.cotangents
        return Step(lambda: both_passes(lambda: function(*leaves), leaves, cotangents), **facts)

    def _lacks(self) -> Step:
        raise Skip("the peer has no call for the case")

    def ours(self) -> Step:
        raise NotImplementedError

    def ours_with_defaults(self) -> Step:
        twin = copy.copy(self)
        twin.checks = True
        return twin.ours()

    def ours_under_jax(self) -> Step:
        raise Skip("the case is written for torch alone")

    def eager(self) -> Step:
        return self._lacks()

    def compiled(self) -> Step:
        return self._lacks()

    def pyg(self) -> Step:
        return self._lacks()

    def pyg_compiled(self) -> Step:
        return self._lacks()

    def jax(self) -> Step:
        return self._lacks()

    def accelerated_scan(self) -> Step:
        return self._lacks()

    def fla(self) -> Step:
        return self._lacks()

    def specialist(self) -> Step:
        """The package that is written for this one job."""
        return self._lacks()

    def reference(self, *inputs: Tensor) -> Any:
        """The forward pass in float64, with none of coopkit's code."""
        raise NotImplementedError

    @functools.cached_property
    def answer(self) -> tuple[Tensor, ...]:
        leaves = [tensor.detach().double().requires_grad_() for tensor in self.inputs]
        return both_passes(lambda: self.reference(*leaves), leaves, [g.double() for g in self.cotangents])

    def check(self, tensors: Sequence[Tensor]) -> None:
        """Raises `WrongResult` unless these are the results and the gradients."""
        results, dtype = len(self.cotangents), self.inputs[0].dtype
        if len(tensors) != len(self.answer):
            raise WrongResult(f"there are {len(tensors)} results and gradients, not {len(self.answer)}")
        for number, (found, right) in enumerate(zip(tensors, self.answer)):
            name = f"result {number}" if number < results else f"gradient {number - results}"
            if found.shape != right.shape:
                raise WrongResult(f"{name} has shape {tuple(found.shape)}, not {tuple(right.shape)}")
            if self.has_kinks and number >= results:
                _compare_as_a_whole(name, found, right, max(TOLERANCE[dtype], _ACROSS_KINKS))
            else:
                _compare_rows(name, found, right, TOLERANCE[dtype])


def _compare_rows(name: str, found: Tensor, right: Tensor, tolerance: float) -> None:
    """Each row has its own scale, since the items of a large group are tiny beside the others."""
    sizes = right.abs().amax(-1, keepdim=True)
    wrong = ~((found - right).abs() <= tolerance * sizes + _CANCELLATION * sizes.max())
    if wrong.any():
        at = int(wrong.reshape(-1).byte().argmax())
        value, expected = float(found.reshape(-1)[at]), float(right.reshape(-1)[at])
        raise WrongResult(f"item {at} of {name} is {value:.6g}, but should be {expected:.6g}")


def _compare_as_a_whole(name: str, found: Tensor, right: Tensor, tolerance: float) -> None:
    error, size = float((found - right).norm()), float(right.norm())
    if not error <= tolerance * size:
        raise WrongResult(f"{name} is off by {error:.3g}, and its norm is {size:.3g}")
