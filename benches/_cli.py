"""`python -m benches`: picks a runner, prints the closing table and sets the exit status."""

import contextlib
import functools
import sys
import time
from collections.abc import Sequence

import coopkit
from benches import _command_line, _cpu_runner, _gpu_runner
from benches._comparison import THRESHOLD, compare
from benches._execution import Execution
from benches._machine import why_no_gpu
from benches._results import Results
from benches._selection import UsageError, everything, select, value_of
from benches._user_files import load_benchmarks, load_ring
from benches.workloads import BUILT_IN


def main(arguments: Sequence[str]) -> int:
    """Returns 0 if every result was right, 1 if any state failed or became slower, and 2 for a bad command line."""
    try:
        if arguments and arguments[0] == "compare":
            return _compare(arguments[1:])
        return _run(_command_line.in_flags(arguments))
    except UsageError as error:
        print(f"python -m benches: {error}", file=sys.stderr)
        return 2


def _run(arguments: Sequence[str]) -> int:
    start = time.perf_counter()
    user, files, rest, tokens = None, [], [], iter(arguments)
    for token in tokens:
        if token == "--ring":
            user = load_ring(value_of(token, tokens))
        elif token == "--file":
            files.append(value_of(token, tokens))
        elif token not in ("--cpu", "--progress"):
            rest.append(token)
    # A result file on stdout must stay parseable.
    output = sys.stderr if "stdout" in rest else sys.stdout
    report = functools.partial(print, file=output, flush=True)
    cause = "--cpu given" if "--cpu" in arguments else why_no_gpu()
    on_gpu = cause is None
    if "--version" in rest:
        report(f"coopkit {coopkit.__version__}")
        if not on_gpu:  # otherwise NVBench adds its own
            return 0
    with contextlib.redirect_stdout(output):
        benchmarks = load_benchmarks(files) if files else BUILT_IN
    shared_flags, selections = select(rest, on_gpu, user, benchmarks)
    if not on_gpu:
        where = "timing on the host" if files else "running on the CPU back end at smaller sizes"
        report(f"{cause}: {where}. These are not GPU timings.")
    if "-h" in rest or "--help" in rest:
        report(_command_line.HELP)
    execution = Execution(selections, user, progress="--progress" in arguments)
    run = _gpu_runner.run if on_gpu else _cpu_runner.run
    results = Results(run(execution, everything(on_gpu, user, benchmarks), shared_flags))
    spent = ", ".join(f"{name} {seconds:.1f}" for name, seconds in execution.seconds.items())
    report(f"\n{results}\nWall time: {time.perf_counter() - start:.1f} s ({spent})")
    return 1 if results.failures else 0


def _compare(arguments: Sequence[str]) -> int:
    parser = _command_line.Parser(prog="python -m benches compare", allow_abbrev=False)
    parser.add_argument("old", help="a file written by --json")
    parser.add_argument("new", help="another")
    meaning = "the share of the old time by which a state may be slower (default: %(default)s)"
    parser.add_argument("--threshold", type=float, default=THRESHOLD, metavar="SHARE", help=meaning)
    options = parser.parse_args(arguments)
    try:
        comparison = compare(options.old, options.new, threshold=options.threshold)
    except OSError as error:
        raise UsageError(f"cannot read {error.filename}: {error.strerror}") from None
    except ValueError as error:
        raise UsageError(str(error)) from None
    print(comparison)
    return comparison.status
