"""Repeats a call until it is replayed, so that the grid of cases tests the fast path too."""

from unittest import mock

import numpy as np

from coopkit._api.perform import Operation

# These sort or count in scratch memory at some sizes, and such a call is never recorded.
_MAY_USE_SCRATCH = ("scatter_add", "scatter_reduce")
_MOST_EMULATED_ITEMS = 50_000


def _leaves(value):
    return [leaf for each in value for leaf in _leaves(each)] if isinstance(value, tuple | list) else [value]


def _sizes(values):
    return [each.size for each in _leaves(values) if isinstance(each, np.ndarray | np.generic)]


def is_worth_repeating(backend, arguments):
    """The emulator spends its time on the items, and a replay takes the same steps for any number of them."""
    return backend.name != "emulator" or max(_sizes(arguments), default=0) <= _MOST_EMULATED_ITEMS


def must_replay(backend, operation, arguments, options, expected):
    """Whether a third call has to take the fast path. A recording holds no empty array, and only plain numbers."""
    numbers = [options.get("initial"), arguments[1] if operation.__name__ == "scale" else None]
    return (
        all(backend.can_replay(each) for each in _leaves(arguments) if isinstance(each, np.ndarray))
        and operation.__name__ not in _MAY_USE_SCRATCH
        and all(_sizes((arguments, list(options.values()), expected)))
        and not any(isinstance(each, tuple | np.ndarray) for each in numbers)
    )


def third_call(backend, operation, place):
    """Follows a first call with the one that is recorded and the one that is replayed.

    `place()` gives new copies of the arguments and the options. Returns the last result, and whether it was replayed.
    """
    arguments, options = place()
    # A device waits halfway through these for its check of the indices, and only a wait at the end can be replayed.
    waits_halfway = backend.is_device and (operation.__name__ == "segmented_scan" or "accumulate" in options)
    more = {"check": False} if waits_halfway else {}
    # The first call does not count if it had other options, nor if it was coopkit's first sight of CuPy's arrays.
    results = [operation(*arguments, **options | more) for _ in range(2 if more or backend.name == "gpu" else 1)]
    recorded = _leaves([arguments, list(options.values()), results])
    for array in recorded:  # kept and erased, so that an address left over in the recording shows
        backend.erase(array)
    arguments, options = place()
    calls, in_full = [], Operation._in_full
    with mock.patch.object(Operation, "_in_full", lambda *given, **named: calls.append(1) or in_full(*given, **named)):
        return operation(*arguments, **options | more), not calls
