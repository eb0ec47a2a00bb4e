"""A small array is a value, so a change in place makes a new one. That means the same only if nothing else sees it."""

from __future__ import annotations

from typing import Any

from numba import TypingError, types
from numba.core import analysis
from numba.core import ir as nodes
from numba.core.ir_utils import build_definitions

from .calls import FUNCTIONS, IN_PLACE, assign
from .kinds import Bound, Routine, holds_small

_VIEWS = ("asarray", "ravel", "reshape", "transpose")
_PASS_ON = (
    "getattr",
    "getitem",
    "static_getitem",
    "build_tuple",
    "cast",
    "exhaust_iter",
    "getiter",
    "iternext",
    "pair_first",
)


def _is_temporary(variable: Any) -> bool:
    return bool(variable.name.startswith("$"))


def rewrite(function_ir: Any) -> None:
    """Operators and assignments to items become calls, and a list that is written in a call becomes a tuple."""

    def as_tuple(variable: Any) -> None:
        for value in function_ir._definitions[variable.name] if _is_temporary(variable) else ():
            if getattr(value, "op", None) in ("build_list", "build_tuple"):
                value.op = "build_tuple"
                for each in value.items:
                    as_tuple(each)

    def call(function: Any, operands: list[Any], target: Any) -> None:
        callee = block.scope.redefine("$routine", target.loc)
        body.append(nodes.Assign(nodes.Global("routine", Routine(function), target.loc), callee, target.loc))
        body.append(nodes.Assign(nodes.Expr.call(callee, operands, (), statement.loc), target, statement.loc))

    function_ir._definitions = build_definitions(function_ir.blocks)
    for block in function_ir.blocks.values():
        body: list[Any] = []
        for statement in block.body:
            value: Any = statement.value if isinstance(statement, nodes.Assign) else None
            form = getattr(value, "op", None)
            if isinstance(statement, nodes.SetItem | nodes.StaticSetItem):
                index = statement.index if isinstance(statement, nodes.SetItem) else statement.index_var
                as_tuple(statement.value)
                is_named = not _is_temporary(statement.target)
                target = statement.target if is_named else block.scope.redefine("$lost", statement.loc)
                call(assign, [statement.target, index, statement.value], target)
            elif form in ("binop", "inplace_binop", "unary") and value.fn.__name__ not in (
                "is_",
                "is_not",
                "contains",
                "not_",
            ):
                call(value.fn, [value.value] if form == "unary" else [value.lhs, value.rhs], statement.target)
            else:
                for each in value.args if form == "call" else ():
                    as_tuple(each)
                if isinstance(value, nodes.Global) and value.value is slice:
                    value.name, value.value = "routine", Routine(slice)
                body.append(statement)
        block.body = body
    function_ir._definitions = build_definitions(function_ir.blocks)


def _changes_in_place(value: Any, kinds: Any) -> bool:
    callee = kinds[value.func.name] if getattr(value, "op", None) == "call" else None
    is_change = isinstance(callee, Routine) and (callee.typing_key is assign or callee.typing_key in IN_PLACE)
    return (
        is_change
        and holds_small(kinds[value.args[0].name])
        and not isinstance(kinds[value.args[0].name], types.BaseTuple)
    )


def _sources(value: Any, kinds: Any) -> list[Any]:
    """The variables whose memory the result of this would share, in Python."""
    if not isinstance(value, nodes.Expr):
        return [value] if isinstance(value, nodes.Var) else []
    if value.op != "call":
        return list(value.list_vars()) if value.op in _PASS_ON else []
    callee = kinds[value.func.name]
    if isinstance(callee, Routine | Bound):
        is_view = FUNCTIONS.get(callee.typing_key, callee.typing_key) in _VIEWS
        is_of_tuples = (
            any(isinstance(kinds[each.name], types.BaseTuple) for each in value.args)
            and callee.typing_key not in FUNCTIONS
        )
        return (
            value.args[:1]
            if _changes_in_place(value, kinds)
            else list(value.list_vars())
            if is_view or is_of_tuples
            else []
        )
    is_ufunc = isinstance(callee, types.Function) and callee.typing_key not in (enumerate, zip, iter, tuple)
    return [] if is_ufunc else list(value.list_vars())


def _may_share(kind: Any) -> bool:
    if isinstance(kind, types.Pair):
        return _may_share(kind.first_type)
    return holds_small(kind) or isinstance(kind, Bound | types.IteratorType)


def _origins(statements: list[Any], kinds: Any) -> dict[str, set[int]]:
    """For each variable, the statements that may have made the memory which it has a share in."""
    sharers = [each for each in statements if _may_share(kinds[each.target.name])]
    origins: dict[str, set[int]] = {each.target.name: set() for each in sharers}
    count = -1
    while count < (count := sum(map(len, origins.values()))):
        for number, statement in enumerate(sharers):
            sources = [origins[each.name] for each in _sources(statement.value, kinds) if each.name in origins]
            origins[statement.target.name].update({number}, *sources)
    return origins


def check_changes(function_ir: Any, kinds: Any) -> None:
    """Refuses a change in place that the caller, or another variable, would see in Python."""
    blocks = function_ir.blocks
    statements = [each for block in blocks.values() for each in block.find_insts(nodes.Assign)]
    if not any(_changes_in_place(each.value, kinds) for each in statements):
        return
    origins = _origins(statements, kinds)
    arguments = {each.target.name for each in statements if isinstance(each.value, nodes.Arg)}
    made_by = {each.target.name: getattr(each.value, "op", "") for each in statements}
    uses, graph = analysis.compute_use_defs(blocks), analysis.compute_cfg_from_blocks(blocks)
    live_in = analysis.compute_live_map(graph, blocks, uses.usemap, uses.defmap)
    for label, block in blocks.items():
        live = set().union(*[live_in[each] for each, _ in graph.successors(label)])
        for statement in reversed(block.body):
            if not isinstance(statement, nodes.Assign):
                live |= {each.name for each in statement.list_vars()}
                continue
            live.discard(statement.target.name)
            if _changes_in_place(statement.value, kinds):
                changed = statement.value.args[0]
                # In `m[i] += v`, the row is stored straight afterwards, and that store is checked.
                is_stored = _is_temporary(changed) and made_by[changed.name].endswith("getitem")
                if not (is_stored and kinds[statement.value.func.name].typing_key is not assign):
                    sharing = {name for name, own in origins.items() if own & origins[changed.name]}
                    _require_unseen(statement, sharing, arguments, live)
            value = statement.value
            live |= {
                each.name for each in ([value] if isinstance(value, nodes.Var) else getattr(value, "list_vars", list)())
            }


def _require_unseen(statement: Any, sharing: set[str], arguments: set[str], live: set[str]) -> None:
    if found := sorted(sharing & arguments):
        cause = f"it assigns into its argument {found[0]}; take a .copy() first"
    elif statement.target.name.startswith("$lost"):
        cause = "it assigns into a part of an array or a tuple; write a[i, j] for a[i][j], on an array that has a name"
    elif found := sorted(sharing & live, reverse=True):
        name = "another value" if found[0][0] == "$" else found[0].partition(".")[0]
        cause = f"it assigns into an array that {name} shares, and reads later; take a .copy() first"
    else:
        return
    raise TypingError(cause, loc=statement.loc)
