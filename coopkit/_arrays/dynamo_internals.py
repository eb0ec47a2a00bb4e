"""The private names of Dynamo, the tracer of `torch.compile`. The way round all of them is a break in the graph.

Dynamo has no public way to hand an object to ordinary code while it traces, nor to guard a graph by a test of our own.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

_LITERALS = (bool, int, float, complex, str, bytes, type(None), type(...))


@dataclass(frozen=True)
class TracedTensor:
    dtype: Any
    shape: tuple[int, ...]  # only the rank is known
    is_cuda: bool
    requires_grad: bool


def stepping_out(torch: Any) -> Callable[[Callable[[Any], None]], None]:
    """Where Dynamo meets a call of this, it runs the argument for real, with the context that `Frame` takes."""
    with contextlib.suppress(ImportError, AttributeError):
        __import__("torch._dynamo.comptime")
        return torch._dynamo.comptime.comptime  # type: ignore[no-any-return]
    return lambda step: None


class Frame:
    """The function that is being traced. Any method may raise, in a release that has changed."""

    def __init__(self, torch: Any, dynamo: Any) -> None:
        self._dynamo = torch._dynamo
        self._tracer = dynamo._i_will_not_complain_if_bc_breaks_InstructionTranslator()
        self._effects = self._tracer.output.side_effects

    def _local(self, name: str) -> Any:
        return self._tracer.symbolic_locals[name].realize()

    def assign(self, name: str, constant: Any) -> None:
        self._tracer.symbolic_locals[name] = self._dynamo.variables.ConstantVariable.create(constant)

    def assign_class(self, name: str, kind: type) -> None:
        self._tracer.symbolic_locals[name] = self._dynamo.variables.UserDefinedClassVariable(kind)

    def read(self, name: str) -> Any:
        """The value of a local. The graph is guarded for its numbers and for the identity of the objects in it."""
        return self._value(self._local(name))

    def read_guarded(self, name: str, test: Callable[[Any], bool] | None, beside: str) -> Any:
        """The same, but the graph is valid for as long as `test` holds of the value, which may be another object.

        A value that the traced function has made is the same every time. Its guard goes with the local `beside`.
        """
        variable = self._local(name)
        if variable.source is not None and not self._is_new(variable):
            value = self._object(variable)
        else:
            value, variable, own_test = self._value(variable), self._local(beside), test
            test = own_test and (lambda _: own_test(value))  # type: ignore[assignment]
        if test is not None:
            self._guard(variable, test)
        return value

    def _guard(self, variable: Any, test: Callable[[Any], bool]) -> None:
        """The test goes at the root: Dynamo skips one on a module's attribute while its dicts are unchanged."""
        guards = self._dynamo.guards
        helpers = guards._get_closure_vars()

        def coopkit_guard(builder: Any, guard: Any) -> None:
            code = [f"is_same_to_coopkit({builder.arg_ref(guard)})"]
            builder.add_python_lambda_leaf_guard_to_root(code, code, {**helpers, "is_same_to_coopkit": test})

        guards.install_guard(variable.source.make_guard(coopkit_guard))

    def _is_new(self, variable: Any) -> bool:
        return type(variable.mutation_type).__name__ == "AttributeMutationNew"

    def _assigned(self, variable: Any) -> dict[str, Any]:
        """The attributes that the traced function has set. The real object gets them only after the graph has run."""
        return self._effects.store_attr_mutations.get(variable, {})  # type: ignore[no-any-return]

    def _object(self, variable: Any) -> Any:
        if isinstance(variable, self._dynamo.variables.NNModuleVariable):
            return self._tracer.output.get_submodule(variable.module_key)
        is_instance = isinstance(variable, self._dynamo.variables.UserDefinedObjectVariable)
        return variable.value if is_instance else variable.as_python_constant()

    def _value(self, variable: Any) -> Any:
        kinds, variable = self._dynamo.variables, variable.realize()
        if isinstance(variable, kinds.tensor.SymNodeVariable):
            return variable.evaluate_expr(self._tracer.output)
        if isinstance(variable, kinds.TensorVariable) and not isinstance(variable, kinds.NumpyNdarrayVariable):
            is_cuda = variable.device.type == "cuda"
            return TracedTensor(variable.dtype, (1,) * variable.ndim, is_cuda, variable.requires_grad)
        if type(variable) in (kinds.TupleVariable, kinds.ListVariable):
            return variable.python_type()(map(self._value, variable.items))
        if isinstance(variable, kinds.NamedTupleVariable):
            return variable.python_type()(*map(self._value, variable.items))
        if self._is_new(variable):
            made = object.__new__(type(variable.value))
            for name, each in self._assigned(variable).items():
                object.__setattr__(made, name, self._value(each))
            return made
        value = self._object(variable)
        if variable.source is not None and not isinstance(value, _LITERALS):
            self._guard(variable, lambda now: now is value)
        return value

    def edits(self) -> list[tuple[Any, str | None]]:
        """What the traced function has changed so far: an object, or None for a global, and the attribute's name.

        A container has None for a name.
        """
        originals = {id(each): each for each in self._effects.keepalive}
        found: list[tuple[Any, str | None]] = []
        for address, variable in self._effects.id_to_variable.items():
            if not self._is_new(variable) and self._effects.is_modified(variable):
                owner = originals[address]
                is_global = type(owner) is object or isinstance(owner, ModuleType)
                found += [(None if is_global else owner, name) for name in self._assigned(variable) or [None]]  # type: ignore[list-item]
        return found
