"""Result files are checked once, as they load. Saving one again in another way changes nothing."""

import copy
import json
import random
import re

import pytest

import benches
from benches._cli import main

from ..support.processes import ROOT, start

RELEASED = ROOT / "tests/released/0.1.0/gpu-results.json"
MEDIAN = "nv/cold/time/gpu/median"


@pytest.fixture
def document():
    return json.loads(RELEASED.read_bytes())


def first_state(document):
    return document["benchmarks"][0]["states"][0]


def median_of(document):
    summary = next(each for each in first_state(document)["summaries"] if each["tag"] == MEDIAN)
    return next(each for each in summary["data"] if each["name"] == "value")


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: b"", "it is empty"),
        (lambda text: text[:3000], "line"),
        (lambda text: b"\xff" + text, "utf-8"),
        (lambda text: b"[1]", "should be an object"),
        (lambda text: b"[" * 10**6, "recursion"),
        (lambda text: text.replace(b'"states"', b'"other"'), "lacks 'states'"),
        (lambda text: text.replace(b'"Impl"', b'"Other"'), "lacks the axis 'Impl'"),
    ],
)
def test_damaged_text(damage, cause, tmp_path):
    (path := tmp_path / "results.json").write_bytes(damage(RELEASED.read_bytes()))
    with pytest.raises(ValueError, match=rf"results\.json is damaged.*{cause}"):
        benches.Results.load(path)


@pytest.mark.parametrize(
    ("part", "change", "cause"),
    [
        (median_of, {"value": "nan"}, "should be finite"),
        (median_of, {"value": "-1"}, "at least 0"),
        (median_of, {"value": "soon"}, "should be a number"),
        (median_of, {"type": "string"}, "should be a number"),
        (first_state, {"device": 7}, "the id of one of the devices"),
        (lambda document: document["benchmarks"][0], {"name": None}, "benchmarks[0].name should be text"),
        (lambda document: document["devices"][0], {"name": None}, "devices[0].name should be text"),
        (lambda document: document["devices"][0], {"global_memory_bus_bandwidth": "1"}, "should be a number"),
        (lambda document: document["meta"]["version"]["json"], {"major": 2}, "the only format"),
    ],
)
def test_a_bad_value_is_named_and_is_status_2(document, part, change, cause, tmp_path, capsys):
    part(document).update(change)
    (path := tmp_path / "new.json").write_text(json.dumps(document))
    assert main(["compare", str(RELEASED), str(path)]) == 2
    assert re.search(f"new.json is damaged.*{re.escape(cause)}", capsys.readouterr().err)


def places_in(value):
    for key, each in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield value, key
        yield from places_in(each)


def test_whatever_loads_can_be_shown_and_compared(document):
    document["benchmarks"] = [{**document["benchmarks"][0], "states": document["benchmarks"][0]["states"][:2]}]
    whole, chooser, refused = benches.Results(copy.deepcopy(document)), random.Random(0), 0
    for owner, key in list(places_in(document)):
        before, owner[key] = owner[key], chooser.choice([None, "7", "nan", "0", -1, 0, 2.5, True, [], {}, "\ud800"])
        try:
            results = benches.Results(document)
        except ValueError:
            refused += 1
        else:
            assert repr(results) and results._repr_html_()
            try:
                assert repr(benches.compare(whole, results)) and repr(benches.compare(results, whole))
            except ValueError as error:
                assert "nothing to compare" in str(error)
        owner[key] = before
    assert refused > 20


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_a_file_that_was_saved_again(document, encoding, tmp_path):
    median_of(document)["value"] = float(median_of(document)["value"])
    text = json.dumps(document, indent="\t", sort_keys=True).replace("\n", "\r\n")
    (path := tmp_path / "again.json").write_bytes(text.encode(encoding))
    assert benches.Results.load(path).measurements == benches.Results.load(RELEASED).measurements


def test_an_accented_name_under_an_ascii_locale(document, tmp_path):
    document["devices"][0]["name"] = "Carte accélérée"
    (path := tmp_path / "results.json").write_text(json.dumps(document, ensure_ascii=False), encoding="utf-8")
    program = "import runpy; runpy.run_module('benches', run_name='__main__')"
    with start(program, "compare", path, path, LC_ALL="C", PYTHONUTF8=0, PYTHONCOERCECLOCALE=0) as process:
        output, errors = process.communicate()
    assert process.returncode == 0, errors
    assert "Carte acc" in output
