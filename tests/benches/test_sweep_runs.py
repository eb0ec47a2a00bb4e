"""The sweep from the command line: its tables, its failures, its slow peers and its rehearsal."""

import itertools
import multiprocessing
import os
import re
import time
from pathlib import Path

import numpy as np
import pytest

import benches
import coopkit
from benches import _document, _rehearsal
from benches._arrays import fields
from benches._cli import main
from benches._machine import Host
from benches._selection import select
from benches._workload import Candidate, Workload, impl
from benches.workloads import Sweep
from benches.workloads.sweep import array_peers, calls, reference, torch_peers, workload
from benches.workloads.sweep.cases import OPERATIONS, draw
from benches.workloads.sweep.inputs import Inputs

torch = pytest.importorskip("torch")

ONE_OF_EACH = ["--cpu", "--min-samples", "1", "sweep", "-a", "Case=[1:6]"]


def run(tmp_path, *arguments):
    path = tmp_path / "results.json"
    return main(["--json", str(path), *ONE_OF_EACH, *arguments]), benches.Results.load(path)


def test_it_runs_only_when_asked_for():
    def chosen(*arguments):
        return [selection.benchmark.name for selection in select(arguments, on_gpu=True, user=None)[1]]

    assert "sweep" not in chosen() + chosen("-a", "Impl=coopkit")
    assert chosen("-a", "Seed=0") == chosen("-b", "sweep") == ["sweep"]


def test_labels_times_and_bytes_reach_the_file_and_the_table(tmp_path, capsys):
    status, results = run(tmp_path)
    output, ours = capsys.readouterr().out, [m for m in results.measurements if m.ours]
    assert status == 0 and not any("wrong result" in (m.note or "") for m in results.measurements)
    assert [m.label for m in ours] == [draw(1, number, on_gpu=False).label for number in range(1, 7)]
    assert ours[2].bytes == (2 + (scaled := draw(1, 3, on_gpu=False)).trains) * Inputs(scaled, "cpu", 0).bytes
    assert all(re.search(rf"{re.escape(m.label)} +{m.bytes / 1e6:.1f} +[\d.]+[um]?s", output) for m in ours)
    assert re.search(r"all +[3-6] +[\d.]+x", output)


def test_every_peer_call_gives_the_answer():
    """NumPy stands in for CuPy. Neither compiles here, so this can afford every case."""
    answered = set()
    for seed, number in itertools.product(range(1, 7), range(1, workload.CASES + 1)):
        case = draw(seed, number, on_gpu=False).part(16)
        inputs = Inputs(case, "cpu", seed)
        peers = {"torch": torch_peers.with_torch(inputs), "torch-scatter": torch_peers.with_torch_scatter(inputs)}
        peers = {name: calls.step(inputs, function) for name, function in peers.items()}
        if case.dtype != "bfloat16":
            peers["numpy"] = array_peers.with_arrays(np, inputs)
        if case.operation == "spmv" and "float16" in case.dtype:
            del peers["torch"]  # it has these only on a GPU
        for name, call in peers.items():
            if call:
                tensors = [field if field is None else torch.as_tensor(field) for field in fields(call())]
                reference.compare(tensors, reference.answer(inputs), case.is_exact, case.trains * len(inputs.x))
                answered.add((name, case.operation))
    assert len(answered) == len(OPERATIONS) + 1 + 6


def test_our_call_of_each_operation_gives_the_answer(tmp_path):
    status, results = run(tmp_path, "-a", f"Case=[1:{len(OPERATIONS)}]", "-a", "Seed=2", "-a", "Impl=coopkit")
    assert status == 0 and [m.label.split()[0] for m in results.measurements] == list(OPERATIONS)


def test_every_tensor_is_made_on_the_device_of_its_case():
    """On a GPU, one that was left to the default device would be a CPU tensor."""
    for number in range(1, workload.CASES + 1):
        with torch.device("meta"):
            inputs = Inputs(draw(1, number, on_gpu=False).part(64), "cpu", seed=0)
            answer = reference.answer(inputs)
            reference.compare(answer, answer, inputs.case.algebra.exact)
        assert all(tensor.is_cpu for tensor in (*answer, *inputs.x))


def wrong_in_one_item(result):
    result.view(-1)[-1] += 1
    return result


def raising(result):
    raise MemoryError("no room")


@pytest.mark.parametrize(("fault", "message"), [(wrong_in_one_item, "wrong result"), (raising, "no room")])
def test_a_failing_case_is_named_and_spares_the_rest(fault, message, tmp_path, monkeypatch):
    scan = coopkit.scan
    monkeypatch.setattr(coopkit, "scan", lambda *args, **options: fault(scan(*args, **options)))
    status, results = run(tmp_path)
    (failure,) = results.failures
    assert (status, failure.impl, failure.case["Case"]) == (1, "coopkit", 2)
    assert message in failure.note
    assert draw(1, 2, on_gpu=False).label in failure.note
    assert "; 1 more have no time of ours" in repr(results)


def test_a_wrong_peer_is_skipped_and_not_ranked(tmp_path, monkeypatch):
    monkeypatch.setattr(torch_peers, "with_torch", lambda inputs: lambda x: x + 1)
    status, results = run(tmp_path, "-a", "Case=2", "-a", "Impl=[coopkit,torch]")
    _, peer = results.measurements
    assert (status, peer.seconds) == (0, None) and peer.note.startswith("torch gives a wrong result")


def test_a_result_left_from_the_warm_up_is_noticed(tmp_path, monkeypatch):
    scan, kept = coopkit.scan, []

    def once(*args, **options):
        kept.append(kept[0] if kept else scan(*args, **options))
        return kept[0]

    monkeypatch.setattr(coopkit, "scan", once)
    assert "is 123" in run(tmp_path, "-a", "Case=2")[1].failures[0].note


def test_a_slow_peer_never_gets_the_whole_case(tmp_path, monkeypatch):
    with_torch, sizes, whole = torch_peers.with_torch, set(), draw(1, 2, on_gpu=False).work

    def watched(inputs):
        sizes.add(inputs.case.work)
        return with_torch(inputs)

    monkeypatch.setattr(torch_peers, "with_torch", watched)
    monkeypatch.setattr(Sweep, "_duration", lambda self, call: 10 if max(sizes) > whole / 20 else 0)
    status, results = run(tmp_path, "-a", "Case=2", "-a", "Impl=[coopkit,torch]")
    assert (status, [m.part for m in results.measurements]) == (0, [1, 16])
    assert max(sizes) <= whole / 15
    assert re.search(r">[\d.]+x +>[\d.]+[um]?s", repr(results))


def test_the_medians_and_the_worst_cases():
    def state(name, number, seconds):
        facts = {
            "nv/python/Label": f"{'scan' if number < 9 else 'scale'} label-{number}",
            "nv/cold/time/gpu/median": seconds,
            "nv/gmem/reads/Read": 9,
        }
        point = {"Impl": name, "Case": number, "Seed": number % 2}
        return _document.state("", point, [_document.summary(*fact) for fact in facts.items()], None)

    # The ratios are 2^-3 to 2^9, and the last case has no peer.
    states = [state("coopkit", number, 1.0) for number in range(14)]
    states += [state("torch", number, 2.0 ** (9 - number)) for number in range(13)]
    states += [state("cupy", number, 999.0) for number in range(13)]
    text = repr(benches.Results(_document.document([{"name": "sweep", "states": states}])))
    rows = [" ".join(line.split()) for line in text.splitlines()]
    assert {"all 13 8.00x 0.12x 3", "seed 1 6 10.00x 0.25x 1", "scan 9 32.00x 2.00x 0", "scale 4 0.38x 0.12x 3"} <= {
        *rows
    }
    alone, worst = text.partition("no peer")[2].split("the worst cases")
    assert re.findall(r"label-(\d+)", alone) == ["13"]
    assert re.findall(r"label-(\d+)", worst) == [str(number) for number in range(12, 2, -1)]


class Hazards(Workload):
    def set_up(self, point):
        self.mark = Path(point["Folder"], str(point["Case"]))

    @impl("fine")
    def fine(self):
        return Candidate(self.mark.touch)

    @impl("raises")
    def raises(self):
        raise ValueError

    @impl("crashes")
    def crashes(self):
        os._exit(1)

    @impl("spoils")
    def spoils(self):
        def synchronize():
            raise RuntimeError("illegal address")

        self.machine.synchronize = synchronize

    @impl("locks")
    def locks(self):
        Hazards.lock = multiprocessing.Lock()
        self.mark.write_text(Hazards.lock._semlock.name)

    @impl("hangs")
    def hangs(self):
        time.sleep(600)


def test_a_rehearsal_survives_its_states(tmp_path):
    order = [(1, "raises"), (1, "crashes"), (1, "fine"), (2, "spoils"), (2, "fine"), (3, "fine")]
    points = [{"Impl": name, "Case": number, "Folder": str(tmp_path)} for number, name in order]
    with _rehearsal.Rehearsal(Hazards, Host(), points) as rehearsal:
        pass
    assert sorted(path.name for path in tmp_path.iterdir()) == ["1", "2", "3"]
    assert {dict(point)["Impl"]: cause for point, cause in rehearsal.casualties.items()} == {
        "crashes": "it crashed",
        "spoils": "it spoiled the CUDA context: illegal address",
    }


def test_a_rehearsal_leaves_no_semaphore_of_a_peer_behind(tmp_path):
    with _rehearsal.Rehearsal(Hazards, Host(), [{"Impl": "locks", "Case": 1, "Folder": str(tmp_path)}]):
        pass
    assert not Path("/dev/shm", "sem." + (tmp_path / "1").read_text().lstrip("/")).exists()


def test_a_rehearsal_ends_a_state_that_hangs(monkeypatch):
    monkeypatch.setattr(_rehearsal, "_SECONDS_TO_EXIT", 0.1)
    feed = _rehearsal.Rehearsal._feed

    def impatient_once_started(self, connection):
        monkeypatch.setattr(_rehearsal, "PATIENCE", 1)
        feed(self, connection)

    monkeypatch.setattr(_rehearsal.Rehearsal, "_feed", impatient_once_started)
    with _rehearsal.Rehearsal(Hazards, Host(), [{"Impl": "hangs", "Case": 1, "Folder": ""}]) as rehearsal:
        pass
    assert list(rehearsal.casualties.values()) == ["it did not end within 1 s"]


def test_a_rehearsal_fills_the_disk_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("COOPKIT_CACHE_DIR", str(tmp_path))
    Sweep.prepare(Host(), [{"Impl": "coopkit", "Case": 3, "Seed": 1}])
    assert any(path.is_file() for path in tmp_path.rglob("*"))


def test_a_casualty_is_reported_and_not_run(tmp_path, monkeypatch):
    point = {"Impl": "coopkit", "Case": 2, "Seed": 1}
    monkeypatch.setattr(Sweep, "_casualties", {frozenset(point.items()): "it crashed"})
    (failure,) = run(tmp_path, "-a", "Case=2")[1].failures
    assert "not run, since in a process of its own it crashed" in failure.note
