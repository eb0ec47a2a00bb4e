"""Gives `operations` to Numba's typing and lowering."""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numba import TypingError, types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, Signature, infer_global
from numba.np.numpy_support import from_dtype

from ..libraries import TARGET
from .kinds import MOST_ITEMS, Bound, Routine, Small, Table, Vectorized, is_array
from .operations import Item, Items, Operations, common_type

_MAKERS = "array asarray copy full zeros empty ones full_like zeros_like empty_like ones_like eye identity"
_OTHERS = "concatenate stack outer matmul dot sort trace transpose reshape ravel sum prod min max any all vectorize"
_METHODS = [
    "astype",
    "copy",
    "dot",
    "flatten",
    "ravel",
    "reshape",
    "transpose",
    "trace",
    "sum",
    "prod",
    "min",
    "max",
    "any",
    "all",
]
# The name in `Operations` of each function of NumPy that makes a ring's code one with small arrays.
FUNCTIONS = {getattr(np, name): name for name in f"{_MAKERS} {_OTHERS}".split()}
FUNCTIONS |= {np.linalg.solve: "solve", np.linalg.inv: "inv", np.amin: "min", np.amax: "max"}
IN_PLACE = {
    getattr(operator, f"i{name.strip('_')}"): getattr(operator, name)
    for name in (
        ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and_", "or_", "xor", "lshift", "rshift"]
    )
}
# These work out shapes and the ends of slices, so those stay constants.
_OF_CONSTANTS = (operator.add, operator.sub, operator.mul, operator.floordiv, operator.neg, slice)
_MOST_ROWS_TO_CHOOSE_FROM = 4
_NUMERIC_MODULES = ("operator", "math", "_compiler.scalars", "_compiler.cuda_functions")
_ATTRIBUTES: dict[str, Callable[[Items], Any]] = {
    **{name: operator.attrgetter(name) for name in ("T", "shape", "size", "ndim")},
    "dtype": common_type,
}
# What `scalars` puts in place of library functions: a name for the code of each, or for an intrinsic's definition.
stand_ins: dict[Any, str] = {}

Work = Callable[..., Any]  # of the `Operations`, and then the arguments


def _constant(kind: Any) -> list[Any]:
    """The value that a type stands for, in a list that is empty if it has none."""
    if isinstance(kind, types.IntegerLiteral | types.BooleanLiteral | types.SliceLiteral):
        return [kind.literal_value]
    if isinstance(kind, types.DTypeSpec):
        return [kind.dtype]
    if isinstance(kind, types.StringLiteral) or getattr(kind, "typing_key", None) in (bool, int, float, complex):
        return [from_dtype(np.dtype(getattr(kind, "literal_value", None) or kind.typing_key))]
    return [None] if kind == types.none else [...] if kind == types.ellipsis else []


class _Call(Operations):
    """Between Numba's values and those of `Operations`."""

    def read(self, kind: Any, llvm: Any) -> Any:
        if constant := _constant(kind):
            return constant[0]
        if isinstance(kind, Table):
            return self.cast(np.array(kind.array.tolist(), object), kind.dtype)
        if isinstance(kind, Small | types.BaseTuple):
            parts = [self._builder and self._builder.extract_value(llvm, k) for k in range(len(kind))]
            if isinstance(kind, Small):
                return np.array([Item(kind.dtype, each) for each in parts], object).reshape(kind.shape)
            return tuple(map(self.read, kind, parts))
        if isinstance(kind, types.Number | types.Boolean):
            return Item(kind, llvm)
        if isinstance(kind, types.Callable | Routine):
            return kind
        raise TypeError("a slice must be a constant" if isinstance(kind, types.SliceType) else f"it cannot take {kind}")

    def written(self, value: Any) -> tuple[Any, Any]:
        """The type and the LLVM value."""
        builder, context = self._builder, self._context
        if isinstance(value, Items) and value.ndim:
            if value.ndim > 2 or not 0 < value.size <= MOST_ITEMS:
                raise ValueError(f"an array has one or two axes and 1 to {MOST_ITEMS} items, not shape {value.shape}")
            kind = Small(common_type(value), value.shape)
            return kind, builder and cgutils.pack_array(builder, [each.llvm for each in value.flat])
        if isinstance(value, tuple):
            kinds, parts = zip(*map(self.written, value))
            kind = types.BaseTuple.from_types(kinds)
            return kind, builder and context.make_tuple(builder, kind, parts)
        if isinstance(value, types.Type):
            return value if isinstance(value, Vectorized) else types.DType(value), builder and context.get_dummy_value()
        if isinstance(value, int | slice):
            kind = types.literal(value)
            return kind, builder and context.get_constant_generic(builder, kind, value)
        item: Any = value[()] if isinstance(value, Items) else value
        return item.kind, item.llvm

    def row(self, kind: Table, table: Any, index: Any) -> Items:
        (rows, length), builder = kind.array.shape, self._builder
        first = self.call(operator.mul, self.place(index, rows), self.cast(length, types.uint64)).llvm
        start = builder and builder.gep(
            self._context.make_array(kind)(self._context, builder, table).data, [first], True
        )
        pointers = [builder and cgutils.gep_inbounds(builder, start, k) for k in range(length)]
        return np.array(
            [Item(kind.dtype, each and self._context.unpack_value(builder, kind.dtype, each)) for each in pointers]
        )

    def __call__(self, work: Work, kinds: Sequence[Any], values: Sequence[Any], keywords: Sequence[str] = ()) -> Any:
        """The last arguments are the `keywords`."""
        if work is _Call.row:
            return self.written(self.row(kinds[0], values[0], self.read(kinds[1], values[1])))
        operands, count = list(map(self.read, kinds, values)), len(kinds) - len(keywords)
        return self.written(work(self, *operands[:count], **dict(zip(keywords, operands[count:]))))


def assign(array: Any, index: Any, value: Any) -> Any:
    """What `array[index] = value` is rewritten to. It gives the array as it is afterwards."""


def _elementwise(function: Any) -> Work:
    return lambda own, *operands: own.each(function, *operands)


def _reads_one_item(kinds: Sequence[Any]) -> bool:
    """Of a table, which is then a load from memory."""
    parts = kinds[1] if isinstance(kinds[1], types.BaseTuple) else [kinds[1]]
    return len(parts) == kinds[0].ndim and all(isinstance(each, types.Integer) for each in parts)


def _reads_a_row(table: Any, index: Any) -> bool:
    """From memory. A choice between a few rows is quicker."""
    is_matrix = isinstance(table, Table) and table.ndim == 2 and len(table.array) > _MOST_ROWS_TO_CHOOSE_FROM
    return is_matrix and isinstance(index, types.Integer)


def _work_for(function: Any, kinds: Sequence[Any]) -> Work | None:
    """None for a call that is Numba's to compile."""
    key: Any = getattr(function, "typing_key", None) or getattr(getattr(function, "dispatcher", None), "__code__", None)
    key = function if function is operator.getitem else getattr(key, "_defn", key)  # Numba names the first by itself
    if isinstance(function, Bound):
        return getattr(Operations, key)  # type: ignore[no-any-return]
    if isinstance(function, Vectorized):
        return _elementwise(function.typing_key)
    if key is operator.getitem and _reads_a_row(*kinds):
        return _Call.row
    if isinstance(function, Routine):
        if key in FUNCTIONS:
            return getattr(Operations, FUNCTIONS[key])  # type: ignore[no-any-return]
        if key in _OF_CONSTANTS and all(isinstance(each, types.IntegerLiteral | types.NoneType) for each in kinds):
            return lambda own, *operands: key(*operands)
        if key is assign:
            return Operations.setitem if isinstance(kinds[0], Small) else None
    if not any(map(is_array, kinds)):
        return None
    if key is operator.getitem:
        return (
            Operations.getitem
            if is_array(kinds[0]) and not (isinstance(kinds[0], Table) and _reads_one_item(kinds))
            else None
        )
    if key in IN_PLACE and isinstance(kinds[0], Small):
        return lambda own, a, b: own.in_place(IN_PLACE[key], a, b)
    if IN_PLACE.get(key, key) is operator.matmul:
        return Operations.matmul
    if key in (len, tuple):
        return lambda own, a: key(a)
    if (name := "sum" if key is sum else stand_ins.get(key)) in ("sum", "min", "max") and len(kinds) == 1:
        return lambda own, a: getattr(own, name)(a, 0)
    if name == "where":
        return Operations.where
    if isinstance(function, Routine):
        return _elementwise(IN_PLACE.get(key, key))
    if isinstance(function, types.NumberClass):
        return lambda own, a: own.cast(a, function.dtype)
    is_numeric = (
        isinstance(key, np.ufunc) or key is abs or str(getattr(key, "__module__", "")).endswith(_NUMERIC_MODULES)
    )
    return _elementwise(function) if name or (is_numeric and key not in (operator.truth, operator.not_)) else None


def _plain(typing: Any, function: Routine) -> Any:
    """The type of what a `Routine` stands for where no small array takes part."""
    return typing.resolve_value_type(operator.setitem if function.typing_key is assign else function.typing_key)


def signature_of(typing: Any, function: Any, kinds: Sequence[Any], keywords: dict[str, Any]) -> Any:
    """None for a call that is Numba's to type."""
    this = (function.this,) if isinstance(function, Bound) else ()
    given = *this, *kinds, *keywords.values()
    if (work := _work_for(function, given)) is None:
        if not isinstance(function, Routine):
            return None
        signature = typing.resolve_function_type(_plain(typing, function), kinds, keywords)
        if signature is None:
            raise TypingError(f"there is no {function}({', '.join(map(str, kinds))})")
        return signature.replace(return_type=signature.args[0]) if function.typing_key is assign else signature
    try:
        result, _ = _Call(typing)(work, given, [None] * len(given), list(keywords))
    except (TypeError, ValueError, IndexError, AttributeError, ZeroDivisionError) as error:
        key = getattr(function, "typing_key", function)
        raise TypingError(f"{getattr(key, '__name__', key)}({', '.join(map(str, given))}): {error}") from None
    parameter = inspect.Parameter
    names = [parameter(f"_{k}", parameter.POSITIONAL_ONLY) for k in range(len(kinds))]
    names += [parameter(name, parameter.POSITIONAL_OR_KEYWORD) for name in keywords]
    return Signature(result, given[len(this) :], next(iter(this), None), inspect.Signature(names) if keywords else None)


def lowering(context: Any, function: Any, signature: Any) -> Callable[..., Any] | None:
    """None for a call that is Numba's to emit."""
    kinds = [*[signature.recvr] * isinstance(function, Bound), *signature.args]
    call = functools.partial(_Call, context.typing_context, context)
    if isinstance(function, str):
        if function != "getiter" or not isinstance(kinds[0], Small):
            return None
        over_rows = context.get_function(function, signature.return_type(kinds[0].rows))
        return lambda builder, values, loc=None: over_rows(
            builder, [call(builder)(lambda _, a: tuple(a), kinds, values)[1]]
        )
    if work := _work_for(function, kinds):
        keywords = [name for name in (signature.pysig.parameters if signature.pysig else ()) if name[0] != "_"]
        return lambda builder, values, loc=None: call(builder)(work, kinds, values, keywords)[1]
    if not isinstance(function, Routine):
        return None
    plain = _plain(context.typing_context, function)
    if function.typing_key is not assign:
        return context.get_function(plain, signature)  # type: ignore[no-any-return]
    store = context.get_function(plain, signature.replace(return_type=types.none))

    def store_and_pass_on(builder: Any, values: Any, loc: Any = None) -> Any:
        store(builder, values)
        context.nrt.incref(builder, kinds[0], values[0])
        return values[0]

    return store_and_pass_on


def attribute_type(typing: Any, owner: Any, name: str) -> Any:
    if is_array(owner) and name in _METHODS:
        return Bound(name, owner)
    is_known = is_array(owner) and name in _ATTRIBUTES
    return _Call(typing)(lambda _, a: _ATTRIBUTES[name](a), [owner], [None])[0] if is_known else None


def attribute_loader(owner: Any, name: str) -> Any:
    def load(context: Any, builder: Any, kind: Any, value: Any, name: str) -> Any:
        return _Call(context.typing_context, context, builder)(lambda _, a: _ATTRIBUTES[name](a), [kind], [value])[1]

    return load if is_array(owner) and name in _ATTRIBUTES else None


def cast(context: Any, builder: Any, value: Any, given: Any, wanted: Any) -> Any:
    """None for what Numba can cast by itself."""
    if not (is_array(given) and isinstance(wanted, Small)) or given == wanted:
        return None
    return _Call(context.typing_context, context, builder)(lambda own, a: own.cast(a, wanted.dtype), [given], [value])[
        1
    ]


@infer_global(operator.getitem)
class _GetItem(AbstractTemplate):  # type: ignore[misc]
    """Numba types an index again as it emits it, and then asks the function's own templates."""

    prefer_literal, metadata = True, {"target": TARGET}  # so it is asked before Numba's own for arrays

    def generic(self, kinds: Any, keywords: Any) -> Any:
        return signature_of(self.context, operator.getitem, kinds, {})
