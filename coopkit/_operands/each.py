"""Steps that take each of some numbers on its own, and so are written once for both back ends."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from .._stage import Bool, Value

# A few of the numbers, and whether each exists. A step is quickest if it loads for all of them before it stores.
Batch: TypeAlias = Sequence[tuple[Value, Bool]]
Step: TypeAlias = Callable[[Any, Batch], None]  # takes its record first
