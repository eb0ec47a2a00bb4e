"""The columns of pandas, Polars and Arrow as items, masks and indices. A null is a masked item."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import coopkit
import rings
from coopkit import ScatterPlan

pl = pytest.importorskip("polars")

B = 2**60
MAKERS = {
    "pandas": lambda values: pd.Series(pd.array(values)),
    "objects": lambda values: pd.Series(values, dtype=object),
    "categorical": lambda values: pd.Series(pd.array(values)).astype("category"),
    "pandas-arrow": lambda values: pd.Series(pd.arrays.ArrowExtensionArray(pa.array(values))),
    "polars": pl.Series,
    "sliced": lambda values: pa.array([values[-1], *values])[1:],
    "dictionary": lambda values: pa.table({"a": pa.array(values).dictionary_encode()})["a"],
    "chunks": lambda values: pa.chunked_array([pa.array(values)[:1], pa.array(values)[1:]]),
    "runs": lambda values: pc.run_end_encode(pa.array(values)),
    "masked": lambda values: np.ma.array(
        [values[0] if each is None else each for each in values], mask=[each is None for each in values]
    ),
}
each_kind = pytest.mark.parametrize("column", MAKERS.values(), ids=MAKERS)
each_table = pytest.mark.parametrize(
    "table", [lambda data: pd.DataFrame({k: pd.array(v) for k, v in data.items()}), pl.DataFrame, pa.table]
)


@each_kind
def test_a_null_is_left_out_and_the_dtype_stays(column):
    total = coopkit.reduce(column([B + 5, None, 7]))
    assert (total.dtype, total) == (np.int64, B + 12)
    assert coopkit.reduce(column([1, None, 3]), rings.ArgMax) == (3, 2)
    assert coopkit.reduce(column([1.0, None, 3.0]), rings.Welford) == (2, 2, 1)
    assert coopkit.reduce(column([True, None, True])) == 2


@each_kind
def test_a_null_in_where_is_false(column):
    assert coopkit.reduce([1, 2, 4, 8], where=column([True, None, False, True])) == 9
    assert coopkit.reduce(column([1, 2, 4, None]), where=column([True, None, False, True])) == 1


@pytest.mark.parametrize("seed", range(3))
def test_every_operation_with_a_mask_gives_what_that_mask_would(seed):
    rng = np.random.default_rng(seed)
    values, valid, asked, index = rng.integers(1, 99, 40), *(rng.random((2, 40)) < 0.7), rng.integers(0, 5, 40)
    column, offsets, plan = pa.array(values, mask=~valid), np.array([0, 7, 7, 40]), ScatterPlan(index, 5)
    for call in (
        coopkit.scan,
        lambda x, **mask: coopkit.scan((2, x), rings.Affine, **mask)[1],
        lambda x, **mask: coopkit.rolling(x, 3, offsets=offsets, **mask),
        lambda x, **mask: coopkit.segmented_reduce(x, offsets, **mask),
        lambda x, **mask: coopkit.segmented_scan(x, offsets, **mask),
        lambda x, **mask: coopkit.scatter_add(x, pa.array(index), 5, **mask),
        lambda x, **mask: plan.reduce(np.ones((40, 2), int), weights=x, **mask),
        plan.reduce,
        plan.scan,
        ScatterPlan.from_keys(index).reduce,
    ):
        np.testing.assert_array_equal(call(column), call(values, where=valid))
        np.testing.assert_array_equal(call(column, where=asked), call(values, where=valid & asked))
    gather = rng.integers(0, 40, 40)
    np.testing.assert_array_equal(plan.reduce(column, gather=gather), plan.reduce(values * valid, gather=gather))


@each_kind
def test_a_null_that_no_mask_can_express_is_refused_by_name(column):
    holes = column([0, None, 1])
    for name, call in {
        "index": lambda: coopkit.scatter_add([1, 2, 4], holes, 2),
        "offsets": lambda: coopkit.segmented_reduce([1], holes),
        "x": lambda: coopkit.scale(holes, 2),
        "a": lambda: coopkit.matmul(holes, [1, 2, 4]),
        "initial": lambda: coopkit.reduce(np.ones((2, 3), int), axis=0, initial=holes),
    }.items():
        with pytest.raises(ValueError, match=rf"{name}\[1\] is null"):
            call()


def test_nan_that_numpy_holds_stays_nan():
    for column in (
        pd.Series([1, np.nan]),
        pd.Series([1, np.nan]).array,
        pl.Series([1.0, np.nan]),
        pa.array([1, np.nan]),
    ):
        assert np.isnan(coopkit.reduce(column))
    assert np.isnan(coopkit.reduce(pd.DataFrame({"a": [1, np.nan], "b": [1, 2]})))


@each_table
def test_a_table_is_a_matrix(table):
    whole, holed = table({"a": [1, 2], "b": [4, 8]}), table({"a": [1, None], "b": [4, 8]})
    assert (coopkit.reduce(whole, axis=0).tolist(), coopkit.reduce(holed, axis=0).tolist()) == ([3, 12], [1, 12])
    assert coopkit.reduce(holed, axis=1, where=[False, True]).tolist() == [4, 8]
    assert coopkit.scatter_add(table({"a": [1, None], "b": [4, None]}), [0, 0], 1).tolist() == [[1, 4]]
    with pytest.raises(ValueError, match=r"x\[1, 0\] is null"):
        coopkit.scatter_add(holed, [0, 0], 1)
    with pytest.raises(ValueError, match=r"beside nulls it must have shape \(2, 2\)"):
        coopkit.rolling(holed, 2, offsets=[0, 2], where=[True, False])
    with pytest.raises(TypeError, match="must hold numbers or bools"):
        coopkit.reduce(table({"a": [1], "b": ["text"]}))


@each_table
def test_a_table_never_loses_the_bits_of_an_integer(table):
    plan = ScatterPlan.from_keys([0])
    assert plan.reduce(table({"t": [B], "v": [0.5]}), rings.Max).tolist() == [[B, 0.5]]
    with pytest.raises(ValueError, match="the int64 of column 0 would lose bits"):
        plan.reduce(table({"t": [B + 1], "v": [0.5]}), rings.Max)


def test_a_column_of_vectors_is_a_matrix():
    vectors = pl.Series([[9, 9], [1, 2], None, [4, None]], dtype=pl.Array(pl.Int64, 2))[1:]
    assert coopkit.reduce(vectors, axis=0).tolist() == [5, 2]


def test_columns_are_matched_by_position():
    x, where = pd.Series([1, 2], index=[0, 1]), pd.Series([True, False], index=[1, 0])
    assert coopkit.reduce(x, where=where) == 1


def test_no_column_is_written_to():
    for out in (pd.Series([0, 0]), np.ma.array([0, 0])):
        with pytest.raises(ValueError, match="out must be a writable array"):
            coopkit.scan([1, 2], out=out)


def test_bytes_are_read_as_a_bytearray_is():
    assert (
        coopkit.scan(b"\xff\x00\x02").tolist() == coopkit.scan(bytearray(b"\xff\x00\x02")).tolist() == [255, 255, 257]
    )
