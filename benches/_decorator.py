"""`@benches.benchmark`: makes a benchmark of a function and the values of its parameters."""

import functools
import inspect
import math
import numbers
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from benches._benchmark import Axis, Benchmark, Point, State, Trial
from benches._measurement import LITERALS, OURS, PEER, ROLE
from benches.peers.libraries import lend_stream

_KEYWORDS_OF_RUN = ("benchmark", "ring", "flags", "progress")
_LIMIT = 1 << 62


def benchmark(function: Callable[..., Trial] | None = None, /, **axes: Any) -> Any:
    """Decorates `function(state, **axes)`, which sets up one state and returns a `Trial`.

    Each keyword is an axis with its default values, and every combination is a state. With an `Impl` axis, its
    first value is ranked against the fastest of the others.
    """
    if function is None:
        return functools.partial(benchmark, **axes)
    if not callable(function) or not hasattr(function, "__name__"):
        raise TypeError(f"benchmark decorates a function, and takes its axes as keywords; it got {function!r}")
    name = function.__name__
    try:
        inspect.signature(function).bind(None, **axes)
    except TypeError as error:
        wanted = ", ".join(["state", *axes])
        raise TypeError(f"{name} must take the state and its axes, as in {name}({wanted}): {error}") from None

    # Reversed, so that the states come in the order of nested loops.
    described = {axis: _axis(axis, listed(axes[axis])) for axis in reversed(axes)}
    impl = described.get("Impl", (Axis("Impl", (name,)),))[0]
    ordered = [impl, *(axis for axis, _ in described.values() if axis is not impl)]

    def set_up(state: State, point: Point) -> Trial:
        values = {axis: value_of(point[axis]) for axis, (_, value_of) in described.items()}
        lend_stream(state.machine)
        trial = function(state, **values)
        if not isinstance(trial, Trial):
            raise TypeError(f"{name} must return a benches.Trial, not {type(trial).__name__}")
        lend_stream(state.machine)  # to a library that the function itself imported
        notes = {ROLE: OURS if point["Impl"] == impl.values[0] else PEER}
        if literals := {axis: value for axis, value in values.items() if _is_literal(value) and value != point[axis]}:
            notes[LITERALS] = repr(literals)
        return replace(trial, notes={**trial.notes, **notes})

    return Benchmark(name, set_up, lambda on_gpu: ordered)


def listed(given: Any) -> list[Any]:
    """An axis may be given one value, or several."""
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str | type) else [given]


def word_for(value: Any) -> str:
    """How a value is written on the command line and in the results, where a comma would end it."""
    if isinstance(value, tuple):
        return "x".join(map(word_for, value))
    return getattr(value, "__name__", None) or str(value)


def _is_literal(value: Any) -> bool:
    """Whether its `repr` can be read back."""
    if type(value) is tuple:
        return all(map(_is_literal, value))
    return value is None or type(value) in (bool, int, str) or (type(value) is float and math.isfinite(value))


def _is_number(value: Any, kind: type = numbers.Real) -> bool:
    return isinstance(value, kind) and not isinstance(value, bool) and math.isfinite(value)  # type: ignore[arg-type]


def _is_plain(word: str) -> bool:
    return word == word.strip() and bool(re.fullmatch(r"[^,:=<>\[\]\n]+", word))


def _numbers_in(word: str, count: int) -> tuple[Any, ...] | None:
    """The tuple of so many numbers that a word spells, if it does."""
    try:
        found = tuple(int(each) if re.fullmatch(r"-?\d+", each) else float(each) for each in word.split("x"))
    except ValueError:
        return None
    return found if len(found) == count else None


def _axis(name: str, values: list[Any]) -> tuple[Axis, Callable[[Any], Any]]:
    """Unless its values are numbers, an axis holds words. It comes with the way from those to its values."""
    if name in _KEYWORDS_OF_RUN:
        raise ValueError(f"an axis cannot be called {name}, which is a parameter of benches.run")
    if not values:
        raise ValueError(f"the axis {name} has no values")
    words = tuple(map(word_for, values))
    if len(set(words)) < len(words):
        raise ValueError(f"the values of the axis {name} must have different names, not {', '.join(words)}")
    if name != "Impl" and all(isinstance(each, numbers.Integral) and not isinstance(each, bool) for each in values):
        if max(abs(int(value)) for value in values) > _LIMIT:
            raise ValueError(f"the axis {name} needs values up to 2^62")
        return Axis(name, tuple(map(int, values)), least=-_LIMIT), int
    if name != "Impl" and all(map(_is_number, values)):
        # A whole number among floats stays one, as the function was given it.
        return Axis(name, tuple(map(float, values))), lambda number: next((x for x in values if x == number), number)
    for word in words:
        if not _is_plain(word):
            raise ValueError(f"the axis {name} cannot hold {word!r}; list plain words, and look the values up by them")
    by_word, axis = dict(zip(words, values)), Axis(name, words, has_tuples=any(type(each) is tuple for each in values))
    if name != "Impl" and all(isinstance(each, str) for each in values):
        return replace(axis, accepts=_is_plain), lambda word: by_word.get(word, word)
    if name != "Impl" and all(type(each) is tuple and all(map(_is_number, each)) for each in values):
        read = functools.partial(_numbers_in, count=len(values[0]))
        return replace(axis, accepts=lambda word: bool(read(word))), lambda word: by_word.get(word) or read(word)
    return axis, by_word.__getitem__
