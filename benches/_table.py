"""The closing table: a line for each case, with our time beside that of the fastest peer."""

import html
from collections import Counter
from collections.abc import Iterator

from benches import _sweep_table, _train_table
from benches._measurement import Measurement, Table, axis_text, bandwidth_text, duration_text, fastest_peer, grouped

_LEGEND = "median times; ratio = the fastest peer's time / ours; BW = our share of peak memory bandwidth, or GB/s"


def _our_cells(ours: Measurement | None, peer: Measurement | None) -> list[str]:
    if ours is None or ours.seconds is None:
        return ["-", "-", "-"]
    ratio = f"{peer.seconds / ours.seconds:.2f}x" if peer and peer.seconds else "-"
    return [duration_text(ours.seconds), ratio, bandwidth_text(ours)]


def _tables(measurements: list[Measurement]) -> Iterator[Table]:
    """One for each benchmark and form."""
    measured = [m for m in measurements if m.seconds is not None]
    for (benchmark, form, device), members in grouped(measured, lambda m: (m.benchmark, m.form, m.device)).items():
        title = benchmark + (f" ({form})" if form else "") + (f" on device {device}" if device else "")
        if members[0].label and not members[0].role:
            yield from (_train_table if benchmark == "train" else _sweep_table).tables(title, members)
            continue
        our_names = list(dict.fromkeys(m.impl for m in members if m.ours))
        axes = [axis for axis in members[0].case if axis != "Scale" or any(m.case[axis] != 1 for m in members)][::-1]
        rows = [[*axes, *(cell for name in our_names for cell in (name, "ratio", "BW")), "fastest peer", "time"]]
        for states in grouped(members, lambda m: tuple(m.case.values())).values():
            peer = fastest_peer(states)
            by_name = {m.impl: m for m in states}
            rows.append(
                [axis_text(states[0].case[axis]) for axis in axes]
                + [cell for name in our_names for cell in _our_cells(by_name.get(name), peer)]
                + ([peer.impl, duration_text(peer.seconds or 0)] if peer else ["-", "-"])
            )
        filled = [column for column in zip(*rows) if set(column[1:]) != {"-"}]
        yield title, [list(row) for row in zip(*filled)]


def _notes(measurements: list[Measurement]) -> Iterator[str]:
    skipped = Counter(m.note for m in measurements if m.note and not m.failed)
    for reason, count in skipped.items():
        yield f"Skipped {count}: {reason}"
    for m in measurements:
        if m.failed:
            yield f"{m.benchmark} {m.axes_text} {m.note}"
    checks, failed = Counter(m.checked for m in measurements if not m.note), sum(m.failed for m in measurements)
    unchecked = f", {checks[False]} not checked" if checks[False] else ""
    yield f"{checks[True]} results checked and correct, {failed} failed{unchecked}."


def closing(measurements: list[Measurement]) -> tuple[str, list[Table], list[str]]:
    """The legend, the tables and the notes."""
    return _LEGEND, list(_tables(measurements)), list(_notes(measurements))


def as_text(device: str, legend: str, tables: list[Table], notes: list[str]) -> str:
    lines = [f"{device}: {legend}"]
    for title, rows in tables:
        widths = [max(map(len, column)) for column in zip(*rows)]
        lines += ["", title, *("  ".join(cell.rjust(width) for cell, width in zip(row, widths)) for row in rows)]
    return "\n".join([*lines, "", *notes])


def as_html(device: str, legend: str, tables: list[Table], notes: list[str]) -> str:
    def row(tag: str, cells: list[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    parts = [f"<p><b>{html.escape(device)}</b>: {html.escape(legend)}</p>"]
    for title, (heading, *body) in tables:
        caption = html.escape(title).replace("\n", "<br>")
        parts.append(
            f"<table><caption>{caption}</caption><thead>{row('th', heading)}</thead>"
            f"<tbody>{''.join(row('td', cells) for cells in body)}</tbody></table>"
        )
    return "\n".join([*parts, "<p>" + "<br>".join(map(html.escape, notes)) + "</p>"])
