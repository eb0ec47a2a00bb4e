"""Launches a user-style kernel on the emulator or on a GPU."""

import warnings

import numpy as np
from numba import cuda


def run_kernel(backend, function, grid, block, *arguments, **options):
    """Arrays are copied to the device, and come back changed in place."""
    if backend.name == "emulator":
        from .emulator import launch, to_device

        moved = [to_device(each) if isinstance(each, np.ndarray) else each for each in arguments]
        launch(function, grid, block, *moved, **options)
    else:
        moved = [cuda.to_device(each) if isinstance(each, np.ndarray) else each for each in arguments]
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Grid size")
            cuda.jit(**options)(function)[grid, block](*moved)
    for original, each in zip(arguments, moved):
        if isinstance(original, np.ndarray):
            original[...] = each.copy_to_host()
