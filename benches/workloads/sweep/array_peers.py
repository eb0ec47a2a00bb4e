"""The call that a user of NumPy or CuPy would write for a case, or None if the library has none."""

from typing import Any

from benches.peers.libraries import require
from benches.workloads.sweep.calls import Call
from benches.workloads.sweep.inputs import ALPHA, Inputs

# Each ring's `add` and `mul` as those libraries name them.
_ADD = {"PlusTimes": "add", "Product": "multiply", "Min": "minimum", "Max": "maximum", "LogSumExp": "logaddexp"}
_ADD |= {"BitsetRing": "bitwise_or", "XorAnd": "bitwise_xor"}
MUL = {"PlusTimes": "multiply", "MaxMin": "minimum", "BitsetRing": "bitwise_and", "XorAnd": "bitwise_and"}
MUL |= dict.fromkeys(("MinPlus", "MaxPlus", "LogSumExp"), "add")
_OPERATIONS = "reduce", "scan", "scale", "segmented_reduce", "scatter_reduce", "spmv"


def with_arrays(library: Any, inputs: Inputs) -> Call | None:
    """`library` is NumPy or CuPy. CuPy lacks most methods of most ufuncs, and says so when they are called."""
    case, axis = inputs.case, inputs.case.axis
    if case.algebra.fields > 1 or case.trains or case.operation not in _OPERATIONS:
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
        mul, alpha = getattr(library, MUL[case.ring]), x.dtype.type(ALPHA)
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
