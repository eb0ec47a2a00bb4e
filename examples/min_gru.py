"""A minGRU on sequences of different lengths, packed end to end with no padding.

Its gates depend on the input alone, so its states are one linear recurrence, which `offsets` restarts at each sequence.
"""

from __future__ import annotations

import torch
from torch import Tensor

import coopkit.torch as ct


class MinGRU(torch.nn.Module):
    def __init__(self, inputs: int, hidden: int) -> None:
        super().__init__()
        self.gate, self.candidate = torch.nn.Linear(inputs, hidden), torch.nn.Linear(inputs, hidden)

    def forward(self, x: Tensor, offsets: Tensor) -> Tensor:
        """The state after each row of `x`. Sequence `k` is `x[offsets[k] : offsets[k + 1]]`."""
        update = self.gate(x).sigmoid()
        return ct.linear_recurrence(1 - update, update * self.candidate(x), dim=0, offsets=offsets)


def train(device: str, steps: int = 150) -> list[float]:
    """Learns to recall a sequence's latest marked value. Returns the loss of each step."""
    torch.manual_seed(0)
    offsets = torch.cat((torch.zeros(1, dtype=torch.int64), torch.randint(5, 60, (64,)).cumsum(0)))
    rows = int(offsets[-1])
    values, is_marked = torch.randn(rows), torch.rand(rows) < 0.1
    is_marked[offsets[:-1]] = True
    recalled = values[(torch.arange(rows) * is_marked).cummax(0).values].to(device)
    x, offsets = torch.stack((values, is_marked.float()), 1).to(device), offsets.to(device)

    gru, head = MinGRU(2, 8).to(device), torch.nn.Linear(8, 1).to(device)
    optimiser, losses = torch.optim.Adam([*gru.parameters(), *head.parameters()], lr=0.1), []
    for _ in range(steps):
        loss = (head(gru(x, offsets))[:, 0] - recalled).square().mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    return losses


if __name__ == "__main__":
    history = train("cuda" if torch.cuda.is_available() else "cpu")
    print(f"the loss falls from {history[0]:.4f} to {history[-1]:.4f}")
