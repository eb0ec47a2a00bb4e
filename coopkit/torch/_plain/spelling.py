"""A request as text, which is what a graph can hold, and what torch's caches know it by.

A ring is named by the digest of its meaning. A graph that may be saved carries a pickle of the ring too.
"""

from __future__ import annotations

import base64
import contextlib
import functools
import io
import json
import pickle
from typing import Any

import cloudpickle
import numpy as np
import torch
from torch import Tensor

from ..._api.perform import operations
from ..._arrays import HOST, Array
from ..._arrays.tensors import Torch
from ..._dtypes import BY_NAME, DType
from ..._ring import RingError
from ..._ring.kept import Kept, by_digest, keep
from .request import TENSOR, Request, dtype_of, filled

_LIBRARY = Torch(torch)
_PARTS_OF_PLANS = {"plan_index": "int32", "plan_counts": "int64"}
_traced: set[Kept | None] = set()  # a graph holds only their digests, and nothing says when it is gone


def with_results(request: Request, tensors: Any) -> Request:
    """Only the dtypes, the ranks and the devices of `tensors` count."""
    if request.operation == "plan":
        return request._replace(results=("int32",) * (2 + request.options[2]))
    if request.operation in _PARTS_OF_PLANS:
        return request._replace(results=_PARTS_OF_PLANS[request.operation])
    arrays = [
        Array(None, _LIBRARY, 0 if each.is_cuda else HOST, 0, (1,) * len(each.shape), dtype_of(each))
        for each in tensors
    ]
    ring = operations[request.operation].applied_ring(
        request.ring and request.ring.blank(), filled(request.layout, iter(arrays))
    )
    names = tuple([dtype.name for dtype in ring.outputs])
    return request._replace(results=names if ring.returns_tuple else names[0])


def _to_json(value: Any) -> Any:
    if value is TENSOR:
        return "tensor"
    if type(value) is tuple:
        return [_to_json(each) for each in value]
    if isinstance(value, np.generic):
        return {"numpy": [value.dtype.name, value.tobytes().hex()]}
    if isinstance(value, complex):
        return {"complex": [value.real, value.imag]}
    if isinstance(value, list):
        return {"list": [_to_json(each) for each in value]}
    return {"text": value} if isinstance(value, str) else value


def _from_json(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_from_json, value))
    if not isinstance(value, dict):
        return TENSOR if value == "tensor" else value
    ((kind, content),) = value.items()
    if kind == "numpy":
        return np.frombuffer(bytes.fromhex(content[1]), content[0])[0]
    return complex(*content) if kind == "complex" else list(map(_from_json, content)) if kind == "list" else content


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Leaves out a module's tensors. The graph has those that the ring reads as its inputs."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            return type(None), ()
        if isinstance(value, DType):  # there is one of each
            return _dtype_named, (value.name,)
        return super().reducer_override(value)


def _dtype_named(name: str) -> Any:
    return BY_NAME[name]


@functools.cache
def _pickled(ring: Kept) -> str | None:
    with contextlib.suppress(Exception):  # the graph still works wherever the ring is known
        _Pickler(file := io.BytesIO()).dump((ring.blank(), ring.setting))
        return base64.b64encode(file.getvalue()).decode()
    return None


def spell(request: Request, may_be_saved: bool) -> str:
    _traced.add(ring := request.ring)
    named = ring and {"name": ring.name, "digest": ring.digest, "pickle": _pickled(ring) if may_be_saved else None}
    parts = _to_json((request.layout, request.options))
    return json.dumps([request.operation, named, *parts, bool(request.check), request.results])


def _restored(name: str, digest: str, pickled: str | None) -> Kept:
    cause: Exception | None = None
    if digest not in by_digest and pickled is not None:
        try:
            keep(*pickle.loads(base64.b64decode(pickled)))
        except Exception as error:
            cause = error
    if digest not in by_digest:
        reason = "could not be pickled" if pickled is None else "cannot be loaded" if cause else "has other code here"
        raise RingError(
            f"this graph was traced with ring {name}, which {reason}; make the same ring importable, "
            "under the same releases of Python and coopkit, or export the program again in this process"
        ) from cause
    return by_digest[digest]


@functools.lru_cache(maxsize=1024)
def read(text: str) -> Request:
    operation, named, layout, options, check, results = json.loads(text)
    ring = named and _restored(named["name"], named["digest"], named["pickle"])
    results = results if isinstance(results, str) else tuple(results)
    return Request(operation, _from_json(layout), _from_json(options), check, ring, results)
