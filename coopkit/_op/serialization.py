"""A call as text, which is what a graph can hold, and what a framework's caches know it by.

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

from .._dtypes import BY_NAME, DType
from .._ring import RingError
from .._ring.captured import CapturedRing, by_digest, capture
from .._run.operation import operations
from .record import ARRAY, Op

_traced: set[CapturedRing | None] = set()  # a graph holds only their digests, and nothing says when it is gone


def _to_json(value: Any) -> Any:
    if value is ARRAY:
        return "tensor"
    if isinstance(value, tuple):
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
        return ARRAY if value == "tensor" else value
    ((kind, content),) = value.items()
    if kind == "numpy":
        return np.frombuffer(bytes.fromhex(content[1]), content[0])[0]
    return complex(*content) if kind == "complex" else list(map(_from_json, content)) if kind == "list" else content


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Leaves out a module's arrays. The graph has those that the ring reads as its inputs."""

    def __init__(self, file: io.BytesIO, array_type: type) -> None:
        super().__init__(file)
        self._array_type = array_type

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, self._array_type):
            return type(None), ()
        if isinstance(value, DType):  # there is one of each
            return _dtype_named, (value.name,)
        return super().reducer_override(value)


def _dtype_named(name: str) -> DType:
    return BY_NAME[name]


@functools.cache
def _pickled(ring: CapturedRing, array_type: type) -> str | None:
    with contextlib.suppress(Exception):  # the graph still works wherever the ring is known
        _Pickler(file := io.BytesIO(), array_type).dump((ring.blank(), ring.setting))
        return base64.b64encode(file.getvalue()).decode()
    return None


def serialize(op: Op, array_type: type | None) -> str:
    """For a graph that may be saved, `array_type` is the framework's."""
    _traced.add(ring := op.ring)
    named = ring and {"name": ring.name, "digest": ring.digest, "pickle": array_type and _pickled(ring, array_type)}
    rest = _to_json(
        (op.layout, op.options, bool(op.check), op.results, op.by_line, op.parts, op.trailing, op.result_axes)
    )
    return json.dumps([op.operation.name, named, rest])


def _restored(name: str, digest: str, pickled: str | None) -> CapturedRing:
    cause: Exception | None = None
    if digest not in by_digest and pickled is not None:
        try:
            capture(*pickle.loads(base64.b64decode(pickled)))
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
def deserialize(text: str) -> Op:
    operation, named, rest = json.loads(text)
    layout, options, check, *results = _from_json(rest)
    ring = named and _restored(named["name"], named["digest"], named["pickle"])
    return Op(operations[operation], layout, options, check, ring, *results)
