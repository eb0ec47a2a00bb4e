"""The named cases and their sizes. Listing them does not need torch."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from benches.peers.libraries import require
from benches.workloads._common import CPU_SHRINK

SIZE_AXES = ("Batch", "Length", "Nodes", "Edges", "Width")


@dataclass(frozen=True)
class Entry:
    module: str
    kind: str
    on_gpu: dict[str, int]
    on_cpu: dict[str, int]
    options: dict[str, Any] = field(default_factory=dict)


def _recurrences() -> Iterator[tuple[str, Entry]]:
    shapes = {"last": (8, 4096, 1536, 2), "short": (32, 512, 2048, 2), "middle": (8, 4096, 1536, 1)}
    for name, (batch, length, width, dim) in shapes.items():
        large = {"Batch": batch, "Length": length, "Width": width}
        small = {"Batch": batch // 4, "Length": length // 16, "Width": width // 16}
        for suffix, dtype in (("", "float32"), ("-bf16", "bfloat16")):
            options = {"dim": dim, "dtype": dtype}
            yield f"recurrence-{name}{suffix}", Entry("scans", "Recurrence", large, small, options)


def _users_rings() -> Iterator[tuple[str, Entry]]:
    # For each: its class, its axes, and their values on a GPU and on the CPU. A batch of segments shares the length.
    shapes = {
        "scan": ("RingScan", ("Batch", "Length"), (4096, 4096), (256, 256)),
        "segments": ("RingSegments", ("Batch", "Length", "Width"), (16, 4096, 4096), (4, 256, 256)),
        "ragged": ("RingSegments", ("Batch", "Length", "Width"), (2**16, 2**24, 1), (2**10, 2**16, 1)),
    }
    for ring in ("affine", "matrix"):
        for name, (kind, axes, large, small) in shapes.items():
            yield f"{ring}-{name}", Entry("scans", kind, dict(zip(axes, large)), dict(zip(axes, small)), {"ring": ring})


def _graphs() -> Iterator[tuple[str, Entry]]:
    arxiv = 169_343, 1_166_272, 128
    shapes: dict[str, tuple[str, tuple[int, int, int], dict[str, Any]]] = {
        "sum": ("Scatter", (150_000, 2_000_000, 64), {"reduce": "sum"}),
        "mean": ("Scatter", (150_000, 2_000_000, 64), {"reduce": "mean"}),
        "softmax": ("Softmax", (150_000, 2_000_000, 8), {}),
        "gcn": ("Layer", arxiv, {"name": "GCNConv"}),
        "sage": ("Layer", arxiv, {"name": "SAGEConv"}),
        "gat": ("Layer", arxiv, {"name": "GATConv"}),
    }
    for name, (kind, (nodes, edges, width), options) in shapes.items():
        large = {"Nodes": nodes, "Edges": edges, "Width": width}
        small = {"Nodes": nodes // CPU_SHRINK, "Edges": edges // CPU_SHRINK, "Width": width}
        for targets in ("uniform", "zipf"):
            yield f"{name}-{targets}", Entry("graphs", kind, large, small, {**options, "zipf": targets == "zipf"})


CASES = dict([*_recurrences(), *_users_rings(), *_graphs()])


def build(name: str, device: Any = "cuda", **sizes: int) -> Any:
    """The case's inputs on `device`, with a method for each implementation: `build("gat-zipf").ours()()` is one step.

    `sizes` are values of the size axes. One that is 0, or that the case does not have, changes nothing.
    """
    if unknown := sizes.keys() - SIZE_AXES:
        raise TypeError(f"there is no size {min(unknown)}; choose from {', '.join(SIZE_AXES)}")
    entry, device = CASES[name], require("torch").device(device)
    usual = entry.on_gpu if device.type == "cuda" else entry.on_cpu
    chosen = {axis.lower(): sizes.get(axis) or size for axis, size in usual.items()}
    kind = getattr(require(f"benches.workloads.train.{entry.module}"), entry.kind)
    return kind(device, **chosen, **entry.options)
