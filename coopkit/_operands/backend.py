"""What a plan may ask of a back end."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from .._dtypes import DType
from .._ring import StagedRing
from .chains import Chain
from .each import Step
from .faults import Check
from .groups import Grouping
from .line_tiles import Cut, LineAxes, Output, Turn, Varies
from .pairs import Pairs
from .program import Program
from .sink import Results
from .source import Items
from .views import Axes, Shape, View, Views


class Backend(Protocol):
    """Each method lines up work, on arrays that are not empty unless it says so. None of it runs before `finish`."""

    on_gpu: bool
    lanes: int  # how many threads can exchange their registers

    def validate(self, checks: Sequence[Check], is_left_to_work: bool, protects_out: bool) -> None:
        """Makes sure of the checks. They can be left to the work that follows, unless `out` must then stay whole."""

    def reduce(self, items: Items, results: Results, along: Axes) -> None:
        """`results` have the shape of the items, and repeat along the axes that are reduced. Those may be empty."""

    def scan(
        self, items: Items, results: Results, along: Axes, exclusive: bool, reverse: bool, offsets: View | None = None
    ) -> None:
        """`results.initial` repeats along the axes, or with `offsets` has an entry for each segment there."""

    def scan_groups(self, items: Items, results: Results, groups: Grouping, exclusive: bool, reverse: bool) -> None:
        """Down the rows of each group, from `zero`. A ring that revisits is not told where its lines end."""

    def cut_lines(self, axes: LineAxes, arrays: Sequence[tuple[Varies, DType, bool]], words: int, cost: int) -> Cut:
        """For arrays that are outputs or not, a state of so many words, and an `add` of `cost` instructions."""

    def walk_lines(
        self, axes: LineAxes, cut: Cut, turn: Turn, inputs: Mapping[str, View], outputs: Sequence[Output]
    ) -> None:
        """Has `turn` walk each part of each tile."""

    def cut_chain(self, chain: Chain, copies: int) -> int:
        """The steps of a part, each of which would take so many copies, or 0 to leave it whole."""

    def carry(self, chain: Chain) -> None:
        """Takes the steps of each copy of each part."""

    def failures(self, ring: StagedRing) -> Any:
        """A record with the method `report_failure(code)`."""

    def rolling(self, items: Items, results: Results, axis: int, window: int, offsets: View | None = None) -> None:
        """`offsets` cut the axis."""

    def scale(self, items: Items, results: Results, alpha: Views = ()) -> None:
        """Without `alpha`, each item is lifted and finished."""

    def matmul(self, items: Items, results: Results) -> None:
        """As `reduce` along the last axis, for items whose ring is `Pairs`."""

    def segmented_reduce(self, items: Items, offsets: View, results: Results) -> None:
        """There may be no items."""

    def scatter(self, items: Items, index: View, results: Results, deterministic: bool) -> None:
        """There may be no items."""

    def group(self, index: View, order: View, offsets: View, *, copy: View | None = None) -> None:
        """Sorts the edges by `index` into `order`, and notes where each group starts. There may be none.

        `copy` gets the index as int32, with -1 for an entry that is out of range.
        """

    def permute(self, values: View, rows: View, out: View) -> None:
        """`out[rows[i]] = values[i]`, for int32 vectors without gaps. `rows` names each row once."""

    def sort_pairs(self, pairs: Pairs, bits: int) -> Pairs:
        """By words of so many bits. `pairs.differences` must be 0."""

    def for_each(self, step: Step, stop: int, record: tuple[Any, ...], weight: int = 1) -> None:
        """Takes the numbers from 0 to `stop`, in any order.

        `weight` is about how many items each number stands for. The `lanes` of a warp get consecutive numbers.
        """

    def scratch(self, dtype: DType, shape: Shape) -> View:
        """An array that lasts as long as one run."""

    def finish(self) -> Program: ...
