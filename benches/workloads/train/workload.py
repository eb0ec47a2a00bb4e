"""The `train` benchmark: one case, measured for coopkit and for each peer."""

import atexit
import contextlib
import functools
import gc
import os
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar

import coopkit
from benches._arrays import Arrays
from benches._benchmark import Axis, Point, Skip, Trial
from benches._check import WrongResult
from benches._machine import POISON, Gpu, Machine
from benches._measurement import LABEL, MEMORY, YARDSTICK
from benches._rehearsal import Casualties, Rehearsal
from benches._workload import Candidate, Workload, impl
from benches.peers.libraries import in_torch, require
from benches.workloads._clocks import in_batches, makes_torch_wait
from benches.workloads.train.catalogue import CASES, SIZE_AXES, build

WALL_CLOCK = "wall clock"
# Names that end so compile nothing that another does not, and the eager ones need too much memory to run side by side.
_UNREHEARSED = ("-wall", "torch", "pyg", YARDSTICK)
_PATIENCE = 150.0


class Train(Workload):
    name = "train"
    runs_by_default = False
    _casualties: ClassVar[Casualties] = {}

    @classmethod
    def axes(cls, on_gpu: bool) -> list[Axis]:
        return [*(Axis(name, (0,), least=0) for name in SIZE_AXES), Axis("Case", tuple(CASES))]

    @classmethod
    def prepare(cls, machine: Machine, points: list[Point]) -> None:
        if "JAX_COMPILATION_CACHE_DIR" not in os.environ:  # unlike the others, JAX has no disk cache by default
            folder = os.environ["JAX_COMPILATION_CACHE_DIR"] = tempfile.mkdtemp(prefix="coopkit-benches-")
            atexit.register(shutil.rmtree, folder, ignore_errors=True)
        rehearsed = [point for point in points if not str(point["Impl"]).endswith(_UNREHEARSED)]
        # The peers take seconds to load, which the rehearsal hides. If one does not load, its states will say so.
        with Rehearsal(cls, machine, rehearsed, _PATIENCE) as rehearsal, contextlib.suppress(Exception):
            in_torch(machine)
            require("torch_geometric")
        cls._casualties.update(rehearsal.casualties)
        gc.freeze()  # so that the collections between states skip all that was imported

    def set_up(self, point: Point) -> None:
        (self._torch,) = in_torch(self.machine)
        self._point, self._resting_bytes = point, -1
        self._torch.compiler.reset()  # or after a few cases the same code would no longer be compiled
        self._settle()
        device = f"cuda:{self.machine.device}" if isinstance(self.machine, Gpu) else "cpu"
        self._case = build(point["Case"], device, **{name: point[name] for name in SIZE_AXES})
        self.elements = self._case.inputs[0].numel()
        self.bytes_read, self.bytes_written = self._case.bytes_read, self._case.bytes_written

    def _free_garbage(self) -> None:
        """Compiling leaves cycles, which may hold a result. A collection takes half a second, so it needs a cause."""
        coopkit.synchronize()
        if not self.machine.on_gpu or self._torch.cuda.memory_allocated() != self._resting_bytes:
            gc.collect()

    def _settle(self) -> None:
        """Frees what earlier states left, and notes how much memory is then in use."""
        self._free_garbage()
        if self.machine.on_gpu:
            self._torch.cuda.empty_cache()
            self._resting_bytes = self._torch.cuda.memory_allocated()

    def _candidate(self, name: str, make_step: Callable[[], Any], wall_clock: bool = False) -> Candidate:
        if cause := self._casualties.get(frozenset({**self._point, "Impl": name}.items())):
            raise RuntimeError(f"not run, since in a process of its own {cause}")
        self._settle()
        step = make_step()
        return Candidate(step.launch, step.tensors, (step, wall_clock))

    @impl("coopkit")
    def ours(self) -> Candidate:
        return self._candidate("coopkit", self._case.ours)

    @impl("coopkit-wall", form=WALL_CLOCK)
    def ours_by_wall_clock(self) -> Candidate:
        return self._candidate("coopkit", self._case.ours_with_defaults, wall_clock=True)

    @impl("coopkit-jax", form=WALL_CLOCK)
    def ours_under_jax(self) -> Candidate:
        return self._candidate("coopkit-jax", self._case.ours_under_jax, wall_clock=True)

    @impl("torch")
    def eager(self) -> Candidate:
        return self._candidate("torch", self._case.eager)

    @impl("torch-compile")
    def compiled(self) -> Candidate:
        return self._candidate("torch-compile", self._case.compiled)

    @impl("pyg")
    def pyg(self) -> Candidate:
        return self._candidate("pyg", self._case.pyg)

    @impl("pyg-compile")
    def pyg_compiled(self) -> Candidate:
        return self._candidate("pyg-compile", self._case.pyg_compiled)

    @impl("accelerated-scan", cpu=False)
    def accelerated_scan(self) -> Candidate:
        return self._candidate("accelerated-scan", self._case.accelerated_scan)

    @impl("fla", cpu=False)
    def fla(self) -> Candidate:
        return self._candidate("fla", self._case.fla)

    @impl("specialist")
    def specialist(self) -> Candidate:
        return self._candidate("specialist", self._case.specialist)

    @impl("jax", form=WALL_CLOCK)
    def jax(self) -> Candidate:
        return self._candidate("jax", self._case.jax, wall_clock=True)

    @impl("torch-wall", form=WALL_CLOCK)
    def eager_by_wall_clock(self) -> Candidate:
        return self._candidate("torch", self._case.eager, wall_clock=True)

    @impl("torch-compile-wall", form=WALL_CLOCK, cpu=False)
    def compiled_by_wall_clock(self) -> Candidate:
        return self._candidate("torch-compile", self._case.compiled, wall_clock=True)

    @impl("pyg-wall", form=WALL_CLOCK)
    def pyg_by_wall_clock(self) -> Candidate:
        return self._candidate("pyg", self._case.pyg, wall_clock=True)

    @impl("pyg-compile-wall", form=WALL_CLOCK, cpu=False)
    def pyg_compiled_by_wall_clock(self) -> Candidate:
        return self._candidate("pyg-compile", self._case.pyg_compiled, wall_clock=True)

    @impl("accelerated-scan-wall", form=WALL_CLOCK, cpu=False)
    def accelerated_scan_by_wall_clock(self) -> Candidate:
        return self._candidate("accelerated-scan", self._case.accelerated_scan, wall_clock=True)

    @impl(YARDSTICK)
    def copy(self) -> Candidate:
        if not self.bytes_read:
            raise Skip("the case is not bound by its bytes alone")
        source = self._case.uniform((self.bytes_read + self.bytes_written) // 8)
        target = self._torch.empty_like(source)
        return Candidate(lambda: target.copy_(source), lambda copied: (copied,), source)

    def trial(self, candidate: Candidate) -> Trial:
        notes: dict[str, int | str] = {LABEL: self._case.label}
        if not isinstance(candidate.expected, tuple):
            return replace(super().trial(candidate), notes=notes)
        step, wall_clock = candidate.expected
        for _ in range(2):  # compiles, tunes and fills the allocator's pool
            step()
        if self.machine.on_gpu:
            notes[MEMORY] = self._peak_memory(step) if step.memory is None else int(step.memory)
            wall_clock = wall_clock or not step.queues or makes_torch_wait(self._torch, step)
        clock = (
            functools.partial(in_batches, wait=lambda: (step.wait(), self.machine.synchronize()))
            if wall_clock
            else None
        )
        return replace(super().trial(candidate), notes=notes, clock=clock)

    def _peak_memory(self, step: Any) -> int:
        """Beyond the case's inputs and cotangents. It includes what the implementation keeps between steps."""
        self.machine.synchronize()
        self._free_garbage()
        self._torch.cuda.reset_peak_memory_stats()
        step()
        return int(self._torch.cuda.max_memory_allocated() - self._resting_bytes)

    def poison(self, result: Arrays) -> None:
        # A scan of one item may hand back its input, and its gradient the cotangent.
        given = {tensor.untyped_storage().data_ptr() for tensor in (*self._case.inputs, *self._case.cotangents)}
        for tensor in result:
            if tensor.untyped_storage().data_ptr() not in given:
                tensor.fill_(POISON)

    def compare(self, result: Arrays, expected: Any) -> None:
        if isinstance(expected, tuple):
            self._case.check(result)
        elif not result[0].equal(expected):
            raise WrongResult("the copy differs from its source")
