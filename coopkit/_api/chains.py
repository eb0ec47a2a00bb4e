"""`chain`."""

from __future__ import annotations

from typing import Any

from .._gradients.chains import carry_forward
from .._gradients.formulas import named
from .._gradients.forward import Forward
from .._gradients.lines import Lines
from .._operands.backend import Backend
from .._operands.chains import MOST_PLACES, MOST_STEPS
from .._operands.views import Shape, View, Views
from .._ring import BoundRing, RingError
from .._run.arguments import broadcast
from .._run.operation import Description, Mode, OperandKind, operation, results_of
from .door import call


def chain(
    start: Any,
    transitions: Any,
    ring: Any = None,
    *,
    emissions: Any = None,
    where: Any = None,
    reverse: bool = False,
    check: bool = True,
    out: Any = None,
    stream: Any = None,
) -> Any:
    """Carries a vector through matrices: `v[t, j] = mul(⊕ᵢ mul(v[t - 1, i], transitions[t, i, j]), emissions[t, j])`.

    `start` is `(..., K)`, `transitions` `(..., T, K, K)` or `(K, K)`, `emissions` `(..., T, K)` and `where` `(..., T)`.
    They broadcast, and the result is `(..., T, K)`. A step whose `where` is false leaves the vector as it is.
    """
    if start is None:
        raise TypeError("start must be an array, not NoneType")
    return call(_chain, ring, (transitions, start, emissions, where), (reverse,), out, stream, check)


def _shape_of_vectors(x: Shape, weights: Shape, emissions: Shape, where: Shape) -> Shape:
    """Checks how the shapes fit together. NumPy's broadcasting would pin the sizes."""
    if len(x) < 2 or (x[-1] != x[-2] and 1 not in x[-2:]):
        raise ValueError(f"transitions must end in a square matrix, but has shape {x}")
    if len(x) == 2 and len(emissions) < 2 and not where:
        raise ValueError("one matrix does not tell the number of steps; give transitions, emissions or where that axis")
    start = (*weights[:-1], 1, *weights[-1:]) if weights else ()
    shapes = [x[:-1], (*x[:-2], x[-1]), start, emissions, (*where, 1)]
    rank, result = max(map(len, shapes)), []
    for lengths in zip(*[(1,) * (rank - len(each)) + each for each in shapes]):
        result.append(length := next((each for each in lengths if each != 1), 1))
        if any(each != 1 and each != length for each in lengths):
            given = {"start": weights, "transitions": x, "emissions": emissions, "where": where}
            raise ValueError(
                "start (..., K), transitions (..., T, K, K), emissions (..., T, K) and where (..., T) must broadcast, "
                "but " + ", ".join([f"{name} has shape {shape}" for name, shape in given.items() if shape])
            )
    if result[-1] > MOST_PLACES:
        raise ValueError(f"a chain's vector has K = {result[-1]} states; the limit is {MOST_PLACES}")
    if result[-2] > MOST_STEPS:
        raise ValueError(f"a chain has T = {result[-2]} steps; the limit is {MOST_STEPS}")
    return tuple(result)


_KINDS = {
    "transitions": OperandKind.ITEMS,
    "start": OperandKind.WEIGHTS,
    "emissions": OperandKind.WEIGHTS,
    "where": OperandKind.MASK,
}


@operation(_KINDS, Mode.CHAIN, name="chain", shape=_shape_of_vectors)
def _chain(
    ring: BoundRing, x: Views, weights: Views, emissions: Views, where: View | None, reverse: bool
) -> Description:
    """The items are the entries of the matrices, and the vector before a step has their weights."""
    if ring.has_lift or ring.has_finish:
        raise RingError(f"ring {ring.name} has a lift or a finish, but a chain carries states; use coopkit.raw(ring)")
    result = _shape_of_vectors(*[each[0].shape if each else () for each in (x, weights, emissions, where and [where])])
    shape, source = (*result, result[-1]), len(result) - 1
    start = broadcast(weights, "start", (*result[:-2], result[-1]))
    forward = Forward(
        ring,
        lines := Lines(shape, (source,)),
        broadcast(x, "transitions", shape),
        [each.repeated((source - 1, source + 1), shape) for each in start],
        mask=where and where.broadcast(result[:-1], "where").repeated((source, source + 1), shape),
        reverse=bool(reverse),
        emissions=[each.repeated((source,), shape) for each in broadcast(emissions, "emissions", result)],
    )

    def plan(backend: Backend, out: Views, is_callers: bool, kept: Any = None) -> None:
        if 0 not in result:
            outputs = {
                name: each.repeated((source,), lines.shape)
                for name, each in (named("result", out) | (kept or {})).items()
            }
            carry_forward(backend, forward, outputs, bool(kept))

    return Description(results_of(ring, result), plan, forward)
