"""Volume rendering as a ring: a stretch of a ray gives off some light, and lets some of what is behind it through.

Rays have different numbers of samples, so rendering is a segmented reduction. Its gradient comes from the ring's code.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

import coopkit

GRID = 16


class Composite:
    dt, zero = (np.float32, np.float32), (0, 1)  # the light given off, and the share let through

    def lift(self, sample: Any) -> Any:
        depth, colour = sample
        through = math.exp(-depth)
        return (1 - through) * colour, through

    def add(self, near: Any, far: Any) -> Any:
        return near[0] + near[1] * far[0], near[1] * far[1]


def render(depths: Tensor, colours: Tensor, offsets: Tensor) -> Tensor:
    """Each ray's colour before a white background, from its samples' optical depths and colours, the nearest first."""
    light, through = coopkit.segmented_reduce((depths[:, None], colours), offsets, Composite)
    return light + through


def random_rays(count: int) -> tuple[Tensor, Tensor]:
    """Straight lines in a square of cells. Returns the cell of each sample, and where each ray's samples start."""
    starts, ends = GRID * torch.rand(2, count, 2)
    lengths = 1 + (ends - starts).norm(dim=1).long()
    points = torch.cat([a.lerp(b, torch.arange(n)[:, None] / n) for a, b, n in zip(starts, ends, lengths.tolist())])
    row, column = points.long().unbind(1)
    return row * GRID + column, torch.cat((lengths.new_zeros(1), lengths.cumsum(0)))


def train(device: str, steps: int = 150) -> list[float]:
    """Recovers a scene from what its rays see. Returns the loss of each step."""
    torch.manual_seed(0)
    cells, offsets = (tensor.to(device) for tensor in random_rays(2000))

    def picture(scene: Tensor) -> Tensor:
        samples = scene[cells]
        return render(torch.nn.functional.softplus(samples[:, 0] - 2), samples[:, 1:].sigmoid(), offsets)

    seen = picture(2 * torch.randn(GRID * GRID, 4, device=device))
    guess = torch.zeros(GRID * GRID, 4, device=device, requires_grad=True)
    optimiser, losses = torch.optim.Adam([guess], lr=0.1), []
    for _ in range(steps):
        loss = (picture(guess) - seen).square().mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    return losses


if __name__ == "__main__":
    history = train("cuda" if torch.cuda.is_available() else "cpu")
    print(f"the loss falls from {history[0]:.4f} to {history[-1]:.4f}")
