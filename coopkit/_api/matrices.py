"""`matmul`."""

from __future__ import annotations

from typing import Any

from .._gradients.forward import Forward
from .._gradients.lines import Lines
from .._operands.backend import Backend
from .._operands.products import pairs_of
from .._operands.sink import Results
from .._operands.source import Items
from .._operands.views import INT32_LIMIT, Shape, Views
from .._ring import BoundRing
from .._run.arguments import broadcast, require_accumulable
from .._run.operation import Description, Mode, OperandKind, operation, results_of
from .door import call
from .plain_products import try_plain_product


def matmul(
    a: Any,
    b: Any,
    ring: Any = None,
    *,
    accumulate: bool = False,
    check: bool = True,
    out: Any = None,
    stream: Any = None,
) -> Any:
    """`c[i, j]` combines `ring.mul(a[i, k], b[k, j])` in the order of `k`, with the shapes and batches of `np.matmul`.

    A ring's `lift` gets each product, and `k` as its position.
    """
    if a is None:
        raise TypeError("a must be an array, not NoneType")
    return call(_matmul, ring, (a, b), (accumulate,), out, stream, check)


def _product_shape(weights: Shape, x: Shape) -> Shape:
    """Checks how the shapes fit together. NumPy's broadcasting would pin the sizes."""
    a, b = weights, x
    if not (a and b):
        raise ValueError(f"{'b' if a else 'a'} must have at least one dimension; coopkit.scale multiplies by a number")
    if a[-1] != (inner := b[-2:][0]):
        raise ValueError(f"the inner dimensions differ: {a[-1]} in a, of shape {a}, and {inner} in b, of shape {b}")
    for name, shape in (("a", a), ("b", b)):
        if any(length > INT32_LIMIT for length in shape[-2:]):
            raise ValueError(f"{name} has shape {shape}, and a side of a matrix may be at most {INT32_LIMIT}")
    rank = max(len(a), len(b))
    lengths = list(zip(*[((1,) * (rank - len(shape)) + shape)[:-2] for shape in (a, b)]))
    if any(one != other and one != 1 and other != 1 for one, other in lengths):
        raise ValueError(f"the batches of a, of shape {a}, and of b, of shape {b}, do not broadcast")
    return (*[other if one == 1 else one for one, other in lengths], *a[-2:-1], *b[1:][-1:])


@operation({"a": OperandKind.WEIGHTS, "b": OperandKind.ITEMS}, Mode.PRODUCT, name="matmul", shape=_product_shape)
def _matmul(ring: BoundRing, weights: Views, x: Views, accumulate: bool) -> Description:
    """The entries of `a` are the weights of those of `b`."""
    a, b = weights, x
    result = _product_shape(a[0].shape, b[0].shape)
    if accumulate:
        require_accumulable(ring)
    rows, columns, depth = a[0].shape[-2:-1], b[0].shape[1:][-1:], a[0].shape[-1:]  # a vector has no rows or columns
    batch = result[: len(result) - len(rows + columns)]
    shape, k_axis = result + depth, len(result)
    a = [each.repeated((k_axis - 1,) * len(columns), shape) for each in broadcast(a, "a", batch + rows + depth)]
    if columns:
        b = [each.swapped(-1) for each in b]
    b = [each.repeated((len(batch),) * len(rows), shape) for each in broadcast(b, "b", batch + columns + depth)]
    pairs = pairs_of(ring, tuple([each.dtype for each in a]))

    def plan(backend: Backend, out: Views, is_callers: bool) -> None:
        if 0 not in result:
            spread = [each.repeated((k_axis,), shape) for each in out]
            items, results = Items(pairs, [*a, *b]), Results(pairs, spread, spread if accumulate else ())
            if not (
                rows and columns and isinstance(ring, BoundRing) and try_plain_product(backend, items, results, ring)
            ):
                backend.matmul(items, results)

    forward = Forward(ring, Lines(shape, (k_axis,)), b, a)
    return Description(results_of(ring, result), plan, forward, needs_out=bool(accumulate))
