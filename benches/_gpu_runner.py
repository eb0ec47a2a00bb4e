"""Runs the benchmarks under NVBench."""

import ctypes
import functools
import json
import sys
import tempfile
import time
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benches._benchmark import Benchmark, Skip, Trial, traffic
from benches._execution import Execution
from benches._machine import Gpu
from benches._selection import Selection, UsageError, axis_inputs

SAMPLES = 20
# A call that takes longer than this is sampled only for SLOW_TIMEOUT seconds.
SLOW_CALL, SLOW_TIMEOUT = 0.005, 0.1
# A call that waits for its stream stalls until NVBench gives up, by default for 30 seconds.
STALL_TIMEOUT = 3.0
_STALLED = (
    "the timed call waits for the GPU, which NVBench holds while it launches; "
    "look for a copy to or from the host, a synchronize, or a coopkit call without check=False"
)

_CRITERION_FLAGS = {"--stopping-criterion", "--min-time", "--max-noise"}
_SAMPLING_FLAGS = {*_CRITERION_FLAGS, "--target-samples", "--min-samples", "--timeout", "--profile"}


class _StateTimer:
    def __init__(self, state: Any, machine: Gpu, flags: set[str]) -> None:
        self._state, self._machine, self._flags = state, machine, flags

    def note(self, name: str, value: int | float | str) -> None:
        self._state.add_summary(name, value)

    def describe(self, trial: Trial) -> None:
        state = self._state
        if trial.items:
            state.add_element_count(int(trial.items), "Items")
        for way, column, size in traffic(trial):
            getattr(state, f"add_global_memory_{way}")(size, column_name=column)

    def time(self, trial: Trial) -> None:
        state, launch = self._state, trial.launch
        state.set_stream(self._machine.stream)
        state.set_blocking_kernel_timeout(STALL_TIMEOUT)
        if not self._flags & _SAMPLING_FLAGS and self._duration(launch) > SLOW_CALL:
            state.set_timeout(SLOW_TIMEOUT)
        # Freeing device memory waits for the GPU, which NVBench holds while it launches.
        with self._machine.deferring_frees():
            try:
                state.exec(lambda _: launch(), batched="--batch-target-time" in self._flags)
            except RuntimeError as error:
                if state.is_skipped():  # how --skip-time ends a state
                    raise Skip(state.get_skip_reason()) from None
                if "deadlock" in str(error).lower():
                    raise RuntimeError(_STALLED) from None
                raise

    def _duration(self, launch: Callable[[], None]) -> float:
        start = time.perf_counter()
        launch()
        self._machine.synchronize()
        return time.perf_counter() - start


def run(execution: Execution, available: list[Selection], shared_flags: list[str]) -> dict[str, Any]:
    """Returns NVBench's JSON document. Flags such as `--list` end the process instead."""
    try:
        import cuda.bench as nvbench

        refusal = nvbench.NVBenchRuntimeError  # the first use of a name is what loads the extension
    except ImportError as error:
        raise UsageError(
            f"NVBench does not load; install cuda-bench or pass --cpu. It has wheels only for x86-64 ({error})"
        ) from None

    flags = {*shared_flags, *(flag for selection in execution.selections for flag in selection.flags)}

    @functools.cache
    def machine_for(device: int) -> Gpu:
        machine = Gpu(device)
        execution.start_compiling(machine)
        return machine

    def run_state(benchmark: Benchmark, state: Any) -> None:
        machine = machine_for(state.get_device())
        timer = _StateTimer(state, machine, flags)
        if reason := execution.run(machine, benchmark, state.get_axis_values(), timer):
            state.skip(reason)

    for selection in available:
        benchmark = nvbench.register(functools.partial(run_state, selection.benchmark))
        benchmark.set_name(selection.benchmark.name)
        for axis in selection.axes.values():
            kind = "int64_power_of_two" if axis.powers_of_two else axis.kind
            getattr(benchmark, f"add_{kind}_axis")(axis.name, axis_inputs(axis))

    # NVBench does not show Python its measurements, so they are read back from a file. It comes last, so
    # that a flag which exits at once leaves nothing behind.
    path = Path(tempfile.gettempdir()) / f"coopkit-benches-{uuid.uuid4().hex}.json"
    sys.stdout.flush()
    try:
        nvbench.run_all_benchmarks([*_command_line(execution.selections, shared_flags, flags), "--json", str(path)])
        return json.loads(path.read_bytes())
    except refusal as error:
        raise UsageError(str(error)) from None
    finally:
        ctypes.CDLL(None).fflush(None)  # NVBench's output belongs before ours
        path.unlink(missing_ok=True)


def _command_line(selections: list[Selection], shared_flags: list[str], flags: set[str]) -> list[str]:
    """Our defaults come first, so that the user's flags override them."""
    arguments = ["python -m benches", "--devices", "0"]
    if not flags & _CRITERION_FLAGS:
        arguments += ["--stopping-criterion", "sample-count", "--target-samples", str(SAMPLES)]
    arguments += shared_flags
    for selection in selections:
        arguments += ["--benchmark", selection.benchmark.name]
        for axis in selection.axes.values():
            values = ",".join(map(str, axis_inputs(axis)))
            arguments += ["--axis", f"{axis.name}{'[pow2]' if axis.powers_of_two else ''}=[{values}]"]
        if selection.benchmark.samples and not flags & _SAMPLING_FLAGS:
            count = str(selection.benchmark.samples)
            arguments += ["--min-samples", count, "--target-samples", count]
        arguments += selection.flags
    return arguments
