"""Makes it a failure to read a variable that has no value, as after an `if` with no `else`. Numba would read 0."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numba.core import ir as nodes


def _require_assigned(is_assigned: bool) -> None:
    if not is_assigned:
        raise UnboundLocalError("a variable is read before it has a value")


def _target(statement: Any) -> str | None:
    return statement.target.name if isinstance(statement, nodes.Assign) else None


def _read_by(statement: Any) -> set[str]:
    source = statement.value if _target(statement) else statement
    if isinstance(source, nodes.Var):
        return {source.name}
    return {each.name for each in source.list_vars()} if hasattr(source, "list_vars") else set()


def _doubtful(blocks: dict[int, Any]) -> set[str]:
    """The variables that some path reads before it assigns them."""
    needed: dict[int, set[str]] = {label: set() for label in blocks}
    before = None
    while before != needed:
        before = dict(needed)
        for label in sorted(blocks, reverse=True):
            names = set().union(*[needed[each] for each in blocks[label].terminator.get_targets()])
            for statement in reversed(blocks[label].body):
                names = names - {_target(statement)} | _read_by(statement)
            needed[label] = names
    return needed[min(blocks)]


def check_reads(function_ir: Any, jit: Callable[[Any], Any]) -> None:
    """Gives each doubtful variable a flag that is tested before each read."""
    doubtful, first = _doubtful(function_ir.blocks), function_ir.blocks[min(function_ir.blocks)]
    if not doubtful:
        return
    require = nodes.Global("require_assigned", jit(_require_assigned), first.loc)

    def assign(name: str, value: Any) -> Any:
        function_ir._definitions.setdefault(name, []).append(value)
        return nodes.Assign(value, variable(name), first.loc)

    def variable(name: str) -> Any:
        return first.scope.get_or_define(name, first.loc)

    for block in function_ir.blocks.values():
        body = []
        if block is first:
            body = [assign(f"$has_{name}", nodes.Const(False, first.loc)) for name in sorted(doubtful)]
            body.append(assign("$require_assigned", require))
        for statement in block.body:
            for name in sorted(_read_by(statement) & doubtful):
                call = nodes.Expr.call(variable("$require_assigned"), [variable(f"$has_{name}")], (), statement.loc)
                body.append(assign(first.scope.make_temp(first.loc).name, call))
            body.append(statement)
            if _target(statement) in doubtful:
                body.append(assign(f"$has_{_target(statement)}", nodes.Const(True, first.loc)))
        block.body = body
