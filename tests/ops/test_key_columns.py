"""The columns of pandas, Polars and Arrow, as keys and as values."""

import datetime
import decimal

import numpy as np
import pandas as pd
import pytest

import coopkit
from coopkit import ScatterPlan

pl, pa = pytest.importorskip("polars"), pytest.importorskip("pyarrow")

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
    np.testing.assert_array_equal(coopkit.rolling(values["y"], 2), [1, np.nan, np.nan, 7])


@each(pandas=pd.Series([None, None], dtype="Int8"), polars=pl.Series([None, None]), arrow=pa.nulls(2))
def test_nothing_but_nulls(column):
    plan = ScatterPlan.from_keys(column)
    assert (plan.size, plan.index.tolist()) == (0, [-1, -1])


@each(
    objects=pd.Series(["a", None], dtype=object),
    pandas=pd.Series(["a", None], dtype="string"),
    categorical=pd.Series(["a", None], dtype="category"),
    polars=pl.Series(["a", None]),
    polars_categorical=pl.Series(["a"], dtype=pl.Categorical),
    arrow=pa.array(["a", None]),
    dictionary=pa.array(["a"]).dictionary_encode(),
)
def test_strings_are_told_how_to_be_encoded(column):
    with pytest.raises(TypeError, match=r"keys holds strings.*pandas or Polars.*Arrow"):
        ScatterPlan.from_keys(column)


def test_the_encodings_that_the_message_names_keep_nulls_missing():
    words = ["b", None, "a", "b"]
    for codes in (
        pd.Series(words).rank(method="dense"),
        pl.Series(words).rank(method="dense"),
        pa.array(words).dictionary_encode().indices,
    ):
        first, missing, other, last = ScatterPlan.from_keys(codes).index
        assert (missing, last, {first, other}) == (-1, first, {0, 1})


@each(
    decimals=pa.array([decimal.Decimal(1)]),
    polars_decimals=pl.Series([decimal.Decimal(1)]),
    wide=pl.Series([1], dtype=pl.Int128),
    periods=pd.Series(pd.period_range("2026", periods=2)),
    lists=pa.array([[1], [2]]),
)
def test_other_types_are_refused(column):
    with pytest.raises(TypeError, match=r"keys (holds|has)"):
        ScatterPlan.from_keys(column)
