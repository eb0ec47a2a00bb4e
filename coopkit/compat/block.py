"""`cuda.coop.block`. An `algorithm` is checked and then ignored, except `striped`, which changes the layout."""

from __future__ import annotations

import enum
import functools
import operator
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from .._bindings.scopes import BlockScope
from . import _moves, _primitives

_REDUCE_ALGORITHMS = ("raking", "raking_commutative_only", "warp_reductions")
_SCAN_ALGORITHMS = ("raking", "raking_memoize", "warp_scans")
_TRANSFER_ALGORITHMS = ("direct", "striped", "vectorize", "transpose", "warp_transpose", "warp_transpose_timesliced")
_OPERATORS = {
    name: function
    for names, function in (
        ("+ add plus", operator.add),
        ("* mul multiplies", operator.mul),
        ("min minimum", min),
        ("max maximum", max),
        ("& bit_and", operator.and_),
        ("| bit_or", operator.or_),
        ("^ bit_xor", operator.xor),
    )
    for name in names.split()
}


def _require_one_of(value: Any, name: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}, not {value!r}")


def _factory(function: Callable[..., Any]) -> Callable[..., Any]:
    """The first releases called the block size `threads_in_block`."""

    @functools.wraps(function)
    def factory(*arguments: Any, **keywords: Any) -> Any:
        if "threads_in_block" in keywords:
            keywords["threads_per_block"] = keywords.pop("threads_in_block")
        return function(*arguments, **keywords)

    return factory


@_factory
def reduce(
    dtype: Any,
    threads_per_block: Any,
    binary_op: Any,
    items_per_thread: int = 1,
    algorithm: str = "warp_reductions",
    methods: Any = None,
) -> Any:
    _require_one_of(algorithm, "algorithm", _REDUCE_ALGORITHMS)
    return _primitives.reduce(BlockScope(threads_per_block), dtype, binary_op, items_per_thread, methods)


@_factory
def sum(
    dtype: Any,
    threads_per_block: Any,
    items_per_thread: int = 1,
    algorithm: str = "warp_reductions",
    methods: Any = None,
) -> Any:
    return reduce(dtype, threads_per_block, operator.add, items_per_thread, algorithm, methods)


@_factory
def scan(
    dtype: Any,
    threads_per_block: Any,
    items_per_thread: int = 1,
    initial_value: Any = None,
    mode: str = "exclusive",
    scan_op: Any = "+",
    block_prefix_callback_op: Any = None,
    algorithm: str = "raking",
    methods: Any = None,
) -> Any:
    """As in cuda.coop, `initial_value` is only checked; the value that counts is the one passed in the call."""
    _require_one_of(algorithm, "algorithm", _SCAN_ALGORITHMS)
    _require_one_of(mode, "mode", ("exclusive", "inclusive"))
    if not callable(scan_op):
        _require_one_of(scan_op, "scan_op", _OPERATORS)
        scan_op = _OPERATORS[scan_op]
    is_sum = scan_op is operator.add or scan_op is np.add
    has_own_start = mode == "inclusive" or block_prefix_callback_op is not None
    if initial_value is not None and (is_sum or (items_per_thread == 1 and has_own_start)):
        raise ValueError(
            "initial_value is not taken by a sum, nor with one item per thread by a scan that is inclusive or has a "
            "prefix callback"
        )
    scope, zero = BlockScope(threads_per_block), 0 if is_sum else None
    return _primitives.scan(
        scope, dtype, scan_op, zero, items_per_thread, mode == "exclusive", methods, block_prefix_callback_op
    )


def _sum_scan(mode: str) -> Callable[..., Any]:
    def sum_scan(
        dtype: Any,
        threads_per_block: Any,
        items_per_thread: int = 1,
        prefix_op: Any = None,
        algorithm: str = "raking",
        methods: Any = None,
    ) -> Any:
        return scan(dtype, threads_per_block, items_per_thread, None, mode, "+", prefix_op, algorithm, methods)

    return _factory(sum_scan)


def _operator_scan(mode: str) -> Callable[..., Any]:
    def operator_scan(
        dtype: Any,
        threads_per_block: Any,
        scan_op: Any,
        items_per_thread: int = 1,
        initial_value: Any = None,
        prefix_op: Any = None,
        algorithm: str = "raking",
        methods: Any = None,
    ) -> Any:
        return scan(
            dtype, threads_per_block, items_per_thread, initial_value, mode, scan_op, prefix_op, algorithm, methods
        )

    return _factory(operator_scan)


def _transfer(loads: bool) -> Callable[..., Any]:
    def transfer(dtype: Any, threads_per_block: Any, items_per_thread: int = 1, algorithm: str = "direct") -> Any:
        _require_one_of(algorithm, "algorithm", _TRANSFER_ALGORITHMS)
        return _primitives.transfer(
            BlockScope(threads_per_block), loads, dtype, items_per_thread, algorithm == "striped"
        )

    return _factory(transfer)


@_factory
def merge_sort_keys(
    dtype: Any, threads_per_block: Any, items_per_thread: int, compare_op: Any, methods: Any = None
) -> Any:
    return _moves.merge_sort(BlockScope(threads_per_block), dtype, items_per_thread, compare_op, methods)


def _radix_sort(descending: bool) -> Callable[..., Any]:
    def radix_sort(dtype: Any, threads_per_block: Any, items_per_thread: int) -> Any:
        return _moves.radix_sort(BlockScope(threads_per_block), dtype, items_per_thread, descending)

    return _factory(radix_sort)


class BlockExchangeType(enum.IntEnum):
    StripedToBlocked = 1


@_factory
def exchange(
    block_exchange_type: BlockExchangeType,
    dtype: Any,
    threads_per_block: Any,
    items_per_thread: int,
    warp_time_slicing: bool = False,
    methods: Any = None,
) -> Any:
    """`warp_time_slicing` only saved shared memory, and is ignored."""
    if block_exchange_type != BlockExchangeType.StripedToBlocked:
        raise ValueError(f"block_exchange_type must be BlockExchangeType.StripedToBlocked, not {block_exchange_type!r}")
    return _moves.striped_to_blocked(BlockScope(threads_per_block), dtype, items_per_thread, methods)


make_reduce, make_sum, make_scan = reduce, sum, scan
exclusive_sum = make_exclusive_sum = _sum_scan("exclusive")
inclusive_sum = make_inclusive_sum = _sum_scan("inclusive")
exclusive_scan = make_exclusive_scan = _operator_scan("exclusive")
inclusive_scan = make_inclusive_scan = _operator_scan("inclusive")
load = make_load = _transfer(loads=True)
store = make_store = _transfer(loads=False)
make_merge_sort_keys, make_exchange = merge_sort_keys, exchange
radix_sort_keys = make_radix_sort_keys = _radix_sort(descending=False)
radix_sort_keys_descending = make_radix_sort_keys_descending = _radix_sort(descending=True)
