"""`python -m coopkit`, on this machine and on described ones."""

import os
import re
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from cuda.bindings import nvjitlink, nvvm

import coopkit
from coopkit import __main__ as self_check
from coopkit._compiler import gpu
from coopkit._compiler.targets import KERNEL_COMPILERS, load_kernel_compiler

from ..support.backends import EMULATOR
from ..support.processes import ROOT

H100 = self_check.Card("NVIDIA H100", 90, 80 << 30)
TORCH_ON_12 = {"torch": "2.10.0", "cuda-bindings": "12.9.4"}


def run(**environment):
    command = [sys.executable, "-m", "coopkit"]
    return subprocess.run(command, cwd=ROOT, env=os.environ | environment, capture_output=True, text=True)


@pytest.fixture
def report(monkeypatch, capsys):
    """Describes a machine, whose GPU is the emulator, and gives the exit status and the output."""

    def on_emulator(ordinal, x):
        return EMULATOR.back(coopkit.scan(EMULATOR.to(x), self_check._Largest))

    def make(toolkit=(13, 0), nvvm=None, driver=(13, 0), cards=(H100,), scan=on_emulator, fault=None, installed=None):
        monkeypatch.setattr(self_check, "_installed", (installed or {}).get)
        monkeypatch.setattr(self_check, "_import_fault", lambda: fault)
        monkeypatch.setattr(self_check, "_toolkit", lambda: toolkit and self_check.Toolkit(nvvm or toolkit, toolkit))
        monkeypatch.setattr(self_check, "_driver_version", lambda: driver)
        monkeypatch.setattr(self_check, "_cards", lambda: list(cards))
        monkeypatch.setattr(self_check, "_scan_on_gpu", scan)
        return self_check.main(), re.sub(" +", " ", capsys.readouterr().out)

    return make


def test_without_a_gpu_it_passes_and_says_what_works():
    done = run(CUDA_VISIBLE_DEVICES="")
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"numpy {np.__version__}" in done.stdout and re.search(r"CUDA toolkit +NVVM 1[23]\.\d", done.stdout)
    assert re.search("test on CPU +passed", done.stdout) and "Only host arrays will work" in done.stdout


@pytest.mark.gpu
def test_with_a_gpu_it_names_the_card_and_tests_it():
    done = run()
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.search(r"GPU 0 +\w.*, sm_\d+, \d+ GiB", done.stdout) and re.search("test on GPU 0 +passed", done.stdout)


@pytest.mark.parametrize(
    ("module", "name", "lines"),
    [
        (self_check, "ctypes", ["driver not found", "install NVIDIA's driver"]),
        (nvvm, "create_program", ["CUDA toolkit not found", "pip install 'cuda-toolkit[nv"]),
        (gpu, "find_bitcode_lib", ["CUDA toolkit not found", "pip install 'cuda-toolkit[nv"]),
        (nvjitlink, "version", ["CUDA toolkit not found", "pip install 'cuda-toolkit[nv"]),
    ],
)
def test_a_library_that_cannot_be_loaded_is_named_and_the_cpu_still_works(module, name, lines, monkeypatch, capsys):
    def missing(*arguments):
        raise OSError("cannot open shared object file")

    monkeypatch.setattr(module, name, SimpleNamespace(c_int=int, CDLL=missing) if name == "ctypes" else missing)
    monkeypatch.setattr(self_check, "_cards", list)
    assert self_check.main() == 0
    output = re.sub(" +", " ", capsys.readouterr().out)
    assert all(line in output for line in [*lines, "test on CPU passed"]), output


@pytest.mark.parametrize(
    ("machine", "status", "lines"),
    [
        ({}, 0, ["GPU 0 NVIDIA H100, sm_90, 80 GiB", "test on GPU 0 passed"]),
        ({"toolkit": (12, 9)}, 0, ["test on GPU 0 passed"]),
        ({"toolkit": None}, 1, ["CUDA toolkit not found", "'cuda-bindings==13.*'"]),
        ({"toolkit": None, "driver": (12, 4)}, 1, ["'cuda-bindings==12.*'"]),
        ({"driver": (12, 4)}, 1, ["cannot run code from CUDA 13", "'cuda-bindings==12.*'"]),
        ({"fault": "OSError: no", "driver": (12, 4)}, 1, ["do not load: OSError: no", "'cuda-bindings==12.*'"]),
        ({"fault": "OSError: no", "driver": None}, 0, ["test on CPU passed", "'cuda-bindings==13.*'"]),
        ({"fault": "OSError: no", "installed": TORCH_ON_12}, 1, ["'cuda-bindings==12.*'", " torch==2.10.0"]),
        (
            {"toolkit": (12, 8), "nvvm": (12, 9), "installed": TORCH_ON_12},
            0,
            ["test on GPU 0 passed", "nvJitLink is older than NVVM", "torch==2.10.0 'cuda-toolkit==12.8.*'"],
        ),
        ({"driver": (11, 8)}, 1, ["driver is too old"]),
        ({"cards": [H100._replace(arch=70)]}, 1, ["GPU 0 is too old"]),
        ({"cards": [H100._replace(arch=70), H100]}, 0, ["GPU 0 is too old", "test on GPU 1 passed"]),
        ({"scan": lambda ordinal, x: x}, 1, ["test on GPU 0 FAILED: a scan gave the wrong result"]),
        ({"scan": lambda ordinal, x: x[10**6]}, 1, ["test on GPU 0 FAILED: IndexError"]),
    ],
)
def test_each_machine_gets_its_verdict(report, machine, status, lines):
    code, output = report(**machine)
    assert code == status and all(line in output for line in lines), output


def test_it_advises_the_bounds_that_are_declared():
    declared = (ROOT / "pyproject.toml").read_text()
    assert all(f'"{name}{bounds}"' in declared for name, bounds in self_check._CUDA_BOUNDS.items())
    assert all(f'"{name}{each.bounds}' in declared for name, each in KERNEL_COMPILERS.items())


@pytest.mark.parametrize("name", KERNEL_COMPILERS)
@pytest.mark.parametrize("fault", ["absent", "too new"])
def test_a_kernel_compiler_that_does_not_fit_gets_its_command(report, monkeypatch, name, fault):
    package = pytest.importorskip(KERNEL_COMPILERS[name].modules[0])
    assert f"under {name}, run" not in report()[1]
    load_kernel_compiler.cache_clear()
    if fault == "absent":
        monkeypatch.setitem(sys.modules, package.__name__, None)
    else:
        monkeypatch.setattr(package, "__version__", "0.99.0")
    code, output = report(installed={} if fault == "absent" else {name: "0.99.0"})
    assert code == 0 and f"{name} {'not installed' if fault == 'absent' else '0.99.0, unfit'}" in output
    assert f"'{name}[cu13]{KERNEL_COMPILERS[name].bounds}'" in output
    with pytest.raises(ImportError, match=f"a sum needs {name}, .* run `pip install '{name}>="):
        load_kernel_compiler(name, "a sum")
