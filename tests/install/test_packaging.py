"""Installed copies work outside the checkout. They borrow this environment's dependencies."""

import ast
import os
import re
import shutil
import subprocess
import sys
from importlib import metadata

import pytest

from ..support.processes import ROOT

PACKAGES = ("coopkit", "rings", "benches")
OFFLINE = ("--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir")
USERS_SCRIPT = """
import shutil

import numpy as np
from numba import cuda

import coopkit
import rings

ring = rings.PlusTimes(np.int64)
scan = coopkit.grid.scan(ring, 64)


@cuda.jit
def running_sum(space, x):
    x[cuda.grid(1)] = scan(space, x[cuda.grid(1)])


x = np.arange(50 * 64)
coopkit.testing.emulate(running_sum)[50, 64](coopkit.grid.workspace(ring, 50, like=x), x)
print(*coopkit.__path__, shutil.which("cc"), (x == np.arange(len(x)).cumsum()).all())
"""
USERS_BENCHMARK = """
import numpy as np, benches

@benches.benchmark(Elements=[10, 20])
def my_sum(state, Elements):
    x, out = np.ones(Elements), np.zeros(())
    return benches.Trial(lambda: x.sum(out=out), bytes=x.nbytes, check=lambda: out == Elements)
"""


def python(*arguments, **options):
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def wheel(folder):
    """Built from a copy, since a build leaves files behind."""
    for name in PACKAGES:
        shutil.copytree(ROOT / name, folder / name)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder)
    python("-m", "pip", "wheel", *OFFLINE, "--wheel-dir", folder, folder)
    return next(folder.glob("coopkit-*.whl"))


def repository(folder):
    if not (ROOT / ".git").exists() or not shutil.which("git"):
        pytest.skip("this is not a git checkout")
    return f"git+{ROOT.as_uri()}"


def major_version(name):
    return max((int(each.version.split(".")[0]) for each in metadata.distributions(name=name)), default=0)


def install(source, folder):
    if not major_version("pip") or major_version("setuptools") < 77:
        pytest.skip("needs pip and setuptools 77")
    python("-m", "pip", "install", *OFFLINE, "--target", folder / "installed", source(folder / "source"))
    return folder / "installed"


def test_an_installed_wheel_runs_a_kernel_with_no_gpu_or_c_compiler(tmp_path):
    pytest.importorskip("numba_cuda")
    target = install(wheel, tmp_path)
    (tmp_path / "mine.py").write_text(USERS_SCRIPT)
    bare = {"PYTHONPATH": str(target), "PATH": str(tmp_path), "COOPKIT_CACHE_DIR": "", "CUDA_VISIBLE_DEVICES": ""}
    printed = python("mine.py", cwd=tmp_path, env=os.environ | bare)
    assert printed.split() == [str(target / "coopkit"), "None", "True"]


@pytest.mark.parametrize("source", [wheel, repository])
def test_an_installed_copy_runs_the_benchmarks(source, tmp_path):
    target = install(source, tmp_path)
    outside = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(target)}}

    found = python(
        "-c", "import coopkit, rings, benches; print(*coopkit.__path__, *rings.__path__, *benches.__path__)", **outside
    )
    assert found.split() == [str(target / name) for name in PACKAGES]
    assert {path.name for path in target.iterdir() if path.suffix != ".dist-info"} == set(PACKAGES)
    for data in [f"{name}/py.typed" for name in PACKAGES] + [
        path.relative_to(ROOT) for path in ROOT.glob("benches/**/*.cu")
    ]:
        assert (target / data).is_file()
    table = python("-m", "benches", "--cpu", "-b", "reduce", "-a", "Ring=bitset", "-a", "Elements=4096", **outside)
    assert re.search(r"bitset .* \d", table), table

    (tmp_path / "mine.py").write_text(USERS_BENCHMARK)
    table = python("-m", "benches", "--cpu", "run", "mine.py", "-a", "Elements=999", **outside)
    assert re.search(r"my_sum.*\n +999 +[\d.]+us .*\n\n1 results checked and correct", table), table


def test_what_the_library_imports_is_declared():
    """A dependency that only comes along with another may stop doing so."""
    declared = re.search(r"^dependencies = \[(.*?)^\]", (ROOT / "pyproject.toml").read_text(), re.MULTILINE | re.DOTALL)
    names = set(re.findall(r'"([\w-]+)', declared[1]))
    assert {"numba", "cuda-bindings"} <= names
    imported = set()
    for path in ROOT.glob("coopkit/**/*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                imported |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                imported.add(node.module)
    needed = {"-".join(name.split(".")[: 1 + name.startswith("cuda.")]).replace("_", "-") for name in imported}
    own_or_optional = {"coopkit", "rings", "dask", "jax", "torch", "torch-geometric", "numba-cuda-mlir"}
    assert needed - {name.replace("_", "-") for name in sys.stdlib_module_names} - own_or_optional <= names
