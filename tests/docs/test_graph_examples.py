"""The examples that train graph networks."""

import importlib
import re
import shutil

import pytest

pytest.importorskip("torch")

import torch

from ..support import published
from ..support.processes import ROOT
from ..torch.test_torch_reference import on_both_devices, same

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


@pytest.fixture
def network(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    yield importlib.import_module("graph_network")
    torch.compiler.reset()


@pytest.fixture
def attention(monkeypatch):
    pytest.importorskip("torch_geometric")
    monkeypatch.syspath_prepend(ROOT / "examples")
    return importlib.import_module("graph_attention")


@on_both_devices
def test_the_network_learns_as_it_does_on_index_add(device, network):
    graph = network.random_graph(300, 2000, device)
    steps = [network.training_step(graph, name) for name in ("coopkit", "index_add_")]
    ours, theirs = (torch.stack([step() for _ in range(10)]) for step in steps)
    same(ours, theirs, atol=1e-3, rtol=1e-3)
    assert ours[-1] < 0.9 * ours[0]


@on_both_devices
@pytest.mark.skipif(not shutil.which("g++"), reason="inductor needs a C++ compiler")
def test_the_benchmark_reports_all_three_and_less_memory(device, network, capsys):
    with torch._inductor.config.patch(compile_threads=1):  # a pool of workers takes longer to start than this
        network.main(["--benchmark", "--device", device, "--size", "1000", "20000", "--steps", "2"])
    peaks = dict(re.findall(r"^(\w+) +[\d.]+ +([\d.]+)$", capsys.readouterr().out, re.MULTILINE))
    assert 0 < float(peaks["coopkit"]) < float(peaks["index_add_"]) and float(peaks["compiled"]) > 0


def test_the_benchmark_says_if_it_cannot_compile(network, monkeypatch, capsys):
    def refuse(*arguments):
        raise RuntimeError("no compiler")

    monkeypatch.setattr(network.Network, "compile", lambda self, **options: setattr(self, "forward", refuse))
    network.main(["--benchmark", "--device", "cpu", "--size", "100", "700", "--steps", "1"])
    assert re.search("not measured.*no compiler\nBeside index_add_.*\nThe losses agree", capsys.readouterr().out)


def test_the_example_fails_if_the_models_disagree(network, monkeypatch):
    monkeypatch.setitem(network.IMPLEMENTATIONS, "coopkit", lambda graph: lambda x: x)
    with pytest.raises(SystemExit, match="the losses differ"):
        network.main(["--device", "cpu", "--size", "100", "700", "--steps", "3"])


@on_both_devices
def test_attention_on_cora_learns_what_it_does_with_pygs_layer(device, attention, monkeypatch, capsys):
    found = []
    for layer in (attention.GATConv, importlib.import_module("torch_geometric.nn").GATConv):
        monkeypatch.setattr(attention, "GATConv", layer)
        attention.main([str(published.cora_path()), "--device", device, "--steps", "10"])
        printed = capsys.readouterr().out
        assert printed.startswith("2708 papers, 4751 links shown and 527 hidden")
        found.append([float(each) for each in re.findall(r"([\d.]+) on the hidden", printed)])
    (before, after), theirs = found
    assert after > before + 0.02 and [before, after] == pytest.approx(theirs, abs=0.005)


def test_attention_names_a_file_that_it_cannot_read(attention, tmp_path, capsys):
    with pytest.raises(SystemExit):
        attention.main([str(tmp_path / "absent.cites")])
    assert "absent.cites" in capsys.readouterr().err
