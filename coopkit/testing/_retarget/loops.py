"""Makes every loop show its state to the machine at each turn, so that the machine can tell when it only waits."""

from __future__ import annotations

import re
from collections import defaultdict

from .._machine import waits
from .listing import LOCAL, NAME, Function, call, size_of

_TARGET = re.compile(f"label (%{NAME})")
_PHI = re.compile(rf"  (%{NAME}) = phi (?:(?:fast|nnan|ninf|nsz|arcp|contract|afn|reassoc) )*(.*?) \[ ")
# The length of a sleep has no bearing on what a thread does next.
_HAS_EFFECT = re.compile(rf"  (?:%{NAME} = )?(?:br|switch|store|atomicrmw|cmpxchg|(?:tail )?call(?!.*nanosleep)) ")


def _find_loops(successors: dict[str, list[str]]) -> dict[str, set[str]]:
    """The blocks of each loop, by its head."""
    entry = next(iter(successors))
    predecessors, back_edges = defaultdict(list), defaultdict(list)
    path, seen = {entry: iter(successors[entry])}, {entry}
    while path:
        block = next(reversed(path))
        target = next(path[block], None)
        if target is None:
            del path[block]
            continue
        predecessors[target].append(block)
        if target in path:
            back_edges[target].append(block)
        elif target not in seen:
            seen.add(target)
            path[target] = iter(successors[target])
    loops = {head: {head} for head in back_edges}
    for head, pending in back_edges.items():
        while pending:
            if (block := pending.pop()) not in loops[head]:
                loops[head].add(block)
                pending += predecessors[block]
    return loops


def _state(head: list[str], body: list[str]) -> list[tuple[str, str]]:
    """The name and type of each value that is carried round the loop and bears on what it does. A tally does not."""
    definitions = {line[2 : line.find(" = ")]: line for line in body}
    needed, pending = set(), [line for line in body if _HAS_EFFECT.match(line)]
    while pending:
        for name in LOCAL.findall(pending.pop()):
            if name not in needed and name in definitions:
                needed.add(name)
                pending.append(definitions[name])
    return [(phi[1], phi[2]) for phi in map(_PHI.match, head) if phi and phi[1] in needed]


def watch_loops(function: Function) -> None:
    blocks = function.blocks
    successors = {label: _TARGET.findall("\n".join(lines)) for label, lines in blocks.items()}
    additions = []
    for number, (head, body) in enumerate(_find_loops(successors).items()):
        state = _state(blocks[head], [line for label in body for line in blocks[label]])
        now, before = f"%loop.{number}.now", f"%loop.{number}.before"
        record = f"{{{', '.join(['i64', *(kind for _, kind in state)])}}}"
        function.prologue += [f"  {now} = alloca {record}", f"  {before} = alloca {record}"]
        function.prologue.append(f"  store i64 0, ptr {before}")
        lines = []
        for k, (name, kind) in enumerate(state, 1):
            lines.append(f"  {now}.{k} = getelementptr {record}, ptr {now}, i32 0, i32 {k}")
            lines.append(f"  store {kind} {name}, ptr {now}.{k}")
        lines.append(call(waits.turn, f"ptr {now}", f"ptr {before}", f"i64 {size_of(record)}"))
        additions.append((head, lines))
        exits = dict.fromkeys(target for label in sorted(body) for target in successors[label] if target not in body)
        additions += [(label, [call(waits.leave_loop, f"ptr {before}")]) for label in exits]
    for label, lines in additions:
        function.insert_after_phis(label, lines)
