"""Python's own functions, which `torch.export` replaces while it traces. Numba knows only the originals."""

from __future__ import annotations

import builtins
import contextlib
import math
from collections.abc import Iterator

_MAX = max
_ORIGINALS = (builtins, "max", max), (builtins, "min", min), (math, "pow", math.pow)


def are_replaced() -> bool:
    return max is not _MAX


@contextlib.contextmanager
def restored() -> Iterator[None]:
    with contextlib.ExitStack() as undo:
        for module, name, original in _ORIGINALS if are_replaced() else ():
            undo.callback(setattr, module, name, getattr(module, name))
            setattr(module, name, original)
        yield
