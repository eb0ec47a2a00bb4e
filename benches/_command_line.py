"""Rewrites the short forms of the command line in NVBench's flags, which is all that the runners read."""

import argparse
from collections.abc import Sequence
from typing import NoReturn

from benches._selection import UsageError, value_of

# NVBench 0.3's flags, which must be known without loading it: it loads only where there is a GPU.
_SWITCHES = {
    *("-h", "--help", "--help-axes", "--help-axis", "--version", "-l", "--list", "--jsonlist-benches"),
    *("--jsonlist-devices", "-q", "--quiet", "--color", "--profile", "--no-batch"),
}
# Those that only tune how it measures.
MEASURING_FLAGS = {
    *("--persistence-mode", "--pm", "--lock-gpu-clocks", "--lgc", "--timeout", "--skip-time", "--cold-warmup-runs"),
    *("--cold-max-warmup-walltime", "--batch-target-time", "--throttle-threshold", "--throttle-recovery-delay"),
    *("--stopping-criterion", "--min-time", "--max-noise", "--max-angle", "--min-r2", "--target-samples"),
}
_WITH_VALUE = MEASURING_FLAGS | {
    *("-b", "--benchmark", "-a", "--axis", "-d", "--device", "--devices", "--json", "--jsonbin", "--csv", "--md"),
    *("--markdown", "--min-samples"),
}
NVBENCH_FLAGS = _SWITCHES | _WITH_VALUE
_OURS_WITH_VALUE = ("--ring", "--file")
_COMMANDS = {"run": [], "list": ["--list"]}

HELP = """\
coopkit's own forms:
  [run] NAME...         run these benchmarks, as -b NAME does; with no name, the usual ones
  [run] FILE.py...      take the benchmarks from your own files, in place of the built-in ones
  compare OLD NEW       compare two result files; see compare --help
  list                  list the benchmarks and their axes, as --list does
  --ring FILE.py:NAME   measure your own ring; MODULE:NAME also works
  --cpu                 use the CPU back end even if there is a GPU
  --progress            name each state on stderr as it starts
"""


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(message)


def in_flags(arguments: Sequence[str]) -> list[str]:
    """Expands `run`, `list`, a bare name of a benchmark or of a file, and `--flag=value`."""
    flags: list[str] = []
    tokens = iter(arguments)
    may_be_a_value = False
    for token in tokens:
        if token in _WITH_VALUE or token in _OURS_WITH_VALUE:
            flags += [token, value_of(token, tokens)]
        elif token.startswith("--"):
            flags += token.split("=", 1)
        elif token.startswith("-") or may_be_a_value:
            flags.append(token)
        else:
            flags += _COMMANDS.get(token, ["--file" if token.endswith(".py") else "--benchmark", token])
        # A later NVBench may have more flags, and whether they take a value is for it to say.
        is_known = token in NVBENCH_FLAGS or token in (*_OURS_WITH_VALUE, "--cpu", "--progress")
        may_be_a_value = token.startswith("-") and not is_known and "=" not in token
    return flags
