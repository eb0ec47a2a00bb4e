"""A Mamba layer on sequences of different lengths, packed end to end. Neither pass stores its states."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

import coopkit
import coopkit.torch as ct


class Selective:
    dt, zero, fastmath = (np.float32, np.float32), (1, 0), True

    def lift(self, item: Any) -> Any:
        step, A, u, B, _ = item
        return math.exp(step * A), step * u * B

    def add(self, p: Any, q: Any) -> Any:
        return p[0] * q[0], q[0] * p[1] + q[1]

    def finish(self, total: Any, item: Any) -> Any:
        return total[1] * item[4]


class Mamba(nn.Module):
    def __init__(self, width: int, states: int = 16, taps: int = 4) -> None:
        super().__init__()
        channels, self.sizes = 2 * width, (math.ceil(width / 16), states, states)
        self.expand, self.contract = nn.Linear(width, 2 * channels, False), nn.Linear(channels, width, False)
        self.select, self.to_step = nn.Linear(channels, sum(self.sizes), False), nn.Linear(self.sizes[0], channels)
        self.taps, self.skip = nn.Parameter(torch.randn(taps, channels) / taps), nn.Parameter(torch.ones(channels))
        self.log_rates = nn.Parameter(torch.arange(1.0, states + 1).log().repeat(channels, 1))

    def convolve(self, u: Tensor, offsets: Tensor) -> Tensor:
        """No tap reaches into the sequence before."""
        ages = coopkit.segmented_scan(torch.ones(len(u), dtype=torch.int32, device=u.device), offsets, exclusive=True)
        return sum(tap * u.roll(lag, 0) * (ages >= lag)[:, None] for lag, tap in enumerate(self.taps))

    def forward(self, x: Tensor, offsets: Tensor) -> Tensor:
        """Sequence `k` is `x[offsets[k] : offsets[k + 1]]`."""
        u, gate = self.expand(x).chunk(2, 1)
        u = functional.silu(self.convolve(u, offsets))
        rank, B, C = self.select(u).split(self.sizes, 1)
        step = functional.softplus(self.to_step(rank))
        # The fields broadcast to (rows, channels, states).
        items = step[..., None], -self.log_rates.exp(), u[..., None], B[:, None], C[:, None]
        y = coopkit.segmented_scan(items, offsets, Selective, sum_over=-1)
        return self.contract((y + self.skip * u) * functional.silu(gate))


def train(device: str, steps: int = 150) -> list[float]:
    """Learns each sequence's moving average. Returns the loss of each step."""
    torch.manual_seed(0)
    offsets = torch.cat((torch.zeros(1, dtype=torch.int64), torch.randint(5, 60, (16,)).cumsum(0))).to(device)
    x = torch.randn(int(offsets[-1]), 1).to(device)
    average = ct.linear_recurrence(0.7, x, dim=0, offsets=offsets)
    embed, layer, head = nn.Linear(1, 8).to(device), Mamba(8, 4).to(device), nn.Linear(8, 1).to(device)
    optimiser, losses = torch.optim.Adam(nn.ModuleList([embed, layer, head]).parameters(), lr=0.02), []
    for _ in range(steps):
        loss = (head(layer(embed(x), offsets)) - average).square().mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    return losses


if __name__ == "__main__":
    history = train("cuda" if torch.cuda.is_available() else "cpu")
    print(f"the loss falls from {history[0]:.4f} to {history[-1]:.4f}")
