"""The releases of torch that coopkit is tested with. An older one is refused before any module meets a missing name."""

import torch

OLDEST, NEWEST = (2, 11), (2, 16)
RELEASE = tuple(int(part) for part in torch.__version__.split(".")[:2])

if RELEASE < OLDEST:
    raise ImportError(f"coopkit needs torch {OLDEST[0]}.{OLDEST[1]} or newer here, but this is {torch.__version__}")
