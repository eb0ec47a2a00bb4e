"""What a user of torch would write for a case: one call, or a well-known idiom of a few. None if there is neither."""

import warnings
from typing import Any

from benches.peers.libraries import require
from benches.workloads.sweep.array_peers import MUL
from benches.workloads.sweep.calls import Function
from benches.workloads.sweep.inputs import ALPHA, Inputs

# Each ring's `add`, as torch's scatters name it.
_SCATTERED = {"PlusTimes": "sum", "Product": "prod", "Min": "amin", "Max": "amax"}
_SCATTERED |= {"MinPlus": "amin", "MaxPlus": "amax", "MaxMin": "amax"}
# These run one kernel of a library, or have shapes that depend on the data, so compiling gains nothing.
_UNCOMPILED = "segmented_reduce", "spmv", "from_keys"


def _total(ring: str, axis: Any, trains: bool = False) -> Function | None:
    """`axis` is None for all."""
    torch, axes = require("torch"), () if axis is None else axis
    if ring in ("ArgMin", "ArgMax") and axis is None:
        name = ring[3:].lower()
        return lambda x: (getattr(x, f"a{name}")(), None) if trains else (None, getattr(x, f"arg{name}")())
    return {
        "sum": lambda x: x.sum(axes, dtype=x.dtype),
        "prod": lambda x: x.prod(dtype=x.dtype) if axis is None else x.prod(axis, dtype=x.dtype),
        "amin": lambda x: x.amin(axes),
        "amax": lambda x: x.amax(axes),
        "LogSumExp": lambda x: x.logsumexp(tuple(range(x.ndim)) if axis is None else axis),
        "ArgMin": lambda x: tuple(x.min(axis)),
        "ArgMax": lambda x: tuple(x.max(axis)),
        "Welford": lambda x: (None, *torch.var_mean(x, axis, correction=0)[::-1]),
        "Top4": lambda x: (x.reshape(-1) if axis is None else x.movedim(axis, -1)).topk(4).values,
    }.get(_SCATTERED.get(ring, ring))


def _product(ring: str, a: Any, b: Any) -> Any:
    return getattr(a, MUL[ring])(b)


def _reduce(inputs: Inputs) -> Function | None:
    case = inputs.case
    is_too_short = case.ring == "Top4" and inputs.span < 4
    return None if is_too_short else _total(case.ring, case.axis, case.trains)


def _scan(inputs: Inputs) -> Function | None:
    axis = inputs.case.axis
    return {
        "PlusTimes": lambda x: x.cumsum(axis, dtype=x.dtype),
        "Product": lambda x: x.cumprod(axis, dtype=x.dtype),
        "Min": lambda x: x.cummin(axis).values,
        "Max": lambda x: x.cummax(axis).values,
        "LogSumExp": lambda x: x.logcumsumexp(axis),
        # torch finds positions too, but the last of ties, so they cannot be compared.
        "ArgMin": lambda x: (x.cummin(axis).values, None),
        "ArgMax": lambda x: (x.cummax(axis).values, None),
    }.get(inputs.case.ring)


def _scale(inputs: Inputs) -> Function:
    name = MUL[inputs.case.ring].replace("minimum", "clamp_max")
    return lambda x: getattr(x, name)(ALPHA)


def _into(inputs: Inputs, rows: Any, index: Any, size: int) -> Any:
    shape, reduction = (size, *rows.shape[1:]), _SCATTERED[inputs.case.ring]
    if reduction == "sum":
        return rows.new_zeros(shape).index_add_(0, index, rows)
    return rows.new_full(shape, inputs.empty[0]).index_reduce_(0, index, rows, reduction)


def _scatter(inputs: Inputs) -> Function | None:
    case = inputs.case
    warnings.filterwarnings("ignore", r"index_reduce\(\) is (in beta|deprecated)")

    def by_keys(x: Any) -> Any:
        distinct, index = inputs.labels.unique(return_inverse=True)
        return _into(inputs, x, index, len(distinct))

    def gathered(x: Any) -> Any:
        weights = inputs.weights.view(-1, *[1] * (x.ndim - 1))
        return _into(inputs, _product(case.ring, weights, x.index_select(0, inputs.gather)), inputs.index, case.groups)

    forms = {"from_keys": by_keys, "plan.reduce": gathered}
    return (
        forms.get(case.operation, lambda x: _into(inputs, x, inputs.index, case.groups))
        if case.ring in _SCATTERED
        else None
    )


def _segments(inputs: Inputs) -> Function | None:
    torch, reduction = require("torch"), _SCATTERED.get(inputs.case.ring)
    if not (reduction and inputs.x[0].is_floating_point()):
        return None
    # By default it waits for the GPU to validate the offsets, as ours does.
    options = {"offsets": inputs.offsets, "unsafe": not inputs.case.by_wall_clock}
    return lambda x: torch.segment_reduce(x, reduction.removeprefix("a"), **options)


def _sparse(inputs: Inputs) -> Function | None:
    torch, case = require("torch"), inputs.case
    if case.ring != "PlusTimes" or not inputs.x[0].is_floating_point():
        return None
    warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
    csr = inputs.offsets, inputs.columns, inputs.values
    matrix = torch.sparse_csr_tensor(*csr, size=(case.groups, case.groups), check_invariants=False)

    def multiply(x: Any) -> Any:
        # Unlike `mv` and `mm`, these do not clear the output first.
        out = x.new_empty(x.shape)
        return (torch.addmv if x.ndim == 1 else torch.addmm)(out, matrix, x, beta=0, out=out)

    return (lambda x: (matrix @ x.reshape(len(x), -1)).view(x.shape)) if case.trains else multiply


def _by_differences(inputs: Inputs) -> Function | None:
    """A sum of a range is the difference of two running sums, which 16 bits would not hold."""
    case, axis = inputs.case, inputs.case.axis or 0
    if case.ring != "PlusTimes" or "float16" in case.dtype:
        return None
    torch, order, known = require("torch"), inputs.order, None if case.operation == "rolling(by)" else inputs.starts
    places = None if order is None else order.argsort()

    def sums(x: Any) -> Any:
        starts = torch.searchsorted(inputs.times, inputs.times - case.window, right=True) if known is None else known
        rows = x if order is None else x.index_select(0, order)
        running = rows.cumsum(axis, dtype=x.dtype)
        found = running - (running - rows).index_select(axis, starts)
        return found if order is None else found.index_select(0, places)

    return sums


def _rolling(inputs: Inputs) -> Function | None:
    torch, case = require("torch"), inputs.case
    if case.ring == "PlusTimes" and case.window > 16:
        return _by_differences(inputs)
    if not (total := (case.ring in _SCATTERED or case.ring == "LogSumExp") and _total(case.ring, -1)):
        return None
    shape, empty = (*case.shape[: case.axis], case.window - 1, *case.shape[(case.axis or 0) + 1 :]), inputs.empty[0]
    return lambda x: total(torch.cat((x.new_full(shape, empty), x), case.axis).unfold(case.axis, case.window, 1))


def _matmul(inputs: Inputs) -> Function | None:
    ring, total = inputs.case.ring, _total(inputs.case.ring, 1)
    return total and (lambda x: total(_product(ring, inputs.matrix[:, :, None], x)))


def _chain(inputs: Inputs, wrap: Any = lambda function: function) -> Function | None:
    """Only a step is compiled, since a graph of the whole loop would take minutes."""
    torch, ring = require("torch"), inputs.case.ring
    if not (total := _total(ring, 1)):
        return None
    step = wrap(
        lambda vector, emitted: _product(ring, total(_product(ring, vector[:, :, None], inputs.matrix)), emitted)
    )

    def loop(x: Any) -> Any:
        vectors = [inputs.start.expand(len(x), -1).contiguous()]
        for emitted in x.unbind(1):
            vectors.append(step(vectors[-1], emitted))
        return torch.stack(vectors[1:], 1)

    return loop


_BY_OPERATION = {
    "reduce": _reduce,
    "scan": _scan,
    "scale": _scale,
    "segmented_reduce": _segments,
    "spmv": _sparse,
    "rolling": _rolling,
    "matmul": _matmul,
    "chain": _chain,
    **dict.fromkeys(("scatter_reduce", "from_keys", "plan.reduce"), _scatter),
    **dict.fromkeys(("segmented_scan", "rolling(by)", "plan.scan", "plan.rolling"), _by_differences),
}


def with_torch(inputs: Inputs) -> Function | None:
    return _BY_OPERATION[inputs.case.operation](inputs)  # type: ignore[operator, no-any-return]


def with_compiled_torch(inputs: Inputs, compile: Any) -> Function | None:
    if inputs.case.operation == "chain":
        return _chain(inputs, compile)
    function = None if inputs.case.operation in _UNCOMPILED else with_torch(inputs)
    return function and compile(function)


def with_torch_scatter(inputs: Inputs) -> Function | None:
    """torch's other scatter. Its index is widened beforehand, as its users keep it."""
    case, reduction = inputs.case, _SCATTERED.get(inputs.case.ring)
    if case.operation != "scatter_reduce" or not reduction:
        return None
    shape, identity = (case.groups, *case.shape[1:]), inputs.empty[0]
    index = inputs.index.long().view(-1, *[1] * (len(shape) - 1)).expand(case.shape)
    if reduction == "sum":
        return lambda x: x.new_zeros(shape).scatter_add_(0, index, x)
    return lambda x: x.new_full(shape, identity).scatter_reduce_(0, index, x, reduction)
