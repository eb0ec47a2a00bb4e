"""A linear-chain conditional random field. One `chain` gives its likelihood, its marginals and its best tags.

`emissions` is (batch, time, tags). `mask` is (batch, time), and true from each sequence's first step to its last.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn

import coopkit
import rings


class CRF(nn.Module):
    def __init__(self, tags: int) -> None:
        super().__init__()
        self.first, self.transitions = nn.Parameter(torch.zeros(tags)), nn.Parameter(torch.zeros(tags, tags))

    def total(self, ring: Any, emissions: Tensor, mask: Tensor) -> Tensor:
        """The scores of all the ways to tag each sequence, added up by the ring."""
        start = self.first + emissions[:, 0]
        scores = coopkit.chain(start, self.transitions, ring, emissions=emissions[:, 1:], where=mask[:, 1:])
        return coopkit.reduce(scores[:, -1] if scores.shape[1] else start, ring, axis=1)

    def log_likelihood(self, emissions: Tensor, tags: Tensor, mask: Tensor) -> Tensor:
        moves = torch.cat((self.first[tags[:, :1]], self.transitions[tags[:, :-1], tags[:, 1:]]), 1)
        steps = moves + emissions.gather(2, tags[..., None])[..., 0]
        return steps.where(mask, 0).sum(1) - self.total(rings.LogSumExp, emissions, mask)

    @torch.enable_grad()
    def _shares(self, ring: Any, emissions: Tensor, mask: Tensor) -> Tensor:
        leaf = emissions.detach().requires_grad_()
        return torch.autograd.grad(self.total(ring, leaf, mask).sum(), leaf)[0]

    def marginals(self, emissions: Tensor, mask: Tensor) -> Tensor:
        """The probability of each tag at each step."""
        return self._shares(rings.LogSumExp, emissions, mask)

    def decode(self, emissions: Tensor, mask: Tensor) -> Tensor:
        """Viterbi's path: the gradient of the best score is 1 along it, and 0 elsewhere."""
        return self._shares(rings.MaxPlus, emissions, mask).argmax(2)


def train(device: str, steps: int = 100) -> list[float]:
    """Learns that the tags count upwards, which single readings hardly show. Returns the loss of each step."""
    torch.manual_seed(0)
    tags = (torch.randint(5, (32, 1)) + torch.arange(40)) % 5
    emissions = torch.eye(5)[tags] + torch.randn(32, 40, 5)
    batch = [each.to(device) for each in (emissions, tags, torch.arange(40) < torch.randint(20, 41, (32, 1)))]
    crf = CRF(5).to(device)
    optimiser, losses = torch.optim.Adam(crf.parameters(), lr=0.2), []
    for _ in range(steps):
        loss = -crf.log_likelihood(*batch).mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    return losses


if __name__ == "__main__":
    history = train("cuda" if torch.cuda.is_available() else "cpu")
    print(f"the loss falls from {history[0]:.4f} to {history[-1]:.4f}")
