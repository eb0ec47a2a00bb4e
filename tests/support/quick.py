"""Which tests `--quick` keeps: a few of each file on each back end, so that a new file needs no marks to take part."""

import zlib
from collections import defaultdict

_PER_FILE_AND_BACKEND = 2


def _backend_of(item):
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    chosen = next(filter(None, map(parameters.get, ("backend", "device_backend", "kernel_backend"))), None)
    return type(chosen), bool(item.get_closest_marker("gpu"))


def sample(items):
    """The choice goes by a hash of the name, so it is the same in every run and a new test displaces at most one."""
    chosen = defaultdict(dict)
    for item in sorted(items, key=lambda item: zlib.crc32(item.nodeid.encode())):
        by_function = chosen[item.path, _backend_of(item)]
        if len(by_function) < _PER_FILE_AND_BACKEND:
            by_function.setdefault(item.originalname, item)
    return {item for by_function in chosen.values() for item in by_function.values()}
