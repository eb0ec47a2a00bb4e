"""Plans one call's work on the host."""

from __future__ import annotations

from collections.abc import Sequence

from .._operands import groups
from .._operands.faults import Check
from .ops import (
    chains,
    each,
    group,
    line_tiles,
    matmul,
    reduce,
    rolling,
    scale,
    scan,
    scan_groups,
    scatter,
    sort_pairs,
    validate,
)
from .runtime.job import Job


class CpuBackend(Job):
    on_gpu, lanes = False, 1
    segmented_reduce = reduce.segmented_reduce
    reduce = reduce.reduce
    scan = scan.scan
    cut_lines, walk_lines = line_tiles.cut_lines, line_tiles.walk_lines
    cut_chain, carry = chains.cut_chain, chains.carry
    scan_groups = scan_groups.scan_groups
    rolling = rolling.rolling
    scale = scale.scale
    matmul = matmul.matmul
    scatter = scatter.scatter
    permute = groups.permute
    for_each = each.for_each
    sort_pairs = sort_pairs.sort_pairs
    group = group.group

    def validate(self, checks: Sequence[Check], is_left_to_work: bool, protects_out: bool) -> None:
        """There is nothing to wait for on the host, so faults are always found first."""
        for check in checks:
            validate.validate(self, check)
