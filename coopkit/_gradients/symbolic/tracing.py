"""From a member of a ring to its graph, as plain data that the disk cache can keep."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..._compiler.cache import cached
from ..._compiler.copies import Kind
from ..._compiler.probe import probe
from ..._compiler.tables import contents_named
from ..._dtypes import DType, bool_, int64
from ..._ring.calls import Members
from ..._stage import State, Value, emitter
from ..._stage.values import llvm_type
from .assembly import UntraceableError, blocks_of, bytes_of
from .branches import Run
from .expressions import Expr, is_inexact, ordered, runtime_part, symbol
from .folding import FALSE, convert
from .instructions import DTYPES, Evaluator, bits_behind
from .memory import Tables
from .reverse import sources_of
from .ties import with_settled_ties


def flattened(nested: Any) -> list[Any]:
    return [leaf for each in nested for leaf in flattened(each)] if isinstance(nested, tuple) else [nested]


def shaped_like(nested: Any, leaves: Sequence[Any]) -> Any:
    """The reverse of `flattened`."""
    remaining = iter(leaves)

    def shaped(part: Any) -> Any:
        return tuple(map(shaped, part)) if isinstance(part, tuple) else next(remaining)

    return shaped(nested)


def runtime_parts(kinds: Sequence[Kind], first: int = 0) -> tuple[Any, ...]:
    """Expressions, in the form of `emitter().runtime`. Those of a Zip's part start at `first` among the call's."""
    return tuple(
        tuple(runtime_part(k, int64, part) for part in range(1 + 2 * kind.rank))
        if kind.is_table
        else runtime_part(k, kind.dtype)
        for k, kind in enumerate(kinds, first)
    )


class Result(NamedTuple):
    dtype: str
    step: int | None  # None if only the compiled member can compute it
    cause: str  # why that is
    sources: tuple[int, ...]  # the inputs in which it may have a slope
    unpacks: bool = False  # whether it is made of the bits of an integer field, which may be those of any float


class Graph(NamedTuple):
    """A step whose op is "input" stands for a number in the member's arguments, or a part of a `runtime` value."""

    steps: list[tuple[str, str, tuple[int, ...], Any]]  # op, dtype, the operands' steps, and detail
    results: list[Result]  # the last one says whether the member fails
    shape: Any  # of what the member returns: None for a number, or a tuple of shapes


def graph_of(members: Members, member: str, arguments: tuple[Any, ...], gives_state: bool) -> Graph:
    """`arguments` has a DType, or a tuple of them, for each argument."""
    key = f"graph {members.key} {member} {arguments} {gives_state}"
    steps, results, shape = cached(key, lambda: _trace(members, member, arguments, gives_state))
    return Graph(steps, [Result(*each) for each in results], shape)


def _trace(members: Members, member: str, arguments: tuple[Any, ...], gives_state: bool) -> Any:
    runtime = runtime_parts(members.definition.runtime)
    inputs = [symbol(k, dtype) for k, dtype in enumerate(flattened(arguments))] + flattened(runtime)
    returned = []

    def body(*values: Value) -> tuple[State, Value]:
        own, emitter().runtime = shaped_like((arguments, runtime), values)
        result, code = members.call(member, own, gives_state)
        returned.append(result)
        return tuple(flattened(result)), code

    module, staged = probe([each.dtype for each in inputs], body)
    dtypes, shape = [*(each.dtype for each in staged), bool_], shaped_like(returned[0], [None] * len(staged))
    text = str(module.get_function("probe"))
    used = {f"%in{k}": each for k, each in enumerate(inputs) if len(re.findall(rf"%in{k}\b", text)) > 1}
    try:
        outputs = _outputs(module, text, used, dtypes, members.definition.runtime)
    except UntraceableError as error:
        sources = tuple(k for k, each in enumerate(inputs) if f"%in{k}" in used and is_inexact(each))
        return [], [(dtype.name, None, str(error), sources) for dtype in dtypes], shape
    outputs = with_settled_ties(outputs, inputs[: len(members.dtypes)] if member == "add" else ())
    fields = inputs[: len(flattened(arguments))] if member in ("add", "finish") else []
    return *_as_data(outputs, inputs, fields), shape


def _outputs(module: Any, text: str, inputs: dict[str, Expr], dtypes: list[DType], kinds: Sequence[Kind]) -> list[Expr]:
    if any(dtype.kind == "c" for dtype in (*dtypes, *[each.dtype for each in inputs.values()])):
        raise UntraceableError("takes or gives a complex number")

    @functools.cache
    def contents_of(name: str) -> bytes | None:
        return contents_named(name) or next(
            (bytes_of(str(each)) for each in module.global_variables if each.name == name), None
        )

    values = {name: convert(each, DTYPES[str(llvm_type(each.dtype))]) for name, each in inputs.items()}
    evaluator = Evaluator(values, Tables(kinds, contents_of))
    fails = Run(blocks_of(text), evaluator).fails
    results = evaluator.results or [FALSE] * (len(dtypes) - 1)  # it may always fail
    return [convert(each, dtype) for each, dtype in zip([*results, fails], dtypes, strict=True)]


def _cause_in(output: Expr) -> str:
    """Why it is no graph, or else nothing."""
    inside = ordered([output])
    causes: list[str] = [each.detail[0] for each in inside if each.op == "unknown"]
    causes += ["computes with the address of a table" for each in inside if each.op == "table"]
    return causes[0] if causes else ""


def _unpacks(output: Expr, fields: list[Expr]) -> bool:
    casts = [each for each in ordered([output], sources_of) if each.op == "bitcast"] if is_inexact(output) else []
    return any(each.dtype.is_integer and each in fields for each in bits_behind([cast.operands[0] for cast in casts]))


def _as_data(outputs: list[Expr], inputs: list[Expr], fields: list[Expr]) -> tuple[list[Any], list[Any]]:
    """`fields` are the inputs that are those of a state."""
    unpacked = [_unpacks(each, fields) for each in outputs]
    causes = ["makes a float from an integer's bits" * flag or _cause_in(each) for each, flag in zip(outputs, unpacked)]
    place = {each: k for k, each in enumerate(inputs)}
    order = {expr: k for k, expr in enumerate(ordered(each for each, cause in zip(outputs, causes) if not cause))}
    steps = [
        ("input", expr.dtype.name, (), place[expr])
        if expr in place
        else (expr.op, expr.dtype.name, tuple(order[each] for each in expr.operands), expr.detail)
        for expr in order
    ]
    results = []
    for output, cause, unpacks in zip(outputs, causes, unpacked):
        reached = ordered([output], sources_of) if is_inexact(output) else []
        sources = tuple(sorted(place[each] for each in reached if each in place))
        results.append((output.dtype.name, None if cause else order[output], cause, sources, unpacks))
    return steps, results
