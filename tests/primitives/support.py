"""What the tests of primitives share: the groups of a block, compiling without a card, and launches that trap."""

import subprocess
import sys
from pathlib import Path

import pytest
from numba import cuda

from coopkit._compiler import gpu as gpu_compiler


def groups_of(threads, width):
    """The threads of each logical warp."""
    return [
        slice(first, min(first + width, warp + 32, threads))
        for warp in range(0, threads, 32)
        for first in range(warp, min(warp + 32, threads), width)
    ]


def compile_kernel(function, *types):
    with gpu_compiler._without_asking_the_device():
        return cuda.compile_ptx(function, types, cc=(9, 0))[0]


def trap_message(backend, launch):
    """What `launch(backend)` says as it traps. On a GPU that ends the context, so it gets a process of its own."""
    if backend.name == "emulator":
        with pytest.raises(RuntimeError) as caught:
            launch(backend)
        return str(caught.value)
    program = f"import {launch.__module__} as m, tests.support.backends as b; m.{launch.__name__}(b.GPU)"
    root = Path(__file__).parents[2]
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, cwd=root)
    assert done.returncode != 0
    return done.stdout + done.stderr
