"""Repeats a call until it is replayed, so that the grid of cases tests the fast path too."""

from unittest import mock

import numpy as np

from coopkit._run import perform

_MOST_EMULATED_ITEMS = 50_000


def _leaves(value):
    return [leaf for each in value for leaf in _leaves(each)] if isinstance(value, tuple | list) else [value]


def _sizes(values):
    return [each.size for each in _leaves(values) if isinstance(each, np.ndarray | np.generic)]


def is_worth_repeating(backend, arguments):
    """The emulator spends its time on the items, and a replay takes the same steps for any number of them."""
    return backend.name != "emulator" or max(_sizes(arguments), default=0) <= _MOST_EMULATED_ITEMS


def must_replay(backend, arguments, options):
    """Whether a later call has to take the fast path. That reads an array of shape () on the host as a number."""
    arrays = [each for each in _leaves([arguments, list(options.values())]) if isinstance(each, np.ndarray)]
    return all(backend.can_replay(each) and (each.shape or backend.is_device) for each in arrays)


def third_call(backend, operation, place):
    """Follows a first call with two more, of which the last is replayed.

    `place()` gives new copies of the arguments and the options. Returns the last result, and whether it was replayed.
    """
    arguments, options = place()
    results = operation(*arguments, **options)  # the first call may have been coopkit's first sight of such arrays
    recorded = _leaves([arguments, list(options.values()), results])
    for array in recorded:  # kept and erased, so that an address left over in the recording shows
        backend.erase(array)
    arguments, options = place()
    calls, in_full = [], perform.plan_and_run
    with mock.patch.object(
        perform, "plan_and_run", lambda *given, **named: calls.append(1) or in_full(*given, **named)
    ):
        return operation(*arguments, **options), not calls
