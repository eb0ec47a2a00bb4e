import os
import signal
import sys

from benches._cli import main

sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]  # a locale may lack a name's letters
try:
    status = main(sys.argv[1:])
    sys.stdout.flush()
except BrokenPipeError:  # a reader such as `head` has seen enough
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or else the flush at exit would fail too
    status = 128 + signal.SIGPIPE
sys.exit(status)
