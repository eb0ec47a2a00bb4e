"""The `train` benchmark: its cases and peers, its check, its tables, and what it does only on a GPU."""

import re
import sys
import types

import pytest

import benches
from benches import _document
from benches._benchmark import Skip, carry_out
from benches._check import WrongResult
from benches._cli import main
from benches._machine import Host
from benches._rings import SUBJECTS
from benches._selection import select
from benches.workloads import Train
from benches.workloads.train import build, workload
from benches.workloads.train.catalogue import CASES, SIZE_AXES

from ..support.processes import output_of, start

torch = pytest.importorskip("torch")

from benches.workloads.train import case as cases  # noqa: E402

SMALL = {"Batch": 3, "Length": 21, "Nodes": 11, "Edges": 60, "Width": 16}


def checked(case, method):
    try:
        step = getattr(case, method)()
    except Skip:
        return False
    case.check(step.tensors(step()))
    return True


def small(name, **sizes):
    try:
        return build(name, "cpu", **{**SMALL, **({"Width": 1} if "ragged" in name else {}), **sizes})
    except Skip as reason:
        pytest.skip(str(reason))


def run(tmp_path, *axes):
    path, flags = tmp_path / "results.json", [f"--axis={axis}" for axis in axes]
    return main(["--cpu", "--min-samples", "1", "--json", str(path), "train", *flags]), benches.Results.load(path)


def test_it_runs_only_when_asked_for():
    def chosen(*arguments):
        return [selection.benchmark.name for selection in select(arguments, on_gpu=True, user=None)[1]]

    assert "train" not in chosen() + chosen("-a", "Width=8")
    assert chosen("-a", "Case=gat-zipf") == chosen("-b", "train") == ["train"]


@pytest.mark.parametrize("name", CASES)
def test_ours_is_right(name):
    assert checked(case := small(name), "ours") and checked(case, "ours_with_defaults")


@pytest.mark.parametrize("name", CASES)
def test_eager_peers_are_right(name):
    case = small(name)
    assert sum(checked(case, method) for method in ("eager", "pyg"))


@pytest.mark.parametrize("name", ["recurrence-middle-bf16", "matrix-ragged", "mean-zipf", "gcn-uniform", "pna"])
def test_compiled_peers_are_right(name, monkeypatch):
    compile_ = torch.compile
    monkeypatch.setattr(torch, "compile", lambda function, **_: compile_(function, backend="eager", dynamic=False))
    case = small(name, Length=5)
    assert sum(checked(case, method) for method in ("compiled", "pyg_compiled"))


def test_jax_is_right():
    """In another process, since JAX's threads would make every later fork here warn."""
    program = """
        from benches._benchmark import Skip
        from benches.workloads.train import build

        try:
            for name in ("recurrence-middle-bf16", "matrix-segments"):
                case = build(name, "cpu", Batch=2, Length=5, Width=3)
                step = case.jax()
                case.check(step.tensors(step()))
                assert step.memory >= 2 * case.inputs[0].nbytes
            print("right")
        except Skip as reason:
            print(reason)
    """
    if (output := output_of(start(program)).strip()) == "jax is not installed":
        pytest.skip(output)
    assert output == "right"


def test_the_triton_peers_get_their_own_forms(monkeypatch):
    """Loops stand in for them, with their arguments and results."""

    def loop(a, b, dim):
        states = [0]
        for slope, term in zip(a.unbind(dim), b.unbind(dim)):
            states.append(slope * states[-1] + term)
        return torch.stack(states[1:], dim)

    fla = types.SimpleNamespace(chunk_hgrn=lambda x, g: (loop(g.exp(), x, 1), None))
    monkeypatch.setitem(sys.modules, "fla.ops.hgrn", fla)
    monkeypatch.setitem(sys.modules, "accelerated_scan.scalar", types.SimpleNamespace(scan=lambda a, b: loop(a, b, 2)))
    monkeypatch.setenv("FLA_CACHE_RESULTS", "0")
    for name, answered in (("recurrence-last", [True, False]), ("recurrence-middle", [False, True])):
        assert [checked(small(name, Length=2048), method) for method in ("accelerated_scan", "fla")] == answered
    assert not checked(small("recurrence-last", Length=512), "accelerated_scan")  # where it would read out of bounds


@pytest.mark.parametrize("name", ["recurrence-last-bf16", "matrix-segments", "softmax-zipf", "gat-zipf"])
@pytest.mark.parametrize("fault", [lambda item: item * 1.5, lambda item: torch.nan], ids=["scaled", "nan"])
def test_one_wrong_item_in_any_result_or_gradient_is_noticed(name, fault):
    case = small(name)
    for number, right in enumerate(case.answer):
        wrong, at = right.clone(memory_format=torch.contiguous_format), right.abs().argmax()
        wrong.view(-1)[at] = fault(wrong.view(-1)[at])
        with pytest.raises(WrongResult, match=r"(result|gradient) \d"):
            case.check([*case.answer[:number], wrong, *case.answer[number + 1 :]])


def test_a_wrong_row_of_a_large_group_is_noticed():
    case = small("mean-zipf", Edges=50_000)
    mean, gradient = case.answer
    in_largest = case.index == case.index.mode().values
    assert gradient[in_largest].abs().max() < cases.TOLERANCE[torch.float32] * 10
    with pytest.raises(WrongResult, match="gradient 0"):
        case.check([mean, torch.where(in_largest[:, None], 1.1 * gradient, gradient)])


def test_every_tensor_is_made_on_the_device_of_its_case():
    """On a GPU, one that was left to the default device would be a CPU tensor."""
    for name in CASES:
        if not name.startswith(("gcn", "sage", "gat")):  # whose modules are made on the default device, and moved
            with torch.device("meta"):
                case = small(name)
                assert checked(case, "eager")


def test_sizes_and_bytes_reach_the_file(tmp_path, capsys):
    status, results = run(tmp_path, "Case=recurrence-middle", "Impl=[coopkit,copy]", "Length=[7,9]", "Width=5")
    assert status == 0
    assert [(m.label, m.bytes) for m in results.measurements if m.ours] == [
        (f"float32 (2, {length}, 5) dim=1", 8 * 4 * 2 * length * 5) for length in (7, 9)
    ]
    assert "x bytes" in capsys.readouterr().out
    with pytest.raises(TypeError, match="no size Rows"):
        build("sum-zipf", "cpu", Rows=3)


def test_a_failing_peer_and_a_casualty_spare_the_rest(tmp_path, monkeypatch):
    monkeypatch.setattr(torch, "compile", lambda *args, **options: 1 / 0)
    point = {**dict.fromkeys(SIZE_AXES, 0), "Edges": 99, "Case": "sum-uniform", "Impl": "pyg"}
    monkeypatch.setattr(Train, "_casualties", {frozenset(point.items()): "it crashed"})
    status, results = run(tmp_path, "Case=sum-uniform", "Impl=[torch-compile,pyg,torch,coopkit]", "Edges=99")
    assert (status, [m.failed for m in results.measurements]) == (1, [True, True, False, False])


def test_the_first_call_of_a_scan_with_its_gradient(tmp_path):
    path, axes = tmp_path / "results.json", ["Call=scan_gradient", "Ring=[affine,saturating]", "Impl=coopkit"]
    assert main(["--cpu", "--json", str(path), "first_call", *(f"--axis={axis}" for axis in axes)]) == 0
    measured, skipped = benches.Results.load(path).measurements
    assert measured.seconds > 0 and "a gradient is checked only for" in skipped.note


@pytest.mark.parametrize("call", ["group_by", "gat"])
def test_other_first_calls_are_timed_and_checked(tmp_path, call):
    pytest.importorskip("torch_geometric")
    path = tmp_path / "results.json"
    assert main(["--cpu", "--json", str(path), "first_call", f"--axis=Call={call}", "--axis=Impl=coopkit"]) == 0
    assert benches.Results.load(path).measurements[0].seconds > 0


def test_the_tables():
    def state(name, seconds, megabytes=0, clock="nv/cold/time/gpu/median", **more):
        facts = {"Label": "its sizes", "Peak memory (B)": megabytes * 10**6, **more}
        summaries = [_document.summary(f"nv/python/{fact}", value) for fact, value in facts.items()]
        return _document.state("", {"Impl": name, "Case": "a"}, [*summaries, _document.summary(clock, seconds)], None)

    wall = "nv/python/Wall time (s)"
    states = [state("coopkit", 2.0, 10), state("torch", 9.0, 70, wall), state("fla", 3.0, 20), state("copy", 1.6)]
    states += [state(name, time, 0, wall, Form="wall clock") for name, time in (("coopkit-wall", 2.5), ("jax", 10.0))]
    text = re.sub(" +", " ", repr(benches.Results(_document.document([{"name": "train", "states": states}]))))
    assert "coopkit ratio x bytes torch fla copy\n a its sizes 2.00s 1.50x 1.25 9.00s* 3.00s 1.60s" in text
    assert "coopkit torch fla\n a its sizes 10 70 20" in text
    assert "coopkit-wall ratio jax\n a its sizes 2.50s 4.00x 10.0s" in text


@pytest.mark.parametrize(("waits", "queues"), [(False, True), (True, True), (False, False)])
def test_only_a_step_that_can_be_queued_goes_to_nvbench(waits, queues, monkeypatch):
    machine, modes = Host(), ["default"]
    train = Train(machine, {**SMALL, "Case": "sum-uniform"}, SUBJECTS[Train.default_ring])
    eager, machine.on_gpu = train._case.eager(), True

    def launch():
        if waits and modes[-1] == "error":
            raise RuntimeError("called a synchronizing CUDA operation")
        return eager()

    fakes = {"memory_allocated": lambda: 100, "max_memory_allocated": lambda: 170, "set_sync_debug_mode": modes.append}
    for name, fake in {**fakes, "empty_cache": lambda: None, "reset_peak_memory_stats": lambda: None}.items():
        monkeypatch.setattr(torch.cuda, name, fake)
    monkeypatch.setattr(train._case, "eager", lambda: cases.Step(launch, queues=queues))
    trial = train.trial(train.eager())
    carry_out(trial, machine, trial.clock or (lambda launch: launch()))
    assert (trial.notes["Peak memory (B)"], bool(trial.clock), modes[-1]) == (70, waits or not queues, "default")

    collections = []
    monkeypatch.setattr(workload.gc, "collect", lambda: collections.append(1))
    for allocated in (100, 130, 130):
        monkeypatch.setattr(torch.cuda, "memory_allocated", lambda allocated=allocated: allocated)
        train.eager()
    assert len(collections) == 1


def test_a_rehearsal_leaves_out_the_eager_peers(monkeypatch):
    rehearsed, set_up = [], workload.Rehearsal.__init__

    def watched(self, kind, machine, points, patience):
        rehearsed.extend(point["Impl"] for point in points)
        set_up(self, kind, machine, [], patience)

    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", "")
    monkeypatch.setattr(workload.Rehearsal, "__init__", watched)
    Train.prepare(Host(), [{"Impl": name} for name in Train.impls(on_gpu=True)])
    peers = {"torch-compile", "pyg-compile", "accelerated-scan", "fla", "specialist", "jax"}
    assert set(rehearsed) == {"coopkit", "coopkit-jax", *peers}
