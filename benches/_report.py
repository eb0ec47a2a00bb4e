"""Lays measurements out as the manual's page on performance, the README's table and its picture."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from benches import _sweep_table
from benches._measurement import YARDSTICK, Measurement, axis_text, fastest_peer, grouped

_INTRODUCTION = """\
# Performance

`python tools/performance.py results` generates this page from result files.
These are of commit {commit} on one {card}, with {versions}.
[Benchmarks](benchmarks.md) has the cases and the method.
[Limits](limits.md#where-it-is-slow) says why coopkit is behind where it is.

Times are medians in µs: on the device with a cold L2 cache, or with `*` by the wall clock. In brackets is the fastest
peer's time over ours. Below 10 µs a ratio moves by about 5% between runs, and wall clocks move by more.
"""
_SIZE_AXES = "Elements", "NumBlocks"
_WORST = 8


class Job(NamedTuple):
    """One case of a benchmark. Our side has default arguments, or only such as change no device time."""

    title: str
    benchmark: str
    axes: dict[str, Any]
    impl: str = "coopkit"


JOBS = (
    Job("Scan of 2^28 affine maps", "scan", {"Ring": "affine", "Elements": 2**28}),
    Job("Sum by key, 2^26 rows", "group_by", {"Case": "many"}),
    Job("Rolling maximum of 2^26 items", "rolling", {"Window": 16}),
    Job("Top 8 of 4096 rows", "top_k", {"K": 8, "Length": 8192}),
    Job("Min-plus product, 4096³", "matmul", {"Case": "square"}),
    Job("Training step: scan of 2 × 2 matrices under JAX", "train", {"Case": "matrix-scan"}, "coopkit-jax"),  # noqa: RUF001
    Job("Training step: CRF", "train", {"Case": "crf"}, "coopkit-wall"),
    Job("Training step: graph attention", "train", {"Case": "gat-zipf"}, "coopkit-wall"),
    Job("Training step: one tiny scan", "train", {"Case": "small-scan-1"}, "coopkit-wall"),
)


def _time(m: Measurement) -> str:
    micros = (m.seconds or 0) * 1e6
    return f"{micros:.{0 if micros >= 100 else 1}f}" + "*" * m.by_wall_clock


def _peer(ours: Measurement, states: Sequence[Measurement]) -> Measurement | None:
    """In `train` a copy is no peer."""
    return fastest_peer(m for m in states if m.form == ours.form and (m.impl != YARDSTICK or m.benchmark != "train"))


def _cell(name: str, states: Sequence[Measurement]) -> str:
    if (ours := next((m for m in states if m.impl == name), None)) is None:
        return ""
    ratio = (peer.seconds or 0) / (ours.seconds or 1) if (peer := _peer(ours, states)) else 0
    return _time(ours) + (f" ({ratio:.{0 if ratio >= 10 else 2}f}×)" if ratio else "")  # noqa: RUF001


def _peer_name(name: str, states: Sequence[Measurement]) -> str:
    ours = next((m for m in states if m.impl == name), None)
    return peer.impl.removesuffix("-wall") if ours and (peer := _peer(ours, states)) else ""


def _table(rows: list[list[str]]) -> str:
    """Columns that are empty are left out."""
    heading, *body = zip(*[column for column in zip(*rows) if any(column[1:])])
    lines = ["| " + " | ".join(row) + " |" for row in (heading, *body)]
    return "\n".join([lines[0], "|---" * len(heading) + "|", *lines[1:]]) + "\n"


def _by_case(members: list[Measurement], leaving_out: Sequence[str] = ()) -> dict[str, list[Measurement]]:
    """By the values of the axes that vary."""
    axes = [axis for axis in members[0].case if axis not in leaving_out and len({m.case[axis] for m in members}) > 1]

    def shown(axis: str, value: Any) -> str:
        return value if isinstance(value, str) else f"{axis}={axis_text(value)}"

    return grouped(members, lambda m: " ".join(shown(axis, m.case[axis]) for axis in reversed(axes)))


def _by_size(benchmarks: dict[str, list[Measurement]], axis: str) -> str:
    sizes = sorted({m.case[axis] for members in benchmarks.values() for m in members})
    rows = [[axis, *map(axis_text, sizes)]]
    for name, members in benchmarks.items():
        for case, states in _by_case(members, [axis]).items():
            for impl, title in ("coopkit", f"{name} {case}".strip()), ("coopkit-kernel", "as a user's kernel"):
                if any(cells := [_cell(impl, [m for m in states if m.case[axis] == size]) for size in sizes]):
                    rows.append([title, *cells])
    return _table(rows)


def _cases(benchmarks: dict[str, list[Measurement]]) -> str:
    """Our other ways of making a call, such as with a plan, follow in one column."""
    rows = [["Benchmark and case", "coopkit", "Peer", "Other ways"]]
    for name, members in benchmarks.items():
        for case, states in _by_case(members).items():
            others = [f"{m.impl.removeprefix('coopkit-')} {_time(m)}" for m in states if m.ours and m.impl != "coopkit"]
            rows.append(
                [f"{name} {case}".strip(), _cell("coopkit", states), _peer_name("coopkit", states), ", ".join(others)]
            )
    return _table(rows)


def _training(members: list[Measurement]) -> str:
    rows = [["Case", "Device", "Peer", "MB", "Default arguments", "Peer"]]
    under_jax = []
    for case, states in grouped(members, lambda m: m.case["Case"]).items():
        memory = next((f"{m.memory / 1e6:.0f}" for m in states if m.impl == "coopkit" and m.memory), "")
        device, wall = ([_cell(name, states), _peer_name(name, states)] for name in ("coopkit", "coopkit-wall"))
        rows.append([case, *device, memory, *wall])
        if cell := _cell("coopkit-jax", [m for m in states if m.impl in ("coopkit-jax", "jax")]):
            under_jax.append(f"`{case}` {cell}")
    return _table(rows) + f"\nUnder `jax.jit`, beside `associative_scan`: {', '.join(under_jax)}.\n" * bool(under_jax)


def _ranked(members: list[Measurement]) -> list[_sweep_table.Line]:
    return [line for line in _sweep_table.lines_of(members) if line.ratio]


def _sweep(members: list[Measurement]) -> str:
    ranked, worst = _ranked(members), [["The worst cases", "coopkit"]]
    for line in sorted(ranked, key=lambda line: line.ratio)[:_WORST]:
        worst.append([line.fastest.label, _cell("coopkit", [m for m in (line.ours, line.fastest) if m])])
    return _table(_sweep_table.by_kind(ranked)) + "\n" + _table(worst)


def _gaps(measurements: list[Measurement]) -> str:
    """Without these lines, a ratio would seem to be against every peer, and a table to have every case."""
    absent = {m.note.split()[0].partition(".")[0] for m in measurements if m.note.endswith(" is not installed")}
    cases = grouped([m for m in measurements if m.benchmark == "train"], lambda m: m.case["Case"])
    untimed = [name for name, states in cases.items() if not any(m.seconds for m in states)]
    lists = ("Peers that were not installed, and may be faster", sorted(absent)), ("Cases of `train`", untimed)
    return "".join(f"- {title}: {', '.join(names)}.\n" for title, names in lists if names)


def _sections(measurements: list[Measurement]) -> Iterator[tuple[str, str]]:
    benchmarks = grouped([m for m in measurements if m.seconds], lambda m: m.benchmark)
    if members := benchmarks.pop("sweep", None):
        yield "Cases drawn at random", "These are the ratios of the cases that have a peer.\n\n" + _sweep(members)
    if members := benchmarks.pop("train", None):
        yield "Training", "Both passes. `MB` is our peak memory beyond the inputs.\n\n" + _training(members)
    by_size = []
    for axis in _SIZE_AXES:
        if own := {name: benchmarks.pop(name) for name in list(benchmarks) if axis in benchmarks[name][0].case}:
            by_size.append(_by_size(own, axis))
    if by_size:
        yield "By size", "\n".join(by_size)
    if benchmarks:
        yield "Named cases", _cases(benchmarks)
    if gaps := _gaps(measurements):
        yield "Not measured", gaps


def page(measurements: list[Measurement], card: str, commit: str, versions: dict[str, str]) -> str:
    packages = ", ".join(f"{name} {version}" for name, version in versions.items())
    introduction = _INTRODUCTION.format(commit=commit, card=card, versions=packages)
    return introduction + "".join(f"\n## {title}\n\n{text}" for title, text in _sections(measurements))


def _jobs(measurements: list[Measurement]) -> Iterator[tuple[str, Measurement, Measurement]]:
    """Those that were measured beside a peer."""
    for title, benchmark, axes, impl in JOBS:
        states = [m for m in measurements if m.seconds and m.benchmark == benchmark and axes.items() <= m.case.items()]
        if (ours := next((m for m in states if m.impl == impl), None)) and (peer := _peer(ours, states)):
            yield title, ours, peer


def headline(measurements: list[Measurement], card: str) -> str:
    rows = [["Job", "coopkit, µs", "Fastest peer"]]
    rows += [
        [title, _cell(ours.impl, [ours, peer]), peer.impl.removesuffix("-wall")]
        for title, ours, peer in _jobs(measurements)
    ]
    text = f"On an {card}, with default arguments. Times are on the device, or with `*` by the wall clock.\n\n"
    text += _table(rows)
    if ranked := _ranked([m for m in measurements if m.seconds and m.benchmark == "sweep"]):
        count, median, _, behind = _sweep_table.summary(ranked)
        text += f"\nOver {count} cases drawn at random, the median is {median} the fastest peer, "
        text += f"and {behind} are under 0.95x.\n"
    return text


def picture(measurements: list[Measurement], card: str) -> Any:
    from matplotlib.figure import Figure

    titles, ours, peers = zip(*_jobs(measurements))
    figure = Figure(figsize=(9, 1 + 0.4 * len(titles)), layout="constrained")
    panel = figure.subplots()
    for side, shift, colour, label in (ours, -0.2, "C0", "coopkit"), (peers, 0.2, "0.7", "the fastest peer"):
        times = [1e3 * (m.seconds or 0) for m in side]
        bars = panel.barh([k + shift for k in range(len(side))], times, 0.4, color=colour, label=label)
        names = ["" if m.ours else f", {m.impl.removesuffix('-wall')}" for m in side]
        panel.bar_label(bars, [f"{time:.3g}{name}" for time, name in zip(times, names)], padding=3, fontsize=8)
    panel.set_yticks(range(len(titles)), titles)
    panel.set(xscale="log", xlabel="milliseconds; shorter is better", title=card)
    panel.xaxis.set_major_formatter("{x:g}")
    panel.margins(x=0.2, y=0.02)
    panel.invert_yaxis()
    panel.legend(loc="upper right")
    return figure
