"""Two runs side by side, state by state."""

import os
from typing import Any, NamedTuple

from benches import _table
from benches._measurement import Measurement, Table, duration_text, grouped
from benches._results import Results

THRESHOLD = 0.05


class Pair(NamedTuple):
    """One state in both runs. `change` and `noise` are shares of the old time."""

    old: Measurement
    new: Measurement
    change: float
    noise: float


class Comparison:
    """What `benches.compare` returns. It prints, and displays in a notebook, as a table."""

    def __init__(self, old: Results, new: Results, threshold: float) -> None:
        before, after = _timed(old), _timed(new)
        pairs = [_pair(before[key], after[key]) for key in before if key in after]
        if not pairs and not new.failures:
            raise ValueError("no state has a time in both runs, so there is nothing to compare")
        self.slower = [pair for pair in pairs if pair.change > max(pair.noise, threshold)]
        self.faster = [pair for pair in pairs if -pair.change > max(pair.noise, threshold)]
        self.only_old = [before[key] for key in before if key not in after]
        self.only_new = [after[key] for key in after if key not in before]
        self.status = 1 if self.slower or new.failures else 0
        self._pairs, self._failures = pairs, new.failures
        self._devices = old.device if old.device == new.device else f"{old.device}, then {new.device}"
        self._legend = f"median times; a change counts beyond both the noise and {threshold * 100:g}%"

    def _parts(self) -> tuple[str, str, list[Table], list[str]]:
        verdicts = {id(pair): word for word in ("slower", "faster") for pair in getattr(self, word)}
        tables: dict[str, list[list[str]]] = {}
        for pair in self._pairs:
            rows = tables.setdefault(pair.new.benchmark, [["state", "old", "new", "change", "noise", "verdict"]])
            times = (duration_text(m.seconds or 0) for m in (pair.old, pair.new))
            noise = f"{pair.noise:.1%}" if pair.noise else "-"
            rows.append([pair.new.axes_text, *times, f"{pair.change:+.1%}", noise, verdicts.get(id(pair), "same")])
        notes = [
            f"Only timed in the {run} run: {m.benchmark} {m.axes_text}"
            for run, alone in (("old", self.only_old), ("new", self.only_new))
            for m in alone
        ]
        notes += [f"{m.benchmark} {m.axes_text} {m.note}" for m in self._failures]
        notes.append(
            f"{len(self._pairs)} compared: {len(self.slower)} slower, {len(self.faster)} faster. "
            f"{len(self.only_old) + len(self.only_new)} unmatched, {len(self._failures)} failed in the new run."
        )
        return self._devices, self._legend, list(tables.items()), notes

    def __repr__(self) -> str:
        return _table.as_text(*self._parts())

    def _repr_html_(self) -> str:
        return _table.as_html(*self._parts())


def compare(
    old: Results | str | os.PathLike[str], new: Results | str | os.PathLike[str], *, threshold: float = THRESHOLD
) -> Comparison:
    """Join two runs, or their result files, on each state's benchmark and axes.

    The result's `status` is 1 if a state of `new` failed, or is slower by more than both the noise and `threshold`,
    a share of the old time. A file that holds no results, or runs with no state in common, raise ValueError.
    """
    if not threshold >= 0:
        raise ValueError(f"the threshold must be 0 or more, such as 0.05 for 5%, not {threshold}")
    before, after = (run if isinstance(run, Results) else Results.load(run) for run in (old, new))
    return Comparison(before, after, threshold)


def _timed(results: Results) -> dict[Any, Measurement]:
    """Times of different work, or by different clocks, do not match. A repeated state matches by its turn."""

    def identity(m: Measurement) -> Any:
        return m.benchmark, m.impl, frozenset(m.case.items()), m.label, m.part, m.by_wall_clock

    repeats = grouped((m for m in results.measurements if m.seconds), identity)
    return {(key, turn): m for key, members in repeats.items() for turn, m in enumerate(members)}


def _pair(old: Measurement, new: Measurement) -> Pair:
    assert old.seconds and new.seconds
    return Pair(old, new, new.seconds / old.seconds - 1, max(old.spread, new.spread) / old.seconds)
