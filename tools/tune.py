"""A benchmark for each main entry of `coopkit/_cuda/tuning.py`, whose fields are its axes. Needs a GPU and torch.

    python -m benches run tools/tune.py SCAN -a "threads=[256,512]" -a "registers=[32,64]" -a Case=2^24 -q

An axis that is not set keeps the table's value. A result must equal the one that the table's own entry gives.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

import benches
import coopkit
import rings
from coopkit._cuda import tuning
from coopkit._run.perform import recordings

Call = Callable[[], Any]
# For each case, a function that makes its inputs.
Cases = dict[str, Callable[[], Call]]
TABLE = {name: entry for name, entry in vars(tuning).items() if isinstance(entry, tuning.Tuning)}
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


def each(set_up: Callable[[Any], Call], *values: Any, prefix: str = "") -> Cases:
    return {f"{prefix}{value}": functools.partial(set_up, value) for value in values}


def vectors(operation: Callable[..., Any], ring: Any = None) -> Cases:
    def set_up(power: int) -> Call:
        x = numbers(1 << power, dtype=torch.int32) if ring is None else (numbers(1 << power), numbers(1 << power))
        return functools.partial(operation, x, ring)

    return each(set_up, 12, 16, 20, 24, 28, prefix="2^")


def running_by_group(size: int) -> Call:
    plan = coopkit.ScatterPlan(numbers(1 << 26, dtype=torch.int32, below=size), size)
    return functools.partial(plan.scan, numbers(1 << 26), check=False)


def windows(width: int) -> Call:
    return functools.partial(coopkit.rolling, numbers(1 << 26), width)


def min_plus(case: str) -> Call:
    matrices, side, depth = map(int, case.split("x"))
    a, b = numbers(matrices, side, depth, below=10**6), numbers(matrices, depth, side, below=10**6)
    return functools.partial(coopkit.matmul, a, b, rings.MinPlus)


def bit_rows(width: int) -> Call:
    return functools.partial(coopkit.reduce, numbers(1 << 16, width, dtype=torch.int64), rings.BitsetRing(), axis=1)


def middle_axes(operation: Callable[..., Any]) -> Cases:
    def set_up(case: str) -> Call:
        shape = {"wide": (8, 4096, 1024), "long": (1, 1 << 20, 16)}[case]
        return functools.partial(operation, (numbers(*shape), numbers(*shape)), rings.Affine(), axis=1)

    return each(set_up, "wide", "long")


def matrices(operation: Callable[..., Any], *widths: int, is_transposed: bool = False) -> Cases:
    """200 MB of float32 in rows of each width."""

    def set_up(width: int) -> Call:
        rows = 50_000_000 // width
        return functools.partial(operation, numbers(width, rows).T if is_transposed else numbers(rows, width))

    return each(set_up, *widths, prefix="width-")


def along(operation: Callable[..., Any], axis: int, *widths: int) -> Cases:
    return matrices(functools.partial(operation, axis=axis), *widths)


def scatters(*cases: str, step: str = "all") -> Cases:
    def set_up(case: str) -> Call:
        nodes, edges, width = SCATTER[case]
        x, index = numbers(edges, width), destinations(case, nodes, edges)
        if step == "group":
            return lambda: coopkit.ScatterPlan(index, nodes, check=False)._order
        if step == "reduce":
            return functools.partial(coopkit.ScatterPlan(index, nodes).reduce, x, check=False)
        return functools.partial(coopkit.scatter_add, x, index, nodes, check=False)

    return each(set_up, *cases)


def products(*width: int) -> Cases:
    def set_up(case: str) -> Call:
        if case == "stencil":
            rows = torch.arange(1 << 22, device="cuda", dtype=torch.int32)
            offsets = torch.cat([rows * 5, rows.new_tensor([5 << 22])])
            columns = (rows[:, None] + rows.new_tensor([-2048, -1, 0, 1, 2048])).remainder(1 << 22).ravel()
        else:
            offsets = coopkit.ScatterPlan(destinations(case, 1 << 20, 1 << 24), 1 << 20)._offsets
            columns = destinations("uniform", 1 << 20, 1 << 24)
        matrix = offsets, columns, numbers(len(columns))
        return functools.partial(coopkit.spmv, matrix, numbers(len(offsets) - 1, *width), check=False)

    return each(set_up, "uniform", "zipf", "stencil", prefix="spmv-")


def segments(length: int | str) -> Call:
    x = 2 * numbers(1 << 26) - 1  # of both signs, so that the longest sum stays exact
    stop, step = (1 << 25, 16) if length == "skewed" else (1 << 26, length)
    offsets = torch.from_numpy(np.r_[0:stop:step, 1 << 26]).int().cuda()
    return functools.partial(coopkit.segmented_reduce, x, offsets, check=False)


LARGE = ("hot", "arxiv", "uniform", "zipf")
CASES: dict[str, Cases] = {
    "REDUCE": vectors(coopkit.reduce) | each(bit_rows, 64, 192, 256, prefix="rows-"),
    "REDUCE_IN_ORDER": vectors(coopkit.reduce, rings.Affine()),
    "REDUCE_COLUMNS": middle_axes(coopkit.reduce),
    "SCAN": vectors(coopkit.scan),
    "SCAN_COLUMNS": middle_axes(coopkit.scan),
    "SCALE": vectors(lambda x, ring: coopkit.scale(x, 3)),
    "REDUCE_SPREAD": along(coopkit.reduce, 1, 1001, 10001, 100001),
    "REDUCE_SHORT_SPREAD": along(coopkit.reduce, 1, 21, 101, 301),
    "REDUCE_FEW_ROWS": along(coopkit.reduce, 1, 2, 3, 7),
    "REDUCE_COLUMNS_SPREAD": along(coopkit.reduce, 0, 3, 86, 5001, 1000001),
    "SCAN_ROWS": along(coopkit.scan, 1, 3, 101, 100001),
    "SCAN_WHOLE_ROWS": along(coopkit.scan, 1, 16, 4096),
    "SCAN_COLUMNS_SPREAD": along(coopkit.scan, 0, 101, 4095, 264867),
    "SCAN_NARROW_COLUMNS": along(coopkit.scan, 0, 3, 17, 41),
    "SCALE_PATCHES": matrices(lambda x: coopkit.scale(x, 3), 66, 5000, 5001, 750000, is_transposed=True),
    "SEGMENTS": each(segments, 1, 4, 16, 64, 4096, "skewed", prefix="length-"),
    "GATHERED_SEGMENTS": products(),
    "SEGMENT_ROWS": scatters(*LARGE, step="reduce") | products(64),
    "SORT": scatters(*LARGE, step="group"),
    "GROUP_SPANS": each(running_by_group, 10, 10**3, 10**6, prefix="groups-"),
    "ROLLING": each(windows, 16, 1000, prefix="window-"),
    "ROLLING_FAR": each(windows, 10**4, 10**6, prefix="window-"),
    "MATMUL": each(min_plus, "1x4096x4096", "8192x64x64", "1x1000x1000", "1x300x100000"),
    "ATOMICS": scatters("reference", "reference-72"),
    "CACHED_ATOMICS": scatters("narrow-zipf"),
}


def use(**entries: tuning.Tuning) -> None:
    vars(tuning).update(TABLE, **entries)
    recordings.clear()


def last_field(result: Any) -> torch.Tensor:
    return result[-1] if isinstance(result, tuple) else result


@functools.lru_cache(maxsize=1)
def call_and_answer(name: str, case: str) -> tuple[Call, torch.Tensor]:
    use()
    call = CASES[name][case]()
    return call, last_field(call())


def tuned(name: str) -> Any:
    entry = TABLE[name]

    def variant(state: Any, Case: str, **fields: int) -> benches.Trial:
        if state.stream is None:
            raise benches.Skip("the tunings are for a GPU")
        call, answer = call_and_answer(name, Case)
        use(**{name: entry._replace(**{field: type(getattr(entry, field))(fields[field]) for field in fields})})
        return benches.Trial(call, check=lambda: torch.equal(last_field(call()), answer))

    variant.__name__ = name
    defaults = {field: int(value) for field, value in entry._asdict().items()}
    return benches.benchmark(Case=list(CASES[name]), **defaults)(variant)


globals().update({name: tuned(name) for name in CASES})
