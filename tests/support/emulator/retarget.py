"""Turns the LLVM IR of a CUDA kernel into a host function. PTX and NVVM calls become calls into threads.c."""

import ctypes
import functools
import hashlib
import platform
import re
import subprocess
import tempfile
from pathlib import Path

from llvmlite import binding

from coopkit._compiler.cache import cached
from coopkit._compiler.toolkit import compiler_version

_KINDS = "LOAD STORE POLL POST REDUCE SHUFFLE BALLOT REDUX WARP_BARRIER WIDEN NARROW TOUCH TRAP EXIT MATCH MOVE NOTHING"
_KINDS += " SWAP"
_OPERATORS = ["add", "min", "max", "and", "or", "xor"]
_TYPED = r"(?:\.v(?P<count>\d))?\.(?P<letter>[bufs])(?P<bits>\d+) "
_PATTERNS = {
    "POLL": r"ld\.relaxed\.gpu\.global" + _TYPED,
    "POST": r"st\.relaxed\.gpu\.global" + _TYPED,
    "LOAD": r"\bld\.(?:global|relaxed\.cta\.(?P<shared>shared))(?:\.[\w:]+)*?" + _TYPED,
    "STORE": r"\bst\.global(?:\.[\w:]+)*?" + _TYPED,
    "REDUCE": r"\bred\.(?:global|(?P<shared>shared))\.(?P<operator>\w+)" + _TYPED,
    "SWAP": r"\batom\.(?:global|(?P<shared>shared))\.cas" + _TYPED,
    "SHUFFLE": r"shfl\.sync\.(?P<letter>\w)",
    "BALLOT": r"vote\.sync\.ballot",
    "REDUX": r"redux\.sync\.(?P<operator>\w+)" + _TYPED,
    "WARP_BARRIER": r"bar\.warp\.sync",
    "WIDEN": r"cvt\.f32\.f16",
    "NARROW": r"cvt\.rn\.(?P<letter>b?)f16\.f32",
    "TOUCH": r"cp\.async\.bulk\.prefetch",
    "TRAP": r"^trap",
    "EXIT": r"^exit",
    "MATCH": r"^match\.any",
    "MOVE": r"^mov",
    "NOTHING": r"^prefetch|^griddepcontrol",
}
_SPECIALS = [f"{name}.{axis}" for name in ("tid", "ntid", "ctaid", "nctaid") for axis in "xyz"]
_ASSEMBLY = re.compile(r'call (\{[^}]*\}|\w+) asm\s+(?:sideeffect )?"([^"]*)", "[^"]*"\s*\(([^)]*)\)')
_SHARED_ACCESS = re.compile(r'^.*\b(?:load|store|atomicrmw|cmpxchg) .*? addrspace\(3\)\* (%"[^"]*").*$', re.M)
_SHARED_ARRAY = re.compile(r'^(@"[^"]*") = (?:internal )?addrspace\(3\) global (.*) undef.*$', re.M)
_PRELUDE = """
declare void @emulator_instruction(i32, i32, i32, i32, i32, ptr)
declare void @emulator_check_shared(ptr)
declare i32 @emulator_special(i32)
"""


@functools.cache
def _own_source():
    paths = sorted(path for path in Path(__file__).parent.iterdir() if path.suffix in (".py", ".c"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()


def cached_for_emulator(key, compute):
    """coopkit's disk cache, under a key that an edit of the emulator changes too."""
    host = f"{platform.machine()} {platform.libc_ver()}"
    return cached(f"emulator {_own_source()} {compiler_version(on_gpu=True)} {host} {key}", compute)


@functools.cache
def runtime():
    def build():
        flags = ["-O2", "-fwrapv", "-fno-strict-aliasing", "-shared", "-fPIC"]
        subprocess.run(["cc", *flags, Path(__file__).with_name("threads.c"), "-o", built, "-lm"], check=True)
        return built.read_bytes()

    with tempfile.TemporaryDirectory() as folder:
        built = Path(folder, "threads.so")
        built.write_bytes(cached_for_emulator("threads.c", build))
        binding.load_library_permanently(str(built))
        return ctypes.PyDLL(str(built))


def _instruction(name, result, text, operands):
    """A function that spills the operands, runs the instruction unless it is predicated off, and loads the results."""
    kind, found = next(
        ((kind, hit) for kind, pattern in _PATTERNS.items() if (hit := re.search(pattern, text))), (None, None)
    )
    assert kind, f"the emulator does not know {text}"
    parts = found.groupdict()
    operator = _OPERATORS.index(parts.get("operator") or "add") + 16 * bool(parts.get("shared"))
    codes = [
        _KINDS.split().index(kind),
        operator,
        ord(parts.get("letter") or " "),
        int(parts.get("bits") or 0) // 8,
        int(parts.get("count") or 1),
    ]
    results = [] if result == "void" else result.strip("{}").split(", ")
    lines = [f"define internal {result} {name}({', '.join(f'{each} %a{k}' for k, each in enumerate(operands))}) {{"]
    lines += ["%v = alloca [8 x i64]", "store [8 x i64] zeroinitializer, ptr %v"]
    defaults = re.findall(r"mov\.b32 \$(\d), (\d+)", text)
    address = re.search(r"\[\$(\d)\+(\d+)\]", text)
    lines += [f"%p{k} = getelementptr i64, ptr %v, i32 {k}" for k in range(len(results) + len(operands))]
    lines += [f"store {each} %a{k}, ptr %p{len(results) + k}" for k, each in enumerate(operands)]
    lines += [f"store i32 {bits}, ptr %p{k}" for k, bits in defaults]
    if address:
        lines += [
            f"%moved = add i64 %a{int(address[1]) - len(results)}, {address[2]}",
            f"store i64 %moved, ptr %p{address[1]}",
        ]
    lines += [
        f"%on = icmp ne i32 {f'%a{len(operands) - 1}' if '@p ' in text else 1}, 0",
        "br i1 %on, label %run, label %end",
        "run:",
    ]
    lines += [
        f"call void @emulator_instruction({', '.join(f'i32 {code}' for code in codes)}, ptr %v)",
        "br label %end",
        "end:",
    ]
    value = "undef"
    for k, each in enumerate(results):
        lines.append(f"%r{k} = load {each}, ptr %p{k}")
        if len(results) > 1:
            lines.append(f"%s{k} = insertvalue {result} {value}, {each} %r{k}, {k}")
        value = f"%s{k}" if len(results) > 1 else f"%r{k}"
    return "\n".join([*lines, f"ret {result} {value if results else ''}", "}"])


def _retarget(text, shared_arrays):
    instructions = {}

    def replace_assembly(match):
        operands = tuple(each.split()[0] for each in match[3].split(", ") if each)
        name = instructions.setdefault((match[1], match[2], operands), f"@ptx.{len(instructions)}")
        return f"call {match[1]} {name}({match[3]})"

    def replace_shared_array(match):
        shared_arrays.append((f'@"shared.{len(shared_arrays)}"', match[2]))
        renames[match[1]] = shared_arrays[-1][0]
        # The padding keeps an overrun from landing in the next array.
        return f"{match[1]} = global {{{match[2]}, [256 x i8]}} zeroinitializer, align 16"

    renames = {}
    text = _SHARED_ARRAY.sub(replace_shared_array, _ASSEMBLY.sub(replace_assembly, text))
    text = _SHARED_ACCESS.sub(lambda match: f"call void @emulator_check_shared(ptr {match[1]})\n{match[0]}", text)
    text = re.sub(r'@"[^"]*"', lambda match: renames.get(match[0], match[0]), text)
    text = re.sub(
        r"^(target |!|declare .*sreg|.*@\"llvm\.(used|dbg)).*$|,? ![a-z]+ !\d+| addrspace\(\d\)", "", text, flags=re.M
    )
    text = re.sub(
        r'@"llvm\.nvvm\.read\.ptx\.sreg\.([\w.]+)"\(\)',
        lambda match: f"@emulator_special(i32 {_SPECIALS.index(match[1])})",
        text,
    )
    text = re.sub(r"atomicrmw xchg .*coopkit_trapped.*", "add i32 0, 0", text)  # here a trap ends only its launch
    text = re.sub(r"llvm\.(min|max)num", r"llvm.\1imum", text)  # PTX, unlike the host, orders the two zeros
    text = (
        text.replace("addrspacecast", "bitcast")
        .replace("llvm.nvvm.barrier0", "emulator_barrier")
        .replace("llvm.nvvm.isspacep.", "emulator_is_")
        .replace('"vprintf"', "emulator_print")
    )
    text = re.sub(
        r'@"__nv_(\w+)"', lambda match: match[0] if hasattr(runtime(), f"__nv_{match[1]}") else f"@{match[1]}", text
    )
    return "\n".join([text, _PRELUDE, *(_instruction(name, *key) for key, name in instructions.items())])


def _machine():
    runtime()
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding.Target.from_default_triple().create_target_machine(opt=0, jit=True)


def compile_for_host(modules, name):
    """The arguments of a `HostKernel`, as plain data."""
    machine = _machine()
    shared_arrays = []
    module, *others = [binding.parse_assembly(_retarget(text, shared_arrays)) for text in modules]
    for other in others:
        module.link_in(other)
    kinds = [str(argument.type) for argument in module.get_function(name).arguments]
    lines = [
        f'declare void @"{name}"({", ".join(kinds)})',
        *(f"{array} = external global i8" for array, _ in shared_arrays),
    ]
    regions = [f"ptr {array}, ptr getelementptr ({kind}, ptr null, i32 1)" for array, kind in shared_arrays]
    lines += [
        f"@regions = global [{2 * len(regions)} x ptr] [{', '.join(regions)}]",
        "define void @enter(ptr %words) {",
    ]
    for k, kind in enumerate(kinds):
        lines += [f"%p{k} = getelementptr i64, ptr %words, i32 {k}", f"%a{k} = load {kind}, ptr %p{k}"]
    lines += [f'call void @"{name}"({", ".join(f"{kind} %a{k}" for k, kind in enumerate(kinds))})', "ret void", "}"]
    module.link_in(binding.parse_assembly("\n".join(lines)))
    module.verify()
    for function in module.functions:  # an unknown symbol would end the whole process
        is_known = (
            not function.is_declaration or function.name.startswith("llvm.") or binding.address_of_symbol(function.name)
        )
        assert (is_known or hasattr(runtime(), function.name)) and "nvvm" not in function.name, (
            f"the emulator lacks {function.name}"
        )
    return machine.emit_object(module), len(kinds), len(regions)


class HostKernel:
    def __init__(self, code, argument_count, shared_count):
        self.argument_count = argument_count
        self._engine = binding.create_mcjit_compiler(binding.parse_assembly(""), _machine())
        self._engine.add_object_file(binding.ObjectFileRef.from_data(code))
        self._engine.finalize_object()
        self._entry = ctypes.c_void_p(self._engine.get_function_address("enter"))
        self._shared = ctypes.c_void_p(self._engine.get_global_value_address("regions")), shared_count

    def run(self, grid, block, words, regions, seed):
        assert len(words) == self.argument_count, f"{len(words)} arguments for {self.argument_count} parameters"
        sides = [*(*block, 1, 1)[:3], *(*grid, 1, 1)[:3]]
        assert all(sides), "an empty launch"
        live = (ctypes.c_uint64 * (2 * len(regions)))(*[number for region in regions for number in region])
        arguments = (ctypes.c_int64 * len(words))(*words), (ctypes.c_int * 6)(*sides), live, len(regions), *self._shared
        if runtime().emulator_run(self._entry, *arguments, ctypes.c_uint64(seed)):
            raise RuntimeError(ctypes.string_at(ctypes.addressof(ctypes.c_char.in_dll(runtime(), "message"))).decode())
