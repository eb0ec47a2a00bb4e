"""Trains a two-layer graph network without storing a message for each edge, beside the same model on `index_add_`.

python examples/graph_network.py               # train both on a small graph and compare their losses
python examples/graph_network.py --benchmark   # time a step at the size of ogbn-arxiv, beside torch.compile too
"""

from __future__ import annotations

import argparse
import itertools
import statistics
import time
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from coopkit import ScatterPlan
from coopkit.torch import scatter

FEATURES, HIDDEN, CLASSES = 128, 256, 40
SMALL, ARXIV = (2000, 14000), (169343, 1166272)  # nodes and edges

Aggregate = Callable[[Tensor], Tensor]
Step = Callable[[], Tensor]


class Graph(NamedTuple):
    features: Tensor
    labels: Tensor
    sources: Tensor
    targets: Tensor
    weights: Tensor


def with_coopkit(graph: Graph) -> Aggregate:
    # Grouped once: by target for the forward pass, and by source for the backward pass.
    nodes = len(graph.features)
    targets, sources = ScatterPlan(graph.targets, nodes), ScatterPlan(graph.sources, nodes)
    return lambda x: scatter(x, targets, dim=0, gather=sources, weights=graph.weights)


def with_index_add(graph: Graph) -> Aggregate:
    def aggregate(x: Tensor) -> Tensor:
        messages = x.index_select(0, graph.sources) * graph.weights.unsqueeze(1)
        return torch.zeros_like(x).index_add_(0, graph.targets, messages)

    return aggregate


IMPLEMENTATIONS = {"coopkit": with_coopkit, "index_add_": with_index_add}
COMPILED = "compiled"  # the whole network on `index_add_`, under `torch.compile`


class Network(nn.Module):
    def __init__(self, aggregate: Aggregate) -> None:
        super().__init__()
        self.aggregate = aggregate
        self.first, self.second = nn.Linear(FEATURES, HIDDEN), nn.Linear(HIDDEN, CLASSES)

    def forward(self, x: Tensor) -> Tensor:
        return self.aggregate(self.second(self.aggregate(self.first(x)).relu_()))


def random_graph(nodes: int, edges: int, device: str) -> Graph:
    """Uniform edges. A node's label follows from the features two hops away, so there is something to learn."""
    torch.manual_seed(0)
    features = torch.randn(nodes, FEATURES, device=device)
    sources, targets = torch.randint(nodes, (2, edges), device=device)
    weights = torch.bincount(targets, minlength=nodes)[targets].float().rsqrt()
    unlabelled = Graph(features, torch.empty(0), sources, targets, weights)
    hop = with_index_add(unlabelled)
    return unlabelled._replace(labels=hop(hop(features[:, :CLASSES].contiguous())).argmax(1))


def training_step(graph: Graph, implementation: str) -> Step:
    """A function that takes one step and returns its loss. Every implementation starts from the same parameters."""
    torch.manual_seed(1)
    aggregate = with_index_add if implementation == COMPILED else IMPLEMENTATIONS[implementation]
    network = Network(aggregate(graph)).to(graph.features.device)
    if implementation == COMPILED:
        network.compile(fullgraph=True)
    optimiser = torch.optim.SGD(network.parameters(), lr=0.5)

    def step() -> Tensor:
        optimiser.zero_grad()
        loss = nn.functional.cross_entropy(network(graph.features), graph.labels)
        loss.backward()
        optimiser.step()
        return loss.detach()

    return step


def peak_bytes(work: Callable[[], object], device: str) -> int:
    """The most that torch's allocator holds during `work`, beyond what it held before."""
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        work()
        return torch.cuda.max_memory_allocated() - before
    # On the host only the profiler sees allocations.
    with torch.autograd.profiler.profile(profile_memory=True, use_kineto=True) as profile:
        work()
    events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    return max(itertools.accumulate(event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())))


def seconds(step: Step, losses: list[float]) -> float:
    start = time.perf_counter()
    losses.append(step().item())  # the copy to the host queues behind the whole step, and waits for it
    return time.perf_counter() - start


def require_agreement(losses: dict[str, list[float]]) -> None:
    ours, *others = (torch.tensor(each) for each in losses.values())
    if not all(torch.allclose(ours, theirs, rtol=1e-3) for theirs in others):
        raise SystemExit(f"the losses differ: {losses}")
    print(f"The losses agree at all {len(ours)} steps.")


def train(graph: Graph, steps: int) -> None:
    losses = {}
    for name in IMPLEMENTATIONS:
        step = training_step(graph, name)
        losses[name] = [step().item() for _ in range(steps)]
        print(f"{name:<12}loss {losses[name][0]:.4f} -> {losses[name][-1]:.4f}")
    require_agreement(losses)


def benchmark(graph: Graph, steps: int) -> None:
    device = graph.features.device.type
    losses, results = {}, {}
    print(f"{'':<12}{'step, ms':>10}{'peak, MiB':>12}   (median of {steps}; the peak leaves out the graph itself)")
    for name in (*IMPLEMENTATIONS, COMPILED):
        step = training_step(graph, name)
        try:
            losses[name] = [step().item()]  # compiles, and fills the allocator's pool
        except RuntimeError as error:
            if name != COMPILED:
                raise
            print(f"{name:<12}not measured, as torch.compile failed: {str(error).splitlines()[0]}")
            continue
        median = statistics.median(seconds(step, losses[name]) for _ in range(steps))
        # From scratch, so that the plans count.
        peak = peak_bytes(lambda name=name: training_step(graph, name)(), device)  # type: ignore[misc]
        results[name] = median, peak
        print(f"{name:<12}{median * 1e3:>10.2f}{peak / 2**20:>12.1f}")
    our_time, our_peak = results.pop("coopkit")
    for name, (median, peak) in results.items():
        print(
            f"Beside {name}, coopkit runs at {median / our_time:.2f}x the speed, in {our_peak / peak:.2f}x the memory."
        )
    require_agreement(losses)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--benchmark", action="store_true", help="report the time and peak memory of a step")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--size", type=int, nargs=2, metavar=("NODES", "EDGES"))
    parser.add_argument("--steps", type=int, help="20, or 3 for a benchmark on the CPU")
    options = parser.parse_args(arguments)
    nodes, edges = options.size or (ARXIV if options.benchmark else SMALL)
    steps = (3 if options.benchmark and options.device == "cpu" else 20) if options.steps is None else options.steps
    if min(nodes, edges, steps) < 1:
        parser.error("--size and --steps must be positive")
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("torch finds no GPU")

    place = torch.cuda.get_device_name() if options.device == "cuda" else "the CPU"
    print(f"{nodes} nodes, {edges} edges, widths {FEATURES} -> {HIDDEN} -> {CLASSES}, on {place}")
    (benchmark if options.benchmark else train)(random_graph(nodes, edges, options.device), steps)


if __name__ == "__main__":
    main()
