"""A run's measurements, read from NVBench's JSON."""

import json
import os
from pathlib import Path
from typing import Any

from benches import _plot, _table
from benches._measurement import CHECKED, FORM, LABEL, MEMORY, PART, ROLE, WALL_SPREAD, WALL_TIME, Measurement


class Results:
    """What `benches.run` returns. It prints, and displays in a notebook, as the closing table."""

    def __init__(self, document: dict[str, Any]) -> None:
        self.document = document
        devices = {device["id"]: device for device in document["devices"]}
        self.measurements = [
            _measurement(benchmark["name"], state, devices[state["device"]])
            for benchmark in document["benchmarks"]
            for state in benchmark["states"]
        ]
        self.device = ", ".join(devices[used]["name"] for used in sorted({m.device for m in self.measurements}))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Results":
        """Read a file written by `--json` or by `save`. Any other file raises ValueError."""
        content = Path(path).read_bytes()  # JSON is UTF-8, whatever the locale
        try:
            return cls(json.loads(content))
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error) if content else "it is empty"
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


def _value(entry: dict[str, str]) -> Any:
    return {"int64": int, "float64": float, "string": str}[entry["type"]](entry["value"])


def _measurement(benchmark: str, state: dict[str, Any], device: dict[str, Any]) -> Measurement:
    summaries = {
        summary["tag"]: _value(entry)
        for summary in state["summaries"] or ()
        for entry in summary.get("data") or ()
        if entry["name"] == "value"
    }
    case = {entry["name"]: _value(entry) for entry in state["axis_values"]}
    seconds = summaries.get(f"nv/python/{WALL_TIME}", summaries.get("nv/cold/time/gpu/median"))
    note = state.get("skip_reason") or ("" if seconds is not None else "NVBench kept no sample")
    return Measurement(
        benchmark=benchmark,
        device=state["device"],
        impl=case.pop("Impl"),
        case=case,
        form=summaries.get(f"nv/python/{FORM}", ""),
        seconds=None if note else seconds,
        bytes=sum(count for tag, count in summaries.items() if tag.startswith(("nv/gmem/reads/", "nv/gmem/writes/"))),
        peak=device.get("global_memory_bus_bandwidth"),
        note=note,
        label=summaries.get(f"nv/python/{LABEL}", ""),
        part=summaries.get(f"nv/python/{PART}", 1),
        memory=summaries.get(f"nv/python/{MEMORY}", 0),
        by_wall_clock=f"nv/python/{WALL_TIME}" in summaries,
        spread=summaries.get(f"nv/python/{WALL_SPREAD}", summaries.get("nv/cold/time/gpu/iqr/absolute", 0)),
        role=summaries.get(f"nv/python/{ROLE}", ""),
        checked=f"nv/python/{CHECKED}" not in summaries,
    )
