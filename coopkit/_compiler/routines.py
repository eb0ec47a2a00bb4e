"""The few operations for which each back end has code of its own. It takes their place as a ring's code is linked."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence

from llvmlite import ir

from .._dtypes import UNSIGNED, DType, float16, float32, float64, uint32, uint64
from .._stage import Value, bitcast, constant, emitter, emitting, maximum, minimum, where
from .._stage.values import llvm_type
from .modules import text_of

WIDEN_HALF, PICK_BYTES = "coopkit_widen_half", "coopkit_pick_bytes"
_FIRST_ARCH_WITH_NAN_EXTREMES = 80
# Takes the second operand if it wins or is NaN. Equal operands differ at most in the sign of a zero.
_IN_DOUBLE = (
    "{{ .reg .pred p, q; .reg .b32 low, high, unused, other; .reg .f64 chosen; "
    "setp.{wins}.f64 p, $2, $1; setp.nan.or.f64 p, $2, $2, p; setp.eq.f64 q, $1, $2; selp.f64 chosen, $2, $1, p; "
    "mov.b64 {{low, high}}, chosen; mov.b64 {{unused, other}}, $2; @q {signs}.b32 high, high, other; "
    "mov.b64 $0, {{low, high}}; }}"
)


def extreme_of(a: Value, b: Value, largest: bool) -> Value:
    """IEEE 754's minimum and maximum: NaN wins and -0.0 is below 0.0, so the order of operands never matters."""
    if a.dtype.kind != "f":
        return maximum(a, b) if largest else minimum(a, b)
    return Value(emitter().call(_extreme_name(a.dtype, largest), a.llvm.type, [a.llvm, b.llvm]), a.dtype)


def widened(value: Value) -> Value:
    """A 16-bit float as a float32, in code that is not for any one back end."""
    if value.dtype is not float16:
        return value.to(float32)
    call = emitter().call(WIDEN_HALF, ir.FloatType(), [value.llvm])
    call.callee.attributes |= {"readnone", "nounwind"}
    return Value(call, float32)


def _extreme_name(dtype: DType, largest: bool) -> str:
    return f"llvm.{'maximum' if largest else 'minimum'}.f{8 * dtype.size}"


def _extreme(largest: bool, a: Value, b: Value) -> Value:
    target, name, width = emitter(), "max" if largest else "min", 8 * a.dtype.size
    if not target.on_gpu:
        # Half the x86 instructions of LLVM's own. The two orders disagree only on a NaN, which survives an OR with
        # anything, and on the signs of zeros.
        x, y = (bitcast((maximum if largest else minimum)(*pair), UNSIGNED[a.dtype.size]) for pair in ((a, b), (b, a)))
        either, both = bitcast(x | y, a.dtype), bitcast(x & y, a.dtype)
        if not largest:
            return either
        # With a mask for the sign, the number would make a slow trip through the registers of integers.
        return Value(target.call(f"llvm.copysign.f{width}", a.llvm.type, [either.llvm, both.llvm]), a.dtype)
    if a.dtype is float64:
        text, constraints = (
            _IN_DOUBLE.format(wins="gt" if largest else "lt", signs="and" if largest else "or"),
            "=d,d,d",
        )
    elif target.arch >= _FIRST_ARCH_WITH_NAN_EXTREMES:
        text, constraints = f"{name}.NaN.f32 $0, $1, $2;", "=f,f,f"
    else:
        number = Value(target.call(f"llvm.{name}num.f32", a.llvm.type, [a.llvm, b.llvm]), a.dtype)
        return where((a != a) | (b != b), constant(math.nan, a.dtype), number)  # type: ignore[no-any-return]
    code = ir.InlineAsm(ir.FunctionType(a.llvm.type, [a.llvm.type] * 2), text, constraints)
    return Value(target.builder.call(code, [a.llvm, b.llvm], attrs=("nounwind", "readnone")), a.dtype)


def _pick_bytes(low: Value, high: Value, places: Value) -> Value:
    """For each byte of `places`, which is below 8, that byte of the two words."""
    if not (target := emitter()).on_gpu:
        both = high.to(uint64) << 32 | low.to(uint64)
        picked = [
            (both >> (8 * (places >> shift & 7)).to(uint64) & 255).to(uint32) << shift for shift in range(0, 32, 8)
        ]
        return functools.reduce(operator.or_, picked)

    def permuted(*operands: Value) -> Value:
        code = ir.InlineAsm(ir.FunctionType(low.llvm.type, [low.llvm.type] * 3), "prmt.b32 $0, $1, $2, $3;", "=r,r,r,r")
        return Value(
            target.builder.call(code, [each.llvm for each in operands], attrs=("nounwind", "readnone")), uint32
        )

    return permuted(low, high, permuted(places | places >> 4, places, constant(0x20, uint32)))


# The name under which each is called, its body, and the dtypes of its arguments.
ROUTINES: dict[str, tuple[Callable[..., Value], tuple[DType, ...]]] = {
    WIDEN_HALF: (lambda half: half.to(float32), (float16,)),
    PICK_BYTES: (_pick_bytes, (uint32,) * 3),
    **{
        _extreme_name(dtype, largest): (functools.partial(_extreme, largest), (dtype, dtype))
        for dtype in (float32, float64)
        for largest in (False, True)
    },
}


def _symbol(name: str) -> str:
    return name.replace("llvm", "coopkit").replace(".", "_")


@functools.cache
def _definition(name: str, arch: int) -> str:
    body, dtypes = ROUTINES[name]
    signature = ir.FunctionType(llvm_type(dtypes[0].computed), map(llvm_type, dtypes))
    function = ir.Function(ir.Module(), signature, _symbol(name))
    function.linkage = "linkonce_odr"
    function.attributes.add("alwaysinline")
    with emitting(ir.IRBuilder(function.append_basic_block()), arch) as target:
        target.builder.ret(body(*map(Value, function.args, dtypes)).llvm)
    return text_of(function.module)


def with_routines(texts: Sequence[str], arch: int) -> list[str]:
    """These modules, and then one for each routine that they call."""
    used = [name for name in ROUTINES if any(f'@"{name}"' in text for text in texts)]
    for name in used:
        texts = [text.replace(f'@"{name}"', f'@"{_symbol(name)}"') for text in texts]
    return [*texts, *(_definition(name, arch) for name in used)]
