"""A run's measurements, read from NVBench's JSON."""

import json
import os
from pathlib import Path
from typing import Any

from benches import _plot, _table
from benches._measurement import Measurement, grouped
from benches._reading import read_measurements


class Results:
    """What `benches.run` returns. It prints, and displays in a notebook, as the closing table."""

    def __init__(self, document: dict[str, Any]) -> None:
        self.document = document
        self.measurements, devices = read_measurements(document)
        self.device = ", ".join(devices[used] for used in sorted({m.device for m in self.measurements}))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Results":
        """Read a file written by `--json` or by `save`. Any other file raises ValueError."""
        content = Path(path).read_bytes()  # JSON says its own encoding, whatever the locale
        try:
            return cls(json.loads(content))
        except (ValueError, RecursionError) as error:
            cause = error if content else "it is empty"
            raise ValueError(f"{path} is damaged, or is not a result file: {cause}") from error

    def save(self, path: str | os.PathLike[str]) -> None:
        Path(path).write_text(json.dumps(self.document, indent=2) + "\n")

    @property
    def failures(self) -> list[Measurement]:
        return [measurement for measurement in self.measurements if measurement.failed]

    def to_dataframe(self) -> Any:
        """A pandas DataFrame with a row for every state, the peers' and the skipped ones included."""
        import pandas

        return pandas.DataFrame(
            {
                "benchmark": m.benchmark,
                "Impl": m.impl,
                **m.case,
                "seconds": m.seconds,
                "bytes_per_second": m.bandwidth,
                "share_of_peak": m.share_of_peak,
                "note": m.note,
                **({"label": m.label, "bytes": m.bytes, "part": m.part} if m.label else {}),
                **({"peak_memory": m.memory} if m.memory else {}),
            }
            for m in self.measurements
        )

    def plot(self, x: str | None = None, hue: str | None = None, y: str | None = None) -> Any:
        """`y` is "time", "bandwidth" or "ratio", against the axis `x`, with a colour for each value of the axis `hue`.

        Those that are left out are chosen from what varies. Returns matplotlib Axes, one for each benchmark.
        """
        return _plot.plot(self.measurements, self.device, x, hue, y)

    def best(self, *axes: str) -> Any:
        """The fastest state's axes, as a dictionary. Given names, a list with the best for each of their values."""
        if not (timed := [m for m in self.measurements if m.seconds is not None]):
            raise ValueError("there is no best state, since none has a time")
        if len(benchmarks := grouped(timed, lambda m: m.benchmark)) > 1:
            raise ValueError(f"these results are of several benchmarks, so none is best: {', '.join(benchmarks)}")
        timed[0].require_axes(axes)
        groups = grouped(timed, lambda m: tuple(m.point[axis] for axis in axes)).values()
        winners = [min(states, key=lambda m: m.seconds or 0) for states in groups]
        # A benchmark that has no `Impl` of its own has its name there.
        has_impl = any(m.impl != m.benchmark for m in self.measurements)
        found = [dict(reversed((m.point if has_impl else m.case).items())) | m.literals for m in winners]
        return found if axes else found[0]

    def __repr__(self) -> str:
        return _table.as_text(self.device, *_table.closing(self.measurements))

    def _repr_html_(self) -> str:
        return _table.as_html(self.device, *_table.closing(self.measurements))
