"""How a case is drawn. Nothing here knows how coopkit or a peer would run it."""

import itertools
import math
import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from benches.workloads.sweep.algebra import ALGEBRAS, Algebra

OPERATIONS = (
    *("reduce", "scan", "scale", "segmented_reduce", "scatter_reduce", "spmv", "segmented_scan", "rolling"),
    *("rolling(by)", "from_keys", "plan.reduce", "plan.scan", "plan.rolling", "matmul", "chain"),
)
# The least and the most bytes of input. The answer to a case that trains keeps many copies of them.
GPU_BYTES, CPU_BYTES, MOST_TRAINED_BYTES = (1e4, 1e9), (1e4, 4e6), 1e8
# Under this many, the host sets a GPU's pace.
SMALL_BYTES = 4e6
ITEM_BYTES = {"float16": 2, "bfloat16": 2, "float32": 4, "float64": 8, "int8": 1, "int32": 4, "int64": 8}

_DTYPES = (*ITEM_BYTES, "float32", "float32")
# Without its mul, a tropical ring is Min or Max.
_FOR_PRODUCTS = ("MinPlus", "MaxPlus", "MaxMin", "LogSumExp", "BitsetRing", "XorAnd")
_FOR_TOTALS = tuple(name for name in ALGEBRAS if name not in ("PlusTimes", "MinPlus", "MaxPlus", "MaxMin"))
# cuBLAS has the plain product, and torch has no way to reduce bits.
_FOR_MATRICES = ("MinPlus", "MaxPlus", "MaxMin", "LogSumExp")
_PATTERNS = {
    **dict.fromkeys(("segmented_reduce", "segmented_scan"), ("uniform", "skewed", "equal")),
    **dict.fromkeys(("scatter_reduce", "from_keys", "plan.scan", "plan.rolling"), ("uniform", "skewed", "sorted")),
    **dict.fromkeys(("spmv", "plan.reduce"), ("uniform", "skewed", "banded")),
}
# A product's work is not bound by the bytes of its inputs.
_MOST_PRODUCTS, _MOST_TRAINED_PRODUCTS = 2**29, 2**26
_WIDEST_WINDOW, _MOST_STEPS, _MOST_STATES = 1024, 256, 128

Choice = TypeVar("Choice")


@dataclass(frozen=True)
class Layout:
    name: str = "C"
    # transposed: the axes from the slowest in memory to the fastest.
    order: tuple[int, ...] = ()
    # sliced: the share by which the last axis is longer in memory, and the share of that which comes first.
    margin: float = 0
    lead: float = 0
    # strided: the axis that takes every second item.
    stepped: int | None = None

    def place(self, shape: tuple[int, ...]) -> tuple[tuple[int, ...], int, int]:
        """In items: the strides, the offset of the first, and the size of the whole allocation."""
        extra = math.ceil(self.margin * shape[-1])
        strides, size = [0] * len(shape), 1
        for axis in reversed(self.order or range(len(shape))):
            strides[axis] = size * (2 if axis == self.stepped else 1)
            size = strides[axis] * (shape[axis] + (extra if axis == len(shape) - 1 else 0))
        return tuple(strides), round(self.lead * extra), size


@dataclass(frozen=True)
class Case:
    operation: str
    ring: str
    dtype: str
    # The shape and the layout of each field of `x`.
    shape: tuple[int, ...] = ()
    layout: Layout = Layout()
    axis: int | None = None
    # Segments, groups or the rows of a square matrix, and how the items fall into them.
    groups: int = 0
    pattern: str = ""
    index_dtype: str = ""
    entries: int = 0
    window: int = 0
    # Of the matrix that multiplies `x`, in `matmul` and `chain`.
    rows: int = 0
    # Whether it has a backward pass too, and whether it is timed with its host time and default arguments.
    trains: bool = False
    by_wall_clock: bool = False

    @property
    def has_index(self) -> bool:
        """Whether each row has an entry that names its group."""
        return "sorted" in _PATTERNS.get(self.operation, ())

    @property
    def is_exact(self) -> bool:
        """A chain may be cut into parts, whose sums of floats round differently."""
        return self.algebra.exact and self.operation != "chain"

    @property
    def is_running(self) -> bool:
        """Whether each item has a total."""
        return "scan" in self.operation or "rolling" in self.operation

    @property
    def algebra(self) -> Algebra:
        return ALGEBRAS[self.ring]

    @property
    def work(self) -> int:
        """How many items are combined."""
        return (self.entries or self.shape[0]) * math.prod(self.shape[1:]) * (self.rows or 1)

    @property
    def label(self) -> str:
        """It has no commas, which NVBench's CSV would not quote."""
        words = [self.operation, self.ring, self.dtype, "x".join(map(str, self.shape)), self.layout.name]
        if self.layout.name != "C":
            strides, start, _ = self.layout.place(self.shape)
            words[-1] += f"({':'.join(map(str, strides))}{f'+{start}' if start else ''})"
        if self.operation in ("reduce", "scan", "rolling", "rolling(by)"):
            words.append(f"axis={self.axis}")
        words += [f"{name}={count}" for name, count in (("window", self.window), ("rows", self.rows)) if count]
        if self.groups:
            count = f"entries={self.entries}" if self.entries else f"groups={self.groups}"
            words += [count, self.pattern, f"index={self.index_dtype}"]
        return " ".join(words + ["+gradient"] * self.trains)

    def part(self, divisor: int) -> "Case":
        """The same kind of case, with about that many times less work."""
        if divisor == 1:
            return self
        shape = list(self.shape)
        if self.groups:
            rows = shape[0] = max(2, shape[0] // divisor)
            entries = min(-(-self.entries // divisor), rows * rows // 2)
            return replace(self, shape=tuple(shape), groups=min(self.groups, rows), entries=entries)
        for _ in range(divisor.bit_length() - 1):
            shape[shape.index(max(shape))] = max(2, max(shape) // 2)
        return replace(self, shape=tuple(shape), rows=shape[-1] if self.operation == "chain" else self.rows)


class _Dice(random.Random):
    """Built on `random` alone, the one method whose sequence Python keeps from version to version."""

    def pick(self, choices: Sequence[Choice]) -> Choice:
        return choices[int(self.random() * len(choices))]

    def log_uniform(self, low: float, high: float) -> int:
        return int(low * ((high + 1) / low) ** self.random())


def draw(seed: int, number: int, on_gpu: bool) -> Case:
    """A case depends on its seed and its number, and not on which others are run."""
    dice = _Dice(f"{seed} {number}")
    operation = OPERATIONS[(number - 1) % len(OPERATIONS)]
    if operation in ("matmul", "chain"):
        ring = dice.pick(_FOR_MATRICES)
    else:
        others = _FOR_PRODUCTS if operation in ("scale", "spmv", "plan.reduce") else _FOR_TOTALS
        ring = dice.pick(("PlusTimes", dice.pick(others)))
    # Only wide floats are trained. Narrow ones tie too often, and libraries settle ties differently.
    trains = "f" in ALGEBRAS[ring].kinds and dice.pick((False, False, True))
    dtypes = [name for name in _DTYPES if ("f" if "float" in name else "i") in ALGEBRAS[ring].kinds]
    dtype = dice.pick(
        [name for name in dtypes if name in ("float32", "float64")] if trains or operation == "chain" else dtypes
    )
    least, most = GPU_BYTES if on_gpu else CPU_BYTES
    size = dice.log_uniform(least, min(most, MOST_TRAINED_BYTES) if trains else most)
    by_wall_clock = not on_gpu or size < SMALL_BYTES or operation in ("from_keys", "chain")
    window = dice.log_uniform(2, _WIDEST_WINDOW) if "rolling" in operation else 0
    case = Case(operation, ring, dtype, window=window, trains=trains, by_wall_clock=by_wall_clock)
    if operation in _PATTERNS:
        case = replace(case, pattern=dice.pick(_PATTERNS[operation]), index_dtype=dice.pick(("int32", "int64")))
    shapers = {"spmv": _sparse, "plan.reduce": _sparse, "matmul": _matrices, "chain": _sequences}
    case = shapers.get(operation, _grouped if operation in _PATTERNS else _dense)(dice, case, size)
    return replace(case, layout=_layout(dice, case.shape))


def _most_products(case: Case, size: int) -> int:
    """A small case has few, so that the host still sets its pace."""
    return min(_MOST_TRAINED_PRODUCTS if case.trains else _MOST_PRODUCTS, 64 * size)


def _matrices(dice: _Dice, case: Case, size: int) -> Case:
    side = round(_most_products(case, size) ** (1 / 3))
    rows, depth = (dice.log_uniform(side // 8, side * 4) for _ in range(2))
    return replace(case, shape=(depth, _not_a_power(side**3 // (rows * depth))), rows=rows)


def _sequences(dice: _Dice, case: Case, size: int) -> Case:
    states, steps = dice.log_uniform(2, _MOST_STATES), dice.log_uniform(8, _MOST_STEPS)
    items = min(size // ITEM_BYTES[case.dtype], _most_products(case, size) // states)
    return replace(case, shape=(_not_a_power(items // (steps * states)), steps, states), rows=states)


def _dense(dice: _Dice, case: Case, size: int) -> Case:
    left: float = size / (ITEM_BYTES[case.dtype] * case.algebra.fields)
    lengths = []
    for later in range(dice.pick((1, 2, 2, 2, 3, 3)) - 1, 0, -1):
        lengths.append(dice.log_uniform(2, left // 2**later))
        left /= lengths[-1]
    lengths.append(int(left))
    # The longest takes up what rounding left over, so that the size is the one drawn.
    lengths.sort()
    others = math.prod(lengths[:-1])
    lengths[-1] = _not_a_power(-(-size // (others * ITEM_BYTES[case.dtype] * case.algebra.fields)))
    shape = dice.pick(list(itertools.permutations(lengths)))
    axes: list[int | None] = [*range(len(shape)), *([None] if case.operation == "reduce" and len(shape) > 1 else [])]
    return replace(case, shape=shape, axis=None if case.operation == "scale" else dice.pick(axes))


def _grouped(dice: _Dice, case: Case, size: int) -> Case:
    item_bytes = ITEM_BYTES[case.dtype] * case.algebra.fields
    row = dice.pick(((), *[(dice.log_uniform(2, min(1024, size // (8 * item_bytes))),)] * 2))
    row_bytes = math.prod(row) * item_bytes
    # An index has an entry for each row, and offsets have one for each group.
    index = ITEM_BYTES[case.index_dtype]
    row_bytes, group_bytes = (row_bytes + index, 0) if case.has_index else (row_bytes, index)
    groups = dice.log_uniform(2, size // (row_bytes + group_bytes))
    rows = _not_a_power(-(-(size - groups * group_bytes) // row_bytes))
    return replace(case, shape=(rows, *row), groups=groups)


def _sparse(dice: _Dice, case: Case, size: int) -> Case:
    item, index = ITEM_BYTES[case.dtype], ITEM_BYTES[case.index_dtype]
    while True:
        row, length = dice.pick(((), (dice.log_uniform(2, 128),))), dice.log_uniform(2, 256)
        rows = _not_a_power(-(-size // (length * (item + index) + index + math.prod(row) * item)))
        drawn = replace(case, shape=(rows, *row), groups=rows, entries=rows * length)
        if drawn.work <= _most_products(case, size) and 2 * length <= rows:
            return drawn


def _not_a_power(count: int) -> int:
    return max(3, count + (count.bit_count() == 1))


def _layout(dice: _Dice, shape: tuple[int, ...]) -> Layout:
    axes = range(len(shape))
    margin = (dice.log_uniform(1, shape[-1]) - 0.5) / shape[-1]
    views = [Layout("sliced", margin=margin, lead=dice.random()), Layout("strided", stepped=dice.pick(axes))]
    if len(shape) > 1:
        views.append(Layout("transposed", order=dice.pick(list(itertools.permutations(axes))[1:])))
    return dice.pick((Layout(), dice.pick(views)))
