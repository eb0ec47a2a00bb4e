"""`cuda.coop.warp`."""

from __future__ import annotations

import operator
from typing import Any

from .._bindings.scopes import WarpScope
from . import _moves, _primitives


def reduce(dtype: Any, binary_op: Any, threads_in_warp: int = 32, methods: Any = None) -> Any:
    return _primitives.reduce(WarpScope(threads_in_warp), dtype, binary_op, 1, methods)


def sum(dtype: Any, threads_in_warp: int = 32) -> Any:
    return reduce(dtype, operator.add, threads_in_warp)


def exclusive_sum(dtype: Any, threads_in_warp: int = 32) -> Any:
    return _primitives.scan(WarpScope(threads_in_warp), dtype, operator.add, 0, 1, True, None)


def merge_sort_keys(
    dtype: Any, items_per_thread: int, compare_op: Any, threads_in_warp: int = 32, methods: Any = None
) -> Any:
    return _moves.merge_sort(WarpScope(threads_in_warp), dtype, items_per_thread, compare_op, methods)


make_reduce, make_sum, make_exclusive_sum = reduce, sum, exclusive_sum
make_merge_sort_keys = merge_sort_keys
