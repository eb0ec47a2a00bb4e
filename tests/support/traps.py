"""Reads the message of a kernel that traps."""

import pytest

from .processes import start


def message_of_trap(backend, function, *arguments):
    """What `function(backend, *arguments)` says as it traps. On a GPU that ends the context, so it gets a process."""
    if backend.name == "emulator":
        with pytest.raises(Exception, match="coopkit: ") as caught:
            function(backend, *arguments)
        return str(caught.value)
    program = f"from {function.__module__} import {function.__name__} as f; from tests.support import backends"
    with start(f"{program}; f(backends.{backend.name.upper()}, *{arguments!r})") as process:
        try:
            output, errors = process.communicate(timeout=120)
        finally:
            process.kill()
    assert process.returncode != 0 and "coopkit: " in output, errors
    return output
