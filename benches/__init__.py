"""Benchmarks of coopkit beside its peers: `python -m benches` in a shell, `benches.run` in a notebook."""

from benches._notebook import run
from benches._results import Results

__all__ = ["Results", "run"]
