"""From code that suits both back ends to the dialect that NVVM reads. This needs none of the CUDA packages."""

from __future__ import annotations

import re
from collections.abc import Sequence

from llvmlite import ir

from .._stage.function import Staged
from . import tables
from .modules import HOST_OBJECT, Library, Linked, text_of
from .printing import PRINT
from .routines import ROUTINES, with_routines

OLDEST_ARCH = 75

_MACHINE = (
    'target triple = "nvptx64-nvidia-cuda"\n'
    'target datalayout = "e-p:64:64:64-i1:8:8-i8:8:8-i16:16:16-i32:32:32-i64:64:64-i128:128:128-f32:32:32-f64:64:64-'
    'v16:16:16-v32:32:32-v64:64:64-v128:128:128-n16:32:64"\n'
)
_VERSION = "\n!nvvmir.version = !{!999999}\n!999999 = !{i32 2, i32 0}\n"
_MATHEMATICS = (
    "acos acosh asin asinh atan atan2 atanh cbrt ceil copysign cos cosh erf erfc exp exp2 expm1 fabs floor fma fmax "
    "fmin fmod frexp hypot ldexp lgamma log log10 log1p log2 modf nearbyint nextafter pow remainder rint round sin "
    "sinh sqrt tan tanh tgamma trunc"
)
# libdevice has each under its name in C. LLVM's own crash NVVM, or are only approximate there.
_IN_C = {name: name for name in _MATHEMATICS.split()} | {"gamma": "tgamma", "roundeven": "rint"}
_LIBDEVICE = {
    spelling: name
    for other, name in _IN_C.items()
    for spelling in (
        *(f"{prefix}{other}{f}" for prefix in ("", "numba_") for f in ("", "f")),
        *(f"llvm.{other}{kind}" for kind in ("", ".f32", ".f64")),
    )
}
_IN_NVVM = re.compile(
    rf"{PRINT}|__nv_\w+|llvm\.(assume|expect|ctpop|ct[lt]z|bitreverse|bswap|mem\w+|\w+\.with\.overflow)\b.*"
)
_FUNCTION = re.compile(r'(float|double) @"([\w.]+)"\(')
_NEGATION = re.compile(r" = fneg (?:\w+ )*?(float|double) ")
_REMAINDER = re.compile(r" = frem (?:\w+ )*?(float|double) (\S+), (\S+)")
_ROUGH_CALL = re.compile(r'%"([^"]+)" = call (?:\w+ )*?float @"__nv_(exp|exp2|log|sqrt)f"\(float ([^)]+)\).*')
_DIVISION = re.compile(r" = fdiv (?:\w+ )*?float +(\S+), +(\S+)")
_LOG2_E, _LN_2 = "0x3FF7154760000000", "0x3FE62E4300000000"  # as LLVM spells a float32
_DECLARATION = re.compile(r'(?m)^declare \w+ @"(__nv_\w+)".*')


def obstacle(library: Library, on_gpu: bool) -> str | None:
    """What keeps a function from running on one back end, if anything."""
    for name in sorted(Linked([library]).imports):
        if not on_gpu:
            if name.startswith("__nv_"):
                return f"calls libdevice.{name.removeprefix('__nv_')}"
        elif name.startswith("NRT_"):
            return "makes an array, a list or a text of its own"
        elif not (name in _LIBDEVICE or name in ROUTINES or _IN_NVVM.fullmatch(name)):
            return f"uses {name}" if name == HOST_OBJECT else f"calls the host's function {name}"
    return None


def _from_libdevice(call: re.Match[str]) -> str:
    real, name = call.groups()
    return f'{real} @"__nv_{_LIBDEVICE[name]}{"f" * (real == "float")}"(' if name in _LIBDEVICE else call[0]


def _for_nvvm(text: str) -> str:
    """NVVM has no `fneg`, and its `frem` loses the digits of a large quotient."""
    text += "".join(f'\ndeclare {real} @"fmod"({real}, {real})' for real, *_ in _REMAINDER.findall(text))
    text = _REMAINDER.sub(r' = call \1 @"fmod"(\1 \2, \1 \3)', _NEGATION.sub(r" = fsub \1 -0.0, ", text))
    first: dict[str, re.Match[str]] = {}  # several spellings may have become one
    text = _FUNCTION.sub(_from_libdevice, text)
    text = _DECLARATION.sub(lambda found: found[0] * (first.setdefault(found[1], found) is found), text)
    return _MACHINE + tables.embedded(text) + _VERSION


def approximate(module: str) -> str:
    """With the card's quick instructions for float32. They keep NaN and infinities, and flush subnormals to 0."""

    def instruction(name: str, *operands: str) -> str:
        text = ", ".join(f"${k}" for k in range(len(operands) + 1))
        arguments = ", ".join(f"float {each}" for each in operands)
        return f'call float asm "{name}.ftz.f32 {text};", "=f{",f" * len(operands)}"({arguments}) nounwind readnone'

    def call(found: re.Match[str]) -> str:
        result, name, operand = found.groups()
        step = f'%"approximate.{result}"'
        if name == "exp":
            return f'{step} = fmul float {operand}, {_LOG2_E}\n  %"{result}" = {instruction("ex2.approx", step)}'
        if name == "log":
            return f'{step} = {instruction("lg2.approx", operand)}\n  %"{result}" = fmul float {step}, {_LN_2}'
        return f'%"{result}" = {instruction("sqrt.approx" if name == "sqrt" else "ex2.approx", operand)}'

    return _DIVISION.sub(lambda found: f" = {instruction('div.full', *found.groups())}", _ROUGH_CALL.sub(call, module))


def for_gpu(texts: Sequence[str], arch: int) -> list[str]:
    return [_for_nvvm(text) for text in with_routines(texts, arch)]


def kernel_ir(staged: Staged, name: str, arch: int, threads: int, resident_blocks: int) -> list[str]:
    """The IR of a staged function inside a CUDA entry point, then that of everything it calls."""
    word, module = ir.IntType(64), staged.function.module
    staged.function.linkage = "internal"
    staged.function.attributes.add("alwaysinline")
    kernel = ir.Function(module, ir.FunctionType(ir.VoidType(), [word] * staged.argument_count), name)
    builder = ir.IRBuilder(kernel.append_basic_block())
    words = builder.alloca(ir.ArrayType(word, staged.argument_count))
    for k, argument in enumerate(kernel.args):
        builder.store(argument, builder.gep(words, [word(0), word(k)]))
    builder.call(staged.function, [builder.gep(words, [word(0), word(0)])])
    builder.ret_void()
    for note, number in (("kernel", 1), ("maxntidx", threads), ("minctasm", resident_blocks)):
        module.add_named_metadata("nvvm.annotations", [kernel, note, ir.IntType(32)(number)])
    return for_gpu([text_of(module), *Linked(staged.libraries).texts], arch)
