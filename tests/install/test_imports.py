"""Imports run one way, read from the source so that those inside functions and those for types alone count too."""

import ast
import graphlib
import inspect
import sys
from collections import defaultdict
from importlib.util import find_spec, resolve_name

import pytest

import coopkit
from coopkit._run import perform

from ..support.processes import ROOT

PACKAGES = ("coopkit", "rings", "benches")
# These parts use the library as a user would, and so may use the built-in rings.
ON_RINGS = {("coopkit", "torch"), ("coopkit", "pyg")}
# From the top down, below all that is public. A part imports only from later rows, and so not from its neighbours.
LAYERS = [
    {"_api", "_check_ring"},
    {"_torch", "_jax", "_dask"},
    {"_op"},
    {"_run"},
    {"_bindings", "_gradients"},
    {"_cuda", "_cpu"},
    {"_operands"},
    {"_coop"},
    {"_ring"},
    {"_arrays"},
    {"_compiler"},
    {"_stage"},
    {"_dtypes", "_locks"},
]


def imports_under(root):
    """Pairs of an importing and an imported module, each as the parts of its path."""
    paths = [path for package in PACKAGES for path in (root / package).rglob("*.py")]
    sources = {path.relative_to(root).with_suffix("").parts: path for path in paths}
    modules = {".".join(parts).removesuffix(".__init__"): parts for parts in sources}
    pairs = set()
    for importer, path in sources.items():
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import | ast.ImportFrom) else []
            if isinstance(node, ast.ImportFrom):
                origin = resolve_name("." * node.level + (node.module or ""), ".".join(importer[:-1]))
                names = [f"{origin}.{name}" if f"{origin}.{name}" in modules else origin for name in names]
            pairs |= {(importer, modules[name]) for name in names if name in modules}
    return sorted(pair for pair in pairs if pair[0] != pair[1])


def siblings(importer, imported):
    """The two modules or packages of one folder that an import joins."""
    depth = next(k for k, (a, b) in enumerate(zip(importer, imported), 1) if a != b)
    return importer[:depth], imported[:depth]


def cycle_in(pairs):
    graph = defaultdict(set)
    for importer, imported in pairs:
        graph[".".join(imported)].add(".".join(importer))
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return " -> ".join(error.args[1])
    return None


def module_cycle(root):
    return cycle_in(imports_under(root))


def package_cycle(root):
    """A package's `__init__` both gathers its parts and serves them, so it counts only among the modules."""
    joined = {siblings(*pair) for pair in imports_under(root)}
    return cycle_in(pair for pair in joined if pair[0][-1] != "__init__")


def depth(part):
    if part.startswith("__") or not part.startswith("_"):
        return 0
    found = [k for k, layer in enumerate(LAYERS, 1) if part in layer]
    assert found, f"coopkit.{part} needs a place in LAYERS"
    return found[0]


def against_the_layers(root):
    def is_allowed(upper, lower):
        if len(upper) == 1:  # the library and the rings stand alone
            return upper == ("benches",)
        return upper[:-1] != ("coopkit",) or not depth(upper[1]) or depth(upper[1]) < depth(lower[1])

    pairs = [pair for pair in imports_under(root) if not (pair[0][:2] in ON_RINGS and pair[1][0] == "rings")]
    return [" -> ".join(map(".".join, pair)) for pair in pairs if not is_allowed(*siblings(*pair))]


@pytest.mark.parametrize("find", [module_cycle, package_cycle, against_the_layers])
def test_imports_run_one_way(find):
    assert not find(ROOT)


@pytest.mark.parametrize(
    ("find", "files"),
    [
        (module_cycle, {"benches/a": "from . import b", "benches/b": "def f():\n from .a import g"}),
        (module_cycle, {"rings/__init__": "from .a import A", "rings/a": "import rings"}),
        (
            package_cycle,
            {"coopkit/a/x": "from ..b import y", "coopkit/b/y": "", "coopkit/b/z": "import coopkit.a.x"},
        ),
        (against_the_layers, {"coopkit/_ring/a": "from .._cpu import b", "coopkit/_cpu/b": ""}),
        (against_the_layers, {"coopkit/_cpu/a": "from .._cuda import b", "coopkit/_cuda/b": ""}),
        (against_the_layers, {"coopkit/_api/a": "from .. import scan", "coopkit/__init__": ""}),
        (against_the_layers, {"coopkit/a": "import rings", "rings/__init__": ""}),
    ],
)
def test_a_planted_fault_is_found(find, files, tmp_path):
    for name, source in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / f"{name}.py").write_text(source)
    assert find(tmp_path)


def hooks_from_above():
    """Code that a module or one of its classes holds at run time, and that comes from a layer above it."""

    def layer_of(name):
        package, _, inside = (name or "").partition(".")
        return depth(inside.partition(".")[0]) if package == "coopkit" else len(LAYERS) + 1

    found = []
    for name, module in list(sys.modules.items()):
        if name.startswith("coopkit._"):
            classes = [each for each in vars(module).values() if inspect.isclass(each) and each.__module__ == name]
            for owner in (module, *classes):
                for attribute, value in vars(owner).items():
                    code = inspect.unwrap(value) if inspect.isroutine(value) else value
                    origin = code.__name__ if inspect.ismodule(code) else inspect.isfunction(code) and code.__module__
                    if layer_of(origin) < layer_of(name):
                        found.append(f"{name}: {attribute}")
    return found


def test_no_layer_is_handed_code_from_above_at_run_time(monkeypatch):
    if find_spec("torch"):
        import torch

        coopkit.scan(torch.ones(2, requires_grad=True)).sum().backward()
    assert not hooks_from_above()
    monkeypatch.setattr(perform, "planted", coopkit.reduce, raising=False)
    assert hooks_from_above() == ["coopkit._run.perform: planted"]
