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
    for width in (2, 4):
        many, few = {"Batch": 256, "Length": 1024}, {"Batch": 16, "Length": 128}
        yield f"kalman-{width}", Entry("scans", "Kalman", many, few, {"width": width})


def _sequences() -> Iterator[tuple[str, Entry]]:
    def entry(kind: str, on_gpu: tuple[int, ...], on_cpu: tuple[int, ...], **options: Any) -> Entry:
        large, small = (dict(zip(("Batch", "Length", "Width"), each)) for each in (on_gpu, on_cpu))
        return Entry("sequences", kind, large, small, options)

    shapes = {"": (8, 4096, 1536), "-wide": (16, 2048, 4096), "-small": (4, 2048, 1536), "-long": (1, 16384, 2048)}
    for name, (batch, length, width) in (shapes | {"-time-last": shapes[""]}).items():
        small = batch // 4 or 1, length // 16, width // 32
        yield f"mamba{name}", entry("Mamba", (batch, length, width), small, is_time_last=name == "-time-last")
    yield "crf", entry("Crf", (32, 257, 32), (8, 65, 32))
    yield "filter", entry("Filter", (64, 160_000), (8, 40_000))
    yield "recurrence-complex", entry("ComplexRecurrence", (16, 2048, 512), (4, 256, 64))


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
    sampled = {"Nodes": 20_000, "Edges": 100_000, "Width": 128}
    for name in ("gcn", "sage", "gat"):
        options = {**shapes[name][2], "zipf": False, "is_fixed": False}
        yield f"{name}-sampled", Entry("graphs", "Layer", sampled, sampled | {"Nodes": 2000, "Edges": 10_000}, options)


def _reductions() -> Iterator[tuple[str, Entry]]:
    def entry(kind: str, options: dict[str, Any] | None = None, **sizes: tuple[int, int]) -> Entry:
        """Each size has a value on a GPU, and one on the CPU."""
        on_gpu, on_cpu = ({axis: pair[k] for axis, pair in sizes.items()} for k in range(2))
        return Entry("reductions", kind, on_gpu, on_cpu, options or {})

    for ring in ("welford", "logsumexp", "max", "norm", "hypot"):
        yield f"rows-{ring}", entry("Rows", {"ring": ring}, Batch=(3000, 100), Length=(11111, 11111))
    yield "cross-entropy", entry("CrossEntropy", Batch=(4096, 16), Width=(128256, 128256))
    yield "soft-minimum", entry("SoftMinimum", Nodes=(16384, 1024))
    yield "scatter-max", entry("ScatterMax", Nodes=(120_000, 4000), Edges=(1_500_000, 50_000), Width=(48, 48))
    yield "pna", entry("Neighbourhoods", Nodes=(169_343, 5000), Edges=(1_166_272, 35_000), Width=(128, 128))
    yield "rolling-max", entry("RollingMax", Batch=(7000, 200), Length=(5003, 5003))
    yield "matmul", entry("MinPlusProduct", Length=(768, 192))
    for count in (1, 20):
        yield f"small-scan-{count}", entry("SmallScans", {"count": count}, Batch=(64, 64), Length=(32, 32))


CASES = dict([*_recurrences(), *_users_rings(), *_sequences(), *_graphs(), *_reductions()])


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
