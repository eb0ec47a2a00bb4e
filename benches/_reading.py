"""From NVBench's JSON to measurements. Everything that is used is checked here, so that nothing later need doubt it."""

import ast
import contextlib
import math
from typing import Any, NamedTuple

from benches._measurement import CHECKED, FORM, LABEL, LITERALS, MEMORY, PART, ROLE, WALL_SPREAD, WALL_TIME, Measurement

_FORMAT = 1
_TYPES = {"int64": int, "float64": float, "string": str}
_WORDS = {str: "text", int: "a whole number", float: "a number", list: "a list", dict: "an object"}
_REQUIRED = object()


class _Part(NamedTuple):
    """A value of the document, and the way to it, for messages."""

    value: Any
    path: str

    def refuse(self, expected: str) -> ValueError:
        return ValueError(f"{self.path or 'it'} should be {expected}, but is {self.value!r:.60}")

    def of_type(self, kind: type) -> Any:
        if type(self.value) is not kind and not (kind is float and type(self.value) is int):
            raise self.refuse(_WORDS[kind])
        return self.value

    def amount(self, kind: type, least: int = 0) -> Any:
        if not least <= self.of_type(kind) < 2**63:
            raise self.refuse(f"finite, and at least {least}")
        return self.value

    def field(self, name: str, default: Any = _REQUIRED) -> "_Part":
        """A null stands for the default, if there is one."""
        if name not in self.of_type(dict) and default is _REQUIRED:
            raise ValueError(f"{self.path or 'it'} lacks {name!r}")
        value = self.value.get(name)
        return _Part(
            default if value is None and default is not _REQUIRED else value, f"{self.path}.{name}".lstrip(".")
        )

    def entries(self) -> list["_Part"]:
        return [_Part(each, f"{self.path}[{k}]") for k, each in enumerate(self.of_type(list))]

    def typed_value(self, name: str) -> "_Part":
        """NVBench writes each value as text, beside the name of its type."""
        kind, written = self.field("type"), self.field("value")._replace(path=f"{name} in {self.path}")
        if kind.of_type(str) not in _TYPES:
            raise kind.refuse(" or ".join(_TYPES))
        if kind.value == "string":
            return written._replace(value=written.of_type(str))
        try:
            return written._replace(value=_TYPES[kind.value](str(written.value)))
        except ValueError:
            raise written.refuse(_WORDS[_TYPES[kind.value]]) from None


def read_measurements(document: Any) -> tuple[list[Measurement], dict[int, str]]:
    """Also the name of each device. A document that is damaged raises ValueError, which names the place."""
    root = _Part(document, "")
    devices = {each.field("id").amount(int): each for each in root.field("devices").entries()}
    major = root.field("meta", {}).field("version", {}).field("json", {}).field("major", _FORMAT)
    if major.of_type(int) != _FORMAT:
        raise major.refuse(f"{_FORMAT}, the only format that this release reads")
    measurements = [
        _measurement(benchmark.field("name").of_type(str), state, devices)
        for benchmark in root.field("benchmarks").entries()
        for state in benchmark.field("states").entries()
    ]
    return measurements, {number: device.field("name").of_type(str) for number, device in devices.items()}


def _literals(note: _Part) -> dict[str, Any]:
    with contextlib.suppress(SyntaxError, ValueError, TypeError, MemoryError):
        if type(found := ast.literal_eval(note.of_type(str))) is dict:
            return found
    raise note.refuse("a dictionary")


def _measurement(benchmark: str, state: _Part, devices: dict[int, _Part]) -> Measurement:
    summaries = {
        summary.field("tag").of_type(str): entry
        for summary in state.field("summaries", []).entries()
        for entry in summary.field("data", []).entries()
        if entry.field("name").of_type(str) == "value"
    }

    def found(*tags: str, default: Any) -> _Part:
        tag = next((each for each in tags if each in summaries), None)
        return _Part(default, "") if tag is None else summaries[tag].typed_value(tag)

    def own(name: str, default: Any) -> _Part:
        return found(f"nv/python/{name}", default=default)

    axes = {each.field("name").of_type(str): each for each in state.field("axis_values").entries()}
    case = {name: each.typed_value(name) for name, each in axes.items()}
    if "Impl" not in case:
        raise ValueError(f"{state.path} lacks the axis 'Impl'")
    if (device := state.field("device")).of_type(int) not in devices:
        raise device.refuse("the id of one of the devices")
    median = found(f"nv/python/{WALL_TIME}", "nv/cold/time/gpu/median", default=None)
    spread = found(f"nv/python/{WALL_SPREAD}", "nv/cold/time/gpu/iqr/absolute", default=0)
    note = state.field("skip_reason", "").of_type(str) or ("NVBench kept no sample" if median.value is None else "")
    traffic = [tag for tag in summaries if tag.startswith(("nv/gmem/reads/", "nv/gmem/writes/"))]
    return Measurement(
        benchmark=benchmark,
        device=device.value,
        impl=case.pop("Impl").of_type(str),
        case={name: each.value for name, each in case.items()},
        form=own(FORM, "").of_type(str),
        seconds=None if note else median.amount(float),
        bytes=sum(found(tag, default=0).amount(int) for tag in traffic),
        peak=devices[device.value].field("global_memory_bus_bandwidth", 0).amount(float) or None,
        note=note,
        label=own(LABEL, "").of_type(str),
        part=own(PART, 1).amount(int, least=1),
        memory=own(MEMORY, 0).amount(int),
        by_wall_clock=f"nv/python/{WALL_TIME}" in summaries,
        # Too few samples have no spread. If that stayed infinite or NaN, it would excuse any change.
        spread=spread.amount(float) if math.isfinite(spread.of_type(float)) else 0,
        role=own(ROLE, "").of_type(str),
        checked=f"nv/python/{CHECKED}" not in summaries,
        literals=_literals(own(LITERALS, "{}")),
    )
