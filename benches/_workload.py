"""How a benchmark is described. Both runners work from this description alone."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol, TypeVar

import numpy as np

import coopkit
from benches._arrays import Arrays, each, fields, nbytes
from benches._check import check
from benches._machine import Machine
from benches._oracle import Oracle
from benches._rings import SUBJECTS, Subject

Point = dict[str, Any]
Method = TypeVar("Method", bound=Callable[..., "Trial"])

_oracles: dict[int, tuple[Subject, Oracle]] = {}


class Skip(Exception):
    """This state cannot run here, for the reason given. It is not a failure."""


@dataclass(frozen=True)
class Axis:
    name: str
    values: tuple[Any, ...]
    # Every value that a string axis accepts, where that is more than its default ones.
    choices: tuple[str, ...] = ()
    powers_of_two: bool = False
    least: int = 1

    @property
    def is_text(self) -> bool:
        return isinstance(self.values[0], str)


def powers_of_two(name: str, *exponents: int) -> Axis:
    return Axis(name, tuple(1 << exponent for exponent in exponents), powers_of_two=True)


def ring_axis(*names: str) -> Axis:
    return Axis("Ring", names, tuple(SUBJECTS))


@dataclass(frozen=True)
class Impl:
    """One value of the `Impl` axis. Those named `coopkit...` are ranked against the others of their form."""

    name: str
    method: str
    gpu: bool
    cpu: bool
    form: str


def impl(name: str, *, gpu: bool = True, cpu: bool = True, form: str = "") -> Callable[[Method], Method]:
    """Mark a workload's method as an implementation. It sets up, then returns a `Trial` or raises `Skip`."""

    def mark(method: Method) -> Method:
        vars(method)["impl"] = Impl(name, method.__name__, gpu, cpu, form)
        return method

    return mark


@dataclass(frozen=True)
class Trial:
    """What to time, and how to check it."""

    launch: Callable[[], Any]
    # Finds the result, given what `launch` returned. By default it is the workload's `out`.
    result: Callable[[Any], Arrays] | None = None
    # The right answer, where it is not the workload's `expected`.
    expected: Arrays = None
    # Another input, checked but not timed.
    also: "Trial | None" = None


def returned(result: Arrays) -> Arrays:
    """The `Trial.result` of a call that allocates its own output."""
    return result


class Timer(Protocol):
    def time(self, launch: Callable[[], None]) -> None:
        """Measure `launch`, which has been called before and does not wait for the GPU."""

    def record(self, seconds: Sequence[float]) -> None:
        """Take wall-clock samples that the workload measured itself."""

    def note(self, name: str, value: int | str) -> None:
        """Keep a fact about the state in the result file."""


class Workload:
    """A subclass is a benchmark; an instance holds one case's inputs and answer, shared by its implementations."""

    name: ClassVar[str]
    # The ring of a benchmark that has no `Ring` axis.
    default_ring: ClassVar[str] = "float32-sum"
    # Whether a command line that names no benchmark includes this one.
    runs_by_default: ClassVar[bool] = True
    # How many samples a state gets on a GPU, where that is not the runner's usual number.
    samples: ClassVar[int | None] = None
    # How many items the case has and the least traffic that it needs; `expect` sets these.
    elements = bytes_read = bytes_written = 0
    out: Arrays
    expected: Arrays

    def __init__(self, machine: Machine, point: Point, subject: Subject) -> None:
        self.machine, self.subject, self.ring = machine, subject, subject.ring
        self.set_up(point)

    @classmethod
    def axes(cls, on_gpu: bool) -> list[Axis]:
        """Every axis but `Impl`, the one that varies fastest first."""
        raise NotImplementedError

    @classmethod
    def impls(cls, on_gpu: bool) -> dict[str, Impl]:
        marked = [member.impl for base in cls.__mro__ for member in vars(base).values() if hasattr(member, "impl")]
        marked.sort(key=lambda found: not found.name.startswith("coopkit"))
        return {found.name: found for found in marked if (found.gpu if on_gpu else found.cpu)}

    @classmethod
    def start_compiling(cls, machine: Machine, point: Point, subject: Subject) -> None:
        """Called for each state before the first is run, so that slow peers can compile in the background."""

    @classmethod
    def prepare(cls, machine: Machine, points: list[Point]) -> None:
        """Called once before any state is run on a GPU, for work that must not overlap a measurement."""

    @classmethod
    def label(cls, point: Point, on_gpu: bool) -> str:
        """What the case is, where its axes do not say."""
        return ""

    def set_up(self, point: Point) -> None:
        raise NotImplementedError

    @property
    def oracle(self) -> Oracle:
        # A ring need not be hashable. Holding on to the subject keeps its id from being reused.
        if id(self.subject) not in _oracles:
            _oracles[id(self.subject)] = self.subject, Oracle(self.subject)
        return _oracles[id(self.subject)][1]

    def put(self, arrays: Arrays) -> Arrays:
        return each(self.machine.put, arrays)

    def expect(self, expected: Arrays, x: Arrays, *other_inputs: Arrays) -> None:
        """Keep the right answer for the host array `x`, and allocate an `out` to match."""
        dt = self.subject.dt
        if getattr(self.ring, "finish", None):
            # Which types `finish` gives is coopkit's decision.
            dt = each(lambda total: np.asarray(total).dtype, coopkit.reduce(each(lambda a: a.flat[:1], x), self.ring))
        shape = fields(expected)[0].shape
        self.expected, self.out = expected, each(lambda dtype: self.machine.empty(shape, dtype), dt)
        self.elements = fields(x)[0].size
        self.bytes_read, self.bytes_written = nbytes(x, *other_inputs), nbytes(self.out)

    def measure(self, trial: Trial, timer: Timer) -> None:
        self.checked(trial, timer.time)
        if trial.also:
            self.checked(trial.also, lambda launch: launch())

    def checked(self, trial: Trial, run: Callable[[Callable[[], None]], None]) -> None:
        """Warm up, poison the output, let `run` launch as often as it likes, and check what that left."""
        find = trial.result or (lambda _: self.out)
        latest: list[Any] = []

        def launch() -> None:
            latest.clear()  # so that a call which allocates gets the same, poisoned, memory back
            latest.append(trial.launch())

        launch()
        self.machine.synchronize()
        self.poison(find(latest[0]))
        self.machine.synchronize()
        run(launch)
        coopkit.synchronize()
        self.compare(find(latest[0]), self.expected if trial.expected is None else trial.expected)

    def poison(self, result: Arrays) -> None:
        each(self.machine.poison, result)

    def compare(self, result: Arrays, expected: Any) -> None:
        check(self.machine, result, expected, self.subject.exact)
