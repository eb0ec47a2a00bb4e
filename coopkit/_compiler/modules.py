"""A ring's code as LLVM text that suits both back ends. Nothing is optimised until a back end links it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import Any

from llvmlite import binding, ir
from numba.core.codegen import CodeLibrary

from .failures import Causes

# Stands among a library's imports for anything that is bound to this process.
HOST_OBJECT = "an object of this process"
_OWN_NAME = re.compile(r'@"_ZN[^"]*"')
_COUNTERS = frozenset(("NRT_incref", "NRT_decref"))
_COUNTS_REFERENCES = re.compile(r'(?m)^(?:  call|declare) void @"NRT_(?:in|de)cref".*\n?')


def text_of(module: ir.Module) -> str:
    """Without the three lines that name it and its machine."""
    return str(module).split("\n", 3)[3]


class Library(CodeLibrary):  # type: ignore[misc]
    """One function as Numba wrote it."""

    get_function = get_llvm_str = get_asm_str = None

    def __init__(self, name: str) -> None:
        super().__init__(None, name)
        self.texts: list[str] = []
        self.imports: set[str] = set()  # the functions that it declares
        self.causes: Causes = {}
        self.tables: list[Any] = []  # the arrays that it has by their addresses
        self.called: dict[Any, None] = {}

    def create_ir_module(self, name: str) -> ir.Module:
        return ir.Module()

    def add_linking_library(self, library: Any) -> None:
        self.called[library] = None

    def add_ir_module(self, module: ir.Module) -> None:
        for function in module.functions:
            if function.is_declaration:
                self.imports.add(function.name)
            elif not function.linkage:
                function.linkage = "linkonce_odr"  # inlined and dropped, not exported
        self.texts.append(text_of(module))

    def finalize(self) -> None:
        pass


class Linked:
    """Some libraries and all that they call."""

    def __init__(self, libraries: Iterable[Any]) -> None:
        seen, callees_first = set(), []

        def visit(library: Any) -> None:
            if library not in seen:
                seen.add(library)
                for each in getattr(library, "called", ()):
                    visit(each)
                callees_first.append(library)

        for library in libraries:
            visit(library)
        self._libraries = callees_first[::-1]  # a linker drops a function that nothing has asked for yet
        own = [each for each in self._libraries if isinstance(each, Library)]
        self.causes: Causes = {status: cause for each in own for status, cause in each.causes.items()}
        self.imports = {name for each in own for name in each.imports if not name.startswith("_Z")} - _COUNTERS
        if len(own) < len(self._libraries):  # Numba has compiled a jitclass, say, by itself
            self.imports.add(HOST_OBJECT)
        self.allocates = any(name.startswith(("NRT_", HOST_OBJECT)) for name in self.imports)

    @property
    def texts(self) -> list[str]:
        texts = [
            text
            for each in self._libraries
            for text in (each.texts if isinstance(each, Library) else [str(each._get_module_for_linking())])
        ]
        return texts if self.allocates else [_COUNTS_REFERENCES.sub("", text) for text in texts]


def renumbered(texts: Sequence[str]) -> list[str]:
    """Numba's name for a function says how many it has compiled before. Without that, equal code is equal text."""
    numbers: dict[str, int] = {}
    return [_OWN_NAME.sub(lambda found: f'@"_ZN{numbers.setdefault(found[0], len(numbers))}"', text) for text in texts]


def parsed(texts: Sequence[str]) -> Any:
    """One module of LLVM's own, in which every function is to be inlined."""
    module, *others = map(binding.parse_assembly, texts)
    for other in others:
        module.link_in(other)
    for function in module.functions:
        if not function.is_declaration and not any(b"noinline" in each for each in function.attributes):
            function.add_function_attribute("alwaysinline")
    return module
