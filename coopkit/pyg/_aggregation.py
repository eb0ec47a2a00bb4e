"""`RingAggregation`."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn.aggr import Aggregation

from .._api.scatter import scatter_reduce
from .._api.segments import segmented_reduce
from .._ring.definition import ring_name


class RingAggregation(Aggregation):
    """Combines each node's messages with a ring, in the order of their edges. A node with none gets `finish(zero)`.

    A ring that is a `torch.nn.Module` becomes a submodule, so its parameters are trained and saved with the model.
    """

    def __init__(self, ring: Any) -> None:
        super().__init__()
        self.ring = ring() if isinstance(ring, type) and issubclass(ring, torch.nn.Module) else ring

    def reset_parameters(self) -> None:
        if isinstance(self.ring, torch.nn.Module) and hasattr(self.ring, "reset_parameters"):
            self.ring.reset_parameters()

    def forward(
        self,
        x: Tensor,
        index: Tensor | None = None,
        ptr: Tensor | None = None,
        dim_size: int | None = None,
        dim: int = -2,
    ) -> Tensor:
        rows = x.movedim(dim, 0)
        if index is None:
            result = segmented_reduce(rows, ptr, self.ring, partial=True, check=False)
        else:
            assert dim_size is not None  # `Aggregation.__call__` has worked it out
            repeats = torch.are_deterministic_algorithms_enabled()
            result = scatter_reduce(rows, index, dim_size, self.ring, deterministic=repeats, check=False)
        if isinstance(result, tuple):
            raise TypeError(
                f"ring {ring_name(self.ring)} gives {len(result)} results, but an aggregation has one; "
                "give the ring a finish that returns a single number"
            )
        return result.movedim(0, dim)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({ring_name(self.ring)})"
