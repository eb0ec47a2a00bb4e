"""Axes and inputs that several benchmarks share."""

import numpy as np

from benches._arrays import Arrays, fields, generate, nbytes
from benches._benchmark import Axis, Skip
from benches._machine import Machine
from benches._rings import Subject
from benches._workload import Candidate, powers_of_two, ring_axis

# Multiplies the size of a named case, to show that time grows in proportion.
SCALE = Axis("Scale", (1,))
# How much smaller the large named cases are on the CPU.
CPU_SHRINK = 64


def dense_axes(on_gpu: bool) -> list[Axis]:
    elements = powers_of_two("Elements", 12, 16, 20, *((24, 28) if on_gpu else ()))
    return [elements, ring_axis("int32-sum", "float32-sum", "bitset", "saturating", "affine")]


def scaled(size: int, scale: int, machine: Machine) -> int:
    result = size * scale // (1 if machine.on_gpu else CPU_SHRINK)
    if result >= 2**31:
        raise Skip("the benchmarks use int32 indices, and this Scale is too large for them")
    return result


def destinations(count: int, size: int, zipf: bool) -> np.ndarray:
    """`count` int32 indices below `size`: uniform, or by a power law over a shuffled order."""
    if not zipf:
        return generate(lambda rng, n: rng.integers(0, size, n, np.int32), (count,), seed=1)
    node_of_rank = np.random.default_rng(2).permutation(size).astype(np.int32)
    return generate(lambda rng, n: node_of_rank[(size ** rng.random(n)).astype(np.intp) - 1], (count,), seed=1)


def plain_copy(machine: Machine, x: Arrays, out: Arrays, host_x: Arrays) -> Candidate:
    """The same bytes moved with no work done: the floor for anything that writes as much as it reads."""
    if [a.dtype for a in fields(x)] != [a.dtype for a in fields(out)]:
        raise Skip("a copy would not move the same bytes")

    def launch() -> None:
        for source, target in zip(fields(x), fields(out)):
            machine.copy(source, target)

    return Candidate(launch, expected=host_x, moved=(nbytes(host_x),) * 2)


def require_mul(subject: Subject) -> None:
    if not getattr(subject.ring, "mul", None):
        raise Skip("the ring has no mul")
    if getattr(subject.ring, "lift", None) or getattr(subject.ring, "finish", None):
        raise Skip("the oracle does not combine mul with lift or finish")
