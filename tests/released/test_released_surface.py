"""Every name, call and command line that a release accepted is still accepted. Additions are free."""

import json
import re
from pathlib import Path

import pytest

from benches._cli import main

from . import surface

RELEASES = {path.parent.name: json.loads(path.read_bytes()) for path in Path(__file__).parent.glob("*/surface.json")}
each_release = pytest.mark.parametrize("version", ["0.1.0", "0.2.0"])
_BY_POSITION, _VARIADIC = ("position", "either"), ("*", "**")
# In 0.1.0 these took any arguments, and raised NotImplementedError.
_ONLY_RAISED = re.compile(r"coopkit\.compat.*(StatefulFunction|exchange|sort_keys.*)")


def breaks(old, new):
    """Why a call that suited the parameters `old` may not suit `new`, or may mean something else."""
    if old is None:
        return
    if new is None:
        yield "it cannot be called"
        return
    by_name = {name: (place, kind, default) for place, (name, kind, *default) in enumerate(new)}
    for place, (name, kind, *default) in enumerate(old):
        if kind in _VARIADIC:
            if not any(each[1] == kind for each in new):
                yield f"{kind}{name} is gone"
        elif name not in by_name:
            yield f"{name} is gone"
        else:
            new_place, new_kind, new_default = by_name[name]
            if new_kind not in (kind, "either") or (kind in _BY_POSITION and new_place != place):
                yield f"{name} has moved"
            if default and new_default != default:
                yield f"{name} has another default"
    for name, kind, *default in new:
        if not default and kind not in _VARIADIC and all(name != each[0] for each in old):
            yield f"{name} is new and required"


@each_release
def test_names_and_signatures(version):
    pytest.importorskip("torch_geometric")
    now, names = surface.names(), RELEASES[version]["names"]
    assert [name for name in names if name not in now] == []
    worked = {name: old for name, old in names.items() if version != "0.1.0" or not _ONLY_RAISED.fullmatch(name)}
    assert [f"{name}: {why}" for name, old in worked.items() for why in breaks(old, now[name])] == []


@pytest.mark.parametrize(
    ("changed", "reasons"),
    [
        (lambda x, ring=None, more=1, *, axis=0, where=None: 0, []),
        (lambda x, ring=None, axis=0: 0, []),
        (lambda x=None, ring=None, *, other=1, axis=0: 0, []),
        (lambda data, ring=None, *, axis=0: 0, ["x is gone", "data is new and required"]),
        (lambda x, more=1, ring=None, *, axis=0: 0, ["ring has moved"]),
        (lambda x, *, ring=None, axis=0: 0, ["ring has moved"]),
        (lambda x, /, ring=None, *, axis=0: 0, ["x has moved"]),
        (lambda x, ring=None, *, axis=-1: 0, ["axis has another default"]),
        (lambda x, ring, *, axis=0: 0, ["ring has another default"]),
    ],
)
def test_what_counts_as_a_break(changed, reasons):
    old = surface.parameters(lambda x, ring=None, *, axis=0: 0)
    assert list(breaks(old, surface.parameters(changed))) == reasons


@each_release
@pytest.mark.parametrize("machine", ["cpu", "gpu"])
def test_benchmarks_keep_their_numbers_axes_and_values(version, machine):
    now, released = surface.benchmarks(on_gpu=machine == "gpu"), RELEASES[version][machine]
    assert list(now)[: len(released)] == list(released)
    for benchmark, axes in released.items():
        for axis, words in axes.items():
            assert set(words or ()) <= set(now[benchmark][axis] or ()), (benchmark, axis)


@pytest.mark.parametrize("flag", sorted({flag for each in RELEASES.values() for flag in each["flags"]["benches"]}))
def test_flags_of_the_benchmarks(flag, tmp_path):
    axis, benchmark = ["Elements[pow2]=[2:4:2]"], ["1", "-a", "Elements=5"]
    values = {"-a": axis, "--axis": axis, "-b": benchmark, "--benchmark": benchmark, "--min-samples": ["2"]}
    values |= {"--json": [str(tmp_path / "results.json")], "--ring": ["rings:Max"]}
    values |= {name: [str(tmp_path / "table")] for name in ("--csv", "--md", "--markdown")}
    quick = ["--cpu", "-a", "Impl=numpy", "-a", "Ring=float32-sum", "-b", "reduce", "-a", "Elements=9"]
    try:
        status = main([*quick, flag, *values.get(flag, ())])
    except SystemExit as exit:
        status = exit.code
    assert status == 0
