"""`python -m benches` and `benches.run`, on the CPU back end."""

import csv
import json
import re
import signal
import sys

import numpy as np
import pytest

import benches
import coopkit
from benches._cli import main
from benches._command_line import in_flags
from benches._selection import select
from benches.workloads import WORKLOADS

from ..support.processes import ROOT, output_of, start

RELEASED = ROOT / "tests/released/0.1.0/cpu-results.json"
SMALL_REDUCE = ["--cpu", "-b", "reduce", "-a", "Elements[pow2]=[8:10:2]", "-a", "Ring=int32-sum"]
ONLY_NUMPY = ["-a", "Impl=[coopkit,numpy]"]
FEWEST_STATES = {
    "NumBlocks": "64",
    "ThreadsPerBlock": "192",
    "Elements": "1000",
    "Ring": "float32-sum",
}


@pytest.mark.parametrize("workload", WORKLOADS, ids=lambda workload: workload.name)
def test_every_benchmark_runs_and_is_right(workload, tmp_path):
    if workload.name in ("sweep", "train"):
        pytest.importorskip("torch")
    axes = {axis.name: axis for axis in workload.axes(on_gpu=False)}
    chosen = {name: value for name, value in FEWEST_STATES.items() if name in axes}
    if "Case" in axes:
        chosen["Case"] = axes["Case"].values[0]
    if workload.name == "train":  # its compiled peers take a minute, and have tests of their own
        chosen["Impl"] = "[coopkit,torch]"
    narrowing = [word for name, value in chosen.items() for word in ("-a", f"{name}={value}")]
    path = tmp_path / "results.json"
    assert main(["--cpu", "--min-samples", "1", "--json", str(path), "-b", workload.name, *narrowing]) == 0
    ours = workload.name != "block_sort"  # where ours is a kernel, and only NumPy runs on the host
    assert any(m.ours == ours and m.seconds > 0 for m in benches.Results.load(path).measurements if not m.note)


def test_closing_table_and_result_file(tmp_path, capsys):
    path = tmp_path / "new" / "results.json"
    assert main([*SMALL_REDUCE, *ONLY_NUMPY, "--json", str(path)]) == 0
    output = capsys.readouterr().out
    assert "CPU back end" in output.splitlines()[0]
    assert "4 results checked and correct, 0 failed" in output

    from cuda.bench.results import BenchmarkResult

    states = BenchmarkResult.from_json(path)["reduce"].states
    assert [state.point["Elements[pow2]"] for state in states] == ["8", "8", "10", "10"]
    ours, peer = (state.summaries["nv/cold/time/gpu/median"].value for state in states[2:])
    assert re.search(rf"int32-sum +2\^10 .* {peer / ours:.2f}x .* numpy", output)


def test_json_on_stdout_is_all_that_is_there(capsys):
    assert main([*SMALL_REDUCE, *ONLY_NUMPY, "--json", "stdout"]) == 0
    assert json.loads(capsys.readouterr().out)["benchmarks"][0]["name"] == "reduce"


@pytest.mark.parametrize("word", ["--list", "list"])
def test_list(word, capsys):
    with pytest.raises(SystemExit) as exit:
        main([word, "--cpu"])
    output = capsys.readouterr().out
    assert exit.value.code == 0
    assert all(f"] {workload.name} (" in output for workload in WORKLOADS)


@pytest.mark.parametrize(
    ("short", "full"),
    [
        ("run", ""),
        ("run reduce -a Ring=max scan", "--benchmark reduce -a Ring=max --benchmark scan"),
        ("--cpu run --quiet reduce", "--cpu --quiet --benchmark reduce"),
        ("--json list --ring run -b scan", "--json list --ring run -b scan"),
        ("--axis=Ring=max reduce", "--axis Ring=max --benchmark reduce"),
        ("--new-flag 3 reduce", "--new-flag 3 --benchmark reduce"),
    ],
)
def test_short_forms(short, full):
    assert in_flags(short.split()) == full.split()


def test_version(capsys):
    assert main(["--cpu", "--version"]) == 0
    assert capsys.readouterr().out == f"coopkit {coopkit.__version__}\n"


def test_csv_and_markdown(tmp_path):
    files = {flag: tmp_path / f"results.{flag}" for flag in ("json", "csv", "md")}
    axes = ["-a", "Elements=[2^10,1000]", "-a", "Ring=saturating", *ONLY_NUMPY]
    assert main(["run", "--cpu", "reduce", *axes, *(f"--{flag}={path}" for flag, path in files.items())]) == 0
    measurements = benches.Results.load(files["json"]).measurements
    rows = list(csv.DictReader(files["csv"].read_text().splitlines()))
    assert [(row["Benchmark"], row["Impl"], row["Elements"], row["Skipped"]) for row in rows] == [
        ("reduce", impl, elements, skipped)
        for elements in ("1024", "1000")
        for impl, skipped in (("coopkit", "No"), ("numpy", "Yes"))
    ]
    assert [float(row["Median (sec)"]) for row in rows[::2]] == pytest.approx([m.seconds for m in measurements[::2]])
    table = files["md"].read_text()
    assert "## reduce" in table
    assert f"| coopkit | 1024 | saturating | No | {rows[0]['Median (sec)']} | 4100 |" in table


def test_an_interrupted_run_leaves_files_as_they_were(tmp_path, monkeypatch):
    def interrupt(*args, **options):
        raise KeyboardInterrupt

    monkeypatch.setattr(coopkit, "reduce", interrupt)
    earlier = tmp_path / "earlier.json"
    earlier.write_text("kept")
    with pytest.raises(KeyboardInterrupt):
        main([*SMALL_REDUCE, "--json", str(earlier), "--csv", str(tmp_path / "new.csv")])
    assert [path.read_text() for path in tmp_path.iterdir()] == ["kept"]


def test_the_cpu_needs_no_cuda_packages():
    program = """
        import sys

        class Broken:
            def find_spec(self, name, path, target=None):
                if name.startswith(("cuda.", "numba.cuda")):
                    raise ImportError("undefined symbol: cuBroken")

        sys.meta_path.insert(0, Broken())
        import benches._first_call_child
        from benches._cli import main

        sys.exit(main("reduce -a Impl=coopkit -a Elements=9 -a Ring=int32-sum".split()))
    """
    output = output_of(start(program))
    assert output.startswith("The CUDA packages do not load (ImportError: undefined symbol: cuBroken")
    assert "1 results checked and correct" in output


def test_results_load_in_any_locale(tmp_path):
    path = tmp_path / "results.json"
    document = json.loads(RELEASED.read_bytes())
    document["devices"][0]["name"] = "Zo\xeb's card"
    path.write_bytes(json.dumps(document, ensure_ascii=False).encode())
    program = "import sys, benches; print(ascii(benches.Results.load(sys.argv[1]).device))"
    output = output_of(start(program, path, LC_ALL="C", PYTHONUTF8=0, PYTHONCOERCECLOCALE=0))
    assert output == ascii("Zo\xeb's card")


def off_by_one(reduce, *args, out, **options):
    reduce(*args, out=out, **options)
    out += 1


def right_only_at_first(reduce, *args, out, **options):
    if out[0] != 0x7B7B7B7B:
        reduce(*args, out=out, **options)


def raising(reduce, *args, **options):
    raise MemoryError("no room")


@pytest.mark.parametrize(
    ("fault", "message"),
    [(off_by_one, "wrong result: item 0"), (right_only_at_first, "wrong result: item 0"), (raising, "no room")],
)
def test_a_fault_fails_the_command_and_spares_the_peers(fault, message, monkeypatch, capsys):
    reduce = coopkit.reduce
    monkeypatch.setattr(coopkit, "reduce", lambda *args, **options: fault(reduce, *args, **options))
    assert main([*SMALL_REDUCE, *ONLY_NUMPY]) == 1
    output = capsys.readouterr().out
    assert message in output
    assert "2 results checked and correct, 2 failed" in output


def test_losing_the_high_word_is_noticed(monkeypatch, capsys):
    def low_word_only(x, ring, axis, out, stream):
        out[:] = np.bitwise_or.reduce(x.astype(np.uint32), axis=axis)

    monkeypatch.setattr(coopkit, "reduce", low_word_only)
    assert main(["--cpu", "-b", "multi_block_bench", "-a", "Impl=coopkit-axis", "-a", "NumBlocks=8"]) == 1
    assert "0 results checked and correct, 4 failed" in capsys.readouterr().out


def test_skips_give_their_reason(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "scipy.sparse", None)
    spmv = [
        "-b",
        "spmv",
        "-a",
        "Impl=scipy",
        "-a",
        "Case=stencil",
        "-a",
        "Width=1",
        "-a",
        "Ring=[float32-sum,min-plus]",
    ]
    assert main(["--cpu", *spmv, "-b", "multi_block_bench", "-a", "Impl=numpy", "-a", "NumBlocks[pow2]=21"]) == 0
    output = capsys.readouterr().out
    assert "Skipped 1: scipy.sparse is not installed" in output
    assert "Skipped 1: SciPy cannot express the ring" in output
    assert "Skipped 4: more than 2^26 elements" in output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-b", "sort"], "there is no benchmark 'sort'"),
        (["-b"], "-b needs a value"),
        (["-b", "reduce", "-a", "Size=4"], "reduce has no axis 'Size'"),
        (["-b", "reduce", "-a", "Ring=field"], "cannot be 'field'"),
        (["-b", "reduce", "-a", "Elements=0"], "positive"),
        (["-b", "reduce", "-a", "Elements=many"], "whole numbers"),
        (["-b", "reduce", "-a", "Elements[pow2]=4096"], "exponents"),
        (["-a", "Elements"], "cannot read the axis"),
        (["--profile"], "--profile is one of NVBench's flags that need a GPU"),
        (["--devices", "0"], "--devices is one of NVBench's flags that need a GPU"),
        (["--jsno", "results.json"], "there is no flag --jsno"),
        (["run", "redcue"], "there is no benchmark 'redcue'"),
        (["--min-samples", "few"], "invalid int value: 'few'\n"),
        (["reduce", "--csv"], "--csv needs a value"),
        (["reduce", "--md", "."], "cannot write ."),
        (["reduce", "-a", "Elements=2^63"], "up to 2^62"),
        (["reduce", "-a", "Elements=[2^10:2^40]"], "from 1 to"),
        (["--ring", "Lonely"], "FILE.py:NAME"),
        (["--ring", "no_such_file.py:Ring"], "no_such_file.py"),
        (["--ring", "rings:Field"], "does not define Field"),
        (["--ring", "builtins:object"], "has no dt or zero or add"),
        (["--ring", "rings:Max", "-b", "scatter_add"], "fixed ring"),
    ],
)
def test_bad_command_lines(arguments, message, capsys):
    assert main(["--cpu", *arguments]) == 2
    assert message in capsys.readouterr().err


def test_an_axis_alone_selects_the_benchmarks_that_have_it():
    _, selections = select(["-a", "Elements=[5,7]"], on_gpu=True, user=None)
    assert {s.benchmark.name: s.axes["Elements"].values for s in selections} == dict.fromkeys(
        ("reduce", "scan", "scale"), (5, 7)
    )


def test_ring_from_a_file(tmp_path, capsys):
    source = tmp_path / "mine.py"
    source.write_text(
        "import numpy as np\n"
        "class Xor:\n"
        "    dt, zero, add = np.uint8, 0, staticmethod(lambda a, b: a ^ b)\n"
        "    sample = staticmethod(lambda rng, count: rng.integers(0, 256, count, np.uint8))\n"
    )
    assert main(["--cpu", "--ring", f"{source}:Xor", "-b", "scan", "-a", "Elements=999", "-a", "Ring=Xor"]) == 0
    assert re.search(r"Xor +999 +[\d.]+us", capsys.readouterr().out)


def test_a_ring_of_methods(tmp_path, capsys):
    source = tmp_path / "mine.py"
    source.write_text(
        "import numpy as np\n"
        "class Modular:\n"
        "    dt, zero = np.int64, 0\n"
        "    def __init__(self): self.modulus = 7\n"
        "    def add(self, a, b): return (a + b) % self.modulus\n"
        "class Misspelt(Modular):\n"
        "    def add(self, a, b): return (a + b) % self.modulos\n"
    )
    scan = ["--cpu", "scan", "-a", "Elements=999", "-a", "Impl=coopkit"]
    assert main([*scan, "-a", "Ring=Modular", "--ring", f"{source}:Modular"]) == 0
    assert "1 results checked and correct" in capsys.readouterr().out
    assert main([*scan, "-a", "Ring=Misspelt", "--ring", f"{source}:Misspelt"]) == 1
    assert re.search("FAILED: .*modulos", capsys.readouterr().out.splitlines()[-3])


def test_run_from_a_notebook(capsys):
    pytest.importorskip("pandas")
    pytest.importorskip("matplotlib").use("agg")

    def larger(a, b):
        return a if a > b else b

    class Largest:
        dt, zero = np.float32, -np.inf
        add = staticmethod(lambda a, b: larger(a, b))

    results = benches.run("reduce", ring=Largest, Elements=[1000, 2**14], Impl=["coopkit", "numpy"], flags=["--cpu"])
    assert "[8/8] reduce" in capsys.readouterr().out
    assert "<td>Largest</td>" in results._repr_html_()
    frame = results.to_dataframe().query("Ring == 'Largest' and Impl == 'coopkit'")
    assert list(frame.Elements) == [1000, 2**14]
    assert list(frame.bytes_per_second * frame.seconds) == pytest.approx([4004, 4 * 2**14 + 4])
    labels = [line.get_label() for line in results.plot().lines]
    assert labels == ["coopkit, Largest", "coopkit, float32-sum", "numpy, float32-sum"]


def test_run_refuses_bad_arguments_at_once():
    with pytest.raises(ValueError, match="no axis 'Size'"):
        benches.run("reduce", Size=[4])
    with pytest.raises(ValueError, match="has no dt"):
        benches.run("reduce", ring=object)


def test_a_reader_that_stops_early_causes_no_traceback():
    with start("import runpy; runpy.run_module('benches')", "--cpu", "list") as process:
        process.stdout.close()
        assert process.stderr.read() == ""
    assert process.returncode == 128 + signal.SIGPIPE
