"""Turns `-b` and `-a`, in NVBench's syntax, into the states to run."""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction

from benches._benchmark import Axis, Benchmark, Point
from benches._rings import Subject
from benches.workloads import BUILT_IN

# A user's ring has no peers, so this one runs beside it as a yardstick.
_YARDSTICK = "float32-sum"
# A range such as [2^10:2^30] counts in steps of one, and would never end.
_MOST_VALUES = 1 << 20


class UsageError(ValueError):
    """The command line asks for something that does not exist."""


@dataclass
class Selection:
    """One benchmark with the axis values to run, and the other flags that followed its `-b`."""

    benchmark: Benchmark
    axes: dict[str, Axis]
    flags: list[str] = field(default_factory=list)

    @property
    def takes_ring(self) -> bool:
        return any(axis.takes_ring for axis in self.axes.values())

    def points(self) -> Iterator[Point]:
        """In NVBench's order: the first axis varies fastest."""
        for values in itertools.product(*(axis.values for axis in reversed(self.axes.values()))):
            yield dict(zip(self.axes, reversed(values)))


def everything(on_gpu: bool, user: Subject | None, benchmarks: Sequence[Benchmark] = BUILT_IN) -> list[Selection]:
    def with_ring(axis: Axis) -> Axis:
        if user and axis.takes_ring:
            return replace(axis, values=(user.name, _YARDSTICK), choices=(*axis.choices, user.name))
        return axis

    return [Selection(each, {axis.name: with_ring(axis) for axis in each.axes(on_gpu)}) for each in benchmarks]


def select(
    arguments: Sequence[str], on_gpu: bool, user: Subject | None, benchmarks: Sequence[Benchmark] = BUILT_IN
) -> tuple[list[str], list[Selection]]:
    """The flags that apply to every benchmark, and the benchmarks."""
    shared_flags: list[str] = []
    shared_axes: list[str] = []
    named: list[Selection] = []
    tokens = iter(arguments)
    for token in tokens:
        if token in ("-b", "--benchmark"):
            named.append(_find(value_of(token, tokens), everything(on_gpu, user, benchmarks), user))
            for spec in shared_axes:
                _narrow(named[-1], spec)
        elif token not in ("-a", "--axis"):
            (named[-1].flags if named else shared_flags).append(token)
        elif named:
            _narrow(named[-1], value_of(token, tokens))
        else:
            shared_axes.append(value_of(token, tokens))
    return shared_flags, named or _that_accept(shared_axes, everything(on_gpu, user, benchmarks), user)


def value_of(flag: str, tokens: Iterator[str]) -> str:
    value = next(tokens, None)
    if value is None:
        raise UsageError(f"{flag} needs a value")
    return value


def _require_ring(selection: Selection, user: Subject | None) -> None:
    if user and not selection.takes_ring:
        raise UsageError(f"{selection.benchmark.name} has a fixed ring, so it cannot measure {user.name}")


def _find(name: str, available: list[Selection], user: Subject | None) -> Selection:
    for number, selection in enumerate(available):
        if name in (selection.benchmark.name, str(number)):
            _require_ring(selection, user)
            return selection
    names = ", ".join(selection.benchmark.name for selection in available)
    raise UsageError(f"there is no benchmark {name!r}; choose from {names}")


def _that_accept(specs: list[str], available: list[Selection], user: Subject | None) -> list[Selection]:
    """With no `-b`: every benchmark that has these axes and values. A costly one counts only if no other does."""
    accepted, refusals = [], []
    with_ring = [selection for selection in available if selection.takes_ring]
    for selection in with_ring if user and with_ring else available:
        _require_ring(selection, user)
        try:
            for spec in specs:
                _narrow(selection, spec)
            accepted.append(selection)
        except UsageError as refusal:
            refusals.append(refusal)
    if not accepted:
        raise refusals[0]
    return [selection for selection in accepted if selection.benchmark.runs_by_default] or accepted


def _narrow(selection: Selection, spec: str) -> None:
    match = re.fullmatch(r"\s*(\w+)\s*(?:\[\s*(pow2)?\s*\])?\s*=\s*\[?(.+?)\]?\s*", spec)
    if not match:
        raise UsageError(f"cannot read the axis {spec!r}; write Name=value, Name=[a,b] or Name[pow2]=[first:last]")
    name, exponents, text = match.groups()
    benchmark = selection.benchmark.name
    if name not in selection.axes:
        raise UsageError(f"{benchmark} has no axis {name!r}; it has {', '.join(selection.axes)}")
    axis = selection.axes[name]
    if axis.is_text:
        choices, words = axis.choices or axis.values, tuple(word.strip() for word in text.split(","))
        for word in words:
            if word not in choices and not axis.accepts(word):
                raise UsageError(f"{name} of {benchmark} cannot be {word!r}; choose from {', '.join(choices)}")
        selection.axes[name] = replace(axis, values=words, choices=choices)
        return
    if axis.kind == "float64":
        if exponents:
            raise UsageError(f"{name} holds floats, so it takes no [pow2]")
        selection.axes[name] = replace(axis, values=_floats(name, text))
        return
    numbers = _numbers(name, text)
    least, most = (0, 62) if exponents else (axis.least, 1 << 62)
    if not numbers or len(numbers) > _MOST_VALUES:
        raise UsageError(f"{name} needs from 1 to {_MOST_VALUES} values, and {text!r} is {len(numbers)}")
    if min(numbers) < least or max(numbers) > most:
        wanted = "exponents from 0 to 62" if exponents else f"{'positive ' if least > 0 else ''}values up to 2^62"
        raise UsageError(f"{name} needs {wanted}, not {text!r}")
    values = tuple(1 << number if exponents else number for number in numbers)
    selection.axes[name] = replace(axis, values=values, powers_of_two=bool(exponents))


def _numbers(name: str, text: str) -> Sequence[int]:
    try:
        if ":" not in text:
            return [_number(word) for word in text.split(",")]
        first, last, *step = map(_number, text.split(":"))
        return range(first, min(last, 1 << 62) + 1, *step)
    except (ValueError, TypeError):
        raise UsageError(f"{name} needs whole numbers, not {text!r}") from None


def _floats(name: str, text: str) -> tuple[float, ...]:
    """A range is worked out in decimals, so that it meets its end."""
    try:
        numbers = [Fraction(word) for word in text.split(":" if ":" in text else ",")]
        if ":" in text:
            first, last, step = (*numbers, Fraction(1)) if len(numbers) == 2 else numbers
            numbers = [first + k * step for k in range(min((last - first) // step, _MOST_VALUES) + 1)]
        if 0 < len(numbers) <= _MOST_VALUES:
            return tuple(map(float, numbers))
    except (ValueError, ArithmeticError):
        pass
    raise UsageError(f"{name} needs from 1 to {_MOST_VALUES} finite numbers, not {text!r}")


def _number(word: str) -> int:
    """The tables print powers of two as `2^10`."""
    power = re.fullmatch(r"\s*2\^(\d\d?)\s*", word)
    return 1 << int(power[1]) if power else int(word)


def axis_inputs(axis: Axis) -> list[str | int | float]:
    """The values as NVBench takes them: exponents, on a power-of-two axis."""
    return [value.bit_length() - 1 if axis.powers_of_two else value for value in axis.values]


def describe(selection: Selection, point: Point) -> str:
    """A state's name, as NVBench spells it."""
    return " ".join(
        f"{name}=2^{value.bit_length() - 1}" if selection.axes[name].powers_of_two else f"{name}={value}"
        for name, value in point.items()
    )
