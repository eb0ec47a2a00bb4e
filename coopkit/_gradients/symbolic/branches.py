"""Runs a function on expressions. Both sides of a branch run, and selects join them; a loop runs turn by turn.

The function must be in LLVM's loop-closed form, in which a value leaves its loop only through a phi.
"""

from __future__ import annotations

import functools
import graphlib
import heapq
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from .assembly import Block, UntraceableError
from .expressions import Expr
from .folding import FALSE, TRUE, compare
from .instructions import Evaluator, chosen, scalars_in, unknown_like

_MOST_TURNS = 256
_MOST_STEPS = 100_000  # instructions, with the loops unrolled


@dataclass(eq=False)
class _Visit:
    """One run of a block. It leaves by the first of its `conditions` that holds."""

    number: int
    came_by: list[_Edge]
    conditions: list[Expr] = field(default_factory=list)


_Edge = tuple[_Visit, int]  # a visit, and which of its ways out


def _joined(values: dict[_Edge, Any]) -> Any:
    """The value of whichever edge is taken, by the branches from the last visit that all their paths share."""
    arms: dict[_Visit, dict[int, Any]] = {}
    latest: list[tuple[int, _Visit]] = []

    def note(edge: _Edge, value: Any) -> None:
        if edge[0] not in arms:
            heapq.heappush(latest, (-edge[0].number, edge[0]))
        arms.setdefault(edge[0], {})[edge[1]] = value

    for edge, value in values.items():
        note(edge, value)
    while True:
        visit, value = heapq.heappop(latest)[1], None
        for way, arm in sorted(arms[visit].items(), reverse=True):
            value = chosen(visit.conditions[way], arm, value)
        if not latest:
            return value
        for edge in visit.came_by:
            note(edge, value)


def _reached(start: str, edges: dict[str, list[str]]) -> set[str]:
    found: set[str] = set()
    unread = [start]
    while unread:
        new = set(edges[unread.pop()]) - found
        found |= new
        unread += new
    return found


class Run:
    def __init__(self, blocks: dict[str, Block], evaluator: Evaluator) -> None:
        self._blocks, self._evaluator = blocks, evaluator
        self._waiting: dict[str, dict[_Edge, Any]] = defaultdict(dict)  # for each block, its phis by each way in
        self._ends: dict[_Edge, Expr] = {}
        self._visits = self._steps = 0
        self._schedule = functools.cache(self._scheduled)
        entry = next(iter(blocks))
        self._waiting[entry][_Visit(0, [], [TRUE]), 0] = ()
        self._run(entry, frozenset(blocks))

    @property
    def fails(self) -> Expr:
        return _joined(self._ends) if self._ends else TRUE  # type: ignore[no-any-return]

    def _scheduled(self, head: str, region: frozenset[str]) -> list[frozenset[str] | str]:
        """The blocks and the loops of a region, each after those that lead to it. Edges back to `head` do not count."""
        names = [name for name in self._blocks if name in region]
        forward = {name: [to for to in self._blocks[name].successors if to in region and to != head] for name in names}
        backward: dict[str, list[str]] = {name: [] for name in names}
        for name in names:
            for to in forward[name]:
                backward[to].append(name)
        part: dict[str, Any] = {name: name for name in names}
        while True:
            order: Any = graphlib.TopologicalSorter()
            for name in names:
                loop = part[name] if isinstance(part[name], frozenset) else ()
                order.add(part[name], *[part[each] for each in backward[name] if each not in loop])
            try:
                return list(order.static_order())
            except graphlib.CycleError as error:
                inside = error.args[1][0]  # a block, since each loop that has been found is whole
                found = frozenset(_reached(inside, forward) & _reached(inside, backward))
                part.update(dict.fromkeys(found, found))

    def _run(self, head: str, region: frozenset[str]) -> None:
        for part in self._schedule(head, region):
            if isinstance(part, str):
                self._visit(part)
            else:
                self._loop(part)

    def _loop(self, loop: frozenset[str]) -> None:
        heads = [name for name in loop if self._waiting[name]]
        if len(heads) > 1:
            raise UntraceableError("has a loop with several ways in")
        turns = 0
        while heads and self._waiting[heads[0]]:
            turns, settled = turns + 1, self._evaluator.settled
            self._run(heads[0], loop)
            # A loop that counts to a constant compares two constants on each turn.
            if self._waiting[heads[0]] and (self._evaluator.settled == settled or turns > _MOST_TURNS):
                self._give_up_on(heads[0], loop)

    def _give_up_on(self, head: str, loop: frozenset[str]) -> None:
        """One more turn stands for all the rest. What goes round may depend on whatever the loop reads."""
        waiting, known = self._waiting[head], self._evaluator.values
        read = [known.get(name) for block in sorted(loop) for name in self._blocks[block].names]
        sources = scalars_in((*read, *waiting.values()))
        phis = [each for each in self._blocks[head].instructions if each.opcode == "phi"]
        cause = f"has a loop whose length is not a constant of at most {_MOST_TURNS}"
        unknown = tuple(unknown_like(phi.type, cause, sources) for phi in phis)
        self._waiting[head] = dict.fromkeys(waiting, unknown)
        self._run(head, loop)
        self._waiting[head] = {}

    def _visit(self, name: str) -> None:
        incoming, block, evaluator = self._waiting.pop(name, None), self._blocks[name], self._evaluator
        if not incoming:
            return
        self._visits, self._steps = self._visits + 1, self._steps + len(block.lines)
        if self._steps > _MOST_STEPS:
            raise UntraceableError(f"has a loop that runs more than {_MOST_STEPS} instructions")
        visit = _Visit(self._visits, list(incoming), [TRUE])
        if not block.successors:
            self._ends[visit, 0] = TRUE if block.fails else FALSE
        if block.fails:
            return
        *body, last = block.instructions
        phis = _joined(incoming) if body and body[0].opcode == "phi" else ()
        evaluator.values.update({each.name: value for each, value in zip(body, phis)})
        for instruction in body[len(phis) :]:
            evaluator.values[instruction.name] = evaluator.result_of(instruction)
        if not block.successors:
            return
        tested, targets = [evaluator.scalar(each) for each in last.operands], last.detail
        if last.opcode == "switch":
            tested, targets = [compare("eq", tested[0], case) for case in tested[1:]], [*targets[1:], targets[0]]
        visit.conditions = [*tested, TRUE]
        for way, (condition, target) in enumerate(zip(visit.conditions, targets)):
            if condition is not FALSE:
                self._waiting[target][visit, way] = self._handed_over(name, self._blocks[target])
            if condition is TRUE:
                break

    def _handed_over(self, source: str, target: Block) -> tuple[Any, ...]:
        phis = [] if target.fails else [each for each in target.instructions if each.opcode == "phi"]
        return tuple(self._evaluator.value(phi.operands[phi.detail.index(source)]) for phi in phis)
