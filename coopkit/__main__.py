"""`python -m coopkit`: what is installed, whether it works, and what to do if it does not."""

from __future__ import annotations

import platform
import sys
from collections.abc import Callable
from importlib import metadata
from typing import Any, NamedTuple

import numpy as np
from cuda.bindings import driver, nvjitlink
from numba import cuda
from numba.cuda.cudadrv import nvvm

from . import __version__, scan
from ._compiler import OLDEST_ARCH

_PACKAGES = ("numpy", "numba", "numba-cuda", "cuda-bindings", "cuda-bench", "cuda-cccl")
_OPTIONAL_PACKAGES = ("torch", "cupy", "cupy-cuda12x", "cupy-cuda13x")

Version = tuple[int, int]


class Card(NamedTuple):
    name: str
    arch: int
    memory: int


class _Largest:
    dt, zero, add = np.int32, 0, max


def _versions(names: tuple[str, ...]) -> list[str]:
    return [f"{name} {each.version}" for name in names for each in list(metadata.distributions(name=name))[:1]]


def _first_line(error: Exception) -> str:
    return f"{type(error).__name__}: {next(iter(str(error).strip().splitlines()), '')}"


def _answer(result: tuple[Any, ...]) -> Any:
    if result[0] != driver.CUresult.CUDA_SUCCESS:
        raise RuntimeError(f"the driver reports {driver.CUresult(result[0]).name}")
    return result[-1]


def _driver_version() -> Version | None:
    """The newest CUDA that the driver runs."""
    try:
        number = _answer(driver.cuDriverGetVersion())
    except Exception:  # the class depends on the release of cuda-bindings
        return None
    return number // 1000, number % 1000 // 10


def _cards() -> list[Card]:
    def card(ordinal: int) -> Card:
        device, names = _answer(driver.cuDeviceGet(ordinal)), driver.CUdevice_attribute
        major = _answer(driver.cuDeviceGetAttribute(names.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device))
        minor = _answer(driver.cuDeviceGetAttribute(names.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device))
        name = _answer(driver.cuDeviceGetName(256, device)).partition(b"\0")[0].decode()
        return Card(name, 10 * major + minor, _answer(driver.cuDeviceTotalMem(device)))

    _answer(driver.cuInit(0))
    return [card(ordinal) for ordinal in range(_answer(driver.cuDeviceGetCount()))]


def _toolkit_version() -> Version | None:
    """A kernel needs all three of NVVM, its maths library and nvJitLink."""
    try:
        nvvm.NVVM()
        nvvm.LibDevice()
        major, minor = nvjitlink.version()
    except Exception:  # each of the three has a class of its own
        return None
    return major, minor


def _scan_on_gpu(ordinal: int, x: np.ndarray) -> Any:
    with cuda.gpus[ordinal]:
        return scan(cuda.to_device(x), _Largest).copy_to_host()


def _self_test(label: str, run: Callable[[np.ndarray], Any]) -> bool:
    x = np.random.default_rng(0).integers(0, 1000, 50_000, np.int32) + np.arange(50_000, dtype=np.int32)
    try:
        fault = None if np.array_equal(run(x), np.maximum.accumulate(x)) else "a scan gave the wrong result"
    except Exception as error:  # whatever it is, the rest of the report is still wanted
        fault = _first_line(error)
    _say(label, "passed" if fault is None else f"FAILED: {fault}")
    return fault is None


def _say(label: str, text: str) -> None:
    print(f"{label:<15}{text}", flush=True)


def _toolkit_advice(toolkit: Version | None, supported: Version | None) -> str | None:
    if supported and supported[0] < 12:
        return "The driver is too old: install one for CUDA 12 or later."
    major = min(supported[0], 13) if supported else 13
    command = f"run `pip install '.[cu{major}]'` in a checkout of coopkit"
    if toolkit is None:
        return f"To compile GPU kernels, {command}."
    if supported and toolkit[0] > supported[0]:
        return f"The driver cannot run code from CUDA {toolkit[0]}: update it, or {command}, in a new environment."
    return None


def main() -> int:
    """1 if a self-test fails or there is a GPU that cannot be used. Having no GPU is no fault."""
    _say("coopkit", f"{__version__} on Python {platform.python_version()}, {platform.system()} {platform.machine()}")
    _say("packages", ", ".join(_versions(_PACKAGES)))
    _say("optional", ", ".join(_versions(_OPTIONAL_PACKAGES)) or "neither torch nor CuPy")
    toolkit, supported, cards, advice = _toolkit_version(), _driver_version(), [], []
    _say("CUDA toolkit", "{}.{}".format(*toolkit) if toolkit else "not found")
    _say("driver", "for CUDA {}.{}".format(*supported) if supported else "not found")
    if supported is None:
        advice.append("Only host arrays will work. For a GPU, install NVIDIA's driver for CUDA 12 or later.")
    else:
        try:
            cards = _cards()
        except RuntimeError as error:
            _say("GPU", f"none: {error}")
            advice.append("Only host arrays will work. If there is a GPU, look at nvidia-smi and CUDA_VISIBLE_DEVICES.")
    for ordinal, card in enumerate(cards):
        _say(f"GPU {ordinal}", f"{card.name}, sm_{card.arch}, {card.memory / 2**30:.0f} GiB")
        if card.arch < OLDEST_ARCH:
            advice.append(f"GPU {ordinal} is too old: coopkit needs sm_{OLDEST_ARCH} or later.")
    if problem := _toolkit_advice(toolkit, supported):
        advice.append(problem)

    works = _self_test("test on CPU", lambda x: scan(x, _Largest))
    # One card is enough, and a context on every card would take memory from other people's jobs.
    usable = next((ordinal for ordinal, card in enumerate(cards) if card.arch >= OLDEST_ARCH), None)
    if usable is not None and not problem:
        works &= _self_test(f"test on GPU {usable}", lambda x: _scan_on_gpu(usable, x))
    elif cards:
        works = False
    for line in advice:
        print(line)
    return 0 if works else 1


if __name__ == "__main__":
    sys.exit(main())
