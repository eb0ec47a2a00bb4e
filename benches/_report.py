"""Lays measurements out as the manual's page on performance, the README's table and its picture."""

from collections.abc import Callable, Iterator, Sequence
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
peer's time over ours, and after a comma come our other ways to make the call. Below 10 µs a ratio moves by about 5%
between runs. Wall clocks under a millisecond can differ twofold.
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


def _cell(name: str, states: Sequence[Measurement], naming_peer: bool = True) -> str:
    if (ours := next((m for m in states if m.impl == name), None)) is None:
        return ""
    if (peer := _peer(ours, states)) is None:
        return _time(ours)
    ratio = (peer.seconds or 0) / (ours.seconds or 1)
    peer_name = f" {peer.impl.removesuffix('-wall')}" * naming_peer
    return f"{_time(ours)} ({ratio:.{0 if ratio >= 10 else 2}f}×{peer_name})"  # noqa: RUF001


def _with_other_ways(states: Sequence[Measurement]) -> str:
    """The default call, and then our other ways of making it, such as with a plan."""
    others = [f"{m.impl.removeprefix('coopkit-')} {_time(m)}" for m in states if m.ours and m.impl != "coopkit"]
    return ", ".join([_cell("coopkit", states), *others])


def _with_users_kernel(states: Sequence[Measurement]) -> str:
    in_kernel = [_time(m) for m in states if m.impl == "coopkit-kernel"]
    return "; ".join([_cell("coopkit", states, naming_peer=False), *in_kernel])


def _table(rows: list[list[str]]) -> str:
    """Columns that are empty are left out."""
    heading, *body = zip(*[column for column in zip(*rows) if any(column[1:])])
    lines = ["| " + " | ".join(row) + " |" for row in (heading, *body)]
    return "\n".join([lines[0], "|---" * len(heading) + "|", *lines[1:]]) + "\n"


def _varies(members: list[Measurement], axis: str) -> bool:
    return len({m.case.get(axis) for m in members}) > 1


def _by_case(name: str, members: list[Measurement], leaving_out: Sequence[str] = ()) -> dict[str, list[Measurement]]:
    """By title: the benchmark's name and the values of the axes that vary."""
    axes = [axis for axis in members[0].case if axis not in leaving_out and _varies(members, axis)]

    def shown(axis: str, value: Any) -> str:
        return value if isinstance(value, str) else f"{axis}={axis_text(value)}"

    return grouped(members, lambda m: " ".join([name, *(shown(axis, m.case[axis]) for axis in reversed(axes))]))


def _across(benchmarks: dict[str, list[Measurement]], axis: str, cell: Callable[[list[Measurement]], str]) -> str:
    """A table with a column for each value of `axis`."""
    values = sorted({m.case[axis] for members in benchmarks.values() for m in members})
    rows = [[axis, *map(axis_text, values)]]
    for name, members in benchmarks.items():
        for title, states in _by_case(name, members, [axis]).items():
            rows.append([title, *(cell([m for m in states if m.case[axis] == value]) for value in values)])
    return _table(rows)


def _cases(benchmarks: dict[str, list[Measurement]]) -> str:
    rows = [["Benchmark and case", "coopkit"]]
    for name, members in benchmarks.items():
        rows += [[title, _with_other_ways(states)] for title, states in _by_case(name, members).items()]
    return _table(rows)


def _training(members: list[Measurement]) -> str:
    rows = [["Case", "Device", "Default arguments", "MB"]]
    under_jax = []
    for case, states in grouped(members, lambda m: m.case["Case"]).items():
        memory = next((f"{m.memory / 1e6:.0f}" for m in states if m.impl == "coopkit" and m.memory), "")
        rows.append([case, _cell("coopkit", states), _cell("coopkit-wall", states), memory])
        if cell := _cell("coopkit-jax", [m for m in states if m.impl in ("coopkit-jax", "jax")], naming_peer=False):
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


def _take(benchmarks: dict[str, list[Measurement]], axis: str) -> dict[str, list[Measurement]]:
    """Removes and returns those in which `axis` varies."""
    return {name: benchmarks.pop(name) for name in list(benchmarks) if _varies(benchmarks[name], axis)}


def _sections(measurements: list[Measurement]) -> Iterator[tuple[str, str]]:
    benchmarks = grouped([m for m in measurements if m.seconds], lambda m: m.benchmark)
    if members := benchmarks.pop("sweep", None):
        yield "Cases drawn at random", "These are the ratios of the cases that have a peer.\n\n" + _sweep(members)
    if members := benchmarks.pop("train", None):
        yield "Training", "Both passes. `MB` is our peak memory beyond the inputs.\n\n" + _training(members)
    by_size = [_across(own, axis, _with_users_kernel) for axis in _SIZE_AXES if (own := _take(benchmarks, axis))]
    if by_size:
        yield "By size", "After a semicolon is the same job as a user's own kernel.\n\n" + "\n".join(by_size)
    if own := _take(benchmarks, "Ring"):
        yield "By ring", "\n".join(_across({name: own[name]}, "Ring", _with_other_ways) for name in own)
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
        [title, _cell(ours.impl, [ours, peer], naming_peer=False), peer.impl.removesuffix("-wall")]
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
