"""Writes a benchmark as a class, whose implementations share a case's inputs and are checked against an oracle."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, TypeVar

import numpy as np

import coopkit
from benches._arrays import Arrays, each, fields, nbytes
from benches._benchmark import Axis, Benchmark, Point, State, Trial, carry_out
from benches._check import check
from benches._machine import Machine
from benches._measurement import FORM
from benches._oracle import Oracle
from benches._rings import SUBJECTS, Subject

Method = TypeVar("Method", bound=Callable[..., "Candidate"])

_oracles: dict[int, tuple[Subject, Oracle]] = {}


def powers_of_two(name: str, *exponents: int) -> Axis:
    return Axis(name, tuple(1 << exponent for exponent in exponents), powers_of_two=True)


def ring_axis(*names: str) -> Axis:
    return Axis("Ring", names, tuple(SUBJECTS), takes_ring=True)


@dataclass(frozen=True)
class Impl:
    """One value of the `Impl` axis. Those named `coopkit...` are ranked against the others of their form."""

    name: str
    method: str
    gpu: bool
    cpu: bool
    form: str


def impl(name: str, *, gpu: bool = True, cpu: bool = True, form: str = "") -> Callable[[Method], Method]:
    """Mark a workload's method as an implementation. It sets up, then returns a `Candidate` or raises `Skip`."""

    def mark(method: Method) -> Method:
        vars(method)["impl"] = Impl(name, method.__name__, gpu, cpu, form)
        return method

    return mark


@dataclass(frozen=True)
class Candidate:
    """An implementation's call, and where its result is. `Workload.trial` adds the check and the bytes."""

    launch: Callable[[], Any]
    # Finds the result, given what `launch` returned. By default it is the workload's `out`.
    result: Callable[[Any], Arrays] | None = None
    # The right answer, where it is not the workload's `expected`.
    expected: Arrays = None
    # Another input, checked but not timed.
    also: "Candidate | None" = None
    # The bytes that it reads and writes, where those are not the workload's.
    moved: tuple[int, int] | None = None


def returned(result: Arrays) -> Arrays:
    """The `Candidate.result` of a call that allocates its own output."""
    return result


class Workload:
    """A subclass describes a benchmark; an instance holds one case's inputs and answer, for each implementation."""

    name: ClassVar[str]
    # The ring of a benchmark that has no `Ring` axis.
    default_ring: ClassVar[str] = "float32-sum"
    # These, and `prepare`, `start_compiling` and `label`, are as in `Benchmark`.
    runs_by_default: ClassVar[bool] = True
    samples: ClassVar[int | None] = None
    # How many items the case has and the least traffic that it needs; `expect` sets these.
    elements = bytes_read = bytes_written = 0
    out: Arrays
    expected: Arrays

    def __init__(self, machine: Machine, point: Point, subject: Subject) -> None:
        self.machine, self.subject, self.ring = machine, subject, subject.ring
        self.set_up(point)

    @classmethod
    def benchmark(cls) -> Benchmark:
        return Benchmark(
            cls.name,
            cls._set_up_state,
            lambda on_gpu: [Axis("Impl", tuple(cls.impls(on_gpu))), *cls.axes(on_gpu)],
            cls.runs_by_default,
            cls.samples,
            lambda machine, points: cls.prepare(machine, points),
            lambda state, point: cls.start_compiling(state.machine, point, cls._subject(state, point)),
            cls.label,
        )

    @classmethod
    def _subject(cls, state: State, point: Point) -> Subject:
        name = point.get("Ring", cls.default_ring)
        return state.user_ring if state.user_ring and state.user_ring.name == name else SUBJECTS[name]

    @classmethod
    def _set_up_state(cls, state: State, point: Point) -> Trial:
        if "case" not in state.shared:
            try:
                state.shared["case"] = cls(state.machine, point, cls._subject(state, point))
            except Exception as error:  # the other implementations would only meet it again
                state.shared["case"] = error
        if isinstance(case := state.shared["case"], Exception):
            raise case
        chosen = cls.impls(state.machine.on_gpu)[point["Impl"]]
        trial = case.trial(getattr(case, chosen.method)())
        return replace(trial, notes={FORM: chosen.form, **trial.notes}) if chosen.form else trial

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
        pass

    @classmethod
    def prepare(cls, machine: Machine, points: list[Point]) -> None:
        pass

    @classmethod
    def label(cls, point: Point, on_gpu: bool) -> str:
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

    def trial(self, candidate: Candidate) -> Trial:
        """The output is poisoned after the warm-up, so that what is checked is the work of the timed calls."""
        find = candidate.result or (lambda _: self.out)
        latest: list[Any] = []

        def launch() -> None:
            latest.clear()  # so that a call which allocates gets the same, poisoned, memory back
            latest.append(candidate.launch())

        def warm_up() -> None:
            launch()
            self.machine.synchronize()
            self.poison(find(latest[0]))

        def is_right() -> bool:
            self.compare(find(latest[0]), self.expected if candidate.expected is None else candidate.expected)
            if candidate.also:
                carry_out(self.trial(candidate.also), self.machine, lambda launch: launch())
            return True

        moved = candidate.moved or (self.bytes_read, self.bytes_written)
        return Trial(launch, bytes=moved, check=is_right, items=self.elements, warm_up=warm_up)

    def poison(self, result: Arrays) -> None:
        each(self.machine.poison, result)

    def compare(self, result: Arrays, expected: Any) -> None:
        """Raises `WrongResult`."""
        check(self.machine, result, expected, self.subject.exact)
