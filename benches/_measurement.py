"""One state of a result file, and the words by which the file says what it holds."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any, TypeVar

T = TypeVar("T")

# Result files can only say that a state was skipped, so a failure is a skip whose reason starts with this.
FAILED = "FAILED: "
# How NVBench itself marks a state that raised or was interrupted.
_NVBENCH_FAILED = "Unexpected error"
# The summaries that a state adds to NVBench's own.
READ, WRITTEN, FORM, WALL_TIME = "Read", "Written", "Form", "Wall time (s)"
LABEL, PART, MEMORY = "Label", "Part", "Peak memory (B)"
TOTAL, WALL_SPREAD, CHECKED = "Bytes", "Wall time IQR (s)", "Checked"
# The values of those axes that hold words for tuples and the like, as a dictionary in Python's notation.
LITERALS = "Values"
# Which side of the ratio a state is on. Where it does not say, the names that start with "coopkit" are ours.
ROLE, OURS, PEER = "Role", "ours", "peer"
# The implementation of `train` that only moves a case's bytes, and so is no peer.
YARDSTICK = "copy"

# A title and rows, the first of them the heading.
Table = tuple[str, list[list[str]]]


@dataclass(frozen=True)
class Measurement:
    """One state. `seconds` is the median, and is None if the state was skipped or failed."""

    benchmark: str
    device: int
    impl: str
    case: dict[str, int | float | str]
    form: str
    seconds: float | None
    bytes: int
    # The device's theoretical bandwidth in bytes a second; a CPU has none.
    peak: float | None
    note: str
    # Says what the case is, where its axes do not.
    label: str = ""
    # A slow peer is measured on a case this many times smaller, so its time is a lower bound.
    part: int = 1
    # The peak memory in bytes, where it was measured.
    memory: int = 0
    by_wall_clock: bool = False
    # The seconds between the quartiles of the samples.
    spread: float = 0
    role: str = ""
    checked: bool = True
    literals: dict[str, Any] = field(default_factory=dict)

    @property
    def point(self) -> dict[str, Any]:
        return {"Impl": self.impl, **self.case}

    def require_axes(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in self.point:
                raise ValueError(f"{self.benchmark} has no axis {name!r}; it has {', '.join(self.point)}")

    @property
    def failed(self) -> bool:
        return self.note.startswith((FAILED, _NVBENCH_FAILED))

    @property
    def ours(self) -> bool:
        return self.role == OURS if self.role else self.impl.startswith("coopkit")

    @property
    def axes_text(self) -> str:
        return " ".join([f"Impl={self.impl}", *(f"{axis}={axis_text(value)}" for axis, value in self.case.items())])

    @property
    def bandwidth(self) -> float | None:
        return self.bytes / self.seconds if self.seconds and self.bytes else None

    @property
    def share_of_peak(self) -> float | None:
        return self.bandwidth / self.peak if self.bandwidth and self.peak else None


def fastest_peer(states: Iterable[Measurement]) -> Measurement | None:
    """The states all have a time."""
    return min((m for m in states if not m.ours), key=lambda m: m.seconds or 0, default=None)


def grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> dict[Any, list[T]]:
    groups: dict[Any, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def axis_text(value: int | float | str) -> str:
    if isinstance(value, int) and value >= 1024 and value.bit_count() == 1:
        return f"2^{value.bit_length() - 1}"
    return str(value)


def duration_text(seconds: float) -> str:
    unit, size = ("s", 1.0) if seconds >= 1 else ("ms", 1e-3) if seconds >= 1e-2 else ("us", 1e-6)
    value = seconds / size
    return f"{value:.{0 if value >= 100 else 1 if value >= 10 else 2}f}{unit}"


def bandwidth_text(m: Measurement) -> str:
    if m.share_of_peak:
        return f"{m.share_of_peak:.0%}"
    return f"{m.bandwidth / 1e9:.1f}" if m.bandwidth else "-"
