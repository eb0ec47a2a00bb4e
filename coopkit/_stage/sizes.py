"""Integers that remember how they were worked out, so that a plan for one shape can serve others.

Planning is plain Python on shapes. Given a `Size` for each length, it leaves a `Trace`: its arithmetic, and the outcome
of each comparison. For any other lengths with the same outcomes it would have taken the same way, so the arithmetic
alone gives their plan.

Whatever needs a real `int`, such as `int()`, `range` or a dict, *pins* the size: the trace then holds for that value
only. That is never wrong, but each new value is planned afresh. So planners keep to operators, `min` and `max`.
"""

from __future__ import annotations

import math
import operator
import re
from collections.abc import Callable
from typing import Any

_NAME = re.compile(r"v\d+")
_NEUTRAL = {"+": 0, "-": 0, "*": 1, "//": 1, "<<": 0, ">>": 0}  # on the right


class Trace:
    def __init__(self) -> None:
        self.inputs: list[Size] = []
        self._lines: dict[str, Size | None] = {}  # expressions and their results, and conditions, in their order

    def input(self, value: int) -> Size:
        self.inputs.append(Size(self, f"v0{len(self.inputs)}", value))
        return self.inputs[-1]

    def spell(self, value: Any) -> str:
        """A number, or nested tuples of them. A size of another trace, which some cache has kept, is a constant."""
        if isinstance(value, tuple | list):
            return f"({''.join([f'{self.spell(each)}, ' for each in value])})"
        if type(value) is Size:
            return value.name if value.trace is self else f"({int(value)})"
        return f"({value})"

    def result(self, expression: str, value: int) -> Any:
        if not _NAME.search(expression):
            return value
        return self._lines.setdefault(expression, Size(self, f"v{len(self._lines) + 1}", value))

    def require(self, condition: str, outcome: bool) -> bool:
        if _NAME.search(condition):
            self._lines[f"not {condition}" if outcome else condition] = None
        return outcome

    def function(self, outputs: Any) -> Callable[..., Any]:
        """From other values of the inputs to `outputs`, or to None if a comparison comes out otherwise."""
        lines = [f"return {self.spell(outputs)}"]
        needed = set(_NAME.findall(lines[0]))
        for expression, size in reversed(self._lines.items()):
            if size is None or size.variable in needed:
                lines.append(f"{size.variable} = {expression}" if size is not None else f"if {expression}: return None")
                needed.update(_NAME.findall(expression))
        lines.append(f"def formula({', '.join([each.variable for each in self.inputs])}):")
        namespace: dict[str, Any] = {"gcd": math.gcd, "inf": math.inf}
        exec("\n    ".join(reversed(lines)), namespace)
        function: Callable[..., Any] = namespace["formula"]
        return function


def _arithmetic(symbol: str, apply: Callable[[Any, Any], Any], swap: bool = False) -> Callable[..., Any]:
    def method(self: Size, other: Any) -> Any:
        if not isinstance(other, int | Size):
            return apply(other, int(self)) if swap else apply(int(self), other)
        if type(other) is not Size:
            if other == _NEUTRAL.get(symbol) and (not swap or symbol in "+*"):
                return self
            if not other and symbol == "*":
                return 0
        a, b = (other, self) if swap else (self, other)
        return self.trace.result(f"{self.trace.spell(a)} {symbol} {self.trace.spell(b)}", apply(plain(a), plain(b)))

    return method


def _comparison(symbol: str, apply: Callable[[Any, Any], bool]) -> Callable[..., Any]:
    def method(self: Size, other: Any) -> Any:
        if other is self or other is None:
            return apply(self.value, plain(other))
        if not isinstance(other, int | float | Size):
            return apply(int(self), other)
        return self.trace.require(f"{self.name} {symbol} {self.trace.spell(other)}", apply(self.value, plain(other)))

    return method


class Size:
    """Not a subclass of `int`, whose value any built-in function could read unnoticed."""

    __slots__ = ("name", "trace", "value", "variable")

    def __init__(self, trace: Trace, variable: str, value: int) -> None:
        self.trace, self.variable, self.value = trace, variable, value
        self.name = variable  # until it is pinned

    __add__, __radd__ = _arithmetic("+", operator.add), _arithmetic("+", operator.add, swap=True)
    __sub__, __rsub__ = _arithmetic("-", operator.sub), _arithmetic("-", operator.sub, swap=True)
    __mul__, __rmul__ = _arithmetic("*", operator.mul), _arithmetic("*", operator.mul, swap=True)
    __floordiv__, __rfloordiv__ = _arithmetic("//", operator.floordiv), _arithmetic("//", operator.floordiv, swap=True)
    __mod__, __rmod__ = _arithmetic("%", operator.mod), _arithmetic("%", operator.mod, swap=True)
    __lshift__, __rlshift__ = _arithmetic("<<", operator.lshift), _arithmetic("<<", operator.lshift, swap=True)
    __rshift__, __rrshift__ = _arithmetic(">>", operator.rshift), _arithmetic(">>", operator.rshift, swap=True)
    __and__ = __rand__ = _arithmetic("&", operator.and_)
    __or__ = __ror__ = _arithmetic("|", operator.or_)
    __lt__, __le__ = _comparison("<", operator.lt), _comparison("<=", operator.le)
    __gt__, __ge__ = _comparison(">", operator.gt), _comparison(">=", operator.ge)
    __eq__, __ne__ = _comparison("==", operator.eq), _comparison("!=", operator.ne)

    def __neg__(self) -> Any:
        return 0 - self

    def __abs__(self) -> Any:
        return self if self >= 0 else -self

    def __bool__(self) -> bool:
        return bool(self != 0)

    def bit_length(self) -> Any:
        return self.trace.result(f"{self.name}.bit_length()", self.value.bit_length())

    def __index__(self) -> int:
        self.trace.require(f"{self.name} == {self.value}", True)
        self.name = f"({self.value})"
        return self.value

    def __hash__(self) -> int:
        return hash(int(self))

    def __repr__(self) -> str:
        return repr(int(self))


def plain(number: Any) -> Any:
    """Its value in the call that is being traced. Nothing that reaches the plan may depend on this."""
    return number.value if type(number) is Size else number


def gcd(*numbers: Any) -> Any:
    """`math.gcd`, which pins nothing."""
    if Size not in map(type, numbers):
        return math.gcd(*numbers)
    trace = next(number.trace for number in numbers if type(number) is Size)
    return trace.result(f"gcd{trace.spell(numbers)}", math.gcd(*map(plain, numbers)))
