"""`python -m coopkit`: what is installed, whether it works, and what to do if it does not."""

from __future__ import annotations

import ctypes
import importlib
import platform
import shlex
import sys
from collections.abc import Callable
from importlib import metadata
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from . import __version__, scan
from ._compiler import OLDEST_ARCH, gpu_compiler
from ._compiler.targets import KERNEL_COMPILERS, load_kernel_compiler
from ._cuda.runtime.gpu import open_gpu

# Nothing of CUDA's is imported up here, since this must run when those packages are broken.
_CUDA_MODULES = ("cuda.bindings.driver", "cuda.bindings.nvjitlink", "cuda.core.utils")
_CUDA_BOUNDS = {"cuda-bindings": ">=12.9.3,<14", "cuda-core": ">=0.5.1,<1.3"}
_TOOLKITS = {12: "cuda-toolkit[nvcc,nvjitlink]==12.*", 13: "cuda-toolkit[nvvm,nvjitlink]==13.*,!=13.5.1"}
_PACKAGES = ("numpy", "numba", *_CUDA_BOUNDS, "cuda-bench", "cuda-cccl")
_OPTIONAL_PACKAGES = ("torch", "cupy", "cupy-cuda12x", "cupy-cuda13x")

Version = tuple[int, int]


class Card(NamedTuple):
    name: str
    arch: int
    memory: int


class Toolkit(NamedTuple):
    nvvm: Version
    nvjitlink: Version


class _Largest:
    dt, zero, add = np.int32, 0, max


def _installed(name: str) -> str | None:
    return next((each.version for each in metadata.distributions(name=name)), None)


def _versions(names: tuple[str, ...]) -> list[str]:
    return [f"{name} {version}" for name in names if (version := _installed(name))]


def _first_line(error: BaseException) -> str:
    return f"{type(error).__name__}: {next(iter(str(error).strip().splitlines()), '')}"


def _import_fault() -> str | None:
    try:
        for name in _CUDA_MODULES:
            importlib.import_module(name)
        gpu_compiler()
    except Exception as error:  # mismatched binary packages fail with all manner of classes
        return _first_line(error.__cause__ or error)
    return None


def _driver_version() -> Version | None:
    """The newest CUDA that the driver runs. It decides which packages to install, so it is read without them."""
    number = ctypes.c_int()
    try:
        status = ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(number))
    except OSError:
        return None
    return None if status else (number.value // 1000, number.value % 1000 // 10)


def _cards() -> list[Card]:
    from cuda.bindings import driver

    def answer(result: tuple[Any, ...]) -> Any:
        if result[0] != driver.CUresult.CUDA_SUCCESS:
            raise RuntimeError(f"the driver reports {driver.CUresult(result[0]).name}")
        return result[-1]

    def card(ordinal: int) -> Card:
        device, names = answer(driver.cuDeviceGet(ordinal)), driver.CUdevice_attribute
        major = answer(driver.cuDeviceGetAttribute(names.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device))
        minor = answer(driver.cuDeviceGetAttribute(names.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device))
        name = answer(driver.cuDeviceGetName(256, device)).partition(b"\0")[0].decode()
        return Card(name, 10 * major + minor, answer(driver.cuDeviceTotalMem(device)))

    answer(driver.cuInit(0))
    return [card(ordinal) for ordinal in range(answer(driver.cuDeviceGetCount()))]


def _toolkit() -> Toolkit | None:
    """A kernel needs all three of NVVM, its maths library and nvJitLink."""
    from cuda.bindings import nvjitlink

    try:
        gpu_compiler().parts()
        return Toolkit(gpu_compiler().nvvm_release(), nvjitlink.version())
    except Exception:  # each of the three has a class of its own
        return None


def _scan_on_gpu(ordinal: int, x: np.ndarray) -> Any:
    """In memory from the driver, since there may be no library of device arrays."""
    device = open_gpu(ordinal).device
    with device.current():
        address = device.allocate_for_good(x.tobytes())
        interface = {"data": (address, False), "shape": x.shape, "typestr": x.dtype.str, "version": 3}
        array = SimpleNamespace(__cuda_array_interface__=interface)
        scan(array, _Largest, out=array)
        device.wait(None)
        return np.frombuffer(device.read(address, x.nbytes), x.dtype)


def _self_test(label: str, run: Callable[[np.ndarray], Any]) -> bool:
    x = np.random.default_rng(0).integers(0, 1000, 50_000, np.int32) + np.arange(50_000, dtype=np.int32)
    try:
        fault = None if np.array_equal(run(x), np.maximum.accumulate(x)) else "a scan gave the wrong result"
    except Exception as error:  # whatever it is, the rest of the report is still wanted
        fault = _first_line(error)
    _say(label, "passed" if fault is None else f"FAILED: {fault}")
    return fault is None


def _say(label: str, text: str) -> None:
    print(f"{label:<17}{text}", flush=True)


def _install_command(supported: Version | None, *more: str) -> str:
    """Stays with the installed CUDA if the driver runs it, and then names torch, so that pip respects its pins.

    `{}` in one of `more` stands for the major version of that CUDA.
    """
    installed = int((_installed("cuda-bindings") or "0").partition(".")[0])
    newest = min(supported[0], 13) if supported else 13
    major = installed if 12 <= installed <= newest else newest
    wanted = [_TOOLKITS[max(major, 12)], f"cuda-bindings=={major}.*", *map("".join, _CUDA_BOUNDS.items())]
    if major == installed and (torch := _installed("torch")):
        wanted.append(f"torch=={torch}")
    return "\n    " + shlex.join(
        [sys.executable, "-m", "pip", "install", *wanted, *(each.format(major) for each in more)]
    )


def _report_kernel_compiler(name: str, supported: Version | None) -> list[str]:
    """Returns the advice. A compiler that is absent is no fault, since only kernels of one's own need it."""
    compiler, version = KERNEL_COMPILERS[name], _installed(name)
    if sys.version_info[:2] not in compiler.pythons:
        _say(name, "has no release for this Python")
        return []
    try:
        load_kernel_compiler(name, "a kernel")
    except ImportError as error:
        _say(name, f"{version}, unfit: {_first_line(error.__cause__ or error)}" if version else "not installed")
        command = _install_command(supported, name + "[cu{}]" + compiler.bounds)
        return [f"For kernels of your own under {name}, run:{command}"]
    _say(name, str(version))
    return []


def _obstacle(fault: str | None, toolkit: Toolkit | None, supported: Version | None) -> str | None:
    """What to do about anything that keeps every GPU from working."""
    if supported and supported[0] < 12:
        return "The driver is too old: install one for CUDA 12 or later."
    command = _install_command(supported)
    if fault:
        damaged = f"If that changes nothing, their files are damaged: uninstall {', '.join(_CUDA_BOUNDS)} first."
        return f"A GPU needs CUDA packages that fit each other. Run:{command}\n{damaged}"
    if toolkit is None:
        return f"To compile GPU kernels, run:{command}"
    if supported and (major := toolkit.nvjitlink[0]) > supported[0]:
        return f"The driver cannot run code from CUDA {major}. Update it, or in a new environment run:{command}"
    return None


def _mismatch_advice(toolkit: Toolkit, supported: Version | None) -> str:
    """coopkit's own kernels get round an nvJitLink that is merely older, but numba-cuda does not."""
    return (
        "nvJitLink is older than NVVM, so kernels of your own will not assemble. To take NVVM back to its release, run:"
        + _install_command(supported, "cuda-toolkit=={}.{}.*".format(*toolkit.nvjitlink))
        + "\nIf that release is older than the GPU, upgrade nvJitLink, and any torch that pins it, instead."
    )


def main() -> int:
    """1 if a self-test fails or there is a GPU that cannot be used. Having no GPU is no fault."""
    _say("coopkit", f"{__version__} on Python {platform.python_version()}, {platform.system()} {platform.machine()}")
    _say("packages", ", ".join(_versions(_PACKAGES)))
    _say("optional", ", ".join(_versions(_OPTIONAL_PACKAGES)) or "neither torch nor CuPy")
    fault, supported, cards, advice = _import_fault(), _driver_version(), [], []
    toolkit = None if fault else _toolkit()
    if fault:
        _say("CUDA packages", f"do not load: {fault}")
    else:
        parts = toolkit and "NVVM {}.{}, nvJitLink {}.{}".format(*toolkit.nvvm, *toolkit.nvjitlink)
        _say("CUDA toolkit", parts or "not found")
    optional = [line for name in KERNEL_COMPILERS for line in _report_kernel_compiler(name, supported)]
    _say("driver", "for CUDA {}.{}".format(*supported) if supported else "not found")
    if supported is None:
        advice.append("Only host arrays will work. For a GPU, install NVIDIA's driver for CUDA 12 or later.")
    elif not fault:
        try:
            cards = _cards()
        except RuntimeError as error:
            _say("GPU", f"none: {error}")
            advice.append("Only host arrays will work. If there is a GPU, look at nvidia-smi and CUDA_VISIBLE_DEVICES.")
    for ordinal, card in enumerate(cards):
        _say(f"GPU {ordinal}", f"{card.name}, sm_{card.arch}, {card.memory / 2**30:.0f} GiB")
        if card.arch < OLDEST_ARCH:
            advice.append(f"GPU {ordinal} is too old: coopkit needs sm_{OLDEST_ARCH} or later.")
    if problem := _obstacle(fault, toolkit, supported):
        advice.append(problem)
    elif toolkit and toolkit.nvvm > toolkit.nvjitlink:
        advice.append(_mismatch_advice(toolkit, supported))

    works = _self_test("test on CPU", lambda x: scan(x, _Largest))
    # One card is enough, and a context on every card would take memory from other people's jobs.
    usable = next((ordinal for ordinal, card in enumerate(cards) if card.arch >= OLDEST_ARCH), None)
    if usable is not None and not problem:
        works &= _self_test(f"test on GPU {usable}", lambda x: _scan_on_gpu(usable, x))
    elif cards or (fault and supported):
        works = False
    for line in advice if problem else [*advice, *optional]:
        print(line)
    return 0 if works else 1


if __name__ == "__main__":
    sys.exit(main())
