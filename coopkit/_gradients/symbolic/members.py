"""A ring's member or override for arguments of certain dtypes, applied to expressions."""

from __future__ import annotations

import functools
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from ..._dtypes import BY_NAME, bool_
from ..._ring import RingError
from ..._ring.calls import Members
from ..._stage import State, Value, choose, constant, emitter
from .expressions import Expr, is_inexact, node, number, value_of
from .folding import FALSE, TRUE, arithmetic, both, build, compare, convert, either, negative, plus, select, times
from .tracing import flattened, graph_of, runtime_parts, shaped_like

_PARAMETERS = {"add": "a, b", "mul": "a, b", "lift": "x", "finish": "total"}


class Member:
    """Its *inputs* are the numbers in its arguments, and then the parts of the ring's `runtime` values."""

    def __init__(self, members: Members, name: str, arguments: tuple[Any, ...], gives_state: bool) -> None:
        """`arguments` has a DType, or a tuple of them, for each argument."""
        self._members, self._gives_state = members, gives_state
        self.name, self.arguments = name, arguments
        self.graph = graph_of(members, name, arguments, gives_state)

    def error(self, text: str) -> RingError:
        return RingError(f"ring {self._members.definition.name}: {text}")

    def results(self, inputs: Sequence[Expr], matters: Expr = TRUE) -> list[Expr]:
        """The last one says whether it fails. Those that the graph cannot give are called for if it `matters`, or 0."""
        done: list[Expr] = []
        for step in self.graph.steps:
            done.append(inputs[step[3]] if step[0] == "input" else self._built(len(done), [done[k] for k in step[2]]))
        whole = node("opaque", bool_, [*inputs, matters], self)
        return [
            node("field", BY_NAME[result.dtype], [whole], k) if result.step is None else done[result.step]
            for k, result in enumerate(self.graph.results)
        ]

    def _built(self, step: int, operands: list[Expr]) -> Expr:
        op, dtype, _, detail = self.graph.steps[step]
        return build(op, BY_NAME[dtype], operands, detail)

    def call(self, inputs: Sequence[Value], when: Value) -> State:
        def called() -> State:
            of_call, form = emitter().runtime, (self.arguments, runtime_parts(self._members.definition.runtime))
            arguments, emitter().runtime = shaped_like(form, inputs)
            result, code = self._members.call(self.name, arguments, self._gives_state)
            emitter().runtime = of_call
            return *flattened(result), code != 0

        zeros = tuple(constant(0, BY_NAME[each.dtype]) for each in self.graph.results)
        results: State = choose(when, called, lambda: zeros)
        return results

    def sources(self, inputs: Sequence[Expr], result: int) -> list[Expr]:
        return [inputs[k] for k in self.graph.results[result].sources]

    def refusal(self, result: int) -> RingError:
        found = self.graph.results[result]
        advice = f"give the ring a member {self.name}_vjp({_PARAMETERS[self.name]}, g)"
        advice = "integers carry no gradient, so keep the value in a float field" if found.unpacks else advice
        return self.error(f"{self.name} cannot be differentiated, because it {found.cause}; {advice}")


class Vjp(Member):
    """Its last argument is the cotangent. Arithmetic on that folds as `plus` and `times` do."""

    def __init__(self, members: Members, name: str, arguments: tuple[Any, ...]) -> None:
        super().__init__(members, name, arguments, gives_state=False)
        cotangents = range(len(flattened(arguments[:-1])), len(flattened(arguments)))
        self._carrying: set[int] = set()  # the steps whose floats come from the cotangent
        for k, (op, dtype, operands, detail) in enumerate(self.graph.steps):
            carries = [each in self._carrying for each in operands]
            if name == "add_vjp" and any(carries) and not self._is_linear(k, carries):
                raise self.error("add_vjp must be linear in g, since a scan applies it to parts of g and adds them up")
            if BY_NAME[dtype].kind == "f" and (any(carries) or (op == "input" and detail in cotangents)):
                self._carrying.add(k)

    def _is_linear(self, step: int, carries: list[bool]) -> bool:
        op, dtype, operands, detail = self.graph.steps[step]
        if op == "fcmp":  # a test for 0 only spares work
            others = [self.graph.steps[each] for each in operands if each not in self._carrying]
            return detail[1:] in ("eq", "ne") and [(each[0], each[3]) for each in others] == [("number", 0)]
        if op in ("fmul", "fdiv"):
            return carries == [True, False] or (op == "fmul" and carries == [False, True])
        return op in ("fadd", "fsub", "fneg", "select", "convert") and BY_NAME[dtype].kind == "f"

    def _built(self, step: int, operands: list[Expr]) -> Expr:
        op, _, places, _ = self.graph.steps[step]
        if step in self._carrying:
            a, b, carries = operands[0], operands[-1], [each in self._carrying for each in places]
            if op in ("fadd", "fsub"):
                return plus(a, b if op == "fadd" else negative(b))
            if op == "fneg":
                return negative(a)
            if op == "fmul" and not all(carries):
                return times(a, b) if carries[0] else times(b, a)
            if op == "fdiv" and not carries[1]:
                return times(a, arithmetic("fdiv", number(1, b.dtype), b))
        return super()._built(step, operands)


class Override:
    """A member together with the code that states its derivative, which is compiled only if that is needed."""

    def __init__(self, member: Member, overrides: Members, takes_position: bool) -> None:
        self._member, self._overrides, self._takes_position = member, overrides, takes_position
        self._count = len(flattened(member.arguments))

    def results(self, inputs: Sequence[Expr]) -> list[Expr]:
        own = node("override", bool_, inputs, self)
        results = self._member.results(inputs)
        return [node("overridden", x.dtype, (x, own), k) if is_inexact(x) else x for k, x in enumerate(results)]

    @functools.cached_property
    def _vjp(self) -> Vjp:
        member = self._member
        name, given = f"{member.name}_vjp", member.arguments
        wanted = given if len(given) > 1 and member.name != "lift" else given[0]
        if member.name == "lift":
            if self._takes_position and len(given) == 1:
                raise member.error("lift_vjp takes a position, but lift does not")
            given = given[: 1 + self._takes_position]
        cotangent = shaped_like(member.graph.shape, [BY_NAME[each.dtype] for each in member.graph.results])
        vjp = Vjp(self._overrides, name, (*given, cotangent))
        if vjp.graph.shape != shaped_like(wanted, [None] * self._count):
            returned = shaped_like(vjp.graph.shape, [each.dtype for each in vjp.graph.results])
            raise member.error(
                f"{name} must return a cotangent for {_PARAMETERS[member.name].replace(', ', ' and one for ')}, "
                f"in the form {wanted}, not {returned}".replace("'", "")
            )
        return vjp

    def pull_back(self, inputs: Sequence[Expr], by_result: Mapping[int, Expr], varying: Collection[Expr]) -> list[Expr]:
        """The cotangents of the first inputs, given those of some results."""
        member = self._member
        for k in sorted({k for result in member.graph.results for k in result.sources}):
            if k >= self._count and inputs[k] in varying:
                kinds = self._overrides.definition.runtime
                kind = kinds[inputs[k].detail[0] - inputs[self._count].detail[0]]
                raise member.error(
                    f"{member.name} reads the runtime value {kind.name}, which needs a gradient that "
                    f"{member.name}_vjp cannot give; remove the override, or read the value in another member"
                )
        vjp = self._vjp
        cotangents = [by_result.get(k, number(0, BY_NAME[x.dtype])) for k, x in enumerate(member.graph.results[:-1])]
        given = inputs[: len(flattened(vjp.arguments[:-1]))]
        # Where the cotangent is 0, the operands may be ones that no result was computed from.
        matters = functools.reduce(either, [compare("une", x, 0) for x in cotangents if value_of(x) != 0], FALSE)
        *shares, fails = vjp.results([*given, *cotangents, *inputs[self._count :]], matters)
        return [
            select(both(matters, fails), number(math.nan, x.dtype), convert(share, x.dtype)) if is_inexact(x) else share
            for share, x in zip(shares, inputs)
        ]
