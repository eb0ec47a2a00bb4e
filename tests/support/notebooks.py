"""Runs a notebook in a real kernel of Jupyter."""

import json
import sys

import pytest

from .processes import ROOT


def outputs_of(make_notebook, tmp_path, monkeypatch):
    """`make_notebook` is given the module `nbformat`."""
    nbclient, nbformat, *_ = map(pytest.importorskip, ("nbclient", "nbformat", "ipykernel", "matplotlib"))
    # A kernel named python3 may belong to any environment.
    (tmp_path / "kernels" / "ours").mkdir(parents=True)
    kernel = {"argv": [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"], "display_name": "ours"}
    (tmp_path / "kernels" / "ours" / "kernel.json").write_text(json.dumps(kernel))
    for name, value in {"JUPYTER_PATH": tmp_path, "IPYTHONDIR": tmp_path, "PYTHONPATH": ROOT}.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.delenv("MPLBACKEND", raising=False)

    notebook = make_notebook(nbformat)
    nbclient.execute(notebook, cwd=str(tmp_path), kernel_name="ours", timeout=900)
    return [output for cell in notebook.cells for output in cell.get("outputs", ())]
