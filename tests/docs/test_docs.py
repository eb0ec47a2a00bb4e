"""The manual's code runs, and its links lead somewhere."""

import re

import pytest

from ..support.processes import ROOT
from ..support.snippets import emulate_kernels, run_snippet

PAGES = {
    str(path.relative_to(ROOT)): path.read_text() for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
CODE = {page: code for page, text in PAGES.items() if (code := "".join(BLOCK.findall(text)))}


def run_page(page):
    for package in set(re.findall(r"^import (torch|jax|dask|pandas)\b", CODE[page], re.MULTILINE)):
        pytest.importorskip("torch_geometric" if "coopkit.pyg" in CODE[page] else package)
    text, namespace = PAGES[page], {"__name__": "__manual__"}
    for block in BLOCK.finditer(text):
        # The blank lines make a traceback name the page's own line.
        run_snippet("\n" * text.count("\n", 0, block.start(1)) + block[1], f"<{page}>", namespace)


@pytest.mark.parametrize("page", CODE)
def test_code_runs_with_kernels_on_the_emulator(page, monkeypatch):
    """A page that defines a kernel runs as it stands. Others may put arrays on a device."""
    if "cuda.to_device" in CODE[page] and "@cuda.jit" not in CODE[page]:
        emulate_kernels(monkeypatch)
    run_page(page)


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore:.*Grid size", "ignore:.*Host array")
@pytest.mark.parametrize("page", [page for page, code in CODE.items() if "cuda" in code])
def test_code_runs_on_a_gpu(page, monkeypatch):
    pytest.importorskip("numba_cuda")
    if page != "docs/testing.md":  # whose kernel goes out of bounds on purpose
        monkeypatch.setattr("coopkit.testing.emulate", lambda kernel: kernel)  # Numba copies NumPy's arrays both ways
    run_page(page)


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_to_a_file_and_a_heading(page):
    prose = re.sub(r"`[^`\n]*`", "", BLOCK.sub("", PAGES[page]))
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        path = (ROOT / page).parent / target if target else ROOT / page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


def test_the_readme_marks_where_its_figures_are_written():
    assert re.search(r"(?s)<!-- speed -->\n.*<!-- /speed -->", PAGES["README.md"])


def test_the_readme_lists_every_page():
    assert [page for page in PAGES if f"]({page})" not in PAGES["README.md"]] == ["README.md"]
