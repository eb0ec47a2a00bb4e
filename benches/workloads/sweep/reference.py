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
from benches.workloads.sweep.calls import with_gradients
from benches.workloads.sweep.inputs import ALPHA, Inputs

# How many items are widened at a time.
_CHUNK = 1 << 25
_OF_THE_NORM = 0.02

_Add = Callable[[State, State], State]


def answer(inputs: Inputs) -> State:
    """The results as coopkit gives them, and then any gradients."""
    if not inputs.case.trains:
        return _results(inputs, inputs.x)
    leaves, dtype = tuple(each.detach().double().requires_grad_() for each in inputs.x), inputs.x[0].dtype
    found = with_gradients(inputs, _results(inputs, leaves), leaves)
    return tuple(each.to(dtype) if each.is_floating_point() else each for each in found)


def _results(inputs: Inputs, x: State) -> State:
    algebra = inputs.case.algebra
    found = _by_field(inputs, x[0].flatten(-len(algebra.item_axes)).unbind(-1) if algebra.item_axes else x)
    return (require("torch").stack(found, -1).unflatten(-1, algebra.result_axes),) if algebra.result_axes else found


def _by_field(inputs: Inputs, x: State) -> State:
    torch, case, mul = require("torch"), inputs.case, inputs.case.algebra.mul
    if case.operation == "scale" and mul:
        alpha, pieces = _wide(x[0].new_full((), ALPHA)), x[0].reshape(-1).split(_CHUNK)
        return (torch.cat([mul(alpha, _wide(each)).to(each.dtype) for each in pieces]).view(case.shape),)
    if case.operation == "chain":
        return (_carried(inputs, x[0]),)
    if case.operation == "matmul":
        pairs = x[0][:, None].expand(-1, case.rows, -1)
        return (_totals(inputs, (pairs,), 1)[0].view(case.rows, -1),)
    along = tuple(
        each.reshape(-1) if case.axis is None and not case.groups else each.movedim(case.axis or 0, 0) for each in x
    )
    totals = _totals(inputs, along, len(along[0]) if case.is_running else case.groups or 1)
    totals = tuple(each.view(-1, *along[0].shape[1:]) for each in totals)
    if case.is_running:
        return tuple(each.movedim(0, case.axis or 0).contiguous() for each in totals)
    return _at(
        totals, inputs.offsets.diff() > 0 if case.operation == "from_keys" else slice(None) if case.groups else 0
    )


def _carried(inputs: Inputs, emissions: Any) -> Any:
    torch, algebra = require("torch"), inputs.case.algebra
    assert algebra.mul
    vectors = [inputs.start.to(emissions.dtype).expand(len(emissions), -1)]
    for emitted in emissions.unbind(1):
        terms = algebra.mul(vectors[-1].T[:, :, None], inputs.matrix[:, None].to(emissions.dtype))
        vectors.append(algebra.mul(_running(algebra.add, (terms,))[0][-1], emitted))
    return torch.stack(vectors[1:], 1)


def _wide(tensor: Any) -> Any:
    return tensor.double() if tensor.is_floating_point() else tensor.long()


def _at(state: State, where: Any) -> State:
    return tuple(field[where] for field in state)


def _totals(inputs: Inputs, x: State, count: int) -> State:
    """`count` rows of results along the first axis, with the other axes made one."""
    torch, case, dtype = require("torch"), inputs.case, x[0].dtype
    x = tuple(field if case.rows else field.reshape(len(field), -1) for field in x)
    width, out = math.prod(x[0].shape[1:]), None
    # A window needs whole columns.
    step = max(1, _CHUNK // len(x[0])) if case.window else width if case.rows else _CHUNK
    for start in range(0, width, step):
        columns = slice(start, start + step)
        for rows, totals in (_windows if case.window else _pieces)(inputs, _at(x, (slice(None), columns))):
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
    length, step, carry = case.entries or len(x[0]), max(1, _CHUNK // x[0][0].numel()), None
    for start in range(0, length, step):
        rows = slice(start, min(start + step, length))
        places, states = _states(inputs, x, rows)
        running = _running(add, (inputs.keys(start, rows.stop)[:, None], *states) if case.groups else states)
        running = add(carry, running) if carry else running
        carry = _at(running, slice(-1, None))
        if case.is_running:
            yield places, running[bool(case.groups) :]
        elif case.groups:
            keys = running[0][:, 0]
            (ends,) = torch.cat((keys[1:] != keys[:-1], keys.new_ones(1, dtype=torch.bool))).nonzero(as_tuple=True)
            yield keys[ends].long(), _at(running[1:], ends)
        else:
            yield slice(1), carry


def _states(inputs: Inputs, x: State, rows: slice) -> tuple[Any, State]:
    """Where some of the rows lie, if they are counted in the order of their groups, and their states."""
    case, mul = inputs.case, inputs.case.algebra.mul
    if case.entries and mul:
        return rows, (mul(_wide(inputs.values[rows, None]), _wide(x[0][inputs.columns[rows]])),)
    if case.rows and mul:
        return rows, (mul(_wide(inputs.matrix.T[rows, :, None]), _wide(x[0][rows])).flatten(1),)
    positions = require("torch").arange(rows.start, rows.stop, device=inputs.device)
    places = rows if inputs.order is None else (positions := inputs.order[rows])
    return places, case.algebra.lift(tuple(map(_wide, _at(x, places))), positions[:, None])


def _windows(inputs: Inputs, x: State) -> Iterator[tuple[Any, State]]:
    """Each total grows to the left by spans of 1, 2, 4 and more rows, as the bits of its length say."""
    add, starts = inputs.case.algebra.add, inputs.starts
    places, spans = _states(inputs, x, slice(0, len(starts)))
    rows = require("torch").arange(len(starts), device=inputs.device)
    totals, left = spans, rows - starts
    for bit in range(int(left.max()).bit_length()):
        grown = add(_at(spans, (rows - 1 - (left & (1 << bit) - 1)).clamp(min=0)), totals)
        totals = tuple(new.where((left >> bit & 1).bool()[:, None], old) for new, old in zip(grown, totals))
        spans = add(_at(spans, (rows - (1 << bit)).clamp(min=0)), spans)
    yield places, totals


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


def compare(result: State, expected: State, exact: bool, gradients: int = 0) -> None:
    """Raise `WrongResult` at the first item that differs. A field that a peer does not give is None.

    The last fields may be `gradients`. Those are compared as a whole, since a rare tie may go either way.
    """
    torch = require("torch")
    if len(result) != len(expected):
        raise WrongResult(f"the result has {len(result)} fields, not {len(expected)}")
    for field, (found, right) in enumerate(zip(result, expected)):
        if found is None:
            continue
        if found.shape != right.shape:
            raise WrongResult(f"field {field} has shape {tuple(found.shape)}, not {tuple(right.shape)}")
        if field >= len(expected) - gradients:
            if not (error := float((found - right).norm())) <= _OF_THE_NORM * (size := float(right.norm())):
                raise WrongResult(f"the gradient in field {field} is off by {error:.3g}, and its norm is {size:.3g}")
            continue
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
