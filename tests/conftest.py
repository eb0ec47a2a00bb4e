"""The `backend` fixtures, the skipping of GPU tests, `--quick`, and a disk cache that is not the user's."""

import os

import numpy as np
import pytest

from coopkit._compiler import cache
from coopkit._cpu.runtime import launch
from coopkit._run import perform

from .support import quick, without_numba_cuda
from .support.backends import CPU, EMULATOR, GPU, MLIR, MLIR_EMULATOR, gpu_count

pytest.register_assert_rewrite("tests.support.oracle", "tests.support.cases")
without_numba_cuda.install()

_DEVICES = [pytest.param(EMULATOR, id="emulator"), pytest.param(GPU, id="gpu", marks=pytest.mark.gpu)]


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="run only a few tests of each file on each back end")
    parser.addoption("--whole", metavar="FOLDER", help="with --quick, still run every test of this folder")


@pytest.hookimpl(trylast=True)  # so that it samples what -k and -m have left
def pytest_collection_modifyitems(config, items):
    if config.getoption("quick"):
        whole = config.getoption("whole")
        kept = quick.sample(items) | {item for item in items if whole and item.nodeid.startswith(whole)}
        config.hook.pytest_deselected(items=[item for item in items if item not in kept])
        items[:] = [item for item in items if item in kept]


def pytest_configure(config):
    # The workers of xdist start later, so they inherit the folder and compile each kernel once between them.
    # It is outside the checkout, since most machine code serves every commit and every Python.
    if "COOPKIT_CACHE_DIR" not in os.environ:
        os.environ["COOPKIT_CACHE_DIR"] = f"{cache.folder()}-tests"
    # JAX would take three quarters of the card from the other workers.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def pytest_runtest_setup(item):
    if (item.get_closest_marker("gpu") or item.get_closest_marker("huge")) and not gpu_count():
        pytest.skip("needs a GPU")


@pytest.fixture(params=[pytest.param(CPU, id="cpu"), *_DEVICES])
def backend(request):
    return request.param


@pytest.fixture(params=_DEVICES)
def device_backend(request):
    return request.param


@pytest.fixture(
    params=[
        *_DEVICES,
        pytest.param(MLIR_EMULATOR, id="mlir-emulator"),
        pytest.param(MLIR, id="mlir-gpu", marks=pytest.mark.gpu),
    ]
)
def kernel_backend(request):
    """Where a user's kernel runs, and under which compiler."""
    pytest.importorskip("numba_cuda")  # in which the tests' kernels are written
    pytest.importorskip(request.param.compiler)
    return request.param


@pytest.fixture(autouse=True)
def no_recordings():
    """A replay of an earlier test's call would skip whatever this one has patched."""
    perform.recordings.clear()


@pytest.fixture
def use_threads(monkeypatch):
    """Sets how many threads the CPU loops use. The pool and the recordings keep the old number, so both go."""

    def use(count):
        monkeypatch.setattr(launch, "THREADS", count)
        launch._helpers.cache_clear()
        perform.recordings.clear()

    yield use
    launch._helpers.cache_clear()


@pytest.fixture
def rng():
    return np.random.default_rng(2718)
