"""A kernel's own arrays: shared, constant and local."""

from __future__ import annotations

import re
from typing import Any

from llvmlite import binding

from .._machine import memory
from .listing import NAME

VARIABLES, DYNAMIC_SHARED = "emulated.variables", "emulated.dynamic"
PADDING = 256  # after each shared array, so that an overrun does not land in the next
_MOST_LOCAL_BYTES = 512 << 10  # for each thread of a card
_SHARED_ARRAY = re.compile(rf"^@({NAME}) = (\w+ )*addrspace\(3\) global .*?(?:, align (\d+))?$", re.MULTILINE)


def refuse_huge_local_arrays(text: str, machine: Any) -> None:
    kinds = re.findall(r" = alloca (\[.*\])", text)
    probe = binding.parse_assembly(f"@all = external global {{{', '.join(kinds)}}}")
    size = machine.target_data.get_abi_size(probe.get_global_variable("all").global_value_type)
    if size > _MOST_LOCAL_BYTES:
        raise ValueError(f"the kernel's local arrays take {size} bytes, but a thread has {_MOST_LOCAL_BYTES}")


def place_variables(module: Any, text: str, machine: Any) -> tuple[str, list[tuple[int, bool, bool]]]:
    """Adds a table of the addresses of the module's variables. Arrays of dynamic shared memory all become one."""
    sizes, variables = {}, []
    for each in module.global_variables:
        if not each.is_declaration:
            sizes[each.name] = machine.target_data.get_abi_size(each.global_value_type)
            is_constant = re.match(rf"@{NAME} = ([\w()]+ )*?constant ", str(each))
            variables.append((sizes[each.name], "addrspace(3)" in str(each.type), not is_constant))
        elif "addrspace(3)" not in str(each.type):
            raise NotImplementedError(f"the emulator does not know the variable `{each.name}`, which the kernel uses")

    def replace_shared_array(found: re.Match[str]) -> str:
        size = sizes.get(found[1].strip('"'))
        if size is None:
            return f"@{found[1]} = internal alias i8, ptr @{DYNAMIC_SHARED}"
        alignment = max(16, int(found[3] or 0))
        return f"@{found[1]} = internal global [{size + PADDING} x i8] zeroinitializer, align {alignment}"

    addresses = ", ".join([*(f'ptr @"{name}"' for name in sizes), "ptr null"])
    lines = [
        _SHARED_ARRAY.sub(replace_shared_array, text),
        f"@{DYNAMIC_SHARED} = global [{memory.SHARED_BYTES + PADDING} x i8] zeroinitializer, align 1024",
        f"@{VARIABLES} = global [{len(sizes) + 1} x ptr] [{addresses}]",
    ]
    return "\n".join(lines), variables
