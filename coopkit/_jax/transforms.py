"""A call as JAX traces it: custom calls of XLA, with the gradients and the batching of `_op`.

Without x64, a result of 64 bits travels as *halves*: int32s, with a last axis of 2.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import custom_vmap
from jax.custom_derivatives import SymbolicZero

from .._arrays import HOST, Array
from .._arrays.host import numpy_dtype, read_dtype
from .._arrays.jax_arrays import HostJax
from .._dtypes import BY_NAME, DType, int64
from .._op.batching import backward_in_batch, forward_in_batch
from .._op.keeping import kept_of, needs_of
from .._op.passes import require_differentiable
from .._op.record import Op, as_constant_or_array, fields_of, filled, recorded
from .._op.result_types import result_shapes, with_result_dtypes
from .._op.serialization import deserialize, serialize
from .._op.tangent import second_derivative
from .._operands.views import Shape
from .._run.operation import OperandKind, Operation, operations
from .._run.perform import Arguments, rehearse
from .execution import TARGET, Pass

Arrays = Sequence[jax.Array]

_LIBRARY = HostJax(jax)


def _dtype_of(array: jax.Array, name: str = "an array") -> DType:
    return read_dtype(array.dtype, name)


def _stand_ins(op: Op, arrays: Arrays) -> list[Array]:
    return [Array(None, _LIBRARY, HOST, 0, each.shape, _dtype_of(each, name)) for each, name in zip(arrays, op.names())]


def _text(op: Op) -> str:
    return serialize(op, None)


def _result_types(op: Op, inputs: Arrays) -> list[tuple[Shape, DType]]:
    shapes = result_shapes(op, [each.shape for each in inputs], np.broadcast_shapes)
    return [(shape, BY_NAME[name]) for shape, name in zip(shapes, fields_of(op.results) + op.by_line)]


def _types(step: Pass, arrays: Arrays) -> list[tuple[Shape, DType]]:
    """Those of the operands and then of the results, as the kernels see them."""
    op, types = deserialize(step.text), [(each.shape, _dtype_of(each)) for each in arrays]
    if not step.wanted:
        return types + _result_types(op, arrays)
    count, first_cotangent = len(step.wanted), len(arrays) - sum(step.given)
    if count < first_cotangent:
        types[count:first_cotangent] = kept_of(op, _result_types(op, arrays[:count]))
    pairs = compress(zip(types, op.names()), step.wanted)
    return types + [(shape, dtype.computed if name == "runtime" else dtype) for (shape, dtype), name in pairs]


def _varying_alike(arrays: Arrays) -> list[jax.Array]:
    """Under `shard_map`, an array that all shards share then gets the sum of their gradients."""
    own = [jax.typeof(each).manual_axis_type.varying for each in arrays]
    missing = [tuple(frozenset().union(*own) - each) for each in own]
    return [jax.lax.pcast(each, axes, to="varying") if axes else each for each, axes in zip(arrays, missing)]


def _custom_call(step: Pass, arrays: Arrays) -> list[jax.Array]:
    types = _types(step, arrays)
    held = [(shape, numpy_dtype(dtype)) if _LIBRARY.holds(dtype) else ((*shape, 2), np.int32) for shape, dtype in types]
    results = [jax.ShapeDtypeStruct(*each) for each in held[len(arrays) :]]
    read = [each for k, each in enumerate(arrays) if k not in step.unread]
    request = step.request(types, len(arrays), _LIBRARY.holds(int64))
    return _varying_alike([arrays[0], *jax.ffi.ffi_call(TARGET, results)(*read, request=request)])[1:]


def _batchable(step: Pass, arrays: Arrays) -> list[jax.Array]:
    call = custom_vmap(lambda *arrays: _custom_call(step, arrays))

    def whole(op: Op, arrays: Arrays) -> list[jax.Array]:
        return _batchable(step._replace(text=_text(op)), arrays)

    @call.def_vmap  # type: ignore[untyped-decorator]
    def _(samples: int, are_batched: Sequence[bool], *arrays: jax.Array) -> tuple[list[jax.Array], list[bool]]:
        def sample(own: Arrays) -> list[jax.Array]:
            remaining = iter(own)
            return call(*[next(remaining) if flag else each for each, flag in zip(arrays, are_batched)])  # type: ignore[no-any-return]

        given = jnp, whole, deserialize(step.text), arrays, [0 if flag else None for flag in are_batched], samples
        results = backward_in_batch(*given, step.wanted) if step.wanted else forward_in_batch(*given)
        if results is None:
            results = jax.lax.map(sample, list(compress(arrays, are_batched)))
        return results, [True] * len(results)

    return call(*arrays)  # type: ignore[no-any-return]


@jax.tree_util.register_static
@dataclass(frozen=True)
class _Static:
    value: Any


def _values_and_flags(primals: Sequence[Any]) -> tuple[list[jax.Array], tuple[bool, ...]]:
    """The flags say which arrays need a gradient."""
    return [each.value for each in primals], tuple(
        [each.perturbed and _dtype_of(each.value).kind in "fc" for each in primals]
    )


def _unless_zero(cotangents: Sequence[Any]) -> list[jax.Array | None]:
    return [None if type(each) is SymbolicZero or each.dtype == jax.dtypes.float0 else each for each in cotangents]


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _forward(text: str, *arrays: jax.Array) -> list[jax.Array]:
    return _batchable(Pass(text), arrays)


def _forward_and_keep(text: str, *primals: Any) -> tuple[list[jax.Array], Any]:
    (arrays, wanted), asked = _values_and_flags(primals), deserialize(text)
    stand_ins = _stand_ins(asked, arrays)
    require_differentiable(asked, stand_ins, wanted)
    needs = needs_of(asked, stand_ins, wanted)
    op = asked if asked.parts else needs.added_to(asked)
    results = _forward(_text(op), *arrays)
    unread = tuple([k for k, is_read in enumerate(needs.inputs) if not is_read and needs.parts == op.parts])
    saved = [*arrays, *kept_of(op, results)] if op.parts or needs.results else arrays
    return results[: len(results) - len(op.parts) + len(asked.parts)], (
        _Static(Pass(_text(op), wanted, (), unread)),
        saved,
    )


def _gradients(text: str, residuals: Any, cotangents: Sequence[Any]) -> tuple[jax.Array | None, ...]:
    step, saved = residuals[0].value, residuals[1]
    shown = _unless_zero(cotangents[: len(cotangents) - len(deserialize(text).parts)])
    step = step._replace(given=tuple([each is not None for each in shown]))
    if not (any(step.given) and any(step.wanted)):
        return (None,) * len(step.wanted)
    found = iter(_backward(step, *saved, *compress(shown, step.given)))
    return tuple([next(found).astype(each.dtype) if flag else None for each, flag in zip(saved, step.wanted)])


_forward.defvjp(_forward_and_keep, _gradients, symbolic_zeros=True)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _backward(step: Pass, *arrays: jax.Array) -> list[jax.Array]:
    return _batchable(step, arrays)


def _backward_and_keep(step: Pass, *primals: Any) -> tuple[list[jax.Array], Any]:
    arrays, again = _values_and_flags(primals)
    return _backward(step, *arrays), (_Static(again), arrays)


def _second_derivative(step: Pass, residuals: Any, of_gradients: Sequence[Any]) -> tuple[jax.Array | None, ...]:
    def forward(op: Op, arrays: Arrays) -> list[jax.Array]:
        return _forward(_text(op), *arrays)  # type: ignore[no-any-return]

    def backward(op: Op, arrays: Arrays, wanted: Sequence[bool]) -> list[jax.Array]:
        return _backward(Pass(_text(op), tuple(wanted), step.given), *arrays)  # type: ignore[no-any-return]

    (again, saved), op = residuals, deserialize(step.text)
    flags = step.wanted, step.given, again.value
    return tuple(second_derivative(forward, backward, op, saved, _unless_zero(of_gradients), *flags))


_backward.defvjp(_backward_and_keep, _second_derivative, symbolic_zeros=True)

# Outside `jit`, this spares each call the tracing of the rules above.
_compiled = jax.jit(_forward, static_argnums=0)


class _Narrowed:
    dt, zero, associative = np.int32, 0, True

    def lift(halves: Any) -> Any:
        if halves[1] != halves[0] >> 31:
            raise OverflowError("an int64 result does not fit the int32 that JAX has without jax_enable_x64")
        return halves[0]

    def add(a: Any, b: Any) -> Any:
        return a + b


def _narrowed(halves: jax.Array, check: bool) -> jax.Array:
    operands = (halves[..., 0], halves[..., 1]), None, None
    return run_traced(operations["reduce"], _Narrowed, operands, (), ((), False), check)  # type: ignore[no-any-return]


def _as_jax(value: Any, name: str, kind: OperandKind) -> Any:
    if not isinstance(array := as_constant_or_array(value, name, kind), Array):
        return array
    if array.device != HOST:
        return jnp.from_dlpack(value, copy=True)
    narrow = array.owner.astype(jax.dtypes.canonicalize_dtype(array.owner.dtype))
    if array.dtype.is_integer and not np.array_equal(narrow, array.owner):
        raise OverflowError(f"{name} does not fit the {narrow.dtype} that JAX has without jax_enable_x64")
    return jnp.asarray(narrow)


def run_traced(
    operation: Operation, ring: Any, operands: Arguments, values: Arguments, options: Arguments, check: bool
) -> Any:
    for name, option in zip(operation.options, options):
        if any(isinstance(each, jax.core.Tracer) for each in fields_of(option)):
            raise TypeError(f"{name} is traced, but must be known when JAX compiles; name it in static_argnames")
    op, arrays = recorded(operation, ring, operands, values, options, check, jax.Array, _as_jax)
    stand_ins = _stand_ins(op, arrays)
    rehearse(operation, op.ring and op.ring.blank(), filled(op.layout[:-1], iter(stand_ins)), options)
    op, arrays = with_result_dtypes(op, stand_ins), _varying_alike(arrays)
    dtypes = [dtype for _, dtype in _result_types(op, arrays)]
    if not any(each.kind in "fc" for each in dtypes):
        arrays = jax.lax.stop_gradient(arrays)
    results = _compiled(_text(op), *arrays)
    shown = [each if _LIBRARY.holds(dtype) else _narrowed(each, check) for each, dtype in zip(results, dtypes)]
    return op.with_names(op.shown(shown))
