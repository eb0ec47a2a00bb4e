"""The closing tables of a benchmark whose cases are drawn at random: every case, each operation, and the worst."""

import statistics
from collections.abc import Iterator
from dataclasses import dataclass

from benches._measurement import Measurement, Table, bandwidth_text, duration_text, grouped

_WORST = 10
# A ratio under this is behind by more than the noise.
LEVEL = 0.95


@dataclass(frozen=True)
class Line:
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


def _time(m: Measurement) -> str:
    return _at_least(m) + duration_text(m.seconds or 0) + "*" * m.by_wall_clock


def _rows(lines: list[Line]) -> list[list[str]]:
    peers = list(dict.fromkeys(m.impl for line in lines for m in line.peers))
    firsts = [line.ours or line.peers[0] for line in lines]
    width = max(len(m.label) for m in firsts)
    rows = [["Seed", "Case", "label".ljust(width), "MB", "coopkit", "BW", *(["ratio"] if peers else []), *peers]]
    for line, first in zip(lines, firsts):
        row = [str(first.case["Seed"]), str(first.case["Case"]), first.label.ljust(width)]
        row.append(f"{first.bytes / 1e6:.1f}" if first.part == 1 else "-")
        row += [_time(line.ours), bandwidth_text(line.ours)] if line.ours else ["-", "-"]
        if peers:
            row.append(f"{_at_least(line.fastest)}{line.ratio:.2f}x" if line.ratio else "-")
        times = {m.impl: _time(m) for m in line.peers}
        rows.append([*row, *(times.get(name, "-") for name in peers)])
    return rows


def summary(lines: list[Line]) -> list[str]:
    """How many there are, their median and least ratios, and how many are behind."""
    ratios = [line.ratio for line in lines]
    behind = sum(ratio < LEVEL for ratio in ratios)
    return [str(len(ratios)), f"{statistics.median(ratios):.2f}x", f"{min(ratios):.2f}x", str(behind)]


def lines_of(measurements: list[Measurement]) -> list[Line]:
    """`measurements` all have a time."""
    return [
        Line(next((m for m in states if m.ours), None), [m for m in states if not m.ours])
        for states in grouped(measurements, lambda m: tuple(m.case.values())).values()
    ]


def by_kind(lines: list[Line]) -> list[list[str]]:
    """A row for each operation, for each pass and clock, and for all. Each line has a ratio."""

    def kind(line: Line) -> str:
        passes = "both passes" if line.fastest.label.endswith("+gradient") else "forward"
        is_by_wall_clock = line.ours and (line.ours.by_wall_clock or not line.ours.peak)
        return f"{passes}, {'wall clock' if is_by_wall_clock else 'device time'}"

    groups = grouped(lines, lambda line: line.fastest.label.split()[0]) | dict(sorted(grouped(lines, kind).items()))
    seeds = grouped(lines, lambda line: f"seed {line.fastest.case['Seed']}")
    groups |= (seeds if len(seeds) > 1 else {}) | {"all": lines}
    return [
        ["Cases", "count", "median", "worst", f"under {LEVEL}x"],
        *([name, *summary(own)] for name, own in groups.items()),
    ]


def tables(title: str, measurements: list[Measurement]) -> Iterator[Table]:
    """`measurements` all have a time."""
    lines = lines_of(measurements)
    if with_peers := [line for line in lines if line.peers]:
        legend = "MB = read and written; * = by the wall clock; > = a slow peer's time on a part of the case"
        yield f"{title}: {legend}", _rows(with_peers)
    if alone := [line for line in lines if not line.peers]:
        alone.sort(key=lambda line: -((line.ours and line.ours.bandwidth) or 0))
        yield f"{title}: no peer, so against their bytes alone", _rows(alone)
    if ranked := [line for line in lines if line.ratio]:
        missing = len(with_peers) - len(ranked)
        yield f"{title}: the ratios" + (f"; {missing} more have no time of ours" if missing else ""), by_kind(ranked)
        yield f"{title}: the worst cases", _rows(sorted(ranked, key=lambda line: line.ratio)[:_WORST])
