"""How a case is drawn. Nothing here knows how coopkit or a peer would run it."""

import itertools
import math
import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from benches.workloads.sweep.algebra import ALGEBRAS, Algebra

OPERATIONS = ("reduce", "scan", "scale", "segmented_reduce", "scatter_reduce", "spmv")
# The least and the most bytes of input.
GPU_BYTES, CPU_BYTES = (4e6, 1e9), (64e3, 4e6)
ITEM_BYTES = {"float16": 2, "bfloat16": 2, "float32": 4, "float64": 8, "int8": 1, "int32": 4, "int64": 8}

_DTYPES = (*ITEM_BYTES, "float32", "float32")
# Without its mul, a tropical ring is Min or Max.
_FOR_PRODUCTS = ("MinPlus", "MaxPlus", "MaxMin", "LogSumExp", "BitsetRing", "XorAnd")
_FOR_TOTALS = tuple(name for name in ALGEBRAS if name not in ("PlusTimes", "MinPlus", "MaxPlus", "MaxMin"))
_PATTERNS = {
    "segmented_reduce": ("uniform", "skewed", "equal"),
    "scatter_reduce": ("uniform", "skewed", "sorted"),
    "spmv": ("uniform", "skewed", "banded"),
}
# A product's work is its entries times its width, which the bytes of its inputs do not bound.
_MOST_PRODUCTS = 2**29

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

    @property
    def algebra(self) -> Algebra:
        return ALGEBRAS[self.ring]

    @property
    def work(self) -> int:
        """How many items are combined."""
        return (self.entries or self.shape[0]) * math.prod(self.shape[1:])

    @property
    def label(self) -> str:
        """It has no commas, which NVBench's CSV would not quote."""
        words = [self.operation, self.ring, self.dtype, "x".join(map(str, self.shape)), self.layout.name]
        if self.layout.name != "C":
            strides, start, _ = self.layout.place(self.shape)
            words[-1] += f"({':'.join(map(str, strides))}{f'+{start}' if start else ''})"
        if self.operation in ("reduce", "scan"):
            words.append(f"axis={self.axis}")
        if self.groups:
            count = f"entries={self.entries}" if self.entries else f"groups={self.groups}"
            words += [count, self.pattern, f"index={self.index_dtype}"]
        return " ".join(words)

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
        return replace(self, shape=tuple(shape))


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
    others = _FOR_PRODUCTS if operation in ("scale", "spmv") else _FOR_TOTALS
    ring = dice.pick(("PlusTimes", dice.pick(others)))
    dtype = dice.pick([name for name in _DTYPES if ("f" if "float" in name else "i") in ALGEBRAS[ring].kinds])
    case, size = Case(operation, ring, dtype), dice.log_uniform(*(GPU_BYTES if on_gpu else CPU_BYTES))
    if operation in _PATTERNS:
        case = replace(case, pattern=dice.pick(_PATTERNS[operation]), index_dtype=dice.pick(("int32", "int64")))
    shaped = _sparse if operation == "spmv" else _grouped if operation in _PATTERNS else _dense
    case = shaped(dice, case, size)
    return replace(case, layout=_layout(dice, case.shape))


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
    row = dice.pick(((), *[(dice.log_uniform(2, 1024),)] * 2))
    row_bytes = math.prod(row) * ITEM_BYTES[case.dtype] * case.algebra.fields
    # An index has an entry for each row, and offsets have one for each group.
    index = ITEM_BYTES[case.index_dtype]
    row_bytes, group_bytes = (row_bytes + index, 0) if case.operation == "scatter_reduce" else (row_bytes, index)
    groups = dice.log_uniform(2, size // (row_bytes + group_bytes))
    rows = _not_a_power(-(-(size - groups * group_bytes) // row_bytes))
    return replace(case, shape=(rows, *row), groups=groups)


def _sparse(dice: _Dice, case: Case, size: int) -> Case:
    item, index = ITEM_BYTES[case.dtype], ITEM_BYTES[case.index_dtype]
    while True:
        row, length = dice.pick(((), (dice.log_uniform(2, 128),))), dice.log_uniform(2, 256)
        rows = _not_a_power(-(-size // (length * (item + index) + index + math.prod(row) * item)))
        drawn = replace(case, shape=(rows, *row), groups=rows, entries=rows * length)
        if drawn.work <= _MOST_PRODUCTS and 2 * length <= rows:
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
