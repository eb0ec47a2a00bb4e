"""The process that `first_call` starts. It must compile nothing before the call that it times."""

import gc
import pickle
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

import coopkit
from benches._arrays import each, fields


def _with_gradient(device: int | None, x: Any, ring: Any) -> tuple[float, Any]:
    """A scan, and then the gradient of the sum of its results."""
    import torch

    place = "cpu" if device is None else f"cuda:{device}"
    leaves = tuple(torch.tensor(field, device=place, requires_grad=True) for field in fields(x))
    ones = [torch.ones_like(leaf) for leaf in leaves]
    torch.autograd.grad(leaves[0] * 2, leaves[0], ones[0])[0].cpu()  # torch's first backward pass imports more of it
    gc.collect()
    start = time.perf_counter()
    totals = fields(coopkit.scan(leaves if isinstance(x, tuple) else leaves[0], ring))
    gradients = torch.autograd.grad(totals, leaves, ones)
    if device is not None:
        torch.cuda.synchronize(device)
    return time.perf_counter() - start, tuple(tensor.detach().cpu().numpy() for tensor in (*totals, *gradients))


def attention_step(layer: Any, weights: Any, x: Any, edges: Any) -> tuple[Any, ...]:
    """The output of a `GATConv`, and the gradient of its sum."""
    layer.load_state_dict(weights)
    out = layer(x.requires_grad_(), edges)
    out.sum().backward()
    return out.detach().cpu().numpy(), x.grad.cpu().numpy()


def _attention(device: int | None, sizes: tuple[int, ...], weights: Any, *graph: Any) -> tuple[float, Any]:
    import torch

    from coopkit.pyg import GATConv

    place = "cpu" if device is None else f"cuda:{device}"
    layer, graph = GATConv(*sizes).to(place), tuple(each.to(place) for each in graph)
    torch.nn.Linear(sizes[0], 1, device=place)(graph[0]).sum().backward()  # torch starts its own libraries
    gc.collect()
    start = time.perf_counter()
    result = attention_step(layer, weights, *graph)
    return time.perf_counter() - start, result


def _group_by(x: Any, keys: Any, ring: Any) -> Any:
    return coopkit.ScatterPlan.from_keys(keys).reduce(x, ring)


def _plain(device: int | None, call: str, arguments: Any) -> tuple[float, Any]:
    on_gpu = device is not None
    if on_gpu:
        from numba import cuda

        cuda.select_device(device)

    def placed(argument: Any) -> Any:
        is_array = isinstance(fields(argument)[0], np.ndarray)
        return each(cuda.to_device, argument) if on_gpu and is_array else argument

    arguments = [placed(argument) for argument in arguments]
    gc.collect()  # the one that the imports have made due would otherwise fall inside the call
    start = time.perf_counter()
    result = (_group_by if call == "group_by" else getattr(coopkit, call))(*arguments)
    if on_gpu:
        cuda.synchronize()
    seconds = time.perf_counter() - start
    return seconds, each(lambda a: a.copy_to_host() if on_gpu else np.array(a), result)


def main(job: Path, answer: Path) -> None:
    device, call, arguments = pickle.loads(job.read_bytes())
    in_torch: dict[str, Any] = {"scan_gradient": _with_gradient, "gat": _attention}
    outcome = in_torch[call](device, *arguments) if call in in_torch else _plain(device, call, arguments)
    answer.write_bytes(pickle.dumps(outcome))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
