"""Softmax aggregation with a learnable temperature, in one pass: a `torch.nn.Module` that is also a ring.

Each item of a group is weighted by `exp(beta * x)`. That is the mean at 0, and nears the maximum as `beta` grows.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

import coopkit


class SoftAggregation(torch.nn.Module):
    # The highest score, then the sums of the weights and of the weighted items, both divided by its exponential.
    dt, zero = (np.float32, np.float32, np.float32), (-np.inf, 0, 0)
    commutative = True
    runtime = ("beta",)

    def __init__(self, beta: float = 0.0) -> None:
        super().__init__()
        self.beta = torch.nn.Parameter(torch.tensor(float(beta)))

    def lift(self, x: Any) -> Any:
        return self.beta * x, 1, x

    def add(self, a: Any, b: Any) -> Any:
        high, low = (a, b) if a[0] >= b[0] else (b, a)
        share = math.exp(low[0] - high[0]) if low[1] else np.float32(0)  # two `zero`s would make a NaN
        return high[0], high[1] + share * low[1], high[2] + share * low[2]

    def finish(self, total: Any) -> Any:
        return total[2] / total[1] if total[1] else np.float32(0)

    def forward(self, x: Tensor, index: Tensor, size: int) -> Tensor:
        return coopkit.scatter_reduce(x, index, size, self)


def train(device: str, steps: int = 150) -> tuple[list[float], float]:
    """Starts as the mean, and learns the `beta` of a teacher. Returns the loss of each step, and that `beta`."""
    torch.manual_seed(0)
    x, index = torch.randn(4000, 8, device=device), torch.randint(300, (4000,), device=device)
    with torch.no_grad():
        wanted = SoftAggregation(2.0).to(device)(x, index, 300)
    model = SoftAggregation().to(device)
    optimiser, losses = torch.optim.Adam(model.parameters(), lr=0.2), []
    for _ in range(steps):
        loss = (model(x, index, 300) - wanted).square().mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    return losses, model.beta.item()


if __name__ == "__main__":
    history, learned = train("cuda" if torch.cuda.is_available() else "cpu")
    print(f"the loss falls from {history[0]:.4f} to {history[-1]:.4f}, at beta = {learned:.2f}")
