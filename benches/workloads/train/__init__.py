"""The `train` benchmark: the forward and the backward pass together, beside the libraries that train the same work."""

from benches.workloads.train.catalogue import build

__all__ = ["build"]
