"""Tuning from a notebook: axes of tuples and floats, the best state, plots, and states that fail."""

import pytest

import benches
from benches._cli import main
from benches._selection import select

TILES = [(threads, items) for threads in (64, 128, 256) for items in (2, 4, 8, 16)]


@benches.benchmark(Size=[100, 200], Tile=TILES, Share=[0.5, 1], Wide=[False, True], Order=["rows"])
def tuned(state, Size, Tile, Share, Wide, Order):
    if Order == "broken" and Tile == (64, 2):
        raise OSError("too small")
    seconds = 1e-6 * (1 + abs(Tile[0] - Size) + abs(Tile[1] - 8) + Share + Wide)
    return benches.Trial(lambda: None, bytes=8 * Size, clock=lambda launch: [seconds])


def run(**axes):
    return benches.run(tuned, flags=["--cpu"], progress=False, **axes)


@pytest.fixture(scope="module")
def results():
    return run()


def test_the_best_state_has_the_values_that_the_function_got(results, tmp_path):
    best = {"Size": 100, "Tile": (128, 8), "Share": 0.5, "Wide": False, "Order": "rows"}
    results.save(tmp_path / "saved.json")
    assert results.best() == benches.Results.load(tmp_path / "saved.json").best() == best
    assert results.best("Size") == [best, best | {"Size": 200, "Tile": (256, 8)}]
    assert len(results.best("Size", "Wide")) == 4
    assert run(**best).best() == best
    with pytest.raises(ValueError, match="no axis 'Threads'"):
        results.best("Threads")


def test_new_values():
    found = run(Size=96, Tile=[(96, 8), (7, 7)], Share=0.25, Wide=True, Order="columns").best()
    assert found == {"Size": 96, "Tile": (96, 8), "Share": 0.25, "Wide": True, "Order": "columns"}


def values(axis):
    return select(["-a", axis], False, None, [tuned])[1][0].axes[axis.partition("=")[0]].values


def test_a_range_of_floats_meets_its_end():
    assert values("Share=[0.1:0.3:0.1]") == (0.1, 0.2, 0.3)
    assert values("Share=[1e-3,2]") == (0.001, 2.0)


@pytest.mark.parametrize(
    "axis", ["Share=nan", "Share=[0:1:0]", "Share=[1:0]", "Share=[0:1:1e-30]", "Tile=64", "Wide=2"]
)
def test_bad_values(axis):
    with pytest.raises(ValueError, match=axis.partition("=")[0]):
        values(axis)


def test_a_state_that_fails_loses_no_other():
    with pytest.raises(RuntimeError, match="too small") as raised:
        run(Size=100, Share=1, Wide=False, Order="broken")
    results = raised.value.results
    assert (len(results.measurements), len(results.failures), results.best()["Tile"]) == (12, 1, (128, 8))


def test_plots(results):
    pytest.importorskip("matplotlib").use("agg")
    panel = run(Size=100, Share=1, Wide=False).plot()
    assert [each.get_text() for each in panel.get_xticklabels()] == [f"{a}x{b}" for a, b in TILES]
    assert (panel.get_xlabel(), panel.get_ylabel(), len(set(panel.lines[0].get_xdata()))) == ("Tile", "time, µs", 12)
    panel = results.plot(x="Share", hue="Wide", y="time")
    assert {tuple(line.get_xdata()) for line in panel.lines} == {(0.5, 1)}
    assert len({line.get_color() for line in panel.lines}) == 2
    for bad, message in [({"x": "Rows"}, "no axis 'Rows'"), ({"y": "speed"}, "y must be"), ({"y": "ratio"}, "a peer")]:
        with pytest.raises(ValueError, match=message):
            results.plot(**bad)


def test_a_plot_of_ratios():
    pytest.importorskip("matplotlib").use("agg")

    @benches.benchmark(Size=[1, 2], Impl=["mine", "slow", "slower"])
    def ranked(state, Size, Impl):
        return benches.Trial(lambda: None, clock=lambda launch: [len(Impl) if Impl != "mine" else Size / 2])

    results = benches.run(ranked, flags=["--cpu"], progress=False)
    assert list(results.plot(y="ratio").lines[0].get_ydata()) == [8, 4]
    assert results.best() == {"Size": 1, "Impl": "mine"}


def test_flags_that_tune_the_measurement_are_accepted_without_a_gpu(capsys):
    arguments = ["scale", "-a", "Elements=8", "-a", "Ring=bitset", "-a", "Impl=coopkit"]
    assert main(["--cpu", "--timeout", "3", "--no-batch", "--stopping-criterion=entropy", *arguments]) == 0
    assert (
        capsys.readouterr().err
        == "--timeout, --no-batch, --stopping-criterion: ignored, since NVBench measures only on a GPU.\n"
    )
