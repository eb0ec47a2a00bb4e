"""What `--json`, `--csv` and `--md` write for a run on the CPU. On a GPU, NVBench writes them."""

import csv
import io
import json
from collections.abc import Callable
from typing import Any

from benches._measurement import LABEL, PART, Measurement, grouped
from benches._results import Results


def _rows(measurements: list[Measurement]) -> list[dict[str, Any]]:
    """They all have the same keys, so a benchmark's row is blank under the axes of the others."""
    axes = dict.fromkeys((axis for m in measurements for axis in m.case), "")
    has_labels = any(m.label for m in measurements)
    return [
        {
            "Benchmark": m.benchmark,
            "Impl": m.impl,
            **axes,
            **m.case,
            "Skipped": "Yes" if m.note else "No",
            "Median (sec)": f"{m.seconds:.9g}" if m.seconds else "",
            "Bytes": m.bytes or "",
            "Note": m.note,
            **({LABEL: m.label, PART: m.part} if has_labels else {}),
        }
        for m in measurements
    ]


def _as_csv(document: dict[str, Any]) -> str:
    rows, text = _rows(Results(document).measurements), io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([rows[0].keys(), *(row.values() for row in rows)])
    return text.getvalue()


def _as_markdown(document: dict[str, Any]) -> str:
    results = Results(document)
    lines = [f"# {results.device}"]
    for benchmark, members in grouped(results.measurements, lambda m: m.benchmark).items():
        rows = _rows(members)
        columns = [name for name in rows[0] if name != "Benchmark"]
        table = [columns, ["---"] * len(columns), *([str(row[name]) for name in columns] for row in rows)]
        lines += ["", f"## {benchmark}", ""]
        lines += ["| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |" for cells in table]
    return "\n".join(lines) + "\n"


WRITERS: dict[str, Callable[[dict[str, Any]], str]] = {
    "json": lambda document: json.dumps(document, indent=2) + "\n",
    "csv": _as_csv,
    "md": _as_markdown,
}
