"""The closing tables of `train`: every implementation's time, and its peak memory."""

from collections.abc import Callable, Iterator

from benches._measurement import YARDSTICK, Measurement, Table, duration_text, grouped

_TIMES = "both passes; x bytes = our time / that of a copy of as many bytes"


def _rows(measurements: list[Measurement], cells: Callable[[list[Measurement]], dict[str, str]]) -> list[list[str]]:
    """A row for each case, and the columns that any has filled."""
    cases = grouped(measurements, lambda m: tuple(m.case.values())).values()
    lines = [{"Case": str(states[0].case["Case"]), "sizes": states[0].label, **cells(states)} for states in cases]
    first = "Case", "sizes", "MB", *(m.impl for m in measurements if m.ours), "ratio", "x bytes"
    names = dict.fromkeys([*first, *(m.impl for m in measurements)])
    columns = [name for name in names if any(name in line for line in lines)]
    return [columns, *([line.get(name, "-") for name in columns] for line in lines)]


def _times(states: list[Measurement]) -> dict[str, str]:
    cells = {m.impl: duration_text(m.seconds or 0) + ("*" if m.by_wall_clock and not m.form else "") for m in states}
    seconds = {m.impl: m.seconds or 0 for m in states}
    ours = next((seconds[m.impl] for m in states if m.ours), None)
    if peers := [seconds[m.impl] for m in states if not m.ours and m.impl != YARDSTICK]:
        cells["ratio"] = f"{min(peers) / ours:.2f}x" if ours else "-"
    if ours and YARDSTICK in seconds:
        cells["x bytes"] = f"{ours / seconds[YARDSTICK]:.2f}"
    if size := max(m.bytes for m in states):
        cells["MB"] = f"{size / 1e6:.1f}"
    return cells


def _memory(states: list[Measurement]) -> dict[str, str]:
    return {m.impl: f"{m.memory / 1e6:.0f}" for m in states}


def tables(title: str, measurements: list[Measurement]) -> Iterator[Table]:
    """`measurements` all have a time, and one form."""
    marked = any(m.by_wall_clock and not m.form for m in measurements)
    legend = "both passes" if measurements[0].form else _TIMES + ("; * = by the wall clock" if marked else "")
    yield f"{title}: {legend}", _rows(measurements, _times)
    if with_memory := [m for m in measurements if m.memory]:
        yield f"{title}: peak memory in MB, beyond the inputs", _rows(with_memory, _memory)
