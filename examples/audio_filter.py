"""A second-order recursive filter whose coefficients can be trained."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor

import coopkit


class Biquad:
    """A run of samples takes the filter's two delays `s` to `A @ s + c`. Poles near the unit circle need float64."""

    dt, zero = (np.dtype((np.float64, (2, 2))), np.dtype((np.float64, 2))), (np.eye(2), 0)

    def lift(self, item: Any) -> Any:
        x, b0, b1, b2, a1, a2 = item
        return np.array([[-a1, 1.0], [-a2, 0.0]]), np.array([b1 - a1 * b0, b2 - a2 * b0]) * x

    def add(self, p: Any, q: Any) -> Any:
        return q[0] @ p[0], q[0] @ p[1] + q[1]

    def finish(self, before: Any, item: Any) -> Any:
        return item[1] * item[0] + before[1][0]


def biquad(x: Tensor, b: Tensor, a: Tensor) -> Tensor:
    """`scipy.signal.lfilter(b, (1, *a), x)`."""
    return coopkit.scan((x, *b, *a), Biquad, axis=-1, exclusive=True)


def train(device: str, steps: int = 200) -> list[float]:
    """Finds a filter from what it does to noise. Returns the loss of each step."""
    torch.manual_seed(0)
    noise = torch.randn(4, 2000, dtype=torch.float64).to(device)
    heard = biquad(noise, noise.new_tensor([0.5, 0.2, -0.3]), noise.new_tensor([-0.9, 0.5]))
    b, a = (noise.new_zeros(count, requires_grad=True) for count in (3, 2))
    optimiser, losses = torch.optim.Adam([b, a], lr=0.02), []
    for _ in range(steps):
        loss = (biquad(noise, b, a) - heard).square().mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    return losses


if __name__ == "__main__":
    history = train("cuda" if torch.cuda.is_available() else "cpu")
    print(f"the loss falls from {history[0]:.4f} to {history[-1]:.4f}")
