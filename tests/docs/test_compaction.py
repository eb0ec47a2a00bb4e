"""The example of stream compaction."""

import importlib
import re

import numpy as np
import pytest

from ..support.processes import ROOT, output_of, start


@pytest.mark.filterwarnings("ignore:.*Grid size")
def test_it_keeps_what_numpy_keeps_in_order(device_backend, rng, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    above = importlib.import_module("compaction").above
    for count, threshold in [(1, -9.0), (1024, 9.0), (1025, -0.5), (35_001, 0.5)]:
        x = rng.normal(size=count).astype(np.float32)
        np.testing.assert_array_equal(above(x, threshold, device_backend.name == "gpu"), x[x > threshold])


def test_the_script_runs():
    printed = output_of(start(ROOT / "examples" / "compaction.py", PYTHONPATH=ROOT))
    assert re.fullmatch(r"[34]\d\d of 300000 readings are above 3, and the first is 3\.\d\d", printed)
