"""torch, CuPy, NumPy and SciPy, working on the benchmark's own arrays and stream."""

import contextlib
import functools
import importlib
import sys
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from benches._benchmark import Skip
from benches._machine import Gpu, Machine
from benches._rings import Subject

# Rehearsals compile side by side, so each gets one core, and what they find by timing kernels must not be kept.
INDUCTOR = {"compile_threads": 1, "autotune_local_cache": False}
# Two threads inside one package's circular imports can each see it half loaded.
_importing = threading.Lock()


def require(module: str) -> Any:
    try:
        with _importing:
            return importlib.import_module(module)
    except ImportError as error:
        missing = isinstance(error, ModuleNotFoundError) and module.startswith(error.name or "?")
        raise Skip(f"{module} is not installed" if missing else f"{module} does not load: {error}") from None


def require_add(peer: str, subject: Subject, *ufuncs: np.ufunc) -> Any:
    """The ring's `add` as a ufunc, if it is one of those that `peer` has for this operation."""
    if subject.add not in ufuncs:
        raise Skip(f"{peer} cannot express the ring")
    return subject.add


@functools.cache
def _torch(machine: Machine) -> Any:
    torch = require("torch")
    if isinstance(machine, Gpu):
        if not torch.cuda.is_available():
            raise Skip("torch was built without CUDA")
        torch.cuda.set_device(machine.device)
        torch.cuda.set_stream(torch.cuda.ExternalStream(machine.stream_handle, machine.device))
    return torch


def in_torch(machine: Machine, *arrays: Any) -> tuple[Any, ...]:
    """The torch module, then a tensor that shares each array's memory."""
    torch = _torch(machine)
    device = f"cuda:{machine.device}" if isinstance(machine, Gpu) else "cpu"
    return torch, *(torch.as_tensor(array, device=device) for array in arrays)


@functools.cache
def _cupy(machine: Gpu) -> tuple[Any, Any]:
    cupy = require("cupy")
    if hasattr(cupy.cuda.Stream, "from_external"):
        stream = cupy.cuda.Stream.from_external(machine.stream)
    else:
        stream = cupy.cuda.ExternalStream(machine.stream_handle)
    stream.use()
    return cupy, stream


def in_numpy_or_cupy(machine: Machine, *arrays: Any) -> tuple[Any, ...]:
    """CuPy on a GPU and NumPy on the host, then an array of it that shares each array's memory."""
    library = _cupy(machine)[0] if isinstance(machine, Gpu) else np
    return library, *map(library.asarray, arrays)


def lend_stream(machine: Machine) -> None:
    """Makes the timed stream the current one of torch and of CuPy, if they have been imported."""
    for name, adopt in (("torch", _torch), ("cupy", _cupy)):
        if name in sys.modules and isinstance(machine, Gpu):
            with contextlib.suppress(Skip):  # a torch without CUDA has no streams
                adopt(machine)


def compiled(torch: Any, function: Callable[..., Any]) -> Any:
    torch.compiler.reset()  # or after a few shapes the same code would no longer be compiled
    return torch.compile(function, dynamic=False, options=INDUCTOR)
