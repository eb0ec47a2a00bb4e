"""What a benchmark is, whether it is built in or a user's: axes, and a function from a state to a `Trial`."""

import numbers
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import coopkit
from benches._check import WrongResult
from benches._machine import Machine
from benches._measurement import READ, TOTAL, WRITTEN
from benches._rings import Subject

Point = dict[str, Any]
Launch = Callable[[], Any]


class Skip(Exception):
    """Raised by a benchmark whose state cannot run here, with the reason. It is not a failure."""


@dataclass(frozen=True)
class Axis:
    name: str
    values: tuple[Any, ...]
    # Every value that a string axis accepts, where that is more than its default ones.
    choices: tuple[str, ...] = ()
    powers_of_two: bool = False
    least: int = 1
    # Whether the ring of `--ring` joins its values.
    takes_ring: bool = False
    # Whether a string axis accepts this word, though it is not among its `choices`.
    accepts: Callable[[str], bool] = lambda word: False
    has_tuples: bool = False

    @property
    def kind(self) -> str:
        """As NVBench names it."""
        return {str: "string", int: "int64", float: "float64"}[type(self.values[0])]

    @property
    def is_text(self) -> bool:
        return isinstance(self.values[0], str)


@dataclass(frozen=True)
class Trial:
    """What a benchmark returns: the call to time, the bytes that it moves, and a check of what it leaves."""

    # Is called many times with no arguments. It queues work on `state.stream`, and must not wait for the GPU.
    launch: Launch
    _: KW_ONLY
    # In all, or as (read, written).
    bytes: int | tuple[int, int] = 0
    # Is called when the last timed launch has finished, and returns whether the result is right.
    check: Callable[[], Any] | None = None
    items: int = 0
    # Is called once before the timing, in place of `launch`.
    warm_up: Launch | None = None
    # Replaces the timer: given `launch`, it returns samples in seconds.
    clock: Callable[[Launch], Sequence[float]] | None = None
    # Facts about the state, for the result file.
    notes: Mapping[str, int | float | str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name in ("launch", "check", "warm_up", "clock"):
            value = getattr(self, name)
            if not callable(value) and (value is not None or name == "launch"):
                raise TypeError(f"a Trial's {name} must be a function, such as a lambda, not {type(value).__name__}")
        counts = self.bytes if isinstance(self.bytes, tuple) and len(self.bytes) == 2 else (self.bytes,)
        if not all(isinstance(count, numbers.Integral) and int(count) >= 0 for count in (*counts, self.items)):
            raise ValueError(f"a Trial's bytes and items must be counts, not {self.bytes!r} and {self.items!r}")
        if not all(type(value) in (int, float, str) for value in self.notes.values()):
            raise TypeError(f"a Trial's notes must be Python numbers or strings, not {self.notes!r}")


def traffic(trial: Trial) -> list[tuple[str, str, int]]:
    """The trial's bytes as NVBench files them: the direction, the column and the count."""
    if isinstance(trial.bytes, tuple):
        return [("reads", READ, int(trial.bytes[0])), ("writes", WRITTEN, int(trial.bytes[1]))]
    return [("reads", TOTAL, int(trial.bytes))] if trial.bytes else []


def carry_out(trial: Trial, machine: Machine, run: Callable[[Launch], object]) -> None:
    """Warm up, let `run` launch as often as it likes, and check what that left."""
    machine.synchronize()  # the set-up may have used any stream
    (trial.warm_up or trial.launch)()
    machine.synchronize()
    run(trial.launch)
    machine.synchronize()
    coopkit.synchronize()
    if trial.check and not (verdict := trial.check()):
        hint = ", and must return whether the result is right" if verdict is None else ""
        raise WrongResult(f"the check returned {verdict}{hint}")


@dataclass(frozen=True)
class State:
    """What a benchmark's function is given beside the values of its axes."""

    machine: Machine
    # The ring of `--ring`.
    user_ring: Subject | None = None
    # The same dictionary for all the `Impl` values of one case, so that they can share its inputs.
    shared: dict[str, Any] = field(default_factory=dict)

    @property
    def stream(self) -> Any:
        """The Numba stream that is timed, or None without a GPU."""
        return self.machine.stream


@dataclass(frozen=True, eq=False, repr=False)
class Benchmark:
    name: str
    # Sets up one state, untimed, or raises `Skip`.
    function: Callable[[State, Point], Trial]
    # Given whether there is a GPU. `Impl` is first, and varies fastest.
    axes: Callable[[bool], list[Axis]]
    # Whether a command line that names no benchmark includes this one.
    runs_by_default: bool = True
    # How many samples a state gets on a GPU, where that is not the runner's usual number.
    samples: int | None = None
    # Called once before any state is run on a GPU, for work that must not overlap a measurement.
    prepare: Callable[[Machine, list[Point]], None] = lambda machine, points: None
    # Called after that for each state, so that slow peers can compile in the background.
    start_compiling: Callable[[State, Point], None] = lambda state, point: None
    # What a case is, where its axes do not say.
    label: Callable[[Point, bool], str] = lambda point, on_gpu: ""

    def __repr__(self) -> str:
        return f"<benchmark {self.name}>"
