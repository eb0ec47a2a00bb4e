"""A member is compiled once, so each function that the CPU has must assemble for a GPU, and agree there."""

import math
from types import SimpleNamespace

import numpy as np
import pytest

import coopkit
from coopkit._compiler import gpu_compiler

from ..support.backends import EMULATOR
from ..support.emulator.device import EmulatedDevice

OF_MATH = (
    "acos asin asinh atan atanh cos cosh erf erfc exp expm1 fabs gamma lgamma log log10 log1p log2 sin sinh sqrt tan "
    "tanh ceil floor trunc degrees radians",
    "atan2 copysign hypot pow nextafter",
)
OF_NUMPY = (
    "arccos arcsin arcsinh arctan arctanh cbrt cos cosh exp exp2 expm1 log log10 log1p log2 rint sign sin sinh sqrt "
    "square reciprocal tan tanh floor ceil trunc",
    "arctan2 copysign float_power floor_divide fmax fmin fmod hypot logaddexp logaddexp2 maximum minimum "
    "power remainder",
)
CALLS = [
    f"{module}.{name}({operands})"
    for module, names in (("math", OF_MATH), ("np", OF_NUMPY))
    for some, operands in zip(names, ("a", "b, a"))
    for name in some.split()
] + [
    "math.acosh(b)",
    "np.arccosh(b)",
    "b % -a",
    "b // a",
    "a**b",
    "math.frexp(b)[0]",
    "math.ldexp(a, 3)",
    "abs((a + 1j * b) ** a)",
]
AT_ONCE = 28


def ring_of(calls, dtype):
    """The sum of one item is what `lift` makes of it."""
    of_pair = eval(f"lambda a, b: ({', '.join(calls)},)", {"math": math, "np": np})
    add = eval(f"lambda a, b: ({', '.join(f'a[{k}] + b[{k}]' for k in range(len(calls)))},)")
    return SimpleNamespace(
        dt=(dtype,) * len(calls), zero=(0,) * len(calls), lift=lambda item: of_pair(*item), add=add, associative=True
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("first", range(0, len(CALLS), AT_ONCE))
def test_each_gives_numpys_value(backend, monkeypatch, rng, first, dtype):
    def load_and_assemble(device, kernel, *options):
        assembled.append(gpu_compiler().ptx_to_cubin(gpu_compiler().ir_to_ptx(kernel.ir(75, *options)[0], 75), 75))
        return load(device, kernel, *options)

    load, assembled = EmulatedDevice.load, []
    monkeypatch.setattr(EmulatedDevice, "load", load_and_assemble)
    calls = CALLS[first : first + AT_ONCE]
    ring, x = ring_of(calls, dtype), tuple(rng.uniform(*each, (9, 1)).astype(dtype) for each in ((0.1, 0.9), (1.1, 9)))
    found = backend.back(coopkit.reduce(backend.to(x), ring, axis=1))
    expected = np.transpose([ring.lift(item) for item in np.float64(x)[..., 0].T])
    for call, ours, right in zip(calls, found, expected):
        np.testing.assert_allclose(ours, right, rtol=100 * np.finfo(dtype).eps, err_msg=call)
    assert bool(assembled) == (backend is EMULATOR)
