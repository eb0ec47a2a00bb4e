"""Two runs compared, as a function and as a command."""

import re

import pytest

import benches
from benches import _document
from benches._cli import main

from ..support.processes import ROOT

RELEASED = ROOT / "tests/released/0.1.0"


def results(*times, spread=0.0, name="f", first=1):
    """A state for each time, or for each reason why there is none."""

    def state(number, time):
        facts = {"median": time, "iqr/absolute": spread}
        summaries = [_document.summary(f"nv/cold/time/gpu/{tag}", value) for tag, value in facts.items()]
        return _document.state("", {"Impl": "a", "N": number}, summaries, time if isinstance(time, str) else None)

    states = [state(number, time) for number, time in enumerate(times, first)]
    return benches.Results(_document.document([{"name": name, "states": states}]))


@pytest.mark.parametrize(
    ("new", "spreads", "options", "verdict"),
    [
        (2.2, (0.0, 0.0), {}, "slower"),
        (2.08, (0.0, 0.0), {}, "same"),
        (2.08, (0.0, 0.0), {"threshold": 0.03}, "slower"),
        (2.2, (0.0, 0.0), {"threshold": 0.11}, "same"),
        (2.2, (0.3, 0.0), {}, "same"),
        (2.2, (0.0, 0.3), {}, "same"),
        (2.2, (0.15, 0.15), {}, "slower"),
        (1.0, (0.0, 0.0), {}, "faster"),
    ],
)
def test_a_change_must_pass_both_the_noise_and_the_threshold(new, spreads, options, verdict):
    comparison = benches.compare(results(2.0, spread=spreads[0]), results(new, spread=spreads[1]), **options)
    assert comparison.status == len(comparison.slower) == (verdict == "slower")
    assert re.search(
        rf"Impl=a N=1 +2.00s +{new:.2f}s +{re.escape(f'{new / 2 - 1:+.1%}')} .* {verdict}", repr(comparison)
    )
    assert f"<td>{verdict}</td>" in comparison._repr_html_()


def test_states_are_joined_by_their_axes_and_the_rest_are_listed():
    comparison = benches.compare(results(1.0, 2.0, 3.0), results(2.0, "no room", 4.0, first=2))
    assert comparison.status == 0
    assert re.findall(r"in the (\w+) run: f Impl=a N=(\d)", repr(comparison)) == [
        ("old", "1"),
        ("old", "3"),
        ("new", "4"),
    ]


def test_a_failure_in_the_new_run_counts():
    good, bad = results(1.0, 1.0), results(1.0, "FAILED: wrong result")
    assert (benches.compare(good, bad).status, benches.compare(bad, good).status) == (1, 0)
    assert "N=2 FAILED: wrong result" in repr(benches.compare(good, bad))


@pytest.mark.parametrize("name", ["cpu-results.json", "gpu-results.json"])
def test_released_files(name, capsys):
    assert main(["compare", str(RELEASED / name), str(RELEASED / name)]) == 0
    timed = [m for m in benches.Results.load(RELEASED / name).measurements if m.seconds]
    assert f"{len(timed)} compared: 0 slower, 0 faster. 0 unmatched" in capsys.readouterr().out
    assert any(m.spread > 0 for m in timed)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("old slow", 1, "1 slower"),
        ("old slow --threshold 0.6", 0, "the noise and 60%"),
        ("old other", 2, "nothing to compare"),
        ("old text", 2, "text is damaged, or is not a result file"),
        ("absent old", 2, "cannot read absent: No such file"),
        ("old", 2, "required: new"),
        ("old old --threshold nan", 2, "0 or more"),
    ],
)
def test_the_command(arguments, status, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, each in {"old": results(1.0), "slow": results(1.5), "other": results(1.0, name="g")}.items():
        each.save(name)
    (tmp_path / "text").write_text("{}")
    assert main(["compare", *arguments.split()]) == status
    assert message in capsys.readouterr()[status == 2]
