"""Timing by the wall clock, for calls whose pace the host sets, or that wait for the GPU."""

import time
import warnings
from collections.abc import Callable
from typing import Any

# A sample is a batch of calls that takes about this many seconds, with one wait at its end.
_BATCH_SECONDS, _MOST_IN_A_BATCH, _BATCHES = 0.03, 20, 7
# A host's speed wavers, so quick calls get more batches than that, until they have had this many seconds.
_LEAST_SECONDS = 0.05
# Slow calls vary little, so they get fewer once they have had this many seconds.
_MOST_SECONDS, _FEWEST_BATCHES = 0.5, 3


def in_batches(launch: Callable[[], Any], wait: Callable[[], Any]) -> list[float]:
    """Samples of the seconds that one call takes."""

    def seconds_a_call(count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            launch()
        wait()
        return (time.perf_counter() - start) / count

    trials = [seconds_a_call(1), seconds_a_call(1)]
    count = min(_MOST_IN_A_BATCH, 1 + int(_BATCH_SECONDS / min(trials)))
    samples = trials if count == 1 else []
    while True:
        samples.append(seconds_a_call(count))
        spent = count * sum(samples)
        if spent >= _LEAST_SECONDS and len(samples) >= (_FEWEST_BATCHES if spent >= _MOST_SECONDS else _BATCHES):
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
