"""Graph attention on the Cora citation graph, which predicts citations that were hidden from it.

python examples/graph_attention.py path/to/cora.cites

That file has a pair of paper numbers on each line, and neither words nor subjects. So each paper gets a learned vector,
and the score is how often a hidden citation outranks a random pair of papers (the area under the ROC curve).
"""

from __future__ import annotations

import argparse

import numpy as np
import torch
from torch import Tensor, nn

from coopkit.pyg import GATConv  # the one line that differs from PyTorch Geometric
from coopkit.torch import gather

WIDTH, HEADS, HIDDEN_SHARE = 64, 4, 0.1


class Encoder(nn.Module):
    def __init__(self, papers: int) -> None:
        super().__init__()
        self.vectors = nn.Parameter(torch.randn(papers, WIDTH))
        self.first = GATConv(WIDTH, WIDTH // HEADS, HEADS, dropout=0.3)
        self.second = GATConv(WIDTH, WIDTH // HEADS, HEADS, dropout=0.3)

    def forward(self, edge_index: Tensor) -> Tensor:
        return self.second(nn.functional.elu(self.first(self.vectors, edge_index)), edge_index)


def read_links(path: str) -> tuple[int, Tensor]:
    """The number of papers, and each pair that a citation joins, once, so that no hidden one is shown the other way."""
    papers, numbers = np.unique(np.loadtxt(path, dtype=np.int64), return_inverse=True)
    return len(papers), torch.from_numpy(np.unique(np.sort(numbers.reshape(-1, 2)), axis=0).T)


def scores(codes: Tensor, pairs: Tensor) -> Tensor:
    return 5 * nn.functional.cosine_similarity(gather(codes, pairs[0]), gather(codes, pairs[1]))


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("path", help="of cora.cites")
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda" if torch.cuda.is_available() else "cpu")
    options = parser.parse_args(arguments)
    try:
        papers, links = read_links(options.path)
    except (OSError, ValueError) as error:
        parser.error(f"cannot read pairs of paper numbers: {error}")

    torch.manual_seed(0)
    links, count = links[:, torch.randperm(links.shape[1])].to(options.device), int(HIDDEN_SHARE * links.shape[1])
    hidden, shown = links[:, :count], links[:, count:]
    edge_index = torch.cat([shown, shown.flip(0)], 1)  # sorted once, for both layers and every step
    encoder = Encoder(papers).to(options.device)
    optimiser = torch.optim.Adam(encoder.parameters(), lr=0.01)

    @torch.no_grad()
    def score(pairs: Tensor) -> float:
        codes = encoder.eval()(edge_index)
        return (scores(codes, pairs)[:, None] > scores(codes, torch.randint_like(links, papers))).float().mean().item()

    print(f"{papers} papers, {shown.shape[1]} links shown and {count} hidden")
    print(f"untrained: {score(shown):.3f} on the shown links, {score(hidden):.3f} on the hidden")
    for _ in range(options.steps):
        codes = encoder.train()(edge_index)
        loss = nn.functional.softplus(scores(codes, torch.randint_like(shown, papers)) - scores(codes, shown)).mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    print(f"trained: {score(shown):.3f} on the shown links, {score(hidden):.3f} on the hidden")


if __name__ == "__main__":
    main()
