"""One value for each segment of a vector, for even and for skewed lengths."""

import numpy as np

import coopkit
from benches._benchmark import Axis, Point, Skip
from benches._machine import Machine
from benches._rings import Subject
from benches._workload import Candidate, Workload, impl, returned, ring_axis
from benches.peers import compute
from benches.peers.libraries import in_torch, require_add
from benches.workloads._common import SCALE, scaled

ITEMS = 2**26
LENGTHS = {"length-4": 4, "length-64": 64, "length-4096": 4096, "skewed": 16}


class SegmentedReduce(Workload):
    name = "segmented_reduce"

    @classmethod
    def axes(cls, on_gpu: bool) -> list[Axis]:
        return [SCALE, Axis("Case", tuple(LENGTHS)), ring_axis("float32-sum")]

    @classmethod
    def start_compiling(cls, machine: Machine, point: Point, subject: Subject) -> None:
        compute.start_compiling(machine, "segmented_reduce", point, subject)

    def set_up(self, point: Point) -> None:
        count, length = scaled(ITEMS, point["Scale"], self.machine), LENGTHS[point["Case"]]
        # When skewed, the second half of the items is one segment.
        last_start = count // 2 if point["Case"] == "skewed" else count - length
        offsets = np.append(np.arange(0, last_start + 1, length, dtype=np.int32), np.int32(count))
        self.longest = count - last_start
        x = self.subject.items((count,), span=length)
        self.x, self.offsets = self.put(x), self.put(offsets)
        self.expect(self.oracle.segmented_reduce(x, offsets), x, offsets)

    @impl("coopkit")
    def ours(self) -> Candidate:
        options = {"out": self.out, "stream": self.machine.stream, "check": False}
        return Candidate(lambda: coopkit.segmented_reduce(self.x, self.offsets, self.ring, **options))

    @impl(compute.NAME, cpu=False)
    def cub(self) -> Candidate:
        bind = compute.prepare(self.machine, "segmented_reduce", self.subject)
        bounds = {"start_offsets_in": self.offsets[:-1], "end_offsets_in": self.offsets[1:]}
        # Told the longest length, it gives short segments less than a block each.
        sizes = {"num_segments": self.out.size, "max_segment_size": self.longest}
        return Candidate(bind(d_in=self.x, d_out=self.out, **bounds, **sizes))

    @impl("torch")
    def torch(self) -> Candidate:
        require_add("torch", self.subject, np.add)
        torch, x, offsets = in_torch(self.machine, self.x, self.offsets)
        if not x.is_floating_point():
            raise Skip("torch reduces segments of floats only")
        # Without `unsafe` it would wait for the GPU, to validate the offsets.
        return Candidate(lambda: torch.segment_reduce(x, "sum", offsets=offsets, unsafe=True), result=returned)

    @impl("numpy", gpu=False)
    def numpy(self) -> Candidate:
        add = require_add("NumPy", self.subject, np.add, np.bitwise_or, np.maximum, np.minimum)
        starts = self.offsets[:-1].astype(np.intp)
        return Candidate(lambda: add.reduceat(self.x, starts, dtype=self.x.dtype, out=self.out))
