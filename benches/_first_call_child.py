"""The process that `first_call` starts. It must compile nothing before the call that it times."""

import gc
import pickle
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

import coopkit
from benches._arrays import each, fields


def main(job: Path, answer: Path) -> None:
    device, call, arguments = pickle.loads(job.read_bytes())
    on_gpu = device is not None
    if on_gpu:
        from numba import cuda

        cuda.select_device(device)

    def placed(argument: Any) -> Any:
        is_array = isinstance(fields(argument)[0], np.ndarray)
        return each(cuda.to_device, argument) if on_gpu and is_array else argument

    arguments = [placed(argument) for argument in arguments]
    gc.collect()  # the one that the imports have made due would otherwise fall inside the call
    start = time.perf_counter()
    result = getattr(coopkit, call)(*arguments)
    if on_gpu:
        cuda.synchronize()
    seconds = time.perf_counter() - start
    answer.write_bytes(pickle.dumps((seconds, each(lambda a: a.copy_to_host() if on_gpu else np.array(a), result))))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
