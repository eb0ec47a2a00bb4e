"""Runs a snippet in a fresh interpreter, for what only a new process can show."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from .without_numba_cuda import IS_INSTALLED

ROOT = Path(__file__).parents[2]


def start(program, *arguments, **environment):
    """`program` is source text, or the path of a script."""
    source = [program] if isinstance(program, Path) else ["-c", textwrap.dedent(program)]
    command = [sys.executable, *source, *map(str, arguments)]
    environment = os.environ | {name: str(value) for name, value in environment.items()}
    return subprocess.Popen(
        command, cwd=ROOT, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )


def output_of(process):
    """The limit only turns a hang into a failure."""
    with process:
        try:
            output, errors = process.communicate(timeout=600)
        finally:
            process.kill()
    if "needs numba-cuda" in errors and not IS_INSTALLED:
        pytest.skip("needs numba-cuda")
    assert process.returncode == 0, errors
    return output.strip()
