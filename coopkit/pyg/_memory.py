"""Keeps what was worked out from a tensor for as long as that tensor lives and does not change.

It is kept here and not in a layer, so that layers share it, and no pickle, copy or `state_dict` holds it.
"""

from __future__ import annotations

import weakref
from typing import Any

import torch
from torch import Tensor
from torch_geometric import EdgeIndex

from .._api.dense import reduce
from .._arrays.torch_internals import count_of_writes, eagerness_test

_is_eager = eagerness_test(torch)


class _SameEdges:
    """Fails on the device, where a replayed CUDA graph has nobody else to look at its input."""

    dt, zero = torch.bool, False

    @staticmethod
    def lift(pair: Any) -> bool:
        if pair[0] != pair[1]:
            raise ValueError("a layer's edges have changed since its CUDA graph was captured; capture it again")
        return False

    @staticmethod
    def add(a: bool, b: bool) -> bool:
        return a | b


class _Entry:
    def __init__(self, tensor: Tensor, stamp: Any) -> None:
        self.stamp = stamp
        self.contents = plain(tensor).clone()
        self.results: dict[Any, Any] = {}


class _Entries:
    """A tensor's latest entry, and the earlier ones whose memory a CUDA graph still reads."""

    def __init__(self, tensor: Tensor) -> None:
        self.latest: _Entry | None = None
        self.captured: set[_Entry] = set()
        weakref.finalize(tensor, _by_identity.pop, id(tensor), None).atexit = False


_by_identity: dict[int, _Entries] = {}


def runs_eagerly() -> bool:
    """Whether tensors are real, and so can be kept."""
    return not torch.compiler.is_compiling() and _is_eager()


def plain(tensor: Tensor) -> Tensor:
    return tensor.as_tensor() if isinstance(tensor, EdgeIndex) else tensor


def is_capturing(tensor: Tensor) -> bool:
    return tensor.is_cuda and torch.cuda.is_current_stream_capturing()


def _stamp(tensor: Tensor) -> Any:
    """Equal for as long as torch sees no write to the tensor, or None if it would not see one."""
    data = plain(tensor)
    writes = count_of_writes(tensor), count_of_writes(data)
    return None if None in writes else (writes, data.data_ptr(), data.shape, data.stride(), data.dtype)


def _is_alike(first: Tensor, second: Tensor) -> bool:
    return (first.shape, first.dtype, first.device) == (second.shape, second.dtype, second.device)


def results_for(tensor: Tensor, trusts_stamp: bool = True) -> dict[Any, Any]:
    """A dictionary for results that depend on the tensor's contents. It starts empty whenever those have changed.

    Where the stamp does not settle that, the contents are compared with a copy, which waits for the device.
    """
    entries = _by_identity.get(id(tensor)) or _by_identity.setdefault(id(tensor), _Entries(tensor))
    entry, stamp, data = entries.latest, _stamp(tensor), plain(tensor)
    if is_capturing(data):
        if entry is None or entry.stamp != stamp or not _is_alike(data, entry.contents):
            return {}
        reduce((data, entry.contents), _SameEdges)
        entries.captured.add(entry)
        return dict(entry.results)  # what is added now has no values until a replay, so it must not be kept
    if entry is not None and trusts_stamp and stamp is not None and entry.stamp == stamp:
        return entry.results
    if entry is None or not (_is_alike(data, entry.contents) and torch.equal(data, entry.contents)):
        entry = entries.latest = _Entry(tensor, stamp)
    entry.stamp = stamp
    return entry.results
