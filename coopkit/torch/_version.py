"""Refuses a torch that is too old, before any other module meets a name that it lacks."""

import torch

OLDEST = (2, 5)  # the first with `get_proxy_mode`, without which some tracers go unnoticed
RELEASE = tuple(int(part) for part in torch.__version__.split(".")[:2])

if RELEASE < OLDEST:
    raise ImportError(f"coopkit.torch needs torch {OLDEST[0]}.{OLDEST[1]} or newer, but this is {torch.__version__}")
