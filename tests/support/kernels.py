"""Launches a user-style kernel on the emulator or on a GPU."""

import importlib
import warnings

import numpy as np


def run_kernel(backend, function, grid, block, *arguments, **options):
    """Arrays, and tuples of them, are copied to the device and come back changed in place."""
    if backend.name == "emulator":
        from .emulator import to_device

        moved = _moved(arguments, to_device)
        backend.launch(function, grid, block, *moved, **options)
    else:
        moved = _moved(arguments, importlib.import_module(backend.compiler).to_device)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*Grid size")
            backend.jit(function, **options)[grid, block](*moved)
    _copy_back(arguments, moved)


def _moved(value, move):
    if isinstance(value, tuple):
        return tuple(_moved(each, move) for each in value)
    return move(value) if isinstance(value, np.ndarray) else value


def _copy_back(original, moved):
    if isinstance(original, tuple):
        for pair in zip(original, moved):
            _copy_back(*pair)
    elif isinstance(original, np.ndarray):
        original[...] = moved.copy_to_host()
