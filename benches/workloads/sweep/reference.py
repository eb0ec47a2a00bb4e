"""The right answer to a case, in float64 or int64 on the case's device, and the comparison with it.

Every total is read off one running total, made of torch's elementwise operations. torch's own reductions are peers,
and some take seconds on the shapes drawn here.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any

from benches._check import WrongResult
from benches.peers.libraries import require
from benches.workloads.sweep.algebra import State
from benches.workloads.sweep.inputs import ALPHA, Inputs

# How many items are widened at a time.
_CHUNK = 1 << 25

_Add = Callable[[State, State], State]


def answer(inputs: Inputs) -> State:
    case, x = inputs.case, inputs.x
    if case.operation == "scale":
        assert case.algebra.mul
        out = x[0].new_empty(case.shape)
        for target, items in zip(out.view(-1).split(_CHUNK), x[0].reshape(-1).split(_CHUNK)):
            target.copy_(case.algebra.mul(_wide(items.new_full((), ALPHA)), _wide(items)))
        return (out,)
    if case.groups:
        return tuple(field.view(case.groups, *case.shape[1:]) for field in _totals(inputs, x, case.groups))
    along = tuple(field.reshape(-1) if case.axis is None else field.movedim(case.axis, 0) for field in x)
    if case.operation == "reduce":
        return tuple(field.view(along[0].shape[1:]) for field in _totals(inputs, along, 1))
    totals = _totals(inputs, along, len(along[0]))
    return tuple(field.view(along[0].shape).movedim(0, case.axis).contiguous() for field in totals)


def _wide(tensor: Any) -> Any:
    return tensor.double() if tensor.is_floating_point() else tensor.long()


def _at(state: State, where: Any) -> State:
    return tuple(field[where] for field in state)


def _totals(inputs: Inputs, x: State, count: int) -> State:
    """`count` rows of results along the first axis, with the other axes made one."""
    torch, case, dtype = require("torch"), inputs.case, x[0].dtype
    x = tuple(field.reshape(len(field), -1) for field in x)
    width, out = x[0].shape[1], None
    for start in range(0, width, _CHUNK):
        columns = slice(start, start + _CHUNK)
        for rows, totals in _pieces(inputs, _at(x, (slice(None), columns))):
            results = case.algebra.finish(totals)
            if out is None:
                # Only positions and counts are not of the data's dtype.
                is_count = [
                    not field.is_floating_point() and (dtype.is_floating_point or k >= len(x))
                    for k, field in enumerate(results)
                ]
                out = tuple(
                    x[0].new_full((count, width), value, dtype=torch.int64 if counts else dtype)
                    for value, counts in zip(inputs.empty, is_count, strict=True)
                )
            for target, field in zip(out, results):
                target[rows, columns] = field.to(target.dtype)
    assert out
    return out


def _pieces(inputs: Inputs, x: State) -> Iterator[tuple[Any, State]]:
    """Rows of the result and their totals so far. A later piece may bring a row up to date."""
    torch, case, algebra = require("torch"), inputs.case, inputs.case.algebra
    add = _within_groups(algebra.add) if case.groups else algebra.add
    length, step, carry = case.entries or len(x[0]), max(1, _CHUNK // x[0].shape[1]), None
    order = inputs.index.argsort(stable=True) if case.operation == "scatter_reduce" else None
    for start in range(0, length, step):
        rows = slice(start, min(start + step, length))
        if case.operation == "spmv":
            assert algebra.mul
            states: State = (algebra.mul(_wide(inputs.values[rows, None]), _wide(x[0][inputs.columns[rows]])),)
        else:
            positions = torch.arange(start, rows.stop, device=inputs.device) if order is None else order[rows]
            states = algebra.lift(tuple(map(_wide, _at(x, rows if order is None else positions))), positions[:, None])
        running = _running(add, (inputs.keys(start, rows.stop)[:, None], *states) if case.groups else states)
        running = add(carry, running) if carry else running
        carry = _at(running, slice(-1, None))
        if case.groups:
            keys = running[0][:, 0]
            (ends,) = torch.cat((keys[1:] != keys[:-1], keys.new_ones(1, dtype=torch.bool))).nonzero(as_tuple=True)
            yield keys[ends].long(), _at(running[1:], ends)
        else:
            yield (rows, running) if case.operation == "scan" else (slice(1), carry)


def _within_groups(add: _Add) -> _Add:
    """For states that start with their group, in ascending order: a new group starts afresh."""

    def grouped(a: State, b: State) -> State:
        is_same = a[0] == b[0]
        return b[0], *(total.where(is_same, alone) for total, alone in zip(add(a[1:], b[1:]), b[1:]))

    return grouped


def _running(add: _Add, states: State) -> State:
    """The running totals of neighbouring pairs are those of the odd rows, and each even row is one step further."""
    count = len(states[0])
    if count == 1:
        return states
    odd = _running(add, add(_at(states, slice(0, count - 1, 2)), _at(states, slice(1, None, 2))))
    even = add(_at(odd, slice((count - 1) // 2)), _at(states, slice(2, None, 2)))
    out = tuple(field.new_empty(field.shape) for field in states)
    for target, first, odd_rows, even_rows in zip(out, states, odd, even):
        target[:1], target[1::2], target[2::2] = first[:1], odd_rows, even_rows
    return out


def compare(result: State, expected: State, exact: bool) -> None:
    """Raise `WrongResult` at the first item that differs. A field that a peer does not give is None."""
    torch = require("torch")
    if len(result) != len(expected):
        raise WrongResult(f"the result has {len(result)} fields, not {len(expected)}")
    for field, (found, right) in enumerate(zip(result, expected)):
        if found is None:
            continue
        if found.shape != right.shape:
            raise WrongResult(f"field {field} has shape {tuple(found.shape)}, not {tuple(right.shape)}")
        tolerance = 0.0
        if right.is_floating_point() and not exact:
            # 16-bit floats are rounded once, from float32.
            computed = torch.finfo(torch.promote_types(right.dtype, torch.float32))
            tolerance = 4 * max(torch.finfo(right.dtype).eps, math.sqrt(computed.eps))
        for k, (a, b) in enumerate(zip(found.reshape(-1).split(_CHUNK), right.reshape(-1).split(_CHUNK))):
            same = a.double().isclose(b.double(), tolerance, tolerance, equal_nan=True) if tolerance else a == b
            if not same.all():
                at = int(same.byte().argmin())
                raise WrongResult(f"field {field}, item {k * _CHUNK + at} is {a[at].item()}, not {b[at].item()}")
