"""The two products that can be made of plain ones, beside the way to make them of cuBLAS's."""

from typing import Any

import coopkit
import rings
from benches._arrays import Arrays
from benches._benchmark import Axis, Point, Skip
from benches._check import WrongResult
from benches._machine import Gpu
from benches._workload import Candidate, Workload, impl, returned
from benches.peers.libraries import in_torch

ON_GPU, ON_CPU = (2000, 1500, 2500), (250, 190, 310)
# With `logs-apart`, the peaks of the rows and of the columns never meet, so every rescaled sum underflows.
CASES = "logs", "logs-apart", "bits"
_GAP = 200.0


class PlainProducts(Workload):
    name = "plain_products"

    @classmethod
    def axes(cls, on_gpu: bool) -> list[Axis]:
        return [Axis("Case", CASES)]

    def set_up(self, point: Point) -> None:
        (torch,), self.case = in_torch(self.machine), point["Case"]
        rows, depth, columns = ON_GPU if self.machine.on_gpu else ON_CPU
        device = f"cuda:{self.machine.device}" if isinstance(self.machine, Gpu) else "cpu"
        options = {"device": device, "generator": torch.Generator(device).manual_seed(0)}
        a, b = torch.randn(rows, depth, **options), torch.randn(depth, columns, **options)
        if self.case == "logs-apart":
            a[:, 0] += _GAP
            b[0] -= _GAP
        self.a, self.b = (a > 2, b > 2) if self.case == "bits" else (a, b)
        a, b = self.a.double(), self.b.double()
        self.expected = a @ b > 0 if self.case == "bits" else (a.exp() @ b.exp()).log().float()
        self.elements, self.bytes_read = rows * depth * columns, self.a.nbytes + self.b.nbytes
        self.bytes_written = self.expected.nbytes

    @impl("coopkit")
    def ours(self) -> Candidate:
        ring = rings.Boolean if self.case == "bits" else rings.LogSumExp
        return Candidate(lambda: coopkit.matmul(self.a, self.b, ring), returned)

    @impl("torch")
    def torch(self) -> Candidate:
        a, b = self.a, self.b
        if self.case == "logs-apart":
            raise Skip("torch's rescaled product underflows")

        def rescaled() -> Any:
            of_a, of_b = a.amax(1, keepdim=True), b.amax(0, keepdim=True)
            return ((a - of_a).exp_() @ (b - of_b).exp_()).log_().add_(of_a).add_(of_b)

        counted = (lambda x: x.half()) if self.machine.on_gpu else (lambda x: x.float())
        return Candidate(rescaled if self.case == "logs" else lambda: counted(a) @ counted(b) > 0, returned)

    def poison(self, result: Arrays) -> None:
        result.fill_(1)

    def compare(self, result: Arrays, expected: Any) -> None:
        if not (error := float((result.float() - expected.float()).abs().max())) < 1e-4:
            raise WrongResult(f"an item is off by {error:.3g}")
