"""Draws bandwidth against size."""

import functools
from typing import Any

from benches._measurement import Measurement, axis_text, grouped

# Points that differ only along these axes belong to one series.
_SIZE_AXES = ("Elements", "NumBlocks", "Scale", "Case")


def _size_axes(members: list[Measurement]) -> list[str]:
    """Those that are known by name, or else the numbers on which the bytes depend."""

    def changes_bytes(axis: str) -> bool:
        lines = grouped(members, lambda m: (m.impl, *{**m.case, axis: 0}.values()))
        return any(m.bytes != line[0].bytes for line in lines.values() for m in line)

    case = members[0].case
    known = [axis for axis in case if axis in _SIZE_AXES]
    return known or [axis for axis in case if isinstance(case[axis], int) and changes_bytes(axis)]


def _label(size_axes: list[str], m: Measurement) -> str:
    others = (
        value if isinstance(value, str) else f"{axis}={axis_text(value)}"
        for axis, value in m.case.items()
        if axis not in size_axes
    )
    return ", ".join([m.impl, *others])


def bandwidth(measurements: list[Measurement], device: str) -> Any:
    from matplotlib import pyplot

    benchmarks = grouped((m for m in measurements if m.bandwidth), lambda m: m.benchmark)
    if not benchmarks:
        raise ValueError("there is nothing to plot: no state has both a time and bytes")
    figure, panels = pyplot.subplots(len(benchmarks), figsize=(9, 4.5 * len(benchmarks)), layout="constrained")
    for panel, (benchmark, members) in zip(figure.axes, benchmarks.items()):
        for label, series in grouped(members, functools.partial(_label, _size_axes(members))).items():
            sizes, rates = zip(*sorted((m.bytes, (m.bandwidth or 0) / 1e9) for m in series))
            # Named cases differ in more than their size, so a line between them would mislead.
            line = "" if "Case" in series[0].case else "-" if series[0].ours else "--"
            panel.plot(sizes, rates, ("o" if series[0].ours else "x") + line, label=label)
        if members[0].peak:
            panel.axhline(members[0].peak / 1e9, color="black", linestyle=":", label="peak memory bandwidth")
        panel.set_xscale("log", base=2)
        panel.set(title=f"{benchmark} on {device}", xlabel="bytes read and written", ylabel="GB/s", ylim=(0, None))
        panel.legend(loc="upper left", bbox_to_anchor=(1, 1), fontsize="small")
    return panels
