"""Describes the public names, signatures and flags of whichever coopkit is imported.

To record a release, run this file with that release first on the path, and keep the output as `surface.json`.
"""

import contextlib
import importlib
import inspect
import io
import json
import re

MODULES = (
    *("coopkit", "coopkit.block", "coopkit.warp", "coopkit.compat", "coopkit.compat.block", "coopkit.compat.warp"),
    *("coopkit.atomic", "coopkit.grid", "coopkit.thread", "coopkit.testing", "coopkit.torch", "coopkit.pyg"),
    *("rings", "benches"),
)
_PACKAGES = ("coopkit", "rings", "benches")
_KINDS = {
    "POSITIONAL_ONLY": "position",
    "POSITIONAL_OR_KEYWORD": "either",
    "KEYWORD_ONLY": "keyword",
    "VAR_POSITIONAL": "*",
    "VAR_KEYWORD": "**",
}


def _is_ours(value):
    return str(getattr(value, "__module__", "")).partition(".")[0] in _PACKAGES


def parameters(function):
    """`[name, kind]` or `[name, kind, repr(default)]` for each parameter."""
    return [
        [each.name, _KINDS[each.kind.name], *([] if each.default is each.empty else [repr(each.default)])]
        for each in inspect.signature(function).parameters.values()
    ]


def _entries(path, value):
    has_signature = callable(value) and not (inspect.isclass(value) and issubclass(value, Exception))
    yield path, parameters(value) if has_signature else None
    if inspect.isclass(value):
        for name in sorted({name for base in filter(_is_ours, value.__mro__) for name in vars(base)}):
            if not name.startswith("_"):
                member = getattr(value, name)
                yield f"{path}.{name}", parameters(member) if callable(member) and _is_ours(member) else None


def names():
    """`module:name` or `module:Class.member`, and its parameters if it can be called."""
    found = {}
    for module in map(importlib.import_module, MODULES):
        # Without an `__all__`, a module's own functions are public, and the classes that it imports are not.
        functions = inspect.getmembers(module, inspect.isfunction)
        defined = [name for name, value in functions if not name.startswith("_") and _is_ours(value)]
        for name in getattr(module, "__all__", defined):
            found.update(_entries(f"{module.__name__}:{name}", getattr(module, name)))
    return found


def flags():
    from benches._cli import main

    with contextlib.redirect_stdout(io.StringIO()) as text, contextlib.suppress(SystemExit):
        main(["--cpu", "--help"])
    return sorted(set(re.findall(r"(?<= )(?<!python )--?[a-z][a-z-]*", text.getvalue())))


def benchmarks(on_gpu):
    """In order, since `-b` also takes a number. Each axis has the words that it accepts, or None for numbers."""
    from benches._selection import everything

    return {
        each.benchmark.name: {
            axis.name: list(axis.choices or axis.values) if axis.is_text else None for axis in each.axes.values()
        }
        for each in everything(on_gpu, None)
    }


if __name__ == "__main__":
    parts = {"names": names(), "flags": {"benches": flags()}, "cpu": benchmarks(False), "gpu": benchmarks(True)}
    blocks = (
        f'"{part}": {{\n' + ",\n".join(f"  {json.dumps(key)}: {json.dumps(each)}" for key, each in entries.items())
        for part, entries in parts.items()
    )
    print("{\n" + "\n},\n".join(blocks) + "\n}\n}")
