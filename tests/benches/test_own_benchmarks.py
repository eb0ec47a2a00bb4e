"""A user's own benchmarks, from a file and from a notebook, on the host."""

import re
import sys
import textwrap
import threading

import numpy as np
import pytest

import benches
from benches._cli import main

from ..support.processes import ROOT, output_of, start

SUMS = """
@benches.benchmark(Count=[1000, 4096], Dtype=[np.int32, np.float64], Impl=["mine", "coopkit-like"])
def sums(state, Count, Dtype, Impl):
    assert state.stream is None
    if Count < 0:
        raise benches.Skip("too few")
    x, out = np.ones(Count, Dtype), np.zeros(Count, Dtype)
    return benches.Trial(lambda: np.cumsum(x, out=out), bytes=2 * x.nbytes, check=lambda: out[-1] == Count)

@benches.benchmark
def idle(state):
    return benches.Trial(lambda: None)
"""


@pytest.fixture
def run(tmp_path, capsys, monkeypatch):
    """Runs a file with that text. Gives the status, all the output, and the results if there are any."""
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(text, *arguments):
        source, path = tmp_path / "mine.py", tmp_path / "results.json"
        source.write_text("import numpy as np, benches\n" + textwrap.dedent(text))
        status = main(["--cpu", "run", str(source), "--json", str(path), *arguments])
        return status, "".join(capsys.readouterr()), benches.Results.load(path) if path.exists() else None

    return run


def test_a_file(run):
    status, output, results = run(SUMS)
    assert status == 0
    assert [(m.impl, m.case["Count"], m.case["Dtype"], m.bytes) for m in results.measurements[:-1]] == [
        (impl, count, dtype, 2 * count * np.dtype(dtype).itemsize)
        for count in (1000, 4096)
        for dtype in ("int32", "float64")
        for impl in ("mine", "coopkit-like")
    ]
    mine, peer = (m.seconds for m in results.measurements[6:8])
    assert re.search(r"Count +Dtype +mine +ratio +BW +fastest peer +time\n", output)
    assert re.search(rf"2\^12 +float64 .* {peer / mine:.2f}x .* coopkit-like", output)
    assert re.search(r"\nidle\n *idle\n *[\d.]+us\n", output)
    assert "8 results checked and correct, 0 failed, 1 not checked." in output


def test_axes_choose_benchmarks_and_states(run):
    status, output, results = run(SUMS, "-a", "Count=[-1,2^3]", "-a", "Dtype=float64", "-a", "Impl=coopkit-like")
    assert (status, [(m.bytes, m.ours) for m in results.measurements[1:]]) == (0, [(128, False)])
    assert "Skipped 1: too few" in output
    assert [m.benchmark for m in run(SUMS, "idle")[2].measurements] == ["idle"]


def test_a_plot_finds_the_axis_of_sizes(run):
    pytest.importorskip("matplotlib").use("agg")
    lines = run(SUMS, "-a", "Impl=mine")[2].plot().lines
    assert {line.get_label(): list(line.get_xdata()) for line in lines} == {
        "mine, int32": [8000, 32768],
        "mine, float64": [16000, 65536],
    }


def test_set_up_and_check_come_once_around_the_timed_calls(run):
    text = """
        @benches.benchmark
        def f(state):
            print("<set-up>")
            return benches.Trial(lambda: print("<launch>"), check=lambda: print("<check>") or True)
    """
    assert re.findall("<(.*)>", run(text, "--min-samples", "2")[1]) == ["set-up", *["launch"] * 3, "check"]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return None", "TypeError: f must return a benches.Trial, not NoneType"),
        ("raise OSError('no data')", "OSError: no data"),
        ("raise SystemExit(0)", "SystemExit"),
        ("return benches.Trial(int, notes={'a': None})", "notes must be"),
        ("return benches.Trial(np.zeros(3))", "launch must be a function, such as a lambda, not ndarray"),
        ("return benches.Trial(int, check=False)", "check must be a function"),
        ("return benches.Trial(int, bytes=1.5)", "must be counts, not 1.5"),
        ("return benches.Trial(lambda: 1 / 0)", "ZeroDivisionError"),
        ("return benches.Trial(int, check=lambda: np.False_)", "wrong result: the check returned False"),
        ("return benches.Trial(int, check=lambda: None)", "must return whether the result is right"),
        ("return benches.Trial(int, check=lambda: np.ones(2) == 1)", "ambiguous"),
    ],
)
def test_a_state_that_fails_spares_the_rest(body, message, run):
    text = f"""
        @benches.benchmark(N=[1, 2])
        def f(state, N):
            if N == 1:
                {body}
            return benches.Trial(int, check=lambda: True)
    """
    status, output, results = run(text)
    assert (status, [m.failed for m in results.measurements]) == (1, [True, False])
    assert re.search(f"N=1 FAILED: .*{re.escape(message)}", output)


def with_axes(axes, parameters="state, N"):
    return f"@benches.benchmark({axes})\ndef f({parameters}): pass"


@pytest.mark.parametrize(
    ("text", "arguments", "message"),
    [
        ("def f(state): pass", [], "mine.py has no benchmark"),
        ("\n1 / 0", [], "mine.py, line 3: ZeroDivisionError"),
        ("raise SystemExit(0)", [], "line 2: SystemExit"),
        ("def f(:", [], "SyntaxError"),
        (with_axes("N=[1], M=[2]"), [], "line 2: TypeError: f must take the state and its axes, as in f(state, N, M)"),
        (with_axes("N=[1]", "state, N, M"), [], "missing a required argument: 'M'"),
        (with_axes("N=[1]", "N"), [], "as in f(state, N)"),
        (with_axes("N=[]"), [], "the axis N has no values"),
        (with_axes("N=[[1, 2]]"), [], "the axis N cannot hold '[1, 2]'"),
        (with_axes("N=[lambda: 1, lambda: 2]"), [], "must have different names"),
        (with_axes("ring=[1]", "state, ring"), [], "cannot be called ring"),
        (with_axes("[1, 2]"), [], "takes its axes as keywords"),
        (with_axes("N=[1]") + "\ng = f\n" + with_axes("N=[2]"), [], "2 benchmarks are called f"),
        (SUMS, ["-a", "Size=3"], "sums has no axis 'Size'; it has Impl"),
        (SUMS, ["-a", "Dtype=int8"], "choose from int32, float64"),
        (SUMS, ["reduce"], "there is no benchmark 'reduce'; choose from sums, idle"),
        (SUMS, ["absent.py"], "there is no file absent.py"),
        (with_axes("Ring=['a']", "state, Ring"), ["--ring", "rings:Max"], "f has a fixed ring"),
    ],
)
def test_bad_files_and_command_lines(text, arguments, message, run):
    status, output, results = run(text, *arguments)
    assert (status, results) == (2, None)
    assert message in output


def test_a_function_from_a_notebook():
    offset = 7

    @benches.benchmark(Count=[10, 20], Exclusive=[False, True])
    def counted(state, Count, Exclusive):
        return benches.Trial(int, bytes=Count + offset, check=lambda: Exclusive is True)

    results = benches.run(counted, Count=[3, 5], Exclusive=True, flags=["--cpu"], progress=False)
    assert [(m.benchmark, m.bytes) for m in results.measurements] == [("counted", 10), ("counted", 12)]
    with pytest.raises(RuntimeError, match="Exclusive=False Count=3 FAILED: wrong result"):
        benches.run(counted, Count=3, flags=["--cpu"], progress=False)


def test_run_refuses_at_once():
    lock = threading.Lock()

    def locked(state):
        return benches.Trial(lock.locked)

    with pytest.raises(ValueError, match=r"locked is not .* marked with @benches\.benchmark"):
        benches.run(locked)
    with pytest.raises(ValueError, match="no axis 'Size'"):
        benches.run(benches.benchmark(locked), Size=3)
    with pytest.raises(ValueError, match=r"cannot be sent there .*lock"):
        benches.run(benches.benchmark(locked))


def test_a_module_that_runs_itself_on_import_does_not_recur(tmp_path):
    (tmp_path / "eager.py").write_text(
        "import benches\n"
        "def work(): pass\n"
        "benches.run(benches.benchmark(lambda state: benches.Trial(work)), flags=['--cpu'])\n"
    )
    with start("import sys; sys.path.append(sys.argv[1]); import eager", tmp_path) as process:
        assert 'only if __name__ == "__main__"' in process.communicate(timeout=600)[1]


def test_the_tunings_are_benchmarks(tmp_path):
    pytest.importorskip("torch")
    path = tmp_path / "results.json"
    axes = ["-a", "threads=[128,512]", "-a", "Case=2^12"]
    assert main(["--cpu", "--json", str(path), str(ROOT / "tools/tune.py"), "SCAN", *axes]) == 0
    assert [(m.case["threads"], m.note) for m in benches.Results.load(path).measurements] == [
        (threads, "the tunings are for a GPU") for threads in (128, 512)
    ]


KERNEL = """
import sys

import numpy as np
from numba import cuda

import benches, coopkit, rings

ring = rings.PlusTimes(np.int32)
scan = coopkit.grid.scan(ring, 64)

@cuda.jit
def kernel(space, x, out):
    out[cuda.grid(1)] = scan(space, x[cuda.grid(1)])

@benches.benchmark(Blocks=[2, 3])
def my_scan(state, Blocks):
    on_gpu, items = state.stream is not None, np.arange(64 * Blocks, dtype=np.int32)
    x, out = map(cuda.to_device if on_gpu else np.copy, (items, 0 * items))
    space = coopkit.grid.workspace(ring, Blocks, like=x)
    launch = kernel[Blocks, 64, state.stream] if on_gpu else coopkit.testing.emulate(kernel)[Blocks, 64]

    def is_right():
        return ((out.copy_to_host() if on_gpu else out) == items.cumsum()).all()

    return benches.Trial(lambda: launch(space, x, out), bytes=2 * x.nbytes, check=is_right)

if __name__ == "__main__":
    print(benches.run(my_scan, Blocks=5, flags=sys.argv[1:], progress=False))
"""


@pytest.mark.parametrize("flags", [["--cpu"], pytest.param([], marks=pytest.mark.gpu)], ids=["emulator", "gpu"])
def test_a_kernel_from_a_file_and_from_main(flags, tmp_path):
    source, path = tmp_path / "mine.py", tmp_path / "results.json"
    source.write_text(KERNEL)
    output_of(start("import benches.__main__", "run", source, "--json", path, *flags))
    assert [(m.bytes, m.seconds > 0, bool(m.peak)) for m in benches.Results.load(path).measurements] == [
        (size, True, not flags) for size in (1024, 1536)
    ]
    assert "1 results checked and correct, 0 failed." in output_of(start(KERNEL, *flags))
