"""Builds NVBench's JSON layout for a run on the CPU."""

import platform
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from benches._benchmark import Point
from benches._selection import Selection, axis_inputs
from benches._threads import CORES

Json = dict[str, Any]


def _named(name: str, value: int | float | str) -> Json:
    kind = {int: "int64", float: "float64", str: "string"}[type(value)]
    return {"name": name, "type": kind, "value": str(value)}


def summary(tag: str, value: int | float | str) -> Json:
    return {"tag": tag, "name": tag.rpartition("/")[2], "data": [_named("value", value)]}


def time_summaries(samples: Sequence[float]) -> list[Json]:
    least, q1, middle, q3, most = np.quantile(samples, [0, 0.25, 0.5, 0.75, 1])
    mean, deviation = np.mean(samples), np.std(samples)
    figures = {
        **{"min": least, "q1": q1, "median": middle, "q3": q3, "max": most, "mean": mean},
        **{"stdev/absolute": deviation, "stdev/relative": deviation / mean},
        **{"iqr/absolute": q3 - q1, "iqr/relative": (q3 - q1) / middle},
    }
    # NVBench's compare tools read only the "gpu" tags, which here mean the device that did the work.
    times = [
        summary(f"nv/cold/time/{clock}/{name}", float(value))
        for clock in ("cpu", "gpu")
        for name, value in figures.items()
    ]
    return [summary("nv/cold/sample_size", len(samples)), *times]


def state(name: str, point: Point, summaries: list[Json], skip_reason: str | None) -> Json:
    return {
        "name": f"Device=0 {name}",
        "device": 0,
        "type_config_index": 0,
        "axis_values": [_named(axis, value) for axis, value in point.items()],
        "summaries": None if skip_reason else summaries,
        "is_skipped": bool(skip_reason),
        **({"skip_reason": skip_reason} if skip_reason else {}),
    }


def benchmark(number: int, selection: Selection, states: list[Json]) -> Json:
    axes = [
        {
            "name": axis.name,
            "type": axis.kind,
            "flags": "pow2" if axis.powers_of_two else "",
            "values": [
                {"input_string": str(given), "description": "", "value": value}
                for given, value in zip(axis_inputs(axis), axis.values)
            ],
        }
        for axis in selection.axes.values()
    ]
    return {"name": selection.benchmark.name, "index": number, "devices": [0], "axes": axes, "states": states}


def document(benchmarks: list[Json]) -> Json:
    return {
        "meta": {"argv": sys.argv, "version": {"json": {"major": 1, "minor": 0, "patch": 0, "string": "1.0.0"}}},
        "devices": [{"id": 0, "name": f"CPU back end ({platform.machine()}, {CORES} cores)"}],
        "benchmarks": benchmarks,
    }
