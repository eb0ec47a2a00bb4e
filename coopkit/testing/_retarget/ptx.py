"""Inline PTX. To add an instruction, add a function for it under `@instruction`.

The function takes the groups of its pattern, and then the sources in order, each as a uint64 of its bits. An address
comes worked out, and a vector or a 128-bit register as several sources. It gives the destinations in the same way.
"""

from __future__ import annotations

import operator
import re

from ..._compiler.routines import extreme_of
from ..._dtypes import BY_NAME, DType, bfloat16, float16, float32, float64, uint32, uint64
from ..._stage import Memory, Value, Var, as_value, when, where
from .._machine import arithmetic, meetings, memory, threads
from .._machine.threads import Event, tell_python
from . import warps
from .libdevice import call_libm, divide, permute_bytes, to_integer
from .listing import split_operands
from .stand_ins import Table, Unknown, call_site, from_bits, to_bits

instruction = Table()
_WITHOUT_DESTINATION = ("st.", "red.", "bar.", "cp.", "nanosleep", "prefetch", "pmevent")
_QUALIFIERS = r"((?:\.[\w:]+)*?)"
_TYPED = r"(?:\.v(\d))?\.([bufs]\d+)"
_HALVES = {"f16": float16, "bf16": bfloat16}
_COMPARISONS = "eq|ne|lt|le|gt|ge"


def _dtype(suffix: str) -> DType:
    return BY_NAME[{"b": "uint", "u": "uint", "s": "int", "f": "float"}[suffix[0]] + suffix[1:]]


def _checked(qualifiers: str, count: str | None, suffix: str, address: Value, is_write: bool) -> list[Memory]:
    """The items at `address`."""
    dtype, items = (uint64, 2) if suffix == "b128" else (_dtype(suffix), int(count or 1))
    named = [memory.GLOBAL_SPACE] * (".global" in qualifiers) + [memory.SHARED_SPACE] * (".shared" in qualifiers)
    memory.check_access(address, items * dtype.size, items * dtype.size, (*named, memory.ANY_SPACE)[0], int(is_write))
    return [Memory.at(address, dtype).offset(k) for k in range(items)]


@instruction("ld" + _QUALIFIERS + _TYPED)
def _load(qualifiers: str, count: str | None, suffix: str, address: Value) -> list[Value]:
    if ".gpu" in qualifiers or ".sys" in qualifiers:
        threads.pause(threads.YIELDED)  # it is there to see what other blocks write
    return [item.load(0) for item in _checked(qualifiers, count, suffix, address, False)]


@instruction("st" + _QUALIFIERS + _TYPED)
def _store(qualifiers: str, count: str | None, suffix: str, address: Value, *values: Value) -> None:
    for item, value in zip(_checked(qualifiers, count, suffix, address, True), values, strict=True):
        item.store(0, from_bits(value, item.dtype))


@instruction("(?:red|atom)" + _QUALIFIERS + r"\.(add|min|max|and|or|xor|exch)" + _TYPED)
def _update(qualifiers: str, name: str, count: str | None, suffix: str, address: Value, *values: Value) -> list[Value]:
    items = _checked(qualifiers, count, suffix, address, True)
    olds = [item.load(0) for item in items]
    for item, old, bits in zip(items, olds, values, strict=True):
        value = from_bits(bits, item.dtype)
        item.store(0, value if name == "exch" else arithmetic.combine(name, old, value))
    return olds


@instruction("atom" + _QUALIFIERS + r"\.cas\.(b\d+)")
def _swap(qualifiers: str, suffix: str, address: Value, *values: Value) -> list[Value]:
    threads.pause(threads.YIELDED)  # so that other threads get in between a read and its swap
    items = _checked(qualifiers, None, suffix, address, True)
    olds = [item.load(0) for item in items]
    matches = [old == expected.to(old.dtype) for old, expected in zip(olds, values)]
    with when(matches[0] & matches[-1]):
        for item, value in zip(items, values[len(items) :], strict=True):
            item.store(0, value)
    return olds


@instruction(r"cp\.async\.bulk\.prefetch\.L2\.global")
def _prefetch(address: Value, size: Value) -> None:
    with when(size % 16 != 0):
        tell_python(Event.BAD_PREFETCH, size)
    memory.check_access(address, size, 16, memory.GLOBAL_SPACE, 0)


@instruction(r"shfl\.sync\.(idx|up|down|bfly)\.b32")
def _shuffle(mode: str, offer: Value, lane: Value, limits: Value, mask: Value) -> tuple[Value, Value]:
    return warps.shuffle(mode, mask, offer, lane, limits)


@instruction(r"redux\.sync\.(add|min|max|and|or|xor)\.([bus]32)")
def _reduce_warp(name: str, suffix: str, bits: Value, mask: Value) -> Value:
    offer = bits.to(_dtype(suffix))
    warps.exchange("redux", mask, offer, is_forgiving=False)
    return arithmetic.combine_offers(name, offer)


instruction(r"vote\.sync\.(ballot|all|any|uni)\.\w+")(lambda mode, offer, mask: warps.vote(mode, mask, offer))
instruction(r"match\.(any|all)\.sync\.b\d+")(lambda mode, offer, mask: warps.match(mode, mask, offer))
instruction(r"bar\.warp\.sync")(lambda mask: warps.exchange("barrier", mask, 0, is_forgiving=False))
instruction(r"bar\.sync")(lambda number: meetings.barrier(call_site(), 0))
instruction(r"activemask\.b32")(lambda: meetings.converge(call_site()))
instruction("trap")(lambda: tell_python(Event.TRAP))
instruction("exit")(lambda: threads.pause(threads.DONE))
instruction(r"mov\.(?!b64)\w+|cvta\..*")(lambda *values: values)
instruction(r"(and|or)\.b32")(arithmetic.combine)
instruction(r"selp\.\w+")(lambda a, b, condition: where(condition != 0, a, b))
instruction(r"prmt\.b32")(permute_bytes)
instruction(r"tanh\.approx\.f32")(lambda bits: call_libm("tanhf", float32, from_bits(bits, float32)))
instruction(r"(ex2|lg2|sqrt)\.approx\.ftz\.f32")(
    lambda name, bits: call_libm({"ex2": "exp2f", "lg2": "log2f"}.get(name, "sqrtf"), float32, from_bits(bits, float32))
)
instruction(r"div\.full\.ftz\.f32")(lambda *operands: divide(*[from_bits(each, float32) for each in operands]))
# One thread runs at a time, so memory is always in order, and hints have nothing to do.
instruction(r"(?:fence|membar|griddepcontrol|nanosleep|prefetch)\..*|pmevent")(lambda *_: None)


@instruction(rf"setp\.({_COMPARISONS})\.([busf]\d+)")
def _compare(name: str, suffix: str, *operands: Value) -> Value:
    return getattr(operator, name)(*(from_bits(each, _dtype(suffix)) for each in operands))  # type: ignore[no-any-return]


@instruction(r"setp\.nan\.or\.f64")
def _either_is_nan(a: Value, b: Value, otherwise: Value) -> Value:
    x, y = from_bits(a, float64), from_bits(b, float64)
    return (x != x) | (y != y) | (otherwise != 0)  # type: ignore[no-any-return]


@instruction(r"(min|max)\.NaN\.f32")
def _extreme(name: str, a: Value, b: Value) -> Value:
    return extreme_of(from_bits(a, float32), from_bits(b, float32), name == "max")


@instruction(r"mov\.b64")
def _move(*words: Value) -> list[Value]:
    """It also joins two halves, or splits a word if it has two destinations."""
    return [words[0].to(uint32) | words[1] << 32] if len(words) == 2 else [words[0], words[0] >> 32]


@instruction(r"cvt\.rn\.(b?f16)\.([fsu]\d+)")
def _narrow(half: str, suffix: str, bits: Value) -> Value:
    return arithmetic.narrow(from_bits(bits, _dtype(suffix)), _HALVES[half])


@instruction(r"cvt(?:\.rni)?\.([fsu]\d+)\.(b?f16)")
def _widen(suffix: str, half: str, bits: Value) -> Value:
    wide, dtype = arithmetic.widen(bits, _HALVES[half]), _dtype(suffix)
    return wide.to(dtype) if dtype.kind == "f" else to_integer(wide, "n", dtype)


def run(text: str, results: list[DType], *operands: Value) -> list[Value]:
    """The results of a piece of inline assembly."""
    registers = {f"${k}": [to_bits(0)] for k in range(len(results))}
    registers |= {f"${k}": [to_bits(operand)] for k, operand in enumerate(operands, len(results))}

    def read(source: str) -> list[Value]:
        if source[0] == "{":
            return [word for part in source[1:-1].split(",") for word in read(part.strip())]
        if source[0] == "[":
            base, _, offset = source[1:-1].partition("+")
            return [read(base)[0] + int(offset)] if offset.strip("0") else read(base)
        if source[0] == "%" and source not in registers:
            return [to_bits(warps.special.run(source[1:]))]
        if source not in registers and not re.fullmatch(r"-?\d+|0x[\da-fA-F]+", source):
            raise Unknown
        return registers.get(source) or [as_value(int(source, 0), uint64)]

    def execute(opcode: str, parts: list[str], names: list[str]) -> list[list[Value]]:
        given = instruction.run(opcode, *(word for part in parts for word in read(part)))
        words = [to_bits(each) for each in (given if isinstance(given, tuple | list) else [given])] if names else []
        return [words] if len(names) == 1 and opcode.endswith(".b128") else [[word] for word in words[: len(names)]]

    for guard, opcode, rest in re.findall(r"(?:@(!?%?\w+)\s+)?([.\w][\w.:]*)([^;]*);", text):
        if opcode == ".reg":
            continue
        parts = split_operands(re.sub(r",\s*", ", ", rest.strip()))
        has_destination = parts and not opcode.startswith(_WITHOUT_DESTINATION)
        names = re.findall(r"[$%]?\w+", parts.pop(0)) if has_destination else []
        if guard:
            kept = [Var(tuple(registers.get(name) or [to_bits(0)])) for name in names]
            with when((read(guard.lstrip("!"))[0] != 0) ^ guard.startswith("!")):
                for register, words in zip(kept, execute(opcode, parts, names), strict=True):
                    register.value = words
            registers.update((name, list(register.value)) for name, register in zip(names, kept))
        else:
            registers.update(zip(names, execute(opcode, parts, names), strict=True))
    return [registers[f"${k}"][0] for k in range(len(results))]
