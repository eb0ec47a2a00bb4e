"""Benchmarks of coopkit and of your own code: `python -m benches` in a shell, `benches.run` in a notebook."""

from benches._benchmark import Skip, Trial
from benches._comparison import compare
from benches._decorator import benchmark
from benches._notebook import Failure, run
from benches._results import Results

__all__ = ["Failure", "Results", "Skip", "Trial", "benchmark", "compare", "run"]
