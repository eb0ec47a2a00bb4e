"""The PTX instructions that threads cooperate through. Each is a line of text behind one helper."""

from __future__ import annotations

from collections.abc import Sequence

from llvmlite import ir

from .._dtypes import DType, DTypes, bool_, float32, float64, int32, int64, uint8, uint32
from .._stage import Bool, Int, Memory, State, Value, as_value, emitter, from_words, to_words, where
from .._stage.memory import shared_variable
from .._stage.values import llvm_type

WARP = 32
ALL_LANES = 0xFFFFFFFF
_SHARED_BYTES = ir.IntType(8).as_pointer(3)


def _constraint(dtype: DType) -> str:
    return "f" if dtype is float32 else "d" if dtype is float64 else "l" if dtype.size == 8 else "r"


def instruction(
    text: str, results: DTypes, *operands: Value, when: Bool = True, otherwise: Sequence[int] = ()
) -> State:
    """`$0`, `$1`, ... are the results and then the operands. Unless `when`, the results are `otherwise` or 0."""
    if when is not True:
        clear = "".join(f"mov.b32 ${k}, {bits}; " for k, bits in enumerate(otherwise or [0] * len(results)))
        text = f"{{ .reg .pred p; setp.ne.u32 p, ${len(results) + len(operands)}, 0; {clear}@p {text} }}"
        operands = (*operands, as_value(when, uint32))
    kinds = [llvm_type(dtype) for dtype in results]
    returned = ir.LiteralStructType(kinds) if len(kinds) > 1 else kinds[0] if kinds else ir.VoidType()
    constraints = [f"={_constraint(dtype)}" for dtype in results] + [_constraint(each.dtype) for each in operands]
    target = emitter()
    raw = target.assembly(text, returned, ",".join([*constraints, "~{memory}"]), [each.llvm for each in operands])
    if len(results) == 1:
        return (Value(raw, results[0]),)
    return tuple(Value(target.builder.extract_value(raw, k), dtype) for k, dtype in enumerate(results))


def special(name: str) -> Value:
    """A special register, such as `tid.x` or `ctaid.x`."""
    return Value(emitter().call(f"llvm.nvvm.read.ptx.sreg.{name}", ir.IntType(32), []), int32)


def clock() -> Value:
    """The low 32 bits of the multiprocessor's count of cycles."""
    return instruction("mov.u32 $0, %clock;", (int32,))[0]


def barrier() -> None:
    emitter().call("llvm.nvvm.barrier0", ir.VoidType(), [])


def barrier_or(condition: Value) -> Value:
    """A barrier that also tells whether the condition holds in any thread of the block."""
    return Value(emitter().call("llvm.nvvm.barrier0.or", ir.IntType(32), [condition.to(int32).llvm]), int32) != 0  # type: ignore[no-any-return]


def warp_barrier() -> None:
    instruction("bar.warp.sync $0;", (), as_value(ALL_LANES, uint32))


def keep_order() -> None:
    """Only a profiler sees this event. Unlike at a barrier, the assembler moves no arithmetic across it."""
    instruction("pmevent 0;", ())


def shuffle(mode: str, state: State, lane: Int, mask: Int = ALL_LANES) -> State:
    """The state of lane `lane` (mode `idx`), or of the lane that many places `up` or `down`."""
    text = f"shfl.sync.{mode}.b32 $0, $1, $2, {0 if mode == 'up' else 31}, $3;"
    operands = as_value(lane, int32), as_value(mask, uint32)
    words = [instruction(text, (uint32,), word, *operands)[0] for word in to_words(state)]
    return from_words(words, tuple(value.dtype for value in state))


def ballot(condition: Value, mask: Int = ALL_LANES) -> Value:
    text = "{ .reg .pred q; setp.ne.u32 q, $1, 0; vote.sync.ballot.b32 $0, q, $2; }"
    return instruction(text, (uint32,), condition.to(uint32), as_value(mask, uint32))[0]


def redux(operator: str, word: Value, mask: Int) -> Value:
    """A whole warp's 32-bit integers combined by one instruction, from sm_80 on."""
    kind = "b32" if operator in ("and", "or", "xor") else "s32" if word.dtype is int32 else "u32"
    return instruction(f"redux.sync.{operator}.{kind} $0, $1, $2;", (word.dtype,), word, as_value(mask, uint32))[0]


def count_bits(word: Value) -> Value:
    return Value(emitter().builder.ctpop(word.llvm), int32)


def lowest_bit(word: Int) -> Int:
    """The position of the lowest set bit of a word that has one."""
    if isinstance(word, int):
        return (word & -word).bit_length() - 1
    return Value(emitter().builder.cttz(word.llvm, as_value(True).llvm), int32)


def highest_bit(word: Value) -> Value:
    return 31 - Value(emitter().builder.ctlz(word.llvm, as_value(True).llvm), int32)


def highest_bit_or_none(word: Value) -> Value:
    """-1 for a word that has no bit set."""
    return 31 - Value(emitter().builder.ctlz(word.llvm, as_value(False).llvm), int32)


def match_any(word: Value) -> Value:
    """The mask of the lanes that hold the same word as this one. It is slower with more distinct words."""
    return instruction("match.any.sync.b32 $0, $1, 0xffffffff;", (uint32,), word)[0]


def lanes_with_same_bits(word: Value, bits: int, is_present: Bool = True) -> Value:
    """Among the lanes that are present, by a vote on each of the low `bits`. It takes the same time for any words."""
    peers = as_value(ALL_LANES, uint32) if is_present is True else ballot(is_present)
    for bit in (word & 1 << k for k in range(bits)):
        ones = ballot(bit)
        peers &= where(bit != 0, ones, ~ones)
    return peers


def computed_here(value: Value) -> Value:
    """The same value, which the compiler can no longer work out afresh at each use."""
    return instruction(f"mov.b{8 * value.dtype.size} $0, $1;", (value.dtype,), value)[0]


def is_in(space: str, memory: Memory) -> Value:
    """Whether an array of a user's kernel is in "global" or "shared" memory. The compiler can usually tell."""
    return Value(emitter().call(f"llvm.nvvm.isspacep.{space}", ir.IntType(1), [memory.view(uint8).pointer]), bool_)


def address_in(space: str, memory: Memory) -> Value:
    """What the instructions of that space take."""
    if space == "global":
        return memory.address
    return Memory(emitter().builder.addrspacecast(memory.view(uint8).pointer, _SHARED_BYTES), uint8).address


def shared(dtype: DType, count: int) -> Memory:
    """A new array in shared memory. From sm_90 on its address costs a slow read of a special register."""
    array = Memory.shared(dtype, count)
    return Memory(emitter().builder.inttoptr(computed_here(array.address).llvm, array.pointer.type), dtype)


def scratch(dtype: DType, count: int) -> Memory:
    """The one array in shared memory that all callers in a function take turns at. It grows to the largest request."""
    builder, kind = emitter().builder, ir.ArrayType(ir.IntType(8), dtype.size * count)
    name = "coopkit_scratch"
    array = builder.module.globals.get(name) or shared_variable(name, kind)
    if kind.count > array.value_type.count:
        array.value_type, array.type = kind, kind.as_pointer(array.addrspace)
        array.initializer = ir.Constant(kind, ir.Undefined)
    address = computed_here(Value(builder.ptrtoint(array, ir.IntType(64)), int64))
    return Memory(builder.inttoptr(address.llvm, llvm_type(dtype).as_pointer(array.addrspace)), dtype)
