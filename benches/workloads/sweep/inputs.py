"""A case's tensors, made on the device that will read them."""

import functools
import math
from typing import Any

from benches.peers.libraries import require
from benches.workloads.sweep.algebra import State
from benches.workloads.sweep.cases import Case

# The factor of `scale`. It is neither a zero nor a one in any of the rings.
ALPHA = -3
# Lies in the gaps of a view, where reading it spoils a result. Every dtype holds it.
POISON = 123


class _Source:
    """Seeded random tensors of one dtype."""

    def __init__(self, dtype: Any, device: Any, seed: int) -> None:
        self._torch, self.dtype = require("torch"), dtype
        self.options = {"device": device, "generator": self._torch.Generator(device).manual_seed(seed)}

    def whole(self, shape: tuple[int, ...], least: int, most: int) -> Any:
        return self._torch.randint(least, most + 1, shape, dtype=self.dtype, **self.options)

    def signs(self, shape: tuple[int, ...]) -> Any:
        return self.whole(shape, 0, 1).mul_(2).sub_(1)

    def bits(self, shape: tuple[int, ...]) -> Any:
        limits = self._torch.iinfo(self.dtype)
        return self.whole(shape, limits.min, limits.max - 1)

    def normal(self, shape: tuple[int, ...], deviation: int) -> Any:
        return self._torch.randn(shape, **self.options).mul_(deviation).to(self.dtype)

    def fractions(self, count: int) -> Any:
        return self._torch.rand(count, dtype=self._torch.float64, **self.options)

    def chance(self, shape: tuple[int, ...], probability: Any) -> Any:
        return self._torch.rand(shape, **self.options) < probability


class Inputs:
    """`x` has a tensor for each field, or one if they are stacked. Which others exist depends on the operation."""

    # Where each group's rows or entries start, once they are in the order of their groups.
    offsets: Any
    index: Any
    labels: Any  # the index as sparse keys
    columns: Any
    values: Any
    gather: Any  # these two are the columns and the values in the order of the index
    weights: Any
    times: Any
    matrix: Any
    start: Any

    def __init__(self, case: Case, device: Any, seed: int) -> None:
        self.case, self.device = case, device
        self._torch = require("torch")
        self._source = source = _Source(getattr(self._torch, case.dtype), device, seed)
        self._index_dtype = getattr(self._torch, case.index_dtype or "int64")
        self.span: Any = 1  # how many items make a total, for each row if that differs
        self._cotangents: dict[Any, Any] = {}
        beside_x = self._make_sparse() if case.entries else self._make_groups() if case.groups else self._make_dense()
        sampled = case.algebra.sample(source, case.shape, self.span)
        if axes := case.algebra.item_axes:
            sampled = (self._torch.stack(sampled, -1).unflatten(-1, axes),)
        self.x: State = tuple(map(self._laid_out, sampled))
        self.bytes = sum(tensor.nbytes for tensor in (*self.x, *beside_x))

    def _make_dense(self) -> State:
        """Like the next two, it returns what is read beside `x`."""
        case = self.case
        if case.rows:
            shape = case.rows, case.shape[-1 if case.operation == "chain" else 0]
            (self.matrix,), (self.start,) = (case.algebra.sample(self._source, each, 1) for each in (shape, shape[:1]))
            return (self.matrix,)
        if case.operation != "scale":
            self.span = case.work if case.axis is None else case.shape[case.axis]
        if case.operation != "rolling(by)":
            return ()
        self.times = self._source.fractions(self.span).log_().neg_().cumsum(0).long()
        return (self.times,)

    def _make_groups(self) -> State:
        case, index = self.case, self._draw_index(self.case.shape[0])
        self._set_lengths(index.bincount(minlength=case.groups))
        self.span = self._span(index if case.has_index else self.keys(0, case.shape[0]))
        if not case.has_index:
            return (self.offsets,)
        self.index, self.labels = index, index * (self._torch.iinfo(index.dtype).max // case.groups)
        return (index,)

    def _make_sparse(self) -> State:
        self._make_matrix()
        if self.case.operation == "plan.reduce":
            shuffled = self._torch.randperm(self.case.entries, **self._source.options)
            self.index = self.keys(0, self.case.entries)[shuffled].to(self._index_dtype)
            self.gather, self.weights = self.columns[shuffled], self.values[shuffled]
        return self.offsets, self.columns, self.values

    @functools.cached_property
    def order(self) -> Any:
        """The rows, group by group, or None if they lie so."""
        return self.index.argsort(stable=True) if self.case.has_index else None

    @functools.cached_property
    def starts(self) -> Any:
        """For each row in that order, the first of those that its running total has."""
        case = self.case
        if case.operation == "rolling(by)":
            return self._torch.searchsorted(self.times, self.times - case.window, right=True)
        rows = self._count_to(case.shape[case.axis or 0])
        first = self.offsets[self.keys(0, len(rows))].long() if case.groups else rows * 0
        return first.maximum(rows - case.window + 1) if case.window else first

    def cotangent(self, result: Any) -> Any:
        """The same numbers for each side. They are small and whole, so that sums of them are exact."""
        if (key := (result.shape, result.dtype)) not in self._cotangents:
            self._cotangents[key] = (
                _Source(self._source.dtype, self.device, 0).whole(result.shape, -3, 3).to(result.dtype)
            )
        return self._cotangents[key]

    @functools.cached_property
    def empty(self) -> tuple[float, ...]:
        """The result for no items."""
        dtype = self._source.dtype
        return self.case.algebra.empty((self._torch.finfo if dtype.is_floating_point else self._torch.iinfo)(dtype))

    def keys(self, start: int, stop: int) -> Any:
        """The groups of that range of the rows or entries, once they are in the order of their groups."""
        places = self._torch.arange(start, stop, dtype=self._index_dtype, device=self.device)
        return self._torch.searchsorted(self.offsets, places, right=True, out_int32=True).sub_(1)

    def _set_lengths(self, lengths: Any) -> None:
        self.offsets = self._torch.cat((lengths.new_zeros(1), lengths.cumsum(0))).to(self._index_dtype)

    def _span(self, groups: Any) -> Any:
        """For each row, how many rows its group has."""
        return self.offsets.diff().float()[groups].view(-1, *[1] * (len(self.case.shape) - 1))

    def _laid_out(self, values: Any) -> Any:
        if self.case.layout.name == "C":
            return values
        strides, start, size = self.case.layout.place(self.case.shape)
        item = math.prod(axes := self.case.algebra.item_axes)
        whole = values.new_full((size * item,), POISON)
        steps = (*[each * item for each in strides], *values.stride()[len(strides) :])
        return whole.as_strided((*self.case.shape, *axes), steps, start * item).copy_(values)

    def _count_to(self, count: int) -> Any:
        return self._torch.arange(count, device=self.device)

    def _draw_index(self, count: int) -> Any:
        groups, pattern = self.case.groups, self.case.pattern
        if pattern in ("equal", "banded"):
            index = self._count_to(count).mul_(groups).floor_divide_(count)
        elif pattern == "skewed":
            # The group of rank r gets a share of about 1 / r, and the ranks are shuffled.
            ranks = self._source.fractions(count).mul_(math.log(groups + 1)).exp_().long().sub_(1).clamp_(0, groups - 1)
            index = self._torch.randperm(groups, **self._source.options)[ranks]
        else:
            index = self._torch.randint(groups, (count,), **self._source.options)
        index = index.to(self._index_dtype)
        return index.sort().values if pattern == "sorted" else index

    def _make_matrix(self) -> None:
        """A row's columns are sorted and distinct, as cuSPARSE expects."""
        side = self.case.groups
        lengths = self._draw_index(self.case.entries).bincount(minlength=side).clamp_(max=side)
        # What the longest rows cannot hold is shared among the others.
        while missing := self.case.entries - int(lengths.sum()):
            has_room = lengths < side
            share = missing // int(has_room.sum())
            lengths = (lengths + (share or has_room & (has_room.cumsum(0) <= missing))).clamp_(max=side)
        self._set_lengths(lengths)
        rows = self.keys(0, self.case.entries)
        place, length = self._count_to(self.case.entries) - self.offsets[rows], lengths[rows]
        if self.case.pattern == "banded":
            columns = (rows - length // 2).clamp_(min=0).minimum(side - length) + place
        else:  # a row's k-th entry falls in the k-th of its equal strips
            first, stop = place * side // length, (place + 1) * side // length
            columns = first + (self._source.fractions(self.case.entries) * (stop - first)).long()
        self.columns = columns.to(self._index_dtype)
        (self.values,) = self.case.algebra.sample(self._source, (self.case.entries,), length)
