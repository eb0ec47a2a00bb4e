"""Brings each item's share of a gradient to the array that holds the gradient."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple, Protocol

from .._compiler.cache import remembered
from .._dtypes import DType, DTypes
from .._operands.backend import Backend
from .._operands.derived import Sum, sum_of, zeros
from .._operands.groups import grouped
from .._operands.lookups import without_repeats
from .._operands.products import reduce_in_tiles
from .._operands.sink import Results
from .._operands.source import Items
from .._operands.views import Axes, Shape, Through, View, Views
from .._stage import Int, State


class Shares(Protocol):
    def __call__(self, names: tuple[str, ...], dtypes: DTypes, in_range: Through | None = None) -> Items:
        """The items' shares of some gradients, to be stored in these dtypes. An index may be known to be `in_range`."""


class Gather(NamedTuple):
    """Edge `e` read row `rows[e]` of `x`."""

    rows: View
    shape: Shape  # of `x`
    mask: View | None
    order: View | None = None  # these two are those of a plan of `rows`, which has no order if they are sorted
    offsets: View | None = None
    repeats: bool = True  # whether the gradient must have the same bits on every run

    @classmethod
    def of(cls, rows: View, shape: Shape, mask: View | None, plan: Sequence[View | None] = ()) -> Gather:
        """A plan's order and offsets spare the backward pass a sort, if it has a group for each row of `x`."""
        if plan and plan[1] and plan[1].shape[0] > shape[0]:
            return cls(rows, shape, mask, plan[0], plan[1].rows(0, shape[0] + 1))
        return cls(rows, shape, mask)


NO_GATHERS: Mapping[str, Gather] = MappingProxyType({})


def summed_axes(target: View, shape: Shape) -> Axes:
    return tuple([axis for axis, length in enumerate(shape) if target.shape[axis] != length])


def sum_into(backend: Backend, items: Items, targets: Views, earlier: Views = ()) -> None:
    """The targets have the rank of the items, and length 1 along the axes to sum over."""
    shape = items.x[0].shape
    out, initial = ([each.broadcast(shape) for each in views] for views in (targets, earlier))
    if targets[0].size and ((along := summed_axes(targets[0], shape)) or earlier):
        reduce_in_tiles(backend, items, Results(items.ring, out, initial), along)
    elif targets[0].size:
        backend.scale(items, Results(items.ring, out))


def stored_shares(views: Mapping[str, View]) -> Shares:
    def shares(names: tuple[str, ...], dtypes: DTypes, in_range: Through | None = None) -> Items:
        return Items(sum_of(tuple([views[name].dtype for name in names]), dtypes), [views[name] for name in names])

    return shares


def unchanged(cotangents: Mapping[str, View], targets: Mapping[str, View], shape: Shape) -> Shares:
    """Each target gets the cotangent of its own name as it is, or 0 if there is none."""
    return stored_shares({name: cotangents.get(name) or zeros(each.dtype, shape) for name, each in targets.items()})


def deliver(
    backend: Backend,
    shares: Shares,
    shape: Shape,
    targets: Mapping[str, View],
    gathers: Mapping[str, Gather] = NO_GATHERS,
    earlier: Mapping[str, View] | None = None,
) -> None:
    """Gradients that are summed alike share a pass. `earlier` has what some of them hold already."""
    gathered = [name for name in targets if name in gathers]
    for gather in without_repeats([gathers[name] for name in gathered]):
        _deliver_by_row(backend, shares, {name: targets[name] for name in gathered if gathers[name] == gather}, gather)
    earlier, passes = earlier or {}, dict[tuple[Axes, bool], list[str]]()
    for name in (each for each in targets if each not in gathered):
        passes.setdefault((summed_axes(targets[name], shape), name in earlier), []).append(name)
    for names in passes.values():
        out = [targets[name] for name in names]
        sum_into(backend, shares(tuple(names), _dtypes(out)), out, [earlier[name] for name in names if name in earlier])


def _deliver_by_row(backend: Backend, shares: Shares, targets: Mapping[str, View], gather: Gather) -> None:
    index, shape, mask, order, offsets, repeats = gather
    broadcast = {name: each for name, each in targets.items() if summed_axes(each, shape)}
    rows = dict(targets) | {name: backend.scratch(each.dtype.computed, shape) for name, each in broadcast.items()}
    if 0 not in shape:
        items = shares(tuple(rows), _dtypes(out := list(rows.values())), Through(index, shape[0]))
        if not (offsets or repeats or any(each.indirection for each in items.x)):
            backend.scatter(items._replace(mask=mask), index, Results(items.ring, out), False)
        else:
            order, offsets = (order, offsets) if offsets else grouped(backend, index, shape[0], mask)
            backend.segmented_reduce(items._replace(order=order), offsets, Results(items.ring, out))
    deliver(backend, stored_shares(rows), shape, broadcast)


def _dtypes(views: Sequence[View]) -> DTypes:
    return tuple([each.dtype for each in views])


class _SumOfFields(Sum):
    def __init__(self, out: DType) -> None:
        super().__init__((out.computed,), (out,))
        self.key = f"sum of fields {out}"

    def lift(self, item: State, position: Int, weight: State | None = None) -> State:
        return (sum(item[1:], item[0]),)


_sum_of_fields = remembered(_SumOfFields)


def scratch_like(backend: Backend, targets: Mapping[str, View]) -> dict[str, View]:
    return {name: backend.scratch(each.dtype.computed, each.shape) for name, each in targets.items()}


def add_up(backend: Backend, terms: Sequence[Mapping[str, View]], targets: Mapping[str, View]) -> None:
    """Each target gets the sum of the terms that have its name."""
    for name, target in targets.items():
        total = _sum_of_fields(target.dtype)
        sum_into(backend, Items(total, [each[name] for each in terms if name in each]), [target])
