"""One small call of each operation, for the benchmarks that time the host."""

import numpy as np

from benches._arrays import each
from benches._benchmark import Point
from benches._workload import Workload
from benches.workloads._common import destinations, require_mul
from benches.workloads.scatter import CASES

_ITEMS, _SEGMENT = 4096, 64


class SmallCall(Workload):
    """`getattr(coopkit, self.call)(*self.arguments)` gives `self.expected`; the arguments are on the host."""

    def set_up(self, point: Point) -> None:
        self.call = point["Call"]
        nodes, edges, width, _ = CASES["reference"]
        is_scatter = self.call.startswith("scatter")
        x = self.subject.items((edges, width) if is_scatter else (_ITEMS,), span=_ITEMS)
        operands: tuple[object, ...] = ()
        if is_scatter:
            operands = destinations(edges, nodes, zipf=False), nodes
        elif self.call == "segmented_reduce":
            operands = (np.arange(0, _ITEMS + 1, _SEGMENT, dtype=np.int32),)
        elif self.call == "scale":
            require_mul(self.subject)
            operands = (each(lambda dtype: dtype.type(3).item(), self.subject.dt),)
        self.expected = getattr(self.oracle, "scatter_reduce" if is_scatter else self.call)(x, *operands)
        self.arguments = (x, *operands) if self.call == "scatter_add" else (x, *operands, self.ring)
