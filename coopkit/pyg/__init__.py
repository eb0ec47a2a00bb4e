"""Layers of PyTorch Geometric that store no feature row for each edge. Each takes the place of PyG's of that name."""

from . import _requirements  # noqa: F401
from ._aggregation import RingAggregation
from ._gat import GATConv
from ._gcn import GCNConv
from ._sage import SAGEConv

__all__ = ["GATConv", "GCNConv", "RingAggregation", "SAGEConv"]
