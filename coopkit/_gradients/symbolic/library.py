"""The functions that compiled members call, under the names that LLVM, Numba, libm and libdevice have for them."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Callable

import numpy as np

from ..._compiler.routines import WIDEN_HALF
from ..._dtypes import float16, float32, float64, int32
from .expressions import Expr, node, number
from .folding import arithmetic, call, compare, convert, either, is_finite, select
from .slopes import SLOPES


def _extreme_number(predicate: str, a: Expr, b: Expr) -> Expr:
    """C's `fmax` and `fmin`, which pass over a NaN."""
    return select(either(compare(predicate, a, b), compare("une", b, b)), a, b)


def _extreme_integer(predicate: str, a: Expr, b: Expr) -> Expr:
    return select(compare(predicate, a, b), a, b)


def _magnitude(x: Expr, *_: Expr) -> Expr:
    return select(compare("slt", x, 0), arithmetic("sub", number(0, x.dtype), x), x)


def _python_remainder(x: Expr, y: Expr) -> Expr:
    """It has the sign of `y`, where C's has that of `x`."""
    rest = call("fmod", x, y)
    is_opposite = select(compare("olt", y, 0), compare("ogt", rest, 0), compare("olt", rest, 0))
    return select(is_opposite, arithmetic("fadd", rest, y), rest)


def _is_infinite(x: Expr) -> Expr:
    return compare("oeq", call("fabs", x), math.inf)


def _has_sign_bit(x: Expr) -> Expr:
    return compare("olt", call("copysign", number(1, x.dtype), x), 0)


def _is_in_classes(x: Expr, mask: Expr) -> Expr:
    """LLVM's bits are two kinds of NaN, and then infinite, normal, subnormal and zero, from -inf up to inf."""
    size, tiny = call("fabs", x), float(np.finfo(x.dtype.numpy).tiny)
    bit = number(3, int32)
    for predicate, limit, kind in (("ogt", 0, 2), ("oge", tiny, 1), ("oeq", math.inf, 0)):
        bit = select(compare(predicate, size, limit), number(kind, int32), bit)
    bit = select(_has_sign_bit(x), arithmetic("add", bit, number(2, int32)), arithmetic("sub", number(9, int32), bit))
    bit = select(compare("une", x, x), number(1, int32), bit)
    return compare("ne", arithmetic("and", arithmetic("lshr", mask, bit), number(1, int32)), 0)


def _funnel_shift(high: Expr, low: Expr, count: Expr) -> Expr:
    """LLVM rotates the index of a `switch` whose cases are evenly spaced."""
    last = number(8 * high.dtype.size - 1, high.dtype)
    count = arithmetic("and", count, last)
    rest = arithmetic("lshr", arithmetic("lshr", low, number(1, low.dtype)), arithmetic("sub", last, count))
    return arithmetic("or", arithmetic("shl", high, count), rest)


_OTHERS: dict[str, Callable[..., Expr]] = {
    **dict.fromkeys(("max", "maximum"), functools.partial(arithmetic, "max")),
    **dict.fromkeys(("min", "minimum"), functools.partial(arithmetic, "min")),
    **dict.fromkeys(("fmax", "maxnum"), functools.partial(_extreme_number, "oge")),
    **dict.fromkeys(("fmin", "minnum"), functools.partial(_extreme_number, "ole")),
    **{f"{sign}max": functools.partial(_extreme_integer, f"{sign}gt") for sign in "su"},
    **{f"{sign}min": functools.partial(_extreme_integer, f"{sign}lt") for sign in "su"},
    **dict.fromkeys(("finite", "isfinite"), is_finite),
    "is": _is_in_classes,  # llvm.is.fpclass
    "mod": _python_remainder,
    "fshl": _funnel_shift,
    "abs": _magnitude,
    "isnan": lambda x: compare("une", x, x),
    "isinf": _is_infinite,
    "signbit": _has_sign_bit,
    "gamma": functools.partial(call, "tgamma"),
    "exponent": lambda x: call("exponent", x, dtype=int32),
    "powi": lambda x, n: convert(call("pow", convert(x, float64), convert(n, float64)), x.dtype),
    "llrint": functools.partial(call, "rint"),
    "roundeven": functools.partial(call, "rint"),
    "fmuladd": lambda x, y, z: arithmetic("fadd", arithmetic("fmul", x, y), z),
    "expect": lambda value, _: value,
    WIDEN_HALF: lambda bits: convert(node("bitcast", float16, [bits]), float32),
}


def known_call(callee: str) -> Callable[..., Expr] | None:
    """What builds the call's expression from its arguments."""
    stem = callee.split(".")[1] if callee.startswith("llvm.") else re.sub("^(__nv_|numba_)", "", callee)
    for name in (stem, re.sub("[fd]$", "", stem)):
        if name in _OTHERS:
            return _OTHERS[name]
        if name in SLOPES:
            return functools.partial(call, name)
    return None
