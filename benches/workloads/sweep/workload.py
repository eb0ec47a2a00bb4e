"""The `sweep` benchmark: one drawn case, measured for coopkit and for each peer."""

import contextlib
import functools
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar

from benches._arrays import Arrays, fields
from benches._benchmark import Axis, Point, Skip, Trial
from benches._check import WrongResult
from benches._machine import Gpu, Machine
from benches._measurement import LABEL, PART
from benches._rehearsal import Casualties, Rehearsal
from benches._workload import Candidate, Workload, impl
from benches.peers.libraries import compiled, in_numpy_or_cupy, in_torch
from benches.workloads._clocks import in_batches, makes_torch_wait
from benches.workloads.sweep import array_peers, calls, reference, torch_peers
from benches.workloads.sweep.algebra import State
from benches.workloads.sweep.cases import OPERATIONS, draw
from benches.workloads.sweep.inputs import POISON, Inputs

CASES = 5 * len(OPERATIONS)
# Some peers take minutes on some shapes, and a kernel cannot be stopped. So a peer works its way up from a small
# part of the case, and stays at the first part that takes it longer than this many seconds.
SLOW_ON_GPU, SLOW_ON_CPU = 0.01, 0.25
_MOST_SECONDS_COMPILED = 0.5
_GROWTH, _LEAST_WORK = 4, 4096


class _Part:
    """A case, or a smaller one of its kind."""

    def __init__(self, inputs: Inputs, divisor: int) -> None:
        self.inputs, self.divisor = inputs, divisor

    @functools.cached_property
    def answer(self) -> State:
        return reference.answer(self.inputs)


def _tried(name: str, make_call: Callable[[], calls.Call | None]) -> calls.Call:
    try:
        if (call := make_call()) is None:
            raise Skip(f"{name} has no call for the case")
        call()
    except Skip:
        raise
    except Exception as error:  # a library refuses a dtype or a method with whatever class it likes
        cause = str(error).strip().partition("\n")[0][:90]
        raise Skip(f"{name} refuses: {type(error).__name__}: {cause}") from None
    return call


class Sweep(Workload):
    name = "sweep"
    runs_by_default = False
    samples = 7
    _casualties: ClassVar[Casualties] = {}

    @classmethod
    def axes(cls, on_gpu: bool) -> list[Axis]:
        return [Axis("Case", tuple(range(1, CASES + 1))), Axis("Seed", (1,), least=0)]

    @classmethod
    def label(cls, point: Point, on_gpu: bool) -> str:
        return draw(point["Seed"], point["Case"], on_gpu).label

    @classmethod
    def prepare(cls, machine: Machine, points: list[Point]) -> None:
        # The peers take seconds to load, which the rehearsal hides. If one does not load, its states will say so.
        with Rehearsal(cls, machine, points) as rehearsal, contextlib.suppress(Exception):
            in_torch(machine)
            in_numpy_or_cupy(machine)
        cls._casualties.update(rehearsal.casualties)

    def set_up(self, point: Point) -> None:
        (self._torch,) = in_torch(self.machine)
        self._point, self._case = point, draw(point["Seed"], point["Case"], self.machine.on_gpu)
        self._parts: dict[int, _Part] = {}
        if isinstance(self.machine, Gpu):
            self._release_pools()

    def _release_pools(self) -> None:
        """torch and CuPy each keep the memory of earlier cases, and neither can take it from the other."""
        pool = sys.modules["cupy"].get_default_memory_pool() if "cupy" in sys.modules else None
        free, total = self._torch.cuda.mem_get_info()
        if free < 0.75 * total:
            self._torch.cuda.empty_cache()
            if pool:
                pool.free_all_blocks()

    def _part(self, divisor: int) -> _Part:
        if divisor not in self._parts:
            device = f"cuda:{self.machine.device}" if isinstance(self.machine, Gpu) else "cpu"
            seed = hash((self._point["Seed"], self._point["Case"])) % 2**63
            self._parts[divisor] = _Part(Inputs(self._case.part(divisor), self._torch.device(device), seed), divisor)
        return self._parts[divisor]

    def _unless_wrong(self, name: str, peer: Candidate) -> Candidate:
        """A peer's own fault on a drawn case says nothing about coopkit, so it fails no run."""
        try:
            self.compare((peer.result or fields)(peer.launch()), peer.expected)
        except WrongResult as error:
            raise Skip(f"{name} gives a wrong result: {error}") from None
        return peer

    def _refuse_if_fatal(self, name: str) -> None:
        if cause := self._casualties.get(frozenset({**self._point, "Impl": name}.items())):
            raise RuntimeError(f"not run, since in a process of its own {cause}")

    @impl("coopkit")
    def ours(self) -> Candidate:
        self._refuse_if_fatal("coopkit")
        inputs = self._part(1).inputs
        return Candidate(calls.step(inputs, calls.ours(inputs)) or tuple, fields, self._part(1))

    @impl("torch")
    def torch(self) -> Candidate:
        return self._peer("torch", lambda inputs: calls.step(inputs, torch_peers.with_torch(inputs)), fields)

    @impl("torch-compile", cpu=False)
    def torch_compile(self) -> Candidate:
        """Each size compiles again. So it starts on the part that eager torch can do, and then may take the whole."""
        self._refuse_if_fatal("torch-compile")

        def on(part: _Part) -> Candidate:
            function = torch_peers.with_compiled_torch(part.inputs, functools.partial(compiled, self._torch))
            return Candidate(_tried("torch-compile", lambda: calls.step(part.inputs, function)), fields, part)

        first = on(self.torch().expected)
        if (divisor := first.expected.divisor) > 1 and self._duration(first.launch) * divisor < _MOST_SECONDS_COMPILED:
            first = on(self._part(1))
        return self._unless_wrong("torch-compile", first)

    @impl("torch-scatter")
    def torch_scatter(self) -> Candidate:
        return self._peer("torch-scatter", lambda each: calls.step(each, torch_peers.with_torch_scatter(each)), fields)

    @impl("cupy", cpu=False)
    def cupy(self) -> Candidate:
        return self._array_peer("cupy")

    @impl("numpy", gpu=False)
    def numpy(self) -> Candidate:
        return self._array_peer("numpy")

    def _array_peer(self, name: str) -> Candidate:
        (library,) = in_numpy_or_cupy(self.machine)

        def tensors(result: Arrays) -> State:
            return tuple(a if a is None else self._torch.from_dlpack(library.asarray(a)) for a in fields(result))

        return self._peer(name, functools.partial(array_peers.with_arrays, library), tensors)

    def _peer(self, name: str, call_for: Callable[[Inputs], Any], tensors: Callable[[Arrays], State]) -> Candidate:
        self._refuse_if_fatal(name)
        divisor = 1
        while self._case.work // (divisor * _GROWTH) >= _LEAST_WORK:
            divisor *= _GROWTH
        call = _tried(name, functools.partial(call_for, self._part(divisor).inputs))
        # A first call may compile, and any one may be disturbed, so a slow call gets two more tries.
        slow = SLOW_ON_GPU if self.machine.on_gpu else SLOW_ON_CPU
        while divisor > 1 and any(self._duration(call) < slow for _ in range(3)):
            divisor //= _GROWTH
            call = call_for(self._part(divisor).inputs)
        return self._unless_wrong(name, Candidate(call, tensors, self._part(divisor)))

    def _duration(self, call: calls.Call) -> float:
        self.machine.synchronize()
        start = time.perf_counter()
        call()
        self.machine.synchronize()
        return time.perf_counter() - start

    def trial(self, candidate: Candidate) -> Trial:
        part: _Part = candidate.expected
        self.elements, self.bytes_read = part.inputs.case.work, part.inputs.bytes
        self.bytes_written = sum(field.nbytes for field in part.answer)
        by_wall_clock = self.machine.on_gpu and (
            self._case.by_wall_clock or makes_torch_wait(self._torch, candidate.launch)
        )
        clock = functools.partial(in_batches, wait=self.machine.synchronize) if by_wall_clock else None
        return replace(super().trial(candidate), notes={LABEL: self._case.label, PART: part.divisor}, clock=clock)

    def poison(self, result: Arrays) -> None:
        for field in result:
            if field is not None:
                field.fill_(POISON)

    def compare(self, result: Arrays, expected: _Part) -> None:
        reference.compare(result, expected.answer, self._case.is_exact, len(expected.inputs.x) * self._case.trains)
