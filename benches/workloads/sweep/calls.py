"""The call that each library's user would write for a case. All read the same views and allocate their results.

Each function returns the call, or None if the library has none. A call returns an array or a tuple of the ring's
fields, with None for those that it does not give.
"""

import warnings
from collections.abc import Callable
from typing import Any

import coopkit
from benches.peers.libraries import require
from benches.workloads.sweep.inputs import ALPHA, Inputs

Call = Callable[[], Any]

# Each ring's `add` and `mul` as NumPy and CuPy name them, and its `add` as torch's scatters do.
_ADD = {"PlusTimes": "add", "Product": "multiply", "Min": "minimum", "Max": "maximum", "LogSumExp": "logaddexp"}
_ADD |= {"BitsetRing": "bitwise_or", "XorAnd": "bitwise_xor"}
_MUL = {"PlusTimes": "multiply", "MaxMin": "minimum", "BitsetRing": "bitwise_and", "XorAnd": "bitwise_and"}
_MUL |= dict.fromkeys(("MinPlus", "MaxPlus", "LogSumExp"), "add")
_REDUCTION = {"PlusTimes": "sum", "Product": "prod", "Min": "amin", "Max": "amax"}


def ours(inputs: Inputs) -> Call:
    case, ring = inputs.case, inputs.case.algebra.ring()
    x = inputs.x if len(inputs.x) > 1 else inputs.x[0]
    if case.ring in ("PlusTimes", "Product") and case.dtype.startswith("int"):
        ring = type(ring)(case.dtype)  # the peers are told to keep the dtype too, and not to widen their totals
    return {
        "reduce": lambda: coopkit.reduce(x, ring, axis=case.axis),
        "scan": lambda: coopkit.scan(x, ring, axis=case.axis),
        "scale": lambda: coopkit.scale(x, ALPHA, ring),
        "segmented_reduce": lambda: coopkit.segmented_reduce(x, inputs.offsets, ring, check=False),
        "scatter_reduce": lambda: coopkit.scatter_reduce(x, inputs.index, case.groups, ring, check=False),
        "spmv": lambda: coopkit.spmv((inputs.offsets, inputs.columns, inputs.values), x, ring, check=False),
    }[case.operation]


def with_torch(inputs: Inputs) -> Call | None:
    torch, case, x = require("torch"), inputs.case, inputs.x[0]
    axis, reduction, shape = case.axis, _REDUCTION.get(case.ring), (case.groups, *case.shape[1:])
    if case.operation == "reduce":
        axes = tuple(range(x.ndim)) if axis is None else axis
        return {
            "PlusTimes": lambda: x.sum(axes, dtype=x.dtype),
            "Product": lambda: x.prod(dtype=x.dtype) if axis is None else x.prod(axis, dtype=x.dtype),
            "Min": lambda: x.amin(axes),
            "Max": lambda: x.amax(axes),
            "LogSumExp": lambda: x.logsumexp(axes),
            "ArgMin": lambda: (None, x.argmin()) if axis is None else tuple(x.min(axis)),
            "ArgMax": lambda: (None, x.argmax()) if axis is None else tuple(x.max(axis)),
            "Welford": lambda: (None, *torch.var_mean(x, axes, correction=0)[::-1]),
        }.get(case.ring)
    if case.operation == "scan":
        return {
            "PlusTimes": lambda: x.cumsum(axis, dtype=x.dtype),
            "Product": lambda: x.cumprod(axis, dtype=x.dtype),
            "Min": lambda: x.cummin(axis).values,
            "Max": lambda: x.cummax(axis).values,
            "LogSumExp": lambda: x.logcumsumexp(axis),
            # torch finds positions too, but the last of ties, so they cannot be compared.
            "ArgMin": lambda: (x.cummin(axis).values, None),
            "ArgMax": lambda: (x.cummax(axis).values, None),
        }.get(case.ring)
    if case.operation == "scale":
        mul = getattr(x, _MUL[case.ring].replace("minimum", "clamp_max"))
        return lambda: mul(ALPHA)
    if not reduction:
        return None
    if case.operation == "scatter_reduce":
        if reduction == "sum":
            return lambda: x.new_zeros(shape).index_add_(0, inputs.index, x)
        identity = inputs.empty[0]
        warnings.filterwarnings("ignore", r"index_reduce\(\) is (in beta|deprecated)")
        return lambda: x.new_full(shape, identity).index_reduce_(0, inputs.index, x, reduction)
    if not x.is_floating_point():
        return None
    if case.operation == "segmented_reduce":
        # Without `unsafe` it would wait for the GPU, to validate the offsets.
        return lambda: torch.segment_reduce(x, reduction.removeprefix("a"), offsets=inputs.offsets, unsafe=True)
    warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
    csr = inputs.offsets, inputs.columns, inputs.values
    matrix = torch.sparse_csr_tensor(*csr, size=(case.groups, case.groups), check_invariants=False)

    def multiply() -> Any:
        # Unlike `mv` and `mm`, these do not clear the output first.
        out = x.new_empty(shape)
        return (torch.addmv if x.ndim == 1 else torch.addmm)(out, matrix, x, beta=0, out=out)

    return multiply


def with_torch_scatter(inputs: Inputs) -> Call | None:
    """torch's other scatter. Its index is widened beforehand, as its users keep it."""
    case, x, reduction = inputs.case, inputs.x[0], _REDUCTION.get(inputs.case.ring)
    if case.operation != "scatter_reduce" or not reduction:
        return None
    shape, identity = (case.groups, *case.shape[1:]), inputs.empty[0]
    index = inputs.index.long().view(-1, *[1] * (x.ndim - 1)).expand_as(x)
    if reduction == "sum":
        return lambda: x.new_zeros(shape).scatter_add_(0, index, x)
    return lambda: x.new_full(shape, identity).scatter_reduce_(0, index, x, reduction)


def with_arrays(library: Any, inputs: Inputs) -> Call | None:
    """`library` is NumPy or CuPy. CuPy lacks most methods of most ufuncs, and says so when they are called."""
    case, axis = inputs.case, inputs.case.axis
    if case.algebra.fields > 1:
        return None
    x, add = library.from_dlpack(inputs.x[0]), getattr(library, _ADD.get(case.ring, ""), None)
    if case.operation == "reduce":
        # Summed in 16 bits, these two would be far off.
        is_wide = x.itemsize > 2
        return {
            "Min": lambda: x.min(axis),
            "Max": lambda: x.max(axis),
            "ArgMin": lambda: (None, x.argmin(axis)),
            "ArgMax": lambda: (None, x.argmax(axis)),
            "Welford": (lambda: (None, None, x.var(axis))) if is_wide else None,
            "LogSumExp": (lambda: add.reduce(x, axis)) if is_wide and add else None,
        }.get(case.ring, add and (lambda: add.reduce(x, axis, x.dtype)))
    if case.operation == "scale":
        mul, alpha = getattr(library, _MUL[case.ring]), x.dtype.type(ALPHA)
        return lambda: mul(alpha, x)
    if add is None:
        return None
    if case.operation == "scan":
        return lambda: _accumulated(library, add, x, axis)
    if case.operation == "scatter_reduce":
        index, identity = library.from_dlpack(inputs.index), inputs.empty[0]

        def scatter() -> Any:
            out = library.full((case.groups, *case.shape[1:]), identity, x.dtype)
            add.at(out, index, x)
            return out

        return scatter
    if case.ring != "PlusTimes" or "float16" in case.dtype:
        return None
    offsets = library.from_dlpack(inputs.offsets)
    return _segment_sums(library, x, offsets) if case.operation == "segmented_reduce" else _product(library, inputs, x)


def _accumulated(library: Any, add: Any, x: Any, axis: int | None, out: Any = None) -> Any:
    if x.ndim == 1 and add in (library.add, library.multiply):
        # Only the flattening form reaches CUB.
        return (library.cumsum if add is library.add else library.cumprod)(x, None, x.dtype, out)
    return add.accumulate(x, axis, x.dtype, out)


def _segment_sums(library: Any, x: Any, offsets: Any) -> Call:
    """The method of CuPy's `add.reduceat`, which itself copies from the host and is wrong for empty segments."""

    def sums() -> Any:
        running = library.empty((len(x) + 1, *x.shape[1:]), x.dtype)
        running[:1].fill(0)
        _accumulated(library, library.add, x, 0, running[1:])
        ends = running.take(offsets, 0)
        return ends[1:] - ends[:-1]

    return sums


def _product(library: Any, inputs: Inputs, x: Any) -> Call | None:
    is_cupy, side = library.__name__ == "cupy", inputs.case.groups
    if is_cupy and (x.ndim > 1 or x.dtype.kind != "f"):
        return None  # cuSPARSE has no integers, and torch is its only caller that takes blocks in either order
    csr = tuple(map(library.from_dlpack, (inputs.values, inputs.columns, inputs.offsets)))
    matrix = require("cupyx.scipy.sparse" if is_cupy else "scipy.sparse").csr_matrix(csr, shape=(side, side))
    if not is_cupy:
        return lambda: matrix @ x
    matrix.has_canonical_format = True
    cusparse = require("cupyx.cusparse")
    return lambda: cusparse.spmv(matrix, library.ascontiguousarray(x), y=library.empty(side, x.dtype))
