"""Draws the README's figure from a result file: `python tools/plot.py results.json docs/performance.png`."""

from __future__ import annotations

import sys

from matplotlib import pyplot

from benches import Results
from benches._measurement import axis_text, grouped

SHOWN = ("reduce", "scan", "scatter_add", "segmented_reduce", "spmv")


def speed_ups(results: Results) -> dict[str, float]:
    """Every float32 sum of the benchmarks shown, against its fastest peer."""
    sums = [m for m in results.measurements if m.seconds and m.case.get("Ring", "float32-sum") == "float32-sum"]
    ratios = {}
    for benchmark in SHOWN:
        for states in grouped([m for m in sums if m.benchmark == benchmark], lambda m: str(m.case)).values():
            case, ours = states[0].case, next(m.seconds for m in states if m.impl == "coopkit")
            width = f" by {case['Width']}" if case.get("Width", 1) != 1 else ""
            label = f"{benchmark} {axis_text(case.get('Case') or case['Elements'])}{width}"
            ratios[label] = min(m.seconds for m in states if not m.ours) / ours
    return ratios


if __name__ == "__main__":
    results = Results.load(sys.argv[1])
    ratios = speed_ups(results)
    figure, panel = pyplot.subplots(figsize=(9, 4), layout="constrained")
    colours = [f"C{SHOWN.index(label.split()[0])}" for label in ratios]
    bars = panel.bar(list(ratios), [ratio - 1 for ratio in ratios.values()], bottom=1, color=colours)
    panel.bar_label(bars, [f"{ratio:.2f}" if ratio < 10 else f"{ratio:.0f}" for ratio in ratios.values()], fontsize=7)
    panel.axhline(1, color="black", linewidth=0.8)
    panel.set_yscale("log", base=2)
    panel.yaxis.set_major_formatter("{x:g}x")
    panel.use_sticky_edges = False
    panel.margins(x=0.01, y=0.1)
    panel.set(title=f"coopkit's speed-up over the fastest peer: float32 sums on {results.device}")
    pyplot.setp(panel.get_xticklabels(), rotation=50, ha="right", rotation_mode="anchor", fontsize=8)
    figure.savefig(sys.argv[2], dpi=110)
