"""Sweeps the entries of `coopkit/_cuda/tuning.py` on the benchmarks' shapes. Needs a GPU and torch.

    python tools/tune.py 'SCAN: threads=256,512 registers=32,64' 'REDUCE: waves=1,2'

Each sweep prints, for every combination, the median device time of each of its cases in microseconds, on a cold L2
cache. A result that differs from that of the table's own entry is marked with `!`.
`|` separates the grids of one sweep.
"""

from __future__ import annotations

import functools
import itertools
import multiprocessing
import statistics
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

import coopkit
import rings
from coopkit._api.perform import recordings
from coopkit._cuda import tuning
from coopkit._cuda.runtime import kernel

Cases = Iterator[tuple[str, Callable[[], Any]]]
SCATTER = {
    "reference": (768, 1 << 14, 64),
    "reference-72": (768, 1 << 14, 72),
    "hot": (768, 1 << 22, 64),
    "arxiv": (169343, 1166272, 128),
    "uniform": (1 << 20, 1 << 23, 64),
    "zipf": (1 << 20, 1 << 23, 64),
    "narrow-zipf": (1 << 20, 1 << 25, 4),
}


def numbers(*shape: int, dtype: torch.dtype = torch.float32, below: int = 2) -> torch.Tensor:
    """Small whole numbers, whose sums are the same in any order."""
    return torch.randint(0, below, shape, device="cuda", dtype=dtype)


def destinations(case: str, nodes: int, edges: int) -> torch.Tensor:
    if "zipf" not in case:
        return numbers(edges, dtype=torch.int32, below=nodes)
    ranks = (nodes ** torch.rand(edges, device="cuda", dtype=torch.float64)).long() - 1
    return torch.randperm(nodes, device="cuda", dtype=torch.int32)[ranks]


def vectors(operation: Callable[..., Any], ring: Any = None) -> Cases:
    for power in (12, 16, 20, 24, 28):
        x = numbers(1 << power, dtype=torch.int32) if ring is None else (numbers(1 << power), numbers(1 << power))
        yield f"2^{power}", functools.partial(operation, x, ring)


def reduces() -> Cases:
    yield from vectors(coopkit.reduce)
    for width in (64, 192, 256):
        x = numbers(1 << 16, width, dtype=torch.int64)
        yield f"rows-{width}", functools.partial(coopkit.reduce, x, rings.BitsetRing(), axis=1)


def middle_axes(operation: Callable[..., Any]) -> Cases:
    for shape in ((8, 4096, 1024), (1, 1 << 20, 16)):
        yield str(shape[1]), functools.partial(operation, (numbers(*shape), numbers(*shape)), rings.Affine(), axis=1)


def matrices(operation: Callable[..., Any], widths: tuple[int, ...], is_transposed: bool = False) -> Cases:
    """200 MB of float32 in rows of each width."""
    for width in widths:
        rows = 50_000_000 // width
        yield (
            str(width),
            functools.partial(operation, numbers(width, rows).T if is_transposed else numbers(rows, width)),
        )


def along(operation: Callable[..., Any], axis: int, *widths: int) -> Callable[[], Cases]:
    return lambda: matrices(functools.partial(operation, axis=axis), widths)


def scatters(*cases: str, step: str = "all") -> Cases:
    for case in cases:
        nodes, edges, width = SCATTER[case]
        x, index = numbers(edges, width), destinations(case, nodes, edges)
        if step == "group":
            yield case, lambda index=index, nodes=nodes: coopkit.ScatterPlan(index, nodes, check=False)._order
        elif step == "reduce":
            yield case, functools.partial(coopkit.ScatterPlan(index, nodes).reduce, x, check=False)
        else:
            yield case, functools.partial(coopkit.scatter_add, x, index, nodes, check=False)


def products(*width: int) -> Cases:
    for case in ("uniform", "zipf"):
        offsets = coopkit.ScatterPlan(destinations(case, 1 << 20, 1 << 24), 1 << 20)._offsets
        matrix = offsets, destinations("uniform", 1 << 20, 1 << 24), numbers(1 << 24)
        yield f"spmv-{case}", functools.partial(coopkit.spmv, matrix, numbers(1 << 20, *width), check=False)
    rows = torch.arange(1 << 22, device="cuda", dtype=torch.int32)
    columns = (rows[:, None] + rows.new_tensor([-2048, -1, 0, 1, 2048])).remainder(1 << 22).ravel()
    matrix = torch.cat([rows * 5, rows.new_tensor([5 << 22])]), columns, numbers(5 << 22)
    yield "stencil", functools.partial(coopkit.spmv, matrix, numbers(1 << 22, *width), check=False)


def segments() -> Cases:
    x = 2 * numbers(1 << 26) - 1  # of both signs, so that the longest sum stays exact
    for name, length, stop in (
        ("1", 1, 26),
        ("4", 4, 26),
        ("16", 16, 26),
        ("64", 64, 26),
        ("4096", 4096, 26),
        ("skewed", 16, 25),
    ):
        offsets = torch.from_numpy(np.r_[0 : 1 << stop : length, 1 << 26]).int().cuda()
        yield name, functools.partial(coopkit.segmented_reduce, x, offsets, check=False)


LARGE = ("hot", "arxiv", "uniform", "zipf")
CASES: dict[str, Callable[[], Cases]] = {
    "REDUCE": reduces,
    "REDUCE_IN_ORDER": lambda: vectors(coopkit.reduce, rings.Affine()),
    "REDUCE_COLUMNS": lambda: middle_axes(coopkit.reduce),
    "SCAN": lambda: vectors(coopkit.scan),
    "SCAN_COLUMNS": lambda: middle_axes(coopkit.scan),
    "SCALE": lambda: vectors(lambda x, ring: coopkit.scale(x, 3)),
    "REDUCE_SPREAD": along(coopkit.reduce, 1, 1001, 10001, 100001),
    "REDUCE_SHORT_SPREAD": along(coopkit.reduce, 1, 21, 101, 301),
    "REDUCE_FEW_ROWS": along(coopkit.reduce, 1, 2, 3, 7),
    "REDUCE_COLUMNS_SPREAD": along(coopkit.reduce, 0, 3, 86, 5001, 1000001),
    "SCAN_ROWS": along(coopkit.scan, 1, 3, 101, 100001),
    "SCAN_WHOLE_ROWS": along(coopkit.scan, 1, 16, 4096),
    "SCAN_COLUMNS_SPREAD": along(coopkit.scan, 0, 101, 4095, 264867),
    "SCAN_NARROW_COLUMNS": along(coopkit.scan, 0, 3, 17, 41),
    "SCALE_PATCHES": lambda: matrices(lambda x: coopkit.scale(x, 3), (66, 5000, 5001, 750000), is_transposed=True),
    "SEGMENTS": segments,
    "GATHERED_SEGMENTS": products,
    "SEGMENT_ROWS": lambda: itertools.chain(scatters(*LARGE, step="reduce"), products(64)),
    "SORT": lambda: scatters(*LARGE, step="group"),
    "ATOMICS": lambda: scatters("reference", "reference-72"),
    "CACHED_ATOMICS": lambda: scatters("narrow-zipf"),
}


def microseconds(call: Callable[[], Any], samples: int = 9) -> float:
    cache = torch.empty(torch.cuda.get_device_properties().L2_cache_size, dtype=torch.uint8, device="cuda")
    events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(samples)]
    for start, stop in events:
        cache.zero_()
        torch.cuda._sleep(2_500_000)  # holds the stream while Python launches
        start.record()
        call()
        stop.record()
    torch.cuda.synchronize()
    return 1000 * statistics.median(start.elapsed_time(stop) for start, stop in events)


_jobs: list[Callable[[], Any]] = []


def _run_job(number: int) -> None:
    _jobs[number]()


def compile_ahead(base: tuning.Tuning, variants: list[tuning.Tuning]) -> None:
    """Fills the disk cache from every core. The workers are forked, and so must not touch the driver."""
    modules = [module for name, module in sys.modules.items() if name.startswith("coopkit._cuda.")]
    kernels = {each for module in modules for each in vars(module).values() if isinstance(each, kernel.Kernel)}
    used = [(each, device, form) for each in kernels for device, tune, form in each._loaded if tune is base]
    _jobs[:] = [
        functools.partial(each.compile, device.arch, tune, form) for each, device, form in used for tune in variants
    ]
    with multiprocessing.get_context("fork").Pool() as pool:
        for job in [pool.apply_async(_run_job, (number,)) for number in range(len(_jobs))]:
            job.wait()


def sweep(request: str) -> None:
    name, _, grids = request.partition(":")
    base, cases = getattr(tuning, name), dict(CASES[name]())
    changes: list[dict[str, Any]] = [{}]
    for grid in grids.split("|"):
        axes = dict(axis.split("=") for axis in grid.split())
        values = [[type(getattr(base, field))(each) for each in text.split(",")] for field, text in axes.items()]
        changes += [dict(zip(axes, each)) for each in itertools.product(*values) if each]

    def last_field(result: Any) -> torch.Tensor:
        return result[-1] if isinstance(result, tuple) else result

    expected = {case: last_field(call()) for case, call in cases.items()}
    compile_ahead(base, [base._replace(**change) for change in changes])
    print(f"\n{name} {base}\n" + " ".join(f"{case:>8}" for case in cases))
    for change in changes:
        setattr(tuning, name, base._replace(**change))
        recordings.clear()
        try:
            marks = ["" if torch.equal(last_field(call()), expected[case]) else "!" for case, call in cases.items()]
            line = " ".join(f"{microseconds(call):8.1f}{mark}" for call, mark in zip(cases.values(), marks))
        except RuntimeError as error:
            line = str(error)[:100]
        print(line, "", *(f"{field}={value}" for field, value in change.items()), flush=True)
    setattr(tuning, name, base)
    recordings.clear()


if __name__ == "__main__":
    print(torch.cuda.get_device_name())
    for argument in sys.argv[1:]:
        sweep(argument)
