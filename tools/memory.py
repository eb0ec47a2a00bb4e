"""Prints the device memory that each operation takes beyond its inputs and results. Needs a GPU and torch.

Scratch comes from torch's pool and mailboxes from coopkit's own, so the figure is the sum of both peaks.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from cuda.bindings import driver
from tune import CASES, LARGE, Call, each, middle_axes, numbers, products, scatters, vectors

import coopkit
from coopkit._cuda.runtime.gpu import gpus


def grouping(count: int) -> Call:
    keys = numbers(1 << 26, dtype=torch.int64, below=count) * 0x1E3779B97F4A7C15
    return lambda: coopkit.ScatterPlan.from_keys(keys)


def extra_bytes(call: Callable[[], Any], counts_result: bool) -> int:
    call()
    torch.cuda.synchronize()
    used = driver.CUmemPool_attribute.CU_MEMPOOL_ATTR_USED_MEM_CURRENT
    pool = gpus[0].device._pool
    # A stream of its own, so that no earlier call has left it a mailbox.
    with torch.cuda.stream(torch.cuda.ExternalStream(int(driver.cuStreamCreate(0)[1]))):
        own_before = int(driver.cuMemPoolGetAttribute(pool, used)[1])
        before = torch.cuda.memory_allocated()
        torch.cuda.reset_peak_memory_stats()
        result = call()
        torch.cuda.synchronize()
    kept = 0 if counts_result else torch.cuda.memory_allocated() - before
    del result
    own = int(driver.cuMemPoolGetAttribute(pool, used)[1]) - own_before
    return int(torch.cuda.max_memory_allocated() - before - kept + own)


if __name__ == "__main__":
    print(torch.cuda.get_device_name())
    for operation, cases in {
        "reduce": vectors(coopkit.reduce),
        "scan": vectors(coopkit.scan) | middle_axes(coopkit.scan),
        "segmented_reduce": CASES["SEGMENTS"] | products(),
        "plan.reduce": scatters(*LARGE, step="reduce"),
        "ScatterPlan": scatters(*LARGE, "narrow-zipf", step="group"),
        "from_keys": each(grouping, 10**3, 10**6, 2**25, 2**40, prefix="keys-"),
        "plan.scan": CASES["GROUP_SPANS"],
        "rolling": CASES["ROLLING"] | CASES["ROLLING_FAR"],
        "matmul": CASES["MATMUL"],
    }.items():
        for case, set_up in cases.items():
            extra = extra_bytes(set_up(), counts_result=operation in ("ScatterPlan", "from_keys"))
            print(f"{operation:18}{case:22}{extra / 2**20:10.3f} MiB")
