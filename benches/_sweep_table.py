"""The closing tables of a benchmark whose cases are drawn at random: every case, the mean, and the worst."""

import statistics
from collections.abc import Iterator
from dataclasses import dataclass

from benches._measurement import Measurement, Table, bandwidth_text, duration_text, grouped

_WORST = 10
# A ratio under this is behind by more than the noise.
_LEVEL = 0.95


@dataclass(frozen=True)
class _Line:
    ours: Measurement | None
    peers: list[Measurement]

    @property
    def fastest(self) -> Measurement:
        return min(self.peers, key=lambda m: m.seconds or 0)

    @property
    def ratio(self) -> float:
        """0 unless both sides have a time."""
        return (self.fastest.seconds or 0) / self.ours.seconds if self.peers and self.ours and self.ours.seconds else 0


def _at_least(m: Measurement) -> str:
    return ">" if m.part > 1 else ""


def _rows(lines: list[_Line]) -> list[list[str]]:
    peers = list(dict.fromkeys(m.impl for line in lines for m in line.peers))
    firsts = [line.ours or line.peers[0] for line in lines]
    width = max(len(m.label) for m in firsts)
    rows = [["Seed", "Case", "label".ljust(width), "MB", "coopkit", "BW", *(["ratio"] if peers else []), *peers]]
    for line, first in zip(lines, firsts):
        row = [str(first.case["Seed"]), str(first.case["Case"]), first.label.ljust(width)]
        row.append(f"{first.bytes / 1e6:.1f}" if first.part == 1 else "-")
        row += [duration_text(line.ours.seconds or 0), bandwidth_text(line.ours)] if line.ours else ["-", "-"]
        if peers:
            row.append(f"{_at_least(line.fastest)}{line.ratio:.2f}x" if line.ratio else "-")
        times = {m.impl: _at_least(m) + duration_text(m.seconds or 0) for m in line.peers}
        rows.append([*row, *(times.get(name, "-") for name in peers)])
    return rows


def _mean(lines: list[_Line]) -> str:
    bound = "at least " if any(line.fastest.part > 1 for line in lines) else ""
    ratios = [line.ratio for line in lines]
    return (
        f"geometric mean {bound}{statistics.geometric_mean(ratios):.2f}x, median {statistics.median(ratios):.2f}x, "
        f"{sum(ratio < _LEVEL for ratio in ratios)} of {len(ratios)} cases under {_LEVEL}x"
    )


def tables(title: str, measurements: list[Measurement]) -> Iterator[Table]:
    """`measurements` all have a time."""
    lines = [
        _Line(next((m for m in states if m.ours), None), [m for m in states if not m.ours])
        for states in grouped(measurements, lambda m: tuple(m.case.values())).values()
    ]
    if with_peers := [line for line in lines if line.peers]:
        legend = "MB = read and written; > = a lower bound, since a slow peer was timed on a part of the case"
        yield f"{title}: {legend}", _rows(with_peers)
    if alone := [line for line in lines if not line.peers]:
        alone.sort(key=lambda line: -((line.ours and line.ours.bandwidth) or 0))
        yield f"{title}: no peer, so against their bytes alone and outside the mean", _rows(alone)
    if ranked := sorted((line for line in lines if line.ratio), key=lambda line: line.ratio):
        missing = len(with_peers) - len(ranked)
        heading = [f"{title}: {_mean(ranked)}" + (f"; {missing} more have no time of ours" if missing else "")]
        seeds = dict.fromkeys(line.fastest.case["Seed"] for line in lines if line.ratio)
        for seed in seeds if len(seeds) > 1 else ():
            heading.append(f"Seed {seed}: {_mean([line for line in ranked if line.fastest.case['Seed'] == seed])}")
        yield "\n".join([*heading, "The worst cases"]), _rows(ranked[:_WORST])
