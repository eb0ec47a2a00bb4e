"""The GPU side of the benchmarks: against mocks of NVBench and the driver, through the compilers, and for real."""

import contextlib
import ctypes
import itertools
import json
import re
import subprocess
import sys
import types
from pathlib import Path

import numpy as np
import pytest

import coopkit
from benches import Results, _cli, _document, _gpu_runner, _machine
from benches._execution import Execution
from benches._selection import UsageError, everything, select
from benches.peers import kernels
from benches.workloads import Sweep, Train

PEAK = 1e12


class MockState:
    """Writes the summaries that NVBench would, with a time that depends only on the Impl."""

    def __init__(self, point, log):
        self.point, self.log, self.summaries, self.reason = point, log, [], None

    def get_device(self):
        return 0

    def get_axis_values(self):
        return dict(self.point)

    def add_element_count(self, count, column_name):
        self.summaries.append(_document.summary(f"nv/element_count/{column_name}", count))

    def add_global_memory_reads(self, size, /, column_name):
        self.summaries.append(_document.summary(f"nv/gmem/reads/{column_name}", size))

    def add_global_memory_writes(self, size, /, column_name):
        self.summaries.append(_document.summary(f"nv/gmem/writes/{column_name}", size))

    def add_summary(self, name, value):
        self.summaries.append(_document.summary(f"nv/python/{name}", value))

    def set_stream(self, stream):
        self.log.append("stream")

    def set_blocking_kernel_timeout(self, seconds):
        self.log.append("stall timeout")

    def set_timeout(self, seconds):
        self.log.append("timeout")

    def skip(self, reason):
        self.reason = reason

    def is_skipped(self):
        return self.reason is not None

    def get_skip_reason(self):
        return self.reason

    def exec(self, launcher, /, *, batched):
        self.log.append(f"exec batched={batched}")
        launcher(None)
        seconds = 1e-6 if self.point["Impl"] == "coopkit" else 3e-6
        self.summaries.append(_document.summary("nv/cold/time/gpu/median", seconds))


class MockBenchmark:
    def __init__(self, function):
        self.function, self.axes = function, {}

    def set_name(self, name):
        self.name = name

    def add_string_axis(self, name, values):
        self.axes[name] = str

    def add_int64_axis(self, name, values):
        self.axes[name] = int

    add_int64_power_of_two_axis = add_int64_axis


class MockNVBench(types.ModuleType):
    NVBenchRuntimeError = type("NVBenchRuntimeError", (RuntimeError,), {})

    def __init__(self):
        super().__init__("cuda.bench")
        self.benchmarks, self.log = [], []

    def register(self, function):
        self.benchmarks.append(MockBenchmark(function))
        return self.benchmarks[-1]

    def run_all_benchmarks(self, argv):
        self.argv, chosen = argv, []
        if "--unknown" in argv:
            raise self.NVBenchRuntimeError("Unrecognized command-line argument: `--unknown`.")
        for flag, value in itertools.pairwise(argv):
            if flag == "--benchmark":
                chosen.append((next(found for found in self.benchmarks if found.name == value), {}))
            elif flag == "--axis":
                name, exponents, words = re.fullmatch(r"(\w+)(\[pow2\])?=\[(.*)\]", value).groups()
                benchmark, axes = chosen[-1]
                axes[name] = [2 ** int(word) if exponents else benchmark.axes[name](word) for word in words.split(",")]
        device = {"id": 0, "name": "Mock GPU", "global_memory_bus_bandwidth": PEAK}
        benchmarks = [{"name": found.name, "states": list(self.states(found, axes))} for found, axes in chosen]
        Path(argv[-1]).write_text(json.dumps({"devices": [device], "benchmarks": benchmarks}))

    def states(self, benchmark, axes):
        for values in itertools.product(*reversed(axes.values())):
            state = MockState(dict(zip(axes, reversed(values))), self.log)
            benchmark.function(state)
            yield _document.state("", state.point, state.summaries, state.reason)


class HostAsGpu(_machine.Host):
    deferring_frees = contextlib.nullcontext

    def __init__(self, device):
        self.device = device


@pytest.fixture
def nvbench(monkeypatch):
    import cuda

    mock = MockNVBench()
    monkeypatch.setitem(sys.modules, "cuda.bench", mock)
    monkeypatch.setattr(cuda, "bench", mock, raising=False)
    monkeypatch.setattr(_gpu_runner, "Gpu", HostAsGpu)
    return mock


def run_under_nvbench(*arguments):
    flags, selections = select(arguments, on_gpu=False, user=None)
    return Results(_gpu_runner.run(Execution(selections, None, progress=False), everything(False, None), flags))


REDUCE = ("-b", "reduce", "-a", "Impl=[coopkit,numpy]", "-a", "Elements[pow2]=16", "-a", "Ring=int32-sum")


def test_mocks_have_only_what_nvbench_has():
    import cuda.bench

    declared = set(re.findall(r"def (\w+)\(", Path(cuda.bench.__file__).with_suffix(".pyi").read_text()))
    mocked = {name for mock in (MockState, MockBenchmark) for name in vars(mock) if not name.startswith("_")}
    assert mocked <= declared


def test_table_from_nvbench_results(nvbench):
    results = run_under_nvbench(*REDUCE, "-b", "host_time", "-a", "Impl=coopkit", "-a", "Call=reduce")
    assert re.search(r"int32-sum +2\^16 +1.00us +3.00x +26% +numpy +3.00us", repr(results))
    assert results.measurements[-1].seconds > 0
    assert nvbench.log.count("exec batched=False") == nvbench.log.count("stream") == 2
    assert "sample-count" in nvbench.argv
    assert not Path(nvbench.argv[-1]).exists()


def test_short_forms_reach_nvbench_as_its_flags(nvbench, monkeypatch):
    monkeypatch.setattr(_cli, "why_no_gpu", lambda: None)
    monkeypatch.setattr(Execution, "start_compiling", lambda *args: None)
    monkeypatch.setattr(Execution, "run", lambda *args: "not measured")
    assert _cli.main(["run", "--csv", "scan", "reduce", "-a", "Elements=2^10"]) == 0
    assert " --csv scan --benchmark reduce --axis Impl=" in " ".join(nvbench.argv)
    assert "Elements=[1024]" in nvbench.argv
    assert "run" not in nvbench.argv


def test_a_users_file_under_nvbench(nvbench, monkeypatch, tmp_path, capsys):
    source = tmp_path / "mine.py"
    source.write_text(
        "import benches\n"
        "@benches.benchmark(Impl=['mine', 'coopkit'], Threads=[128, 256])\n"
        "def f(state, Impl, Threads):\n"
        "    return benches.Trial(int, bytes=300_000, check=lambda: Threads == 256 and state.stream == 'timed')\n"
    )
    monkeypatch.setattr(_cli, "why_no_gpu", lambda: None)
    monkeypatch.setattr(HostAsGpu, "stream", "timed")
    assert _cli.main(["run", str(source), "--timeout", "1"]) == 1
    assert re.search(r"256 +3.00us +0.33x +10% +coopkit +1.00us", capsys.readouterr().out)
    assert [each.name for each in nvbench.benchmarks] == ["f"]
    assert " --timeout 1 --benchmark f " in " ".join(nvbench.argv)


def test_user_flags_keep_their_place_and_win(nvbench):
    run_under_nvbench("--min-time", "1", *REDUCE, "--batch-target-time", "0.1")
    assert "sample-count" not in nvbench.argv
    assert nvbench.argv.index("--min-time") < nvbench.argv.index("reduce") < nvbench.argv.index("--batch-target-time")
    assert "exec batched=True" in nvbench.log


@pytest.mark.parametrize(("flags", "cut_short"), [((), True), (("--min-samples", "50"), False)])
def test_slow_calls_get_few_samples_unless_the_user_asks(nvbench, monkeypatch, flags, cut_short):
    monkeypatch.setattr(_gpu_runner, "SLOW_CALL", 0)
    run_under_nvbench(*flags, *REDUCE)
    assert ("timeout" in nvbench.log) == cut_short


@pytest.mark.parametrize("flags", [(), ("--target-samples", "50")])
def test_the_sweep_under_nvbench(nvbench, monkeypatch, flags):
    pytest.importorskip("torch")
    prepared = []
    monkeypatch.setattr(Sweep, "prepare", lambda machine, points: prepared.append(len(points)))
    results = run_under_nvbench(*flags, "-b", "sweep", "-a", "Case=[1,15]")
    assert prepared == [8]
    assert "all 2 3.00x 3.00x 0" in " ".join(repr(results).split())
    assert ("--min-samples 7 --target-samples 7" in " ".join(nvbench.argv)) == (not flags)


def test_train_under_nvbench(nvbench, monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.setattr(Train, "prepare", lambda machine, points: None)
    axes = "Case=recurrence-short", "Impl=[coopkit,coopkit-wall,torch,copy]"
    results = run_under_nvbench("-b", "train", *(word for axis in axes for word in ("-a", axis)))
    assert [m.by_wall_clock for m in results.measurements] == [False, True, False, False]
    assert re.search(r"1.00us +3.00x +0.33", repr(results))


def test_a_failure_under_nvbench_is_kept(nvbench, monkeypatch):
    monkeypatch.setattr(coopkit, "reduce", lambda *args, **options: None)
    results = run_under_nvbench(*REDUCE)
    assert [m.impl for m in results.failures] == ["coopkit"]
    assert results.measurements[1].seconds == 3e-6


@pytest.mark.parametrize("reason", [None, "Warmup time did not meet skip_time limit"])
def test_nvbench_may_end_a_state_with_a_skip_or_an_error(nvbench, monkeypatch, reason):
    def stop(state, launcher, batched):
        state.reason = reason
        raise RuntimeError(reason or "Deadlock detected")

    monkeypatch.setattr(MockState, "exec", stop)
    notes = {m.note for m in run_under_nvbench(*REDUCE).measurements}
    assert notes == {reason or f"FAILED: RuntimeError: {_gpu_runner._STALLED}"}


def test_a_flag_that_nvbench_refuses(nvbench):
    with pytest.raises(UsageError, match="--unknown"):
        run_under_nvbench("--unknown", *REDUCE)


def test_without_nvbench(monkeypatch):
    monkeypatch.setitem(sys.modules, "cuda.bench", None)
    with pytest.raises(UsageError, match="install cuda-bench or pass --cpu"):
        run_under_nvbench(*REDUCE)


def test_transfers_in_pieces(monkeypatch):
    def device_array(shape, dtype):
        memory = np.zeros(shape, dtype)
        return types.SimpleNamespace(memory=memory, __cuda_array_interface__=memory.__array_interface__)

    def succeeding(function):
        return lambda *args: (function(*args[:3]), 0)[1:]

    monkeypatch.setattr(_machine, "_STAGING_BYTES", 64)
    gpu = object.__new__(_machine.Gpu)
    gpu.stream_handle, gpu._staging = 1, np.empty(64, np.uint8)
    gpu._cuda = types.SimpleNamespace(device_array=device_array)
    gpu._driver = types.SimpleNamespace(
        CUresult=types.SimpleNamespace(CUDA_SUCCESS=0),
        cuMemcpyHtoD=succeeding(ctypes.memmove),
        cuMemcpyDtoH=succeeding(ctypes.memmove),
        cuMemsetD8Async=succeeding(ctypes.memset),
        cuCtxSynchronize=lambda: (0,),
    )
    x = np.arange(51, dtype=np.float32).reshape(17, 3)
    array = gpu.put(x)
    np.testing.assert_array_equal(array.memory, x)
    np.testing.assert_array_equal(np.concatenate([piece.copy() for piece in gpu.read(array)]), x.ravel())
    gpu.poison(array)
    assert (array.memory > 1e36).all()


def test_cuda_peers_compile():
    pytest.importorskip("cuda.cccl")
    assert b"block_or" in kernels.compile_block_or((9, 0), 192).code
    baseline = kernels.compile_file("scatter_baseline.cu", (9, 0)).code
    assert b"scatter_64" in baseline
    assert b"scatter_any" in baseline


@pytest.mark.gpu
def test_on_a_gpu(tmp_path):
    path = tmp_path / "results.json"
    arguments = ["-b", "multi_block_bench", "-a", "ThreadsPerBlock=192", "-a", "NumBlocks=1024"]
    arguments += ["-b", "scatter_add", "-a", "Case=reference"]
    root = Path(coopkit.__file__).parent.parent
    subprocess.run([sys.executable, "-m", "benches", "--json", path, *arguments], check=True, cwd=root)
    ours = [m for m in Results.load(path).measurements if m.ours and m.seconds]
    always = {"coopkit", "coopkit-compat", "coopkit-axis", "coopkit-flat", "coopkit-kernel"}
    assert {m.impl for m in ours} - {"coopkit-mlir"} == always
    assert all(0 < m.share_of_peak < 1 for m in ours)
