"""The page on performance, from result files."""

import importlib
import json

import pytest

from benches import _document

from ..support.processes import ROOT


def saved(path, benchmark, times, device=None, **case):
    def state(impl, seconds):
        if isinstance(seconds, str):
            return _document.state("", {"Impl": impl, **case}, [], seconds)
        facts = {"nv/cold/time/gpu/median": seconds, "nv/python/Label": "scan Max"}
        return _document.state("", {"Impl": impl, **case}, [_document.summary(*each) for each in facts.items()], None)

    document = _document.document([{"name": benchmark, "states": [state(*each) for each in times.items()]}])
    document["devices"][0]["name"] = device or "Card"
    path.write_text(json.dumps(document))


@pytest.fixture
def tool(monkeypatch):
    pytest.importorskip("matplotlib")
    monkeypatch.syspath_prepend(ROOT / "tools")
    return importlib.import_module("performance")


def test_the_page_the_table_and_the_picture(tool, tmp_path):
    (folder := tmp_path / "abc123").mkdir()
    (tmp_path / "docs").mkdir()
    (tmp_path / "README.md").write_text("Before\n<!-- speed -->\nold\n<!-- /speed -->\nAfter")
    (folder / "versions").write_text('{"torch": "2.11"}')
    saved(folder / "a.json", "matmul", {"coopkit": 2e-3, "torch": 9e-3, "cupy": 5e-3}, Case="square")
    saved(folder / "b.json", "train", {"coopkit": 1e-5, "copy": 5e-6, "torch": 3e-5}, Case="crf")
    saved(folder / "c.json", "sweep", {"coopkit": 1e-5, "torch": 5e-6}, Case=1, Seed=1)
    saved(folder / "d.json", "scan", {"coopkit": 1e-5, "coopkit-kernel": 2e-5, "torch": 4e-5}, Elements=4096)
    saved(folder / "d2.json", "scan", {"coopkit": 3e-5}, Elements=8192)
    saved(folder / "g.json", "spmv", {"coopkit": 1e-5, "coopkit-plan": 5e-6, "cupy": 2e-5}, Ring="max")
    saved(folder / "g2.json", "spmv", {"coopkit": 3e-5}, Ring="bitset")
    saved(folder / "f.json", "train", {"coopkit": "left out", "fla": "fla.ops is not installed"}, Case="mamba")
    tool.write(folder, tmp_path)
    page, readme = (tmp_path / "docs" / "performance.md").read_text(), (tmp_path / "README.md").read_text()
    for row in (
        "| matmul | 2000 (2.50× cupy) |",  # noqa: RUF001
        "| crf | 10.0 (3.00× torch) |",  # noqa: RUF001
        "| scan | 10.0 (4.00×); 20.0 | 30.0 |",  # noqa: RUF001
        "| Ring | bitset | max |",
        "| spmv | 30.0 | 10.0 (2.00× cupy), plan 5.0 |",  # noqa: RUF001
    ):
        assert row in page
    assert "commit abc123 on one Card, with torch 2.11" in page and "| all | 1 | 0.50x | 0.50x | 1 |" in page
    assert page.endswith("may be faster: fla.\n- Cases of `train`: mamba.\n")
    assert "old" not in readme and "2000 (2.50" in readme and readme.endswith("<!-- /speed -->\nAfter")
    assert (tmp_path / "docs" / "performance.png").read_bytes().startswith(b"\x89PNG")

    saved(folder / "e.json", "scale", {"coopkit": 1e-5}, device="Other", Elements=4096)
    with pytest.raises(SystemExit, match="must be of one card"):
        tool.write(folder, tmp_path)
