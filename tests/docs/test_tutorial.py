"""The tutorial notebook runs from top to bottom."""

import importlib.util
import json
import sys

import pytest
from numba import cuda

from ..support.notebooks import outputs_of
from ..support.processes import ROOT
from ..support.snippets import emulate_kernels, run_snippet

NOTEBOOK = ROOT / "examples" / "tutorial.ipynb"
CELLS = [cell for cell in json.loads(NOTEBOOK.read_text())["cells"] if cell["cell_type"] == "code"]
AGREES = "The kernel agrees"
LEARNS = "The soil keeps 0.80" if importlib.util.find_spec("torch") else "needs torch"


def run_cells(without):
    namespace = {"__name__": "__tutorial__"}
    for number, cell in enumerate(CELLS):
        source = "".join(cell["source"])
        if not any(word in source for word in without):
            run_snippet(source, f"<cell {number}>", namespace)
    return namespace


def test_it_is_stored_without_outputs():
    assert CELLS and not any(cell["outputs"] or cell["execution_count"] for cell in CELLS)


def test_in_jupyter(tmp_path, monkeypatch):
    outputs = outputs_of(lambda nbformat: nbformat.read(NOTEBOOK, as_version=4), tmp_path, monkeypatch)
    printed = "".join(output.get("text", "") for output in outputs)
    assert "add is not commutative" in printed and AGREES in printed
    assert LEARNS in printed and "The best tile has" in printed
    assert {"text/html", "image/png"} <= {kind for output in outputs for kind in output.get("data", ())}


def test_the_gpu_branches_on_the_emulator(monkeypatch, capsys):
    emulate_kernels(monkeypatch)
    monkeypatch.setattr(cuda, "is_available", lambda: True)
    monkeypatch.setitem(sys.modules, "torch", None)
    run_cells(without=["results", "tuning"])
    printed = capsys.readouterr().out
    assert AGREES in printed and "needs torch" in printed


@pytest.mark.gpu
def test_on_a_gpu_without_jupyter(capsys):
    results = run_cells(without=[".plot("])["results"]
    printed = capsys.readouterr().out
    assert AGREES in printed and LEARNS in printed and "DrySpell" in repr(results) and "The best tile" in printed
