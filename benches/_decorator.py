"""`@benches.benchmark`: makes a benchmark of a function and the values of its parameters."""

import functools
import inspect
import numbers
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from benches._benchmark import Axis, Benchmark, Point, State, Trial
from benches._measurement import OURS, PEER, ROLE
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
        values = {axis: by_word.get(point[axis], point[axis]) for axis, (_, by_word) in described.items()}
        lend_stream(state.machine)
        trial = function(state, **values)
        if not isinstance(trial, Trial):
            raise TypeError(f"{name} must return a benches.Trial, not {type(trial).__name__}")
        lend_stream(state.machine)  # to a library that the function itself imported
        return replace(trial, notes={**trial.notes, ROLE: OURS if point["Impl"] == impl.values[0] else PEER})

    return Benchmark(name, set_up, lambda on_gpu: ordered)


def listed(given: Any) -> list[Any]:
    """An axis may be given one value, or several."""
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def word_for(value: Any) -> str:
    """How a value is written on the command line and in the results."""
    return getattr(value, "__name__", None) or str(value)


def _axis(name: str, values: list[Any]) -> tuple[Axis, dict[str, Any]]:
    """Unless its values are integers, an axis holds words, and comes with what each stands for."""
    if name in _KEYWORDS_OF_RUN:
        raise ValueError(f"an axis cannot be called {name}, which is a parameter of benches.run")
    if not values:
        raise ValueError(f"the axis {name} has no values")
    words = tuple(map(word_for, values))
    if len(set(words)) < len(words):
        raise ValueError(f"the values of the axis {name} must have different names, not {', '.join(words)}")
    if name != "Impl" and all(isinstance(value, numbers.Integral) and not isinstance(value, bool) for value in values):
        if max(abs(int(value)) for value in values) > _LIMIT:
            raise ValueError(f"the axis {name} needs values up to 2^62")
        return Axis(name, tuple(map(int, values)), least=-_LIMIT), {}
    for word in words:
        if word != word.strip() or not re.fullmatch(r"[^,:=<>\[\]\n]+", word):
            raise ValueError(f"the axis {name} cannot hold {word!r}; list plain words, and look the values up by them")
    return Axis(name, words), dict(zip(words, values))
