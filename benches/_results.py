"""A run's measurements, read from NVBench's JSON."""

import json
import os
from pathlib import Path
from typing import Any

from benches import _plot, _table
from benches._measurement import Measurement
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

    def plot(self) -> Any:
        """Bandwidth against size, with the peers and the card's limit. Returns matplotlib Axes, one a benchmark."""
        return _plot.bandwidth(self.measurements, self.device)

    def __repr__(self) -> str:
        return _table.as_text(self.device, *_table.closing(self.measurements))

    def _repr_html_(self) -> str:
        return _table.as_html(self.device, *_table.closing(self.measurements))
