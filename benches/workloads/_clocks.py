"""Timing by the wall clock, for calls whose pace the host sets, or that wait for the GPU."""

import time
import warnings
from collections.abc import Callable
from typing import Any

# A sample is a batch of calls that takes about this many seconds, with one wait at its end.
_BATCH_SECONDS, _MOST_IN_A_BATCH, _BATCHES = 0.03, 20, 7
# A host's speed wavers, so quick calls get more batches than that, until they have had this many seconds.
_LEAST_SECONDS = 0.05


def in_batches(launch: Callable[[], Any], wait: Callable[[], Any]) -> list[float]:
    """Samples of the seconds that one call takes."""

    def seconds_a_call(count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            launch()
        wait()
        return (time.perf_counter() - start) / count

    count = min(_MOST_IN_A_BATCH, 1 + int(_BATCH_SECONDS / min(seconds_a_call(1), seconds_a_call(1))))
    samples: list[float] = []
    while len(samples) < _BATCHES or count * sum(samples) < _LEAST_SECONDS:
        samples.append(seconds_a_call(count))
    return samples


def makes_torch_wait(torch: Any, call: Callable[[], Any]) -> bool:
    """Such a call would never end while NVBench holds the stream."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that the mode is a prototype
        torch.cuda.set_sync_debug_mode("error")
        try:
            call()
        except RuntimeError as error:
            if "synchronizing" not in str(error):
                raise
            return True
        finally:
            torch.cuda.set_sync_debug_mode("default")
    return False
