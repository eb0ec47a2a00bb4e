"""Draws a run: one quantity against one axis, with a series for each value of the others."""

from typing import Any

from benches._measurement import Measurement, axis_text, fastest_peer, grouped

# Points that differ only along these axes belong to one series.
_SIZE_AXES = ("Elements", "NumBlocks", "Scale", "Case")
_QUANTITIES = {"time": "time, µs", "bandwidth": "GB/s", "ratio": "the fastest peer's time / ours"}
_MARKERS = "osD^vP*"
_WIDEST_LINEAR_SPAN = 16


def _size_axes(members: list[Measurement]) -> list[str]:
    """Those that vary, and are known by name or are numbers on which the bytes depend."""

    def changes_bytes(axis: str) -> bool:
        lines = grouped(members, lambda m: (m.impl, *{**m.case, axis: 0}.values()))
        return any(m.bytes != line[0].bytes for line in lines.values() for m in line)

    case = members[0].case
    known = [axis for axis in case if axis in _SIZE_AXES and _varies(members, axis)]
    return known or [axis for axis in case if not isinstance(case[axis], str) and changes_bytes(axis)]


def _values(members: list[Measurement], axis: str) -> list[Any]:
    return list(dict.fromkeys(m.point[axis] for m in members))


def _varies(members: list[Measurement], axis: str) -> bool:
    return len(_values(members, axis)) > 1


def _heights(members: list[Measurement], y: str) -> dict[int, float]:
    """By the id of each state that has one."""
    if y != "ratio":
        return {
            id(m): value
            for m in members
            if (value := (m.seconds or 0) * 1e6 if y == "time" else (m.bandwidth or 0) / 1e9)
        }
    heights: dict[int, float] = {}
    for states in grouped(members, lambda m: (m.form, *m.case.values())).values():
        if peer := fastest_peer(states):
            heights |= {id(m): (peer.seconds or 0) / m.seconds for m in states if m.ours and m.seconds}
    return heights


def _label(m: Measurement, axes: list[str]) -> str:
    pairs = [(axis, m.point[axis]) for axis in axes]
    return ", ".join(
        value if isinstance(value, str) and axis not in m.literals else f"{axis}={axis_text(value)}"
        for axis, value in pairs
    )


def _scale(values: list[float], set_scale: Any, **options: Any) -> bool:
    """Whether they span so much that the scale becomes logarithmic."""
    if is_wide := min(values) > 0 and max(values) > _WIDEST_LINEAR_SPAN * min(values):
        set_scale("log", **options)
    return is_wide


def _places(panel: Any, members: list[Measurement], x: str | None) -> dict[int, float]:
    """Sets up the horizontal axis. Without `x` it has the bytes."""
    if x is None:
        panel.set_xscale("log", base=2)
        panel.set_xlabel("bytes read and written")
        return {id(m): m.bytes for m in members}
    values = _values(members, x)
    has_words = any(isinstance(each, str) for each in values)
    ticks = dict(zip(values, range(len(values)) if has_words else values))
    if not has_words:
        _scale(values, panel.set_xscale, base=2)
    slant: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if len(values) > 8 else {}
    panel.set_xticks(list(ticks.values()), list(map(axis_text, values)), **slant)
    panel.set_xlabel(x)
    return {id(m): ticks[m.point[x]] for m in members}


def _draw(panel: Any, members: list[Measurement], x: str | None, hue: str | None, y: str | None) -> None:
    varying, sizes = [axis for axis in members[0].point if _varies(members, axis)], _size_axes(members)
    by_bytes = x is None and bool(sizes) and hue not in sizes and all(m.bytes for m in members)
    if x is None and not by_bytes:
        candidates = [axis for axis in varying if axis not in (hue, "Impl")]
        x = max(candidates, key=lambda axis: (axis in sizes, len(_values(members, axis))), default="Impl")
    y = y or ("bandwidth" if sizes and all(m.bytes for m in members) else "time")
    if not (heights := _heights(members, y)):
        needed = "a peer with a time" if y == "ratio" else "bytes"
        raise ValueError(f"there is no {y} to plot: no state of {members[0].benchmark} has {needed}")
    members = [m for m in members if id(m) in heights]
    places, taken = _places(panel, members, x), sizes if by_bytes else [x]
    others = [
        axis for axis in members[0].point if axis not in taken and (axis in varying or (axis == "Impl" and by_bytes))
    ]
    # Named cases differ in more than their size, and words have no order, so a line between them would mislead.
    has_lines = "Case" not in taken and not (x and isinstance(members[0].point[x], str))
    series, hues = grouped(members, lambda m: _label(m, others)), _values(members, hue) if hue else []
    shapes = list(dict.fromkeys(_label(m, [axis for axis in others if axis != hue]) for m in members))
    for number, (label, states) in enumerate(series.items()):
        first, points = states[0], sorted((places[id(m)], heights[id(m)]) for m in states)
        colour = hues.index(first.point[hue]) if hue else number
        shape = shapes.index(_label(first, [axis for axis in others if axis != hue])) if hue else number // 10
        line = ("-" if first.ours else "--") * has_lines
        panel.plot(*zip(*points), _MARKERS[shape % len(_MARKERS)] + line, color=f"C{colour}", label=label)
    if y == "ratio":
        panel.axhline(1, color="black", linestyle=":")
    if y == "bandwidth" and members[0].peak:
        panel.axhline(members[0].peak / 1e9, color="black", linestyle=":", label="peak memory bandwidth")
    if y == "bandwidth" or not _scale(list(heights.values()), panel.set_yscale):
        panel.set_ylim(0, 1.05 * panel.get_ylim()[1])
    panel.set_ylabel(_QUANTITIES[y])
    panel.grid(alpha=0.25)
    if panel.get_legend_handles_labels()[1]:
        panel.legend(loc="upper left", bbox_to_anchor=(1, 1), fontsize="small")


def plot(measurements: list[Measurement], device: str, x: str | None, hue: str | None, y: str | None) -> Any:
    from matplotlib import pyplot

    benchmarks = grouped((m for m in measurements if m.seconds), lambda m: m.benchmark)
    if not benchmarks:
        raise ValueError("there is nothing to plot: no state has a time")
    if y not in (None, *_QUANTITIES):
        raise ValueError(f"y must be one of {', '.join(map(repr, _QUANTITIES))}, not {y!r}")
    for members in benchmarks.values():
        members[0].require_axes([each for each in (x, hue) if each is not None])
    figure, panels = pyplot.subplots(len(benchmarks), figsize=(9, 4.5 * len(benchmarks)), layout="constrained")
    try:
        for panel, (benchmark, members) in zip(figure.axes, benchmarks.items()):
            _draw(panel, members, x, hue, y)
            panel.set_title(f"{benchmark} on {device}")
    except ValueError:
        pyplot.close(figure)
        raise
    return panels
