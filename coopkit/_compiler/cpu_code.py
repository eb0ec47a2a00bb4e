"""Code for the host that is freed with its last user. Whatever enters Numba's own engine stays there for good."""

from __future__ import annotations

import copy
from types import MethodType
from typing import Any

from llvmlite import binding
from numba.core.codegen import JITCodeLibrary, JITCPUCodegen
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target


def collectable(passes: Any) -> Any:
    """llvmlite never frees a pass manager, because the wrong base class has the say."""
    passes._dispose = MethodType(binding.newpassmanagers.NewPassManager._dispose, passes)
    return passes


class _Codegen(JITCPUCodegen):  # type: ignore[misc]
    def _add_module(self, module: Any) -> None:
        pass

    def _module_pass_manager(self, **options: Any) -> tuple[Any, Any]:
        passes, builder = super()._module_pass_manager(**options)
        return collectable(passes), builder

    def _function_pass_manager(self, **options: Any) -> tuple[Any, Any]:
        passes, builder = super()._function_pass_manager(**options)
        return collectable(passes), builder


class HostCode(JITCodeLibrary):  # type: ignore[misc]
    """Is linked and optimised as Numba's are, but never loaded."""

    def __init__(self, name: str) -> None:
        codegen = copy.copy(cpu_target.target_context.codegen())
        codegen.__class__ = _Codegen
        super().__init__(codegen, name)

    def add_llvm_module(self, module: Any) -> None:
        module.triple = binding.get_process_triple()
        super().add_llvm_module(module)

    def _finalize_specific(self) -> None:
        pass

    def needed_symbols(self) -> list[str]:
        module = self._final_module
        return [each.name for each in (*module.functions, *module.global_variables) if each.is_declaration]

    def machine_code(self) -> bytes:
        """Whatever it needs of Numba's engine becomes visible to all others."""
        engine = self._codegen._engine
        for symbol in filter(engine.is_symbol_defined, self.needed_symbols()):
            binding.add_symbol(symbol, engine.get_global_value_address(symbol))
        return bytes(self._codegen._tm.emit_object(self._final_module))


class NativeFunction:
    """Its `address` is good for as long as it lives."""

    def __init__(self, symbol: str, machine_code: bytes) -> None:
        with global_compiler_lock:
            binding.initialize_native_target()
            binding.initialize_native_asmprinter()
            machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine(jit=True)
            self._engine = binding.create_mcjit_compiler(binding.parse_assembly(""), machine)
            self._engine.add_object_file(binding.ObjectFileRef.from_data(machine_code))
            self._engine.finalize_object()
            self.address = int(self._engine.get_function_address(symbol))
