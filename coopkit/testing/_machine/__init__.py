"""The emulated card: staged code, compiled once for the host, that schedules a kernel's threads and checks them.

Threads are coroutines. Each warp runs as far as it can before the next gets a turn, so a missing barrier shows. A few
blocks are resident at once, so waits between blocks really wait. A seed decides the order.
"""

# Variables are numbered as they are made, and code in the disk cache goes by those numbers.
from . import arithmetic, scheduler  # noqa: F401
