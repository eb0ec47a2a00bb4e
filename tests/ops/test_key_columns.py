"""The columns of pandas, Polars and Arrow, as keys."""

import datetime
import decimal
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from coopkit import ScatterPlan

pl = pytest.importorskip("polars")

LARGE = 2**62 + 1  # as floats, this and its neighbour would be equal
NUMBERS = [LARGE + 1, None, LARGE, LARGE + 1]
DAYS = [datetime.date(2026, 3, 2), None, datetime.date(2026, 3, 1), datetime.date(2026, 3, 2)]
TIMES = [day and datetime.datetime(day.year, day.month, day.day, tzinfo=datetime.timezone.utc) for day in DAYS]
FLOATS = [2.5, None, -1.0, 2.5]
FLAGS = [True, None, False, True]


def each(**columns):
    return pytest.mark.parametrize("column", columns.values(), ids=columns)


def assert_groups(column, keys):
    plan = ScatterPlan.from_keys(column)
    assert (plan.index.tolist(), plan.keys.dtype.kind) == ([1, -1, 0, 1], keys.dtype.kind)
    np.testing.assert_array_equal(plan.keys, keys)


@each(
    pandas=pd.Series(NUMBERS, dtype="Int64"),
    pandas_array=pd.array(NUMBERS, dtype="Int64"),
    pandas_index=pd.Index(NUMBERS, dtype="Int64"),
    pandas_arrow=pd.Series(pd.arrays.ArrowExtensionArray(pa.array(NUMBERS))),
    pandas_objects=pd.Series(NUMBERS, dtype=object),
    categorical=pd.Series(pd.Categorical.from_codes([0, -1, 2, 0], [LARGE + 1, 5, LARGE])),
    nullable_categorical=pd.Series(NUMBERS, dtype="Int64").astype("category"),
    polars=pl.Series(NUMBERS),
    arrow=pa.array([0, *NUMBERS])[1:],
    chunks=pa.chunked_array([NUMBERS[:2], NUMBERS[2:]]),
    dictionary=pa.array(NUMBERS).dictionary_encode(),
    masked=np.ma.array([LARGE + 1, 3, LARGE, LARGE + 1], mask=[0, 1, 0, 0]),
    list=NUMBERS,
    runs=pc.run_end_encode(pa.array(NUMBERS)),
    null_in_dictionary=pa.array(NUMBERS).dictionary_encode(null_encoding="encode"),
)
def test_a_null_integer_never_passes_through_a_float(column):
    assert_groups(column, np.int64([LARGE, LARGE + 1]))
    with pytest.raises(ValueError, match="keys has nulls, which int64 cannot hold"):
        ScatterPlan.from_keys(column, dropna=False)


@each(pandas=pd.Series(FLAGS, dtype="boolean"), polars=pl.Series(FLAGS), arrow=pa.array(FLAGS))
def test_bools(column):
    assert_groups(column, np.array([False, True]))


@each(
    pandas=pd.Series(FLOATS),
    nullable=pd.Series(FLOATS, dtype="Float32"),
    categorical=pd.Series(FLOATS, dtype="category"),
    polars=pl.Series(FLOATS),
    arrow=pa.array(FLOATS),
)
def test_a_null_float_is_nan(column):
    assert_groups(column, np.float64([-1, 2.5]))
    np.testing.assert_array_equal(ScatterPlan.from_keys(column, dropna=False).keys, [-1, 2.5, np.nan])


@each(
    pandas=pd.Series(pd.to_datetime(DAYS)),
    zoned=pd.Series(TIMES).dt.tz_convert(datetime.timezone(datetime.timedelta(hours=9))),
    pandas_arrow=pd.Series(pd.arrays.ArrowExtensionArray(pa.array(DAYS))),
    polars=pl.Series(DAYS),
    polars_zoned=pl.Series(TIMES),
    arrow=pa.array(DAYS),
    chunks=pa.chunked_array([DAYS]),
    arrow_zoned=pa.array(TIMES),
    swapped=np.array(DAYS, ">M8[D]"),
)
def test_dates(column):
    assert_groups(column, np.array(["2026-03-01", "2026-03-02"], "M8[D]"))
    assert np.isnat(ScatterPlan.from_keys(column, dropna=False).keys).tolist() == [False, False, True]


@pytest.mark.parametrize("table", [pd.DataFrame, pl.DataFrame, pa.table])
def test_a_table_is_its_columns_and_its_values_go_in_as_they_are(table):
    plan = ScatterPlan.from_keys(table({"a": [2, 1, 2, 2], "b": FLOATS}))
    assert [keys.tolist() for keys in plan.keys] == [[2, 2], [-1, 2.5]]
    values = table({"x": [1, 2, 3, 4], "y": [1.0, None, 3.0, 4.0]})
    assert (plan.reduce(values["x"]).tolist(), plan.scan(values["y"]).tolist()) == ([3, 5], [1, 0, 3, 5])


@each(pandas=pd.Series([None, None], dtype="Int8"), polars=pl.Series([None, None]), arrow=pa.nulls(2))
def test_nothing_but_nulls(column):
    plan = ScatterPlan.from_keys(column)
    assert (plan.size, plan.index.tolist()) == (0, [-1, -1])


WORDS = ["pear", None, "fig", "pear"]


@each(
    objects=pd.Series(WORDS, dtype=object),
    pandas=pd.Series(WORDS, dtype="string"),
    categorical=pd.Series(pd.Categorical(WORDS, ["pear", "unused", "fig"])),
    polars=pl.Series(WORDS),
    polars_categorical=pl.Series(WORDS, dtype=pl.Categorical),
    arrow=pa.array(WORDS),
    views=pa.array(WORDS, pa.string_view()),
    dictionaries=pa.chunked_array([pa.array(part).dictionary_encode() for part in (WORDS[:2], WORDS[2:])]),
    repeats_in_dictionary=pa.DictionaryArray.from_arrays([0, 1, 2, 3], WORDS),
    list=WORDS,
    masked=np.ma.array(["pear", "x", "fig", "pear"], mask=[0, 1, 0, 0]),
)
def test_strings(column):
    assert_groups(column, np.array(["fig", "pear"], object))
    kept = pickle.loads(pickle.dumps(ScatterPlan.from_keys((column, [1] * 4), dropna=False)))
    assert (kept.keys[0].tolist(), kept.index.tolist()) == (["fig", "pear", None], [1, 2, 0, 1])


@each(
    bins=pd.cut(pd.Series([9, None, 1, 8]), [0, 5, 10]),
    intervals=pd.Series(pd.arrays.IntervalArray.from_tuples([(5, 9), None, (1, 2), (5, 9)])),
    periods=pd.Series(pd.to_datetime(DAYS)).dt.to_period("D"),
    decimals=pd.Series([each and decimal.Decimal(each) for each in FLOATS]),
    times=pd.Series([datetime.time(9), None, datetime.time(8), datetime.time(9)]),
    ordered=pd.Series(pd.Categorical([10, None, 30, 10], [30, 20, 10], ordered=True)),
    ordered_words=pd.Series(pd.Categorical(["high", None, "low", "high"], ["low", "high"], ordered=True)),
)
def test_labels_are_grouped_as_pandas_does(column):
    plan, theirs = ScatterPlan.from_keys(column), pd.Series([1, 2, 4, 8]).groupby(column, observed=True).sum()
    assert (plan.keys.tolist(), plan.reduce([1, 2, 4, 8]).tolist()) == (theirs.index.tolist(), theirs.tolist())


def test_an_enum_keeps_its_order_and_python_dates_are_dates():
    assert_groups(pl.Series(WORDS[::-1], dtype=pl.Enum(["fig", "pear"])).reverse(), np.array(["fig", "pear"], object))
    assert ScatterPlan.from_keys(pl.Series(WORDS, dtype=pl.Enum(["pear", "fig"]))).keys.tolist() == ["pear", "fig"]
    assert_groups(pd.Series(pd.to_datetime(DAYS)).dt.date, np.array(["2026-03-01", "2026-03-02"], "M8[D]"))


def test_a_zoned_key_is_the_same_instant():
    midnight = pd.Series(
        pd.to_datetime(["2026-03-02"]).tz_localize(zone := datetime.timezone(datetime.timedelta(hours=9)))
    )
    assert pd.DatetimeIndex(ScatterPlan.from_keys(midnight).keys, tz="UTC").tz_convert(zone)[0] == midnight[0]


@each(none=pa.array([], pa.string()), no_chunks=pa.chunked_array([], pa.string()), nulls=pa.array([None], pa.string()))
def test_no_strings_make_no_groups(column):
    plan = ScatterPlan.from_keys(column)
    assert (plan.size, plan.keys.tolist()) == (0, [])


@each(
    wide=pl.Series([1], dtype=pl.Int128),
    lists=pa.array([[1], [2]]),
    mixed=pd.Series([1, "a"]),
    objects=pl.Series([object()]),
)
def test_other_types_are_refused(column):
    with pytest.raises(TypeError, match=r"keys (holds|has)"):
        ScatterPlan.from_keys(column)
