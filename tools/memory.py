"""Prints the device memory that each operation takes beyond its inputs and results. Needs a GPU and torch.

Scratch comes from torch's pool and mailboxes from coopkit's own, so the figure is the sum of both peaks.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import torch
from cuda.bindings import driver
from tune import LARGE, middle_axes, products, scatters, segments, vectors

import coopkit
from coopkit._cuda.runtime.gpu import gpus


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
        "scan": itertools.chain(vectors(coopkit.scan), middle_axes(coopkit.scan)),
        "segmented_reduce": itertools.chain(segments(), products()),
        "plan.reduce": scatters(*LARGE, step="reduce"),
        "ScatterPlan": scatters(*LARGE, "narrow-zipf", step="group"),
    }.items():
        for case, call in cases:
            print(f"{operation:18}{case:14}{extra_bytes(call, operation == 'ScatterPlan') / 2**20:10.3f} MiB")
