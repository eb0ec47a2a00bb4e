"""Only `coopkit._compiler` leans on the internals of Numba, so that a new release of it has one package to check."""

import ast
import re

import pytest

from ..support.processes import ROOT

PUBLIC = re.compile(r"numba(\.(types(\.\w+)?|cuda|config(\.\w+)?|TypingError|__version__))?")
# Of dispatchers and compile results. Numba's typing and target contexts are called `context` throughout.
PRIVATE_ATTRIBUTES = {"overloads", "fndesc", "target_context", "typingctx", "targetctx", "_numba_type_", "gpu_data"}


def uses_of_internals(source):
    found = []
    for node in ast.walk(ast.parse(source)):
        names = []
        if isinstance(node, ast.Import | ast.ImportFrom) and not getattr(node, "level", 0):
            names = [".".join(filter(None, [getattr(node, "module", None), each.name])) for each in node.names]
        elif isinstance(node, ast.Attribute):
            names = [text := ast.unparse(node)]
            is_context = isinstance(node.value, ast.Name) and node.value.id == "context"
            found += [text] * (is_context or node.attr in PRIVATE_ATTRIBUTES)
        found += [name for name in names if re.match(r"numba(_cuda(_mlir)?)?\b", name) and not PUBLIC.fullmatch(name)]
    return found


def test_no_other_package_uses_them():
    paths = [path for package in ("coopkit", "rings") for path in (ROOT / package).rglob("*.py")]
    outside = [path for path in paths if "_compiler" not in path.relative_to(ROOT).parts]
    found = {str(path): uses_of_internals(path.read_text(encoding="utf-8")) for path in outside}
    assert outside
    assert not {path: uses for path, uses in found.items() if uses}


@pytest.mark.parametrize(
    "source",
    [
        "from numba.core.errors import TypingError",
        "from numba import core",
        "import numba.cuda.cudadrv.driver",
        "numba.core.config.DEBUG",
        "context.make_array(kind)",
        "jitted.overloads[kinds]",
    ],
)
def test_a_planted_use_is_found(source):
    assert uses_of_internals(source)
