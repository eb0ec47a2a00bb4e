"""CUB's device-wide algorithms, through `cuda.compute`."""

import functools
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import numpy as np

from benches._benchmark import Point, Skip
from benches._machine import Gpu, Machine
from benches._rings import SUBJECTS, Subject
from benches.peers.background import job
from benches.peers.kernels import compile_file
from benches.peers.libraries import require

NAME = "cuda.compute"

_BUILT_IN: dict[Any, str] = {np.add: "PLUS", np.bitwise_or: "BIT_OR", np.maximum: "MAXIMUM", np.minimum: "MINIMUM"}
_IN_OPERATORS_FILE = ("saturating", "affine")


def _operator(name: str, capability: tuple[int, ...]) -> Any:
    code = compile_file("operators.cu", capability, "ltoir", link_time_optimization=True, relocatable_device_code=True)
    return require(NAME).op.RawOp(ltoir=code.code, name=name)


def build(algorithm: str, ring_name: str, capability: tuple[int, ...]) -> tuple[Any, dict[str, Any]]:
    """The algorithm, compiled but not loaded, and the arguments that each call of it repeats."""
    compute = require(NAME)
    if not hasattr(compute, "make_reduce_into"):
        raise Skip(f"{NAME} does not load")
    subject = SUBJECTS[ring_name]
    op = getattr(compute.OpKind, _BUILT_IN[subject.add]) if subject.add else _operator(ring_name, capability)
    # It takes a tuple as one array of pairs.
    dtype = np.uint64 if isinstance(subject.dt, tuple) else subject.dt
    arrays = {"d_in": compute.ProxyArray(dtype), "d_out": compute.ProxyArray(dtype)}
    if algorithm == "inclusive_scan":
        fixed = {"op": op, "init_value": None}
    else:
        fixed = {"op": op, "h_init": np.array([subject.ring.zero], dtype)}
    if algorithm == "segmented_reduce":
        arrays |= {"start_offsets_in": compute.ProxyArray(np.int32), "end_offsets_in": compute.ProxyArray(np.int32)}
    return getattr(compute, f"make_{algorithm}")(**arrays, **fixed, compute_capability=capability), fixed


def _refusal(algorithm: str, subject: Subject) -> str | None:
    if not subject.add and subject.name not in _IN_OPERATORS_FILE:
        return f"{NAME} cannot express the ring"
    if subject.name == "affine" and algorithm != "inclusive_scan":
        return f"{NAME} reduces only with operators that commute"
    return None


def _start(machine: Machine, algorithm: str, subject: Subject) -> Future[Any]:
    assert isinstance(machine, Gpu)
    return job(build, algorithm, subject.name, machine.compute_capability)


def start_compiling(machine: Machine, algorithm: str, point: Point, subject: Subject) -> None:
    """Each algorithm and operator takes seconds to compile."""
    if point["Impl"] == NAME and not _refusal(algorithm, subject):
        _start(machine, algorithm, subject)


def prepare(machine: Machine, algorithm: str, subject: Subject) -> Callable[..., Callable[[], Any]]:
    """A function from the algorithm's arrays and sizes to a launch whose temporary storage is allocated."""
    if reason := _refusal(algorithm, subject):
        raise Skip(reason)
    call, fixed = _start(machine, algorithm, subject).result()

    return functools.partial(_with_storage, machine, call, **fixed)


def _with_storage(machine: Machine, call: Any, **arguments: Any) -> Callable[[], Any]:
    storage = machine.empty((max(1, call(temp_storage=None, stream=machine.stream, **arguments)),), np.uint8)
    return lambda: call(temp_storage=storage, stream=machine.stream, **arguments)


def histogram(machine: Machine, x: Any, counts: Any) -> Callable[[], Any]:
    """Of even bins from 0 to 1."""
    levels = {
        "h_num_output_levels": np.full(1, counts.size + 1, np.int32),
        "h_lower_level": np.zeros(1, np.float32),
        "h_upper_level": np.ones(1, np.float32),
    }
    arguments = {"d_samples": x, "d_histogram": counts, "num_samples": x.size, **levels}
    return _with_storage(machine, require(NAME).make_histogram_even(**arguments), **arguments)


def scan_of_bytes(machine: Machine, operator: str, x: Any, out: Any) -> Callable[[], Any]:
    assert isinstance(machine, Gpu)
    arguments = {"d_in": x, "d_out": out, "op": _operator(operator, machine.compute_capability), "init_value": None}
    return _with_storage(machine, require(NAME).make_inclusive_scan(**arguments), num_items=x.size, **arguments)
