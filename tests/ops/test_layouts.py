"""Arrays as users really hold them give the clean array's result, or an error that names the cause."""

import array

import numpy as np
import pytest

import coopkit
import rings
from coopkit import ScatterPlan, reduce, scale, scan, scatter_add, segmented_reduce, spmv

from ..support import cases, oracle
from ..support.cases import SUM
from ..support.oracle import assert_same

VIEWS = {
    "every other row": lambda x: x[::2],
    "every third column": lambda x: x[:, 1::3],
    "one column": lambda x: x[:, 5],
    "a block": lambda x: x[3:50, 2:19],
    "transposed": lambda x: x.T,
    "reversed": lambda x: x[::-1],
    "reversed both ways": lambda x: x[::-2, ::-1],
    "three axes": lambda x: x.reshape(6, 10, 37)[1:, ::3, 4:9],
    "no rows": lambda x: x[:0, ::2],
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_views(backend, view, rng):
    x = SUM.draw(rng, (60, 37))
    here, there = view(x), view(backend.to(x))
    index = rng.integers(0, 5, len(here))
    assert_same(backend.back(reduce(there)), here.sum())
    assert_same(backend.back(scan(there, axis=0)), here.cumsum(axis=0))
    assert_same(backend.back(scale(there, 2)), 2 * here)
    assert_same(
        backend.back(scatter_add(there, backend.to(index), 5)), oracle.scatter_reduce(here, index, 5, SUM.model)
    )


@pytest.mark.parametrize("name", ["uint8", "float16", "float64", "complex128"])
def test_views_of_every_item_size(backend, name, rng):
    case = cases.sum_of(name)
    x = case.draw(rng, (50, 41))
    assert_same(backend.back(reduce(backend.to(x)[::-1, ::2], case.ring)), oracle.reduce(x[::-1, ::2], case.model))


def test_fields_may_be_the_columns_of_one_array(backend, rng):
    pair = cases.CHAIN.draw(rng, (999,))
    both = backend.to(np.stack(pair, axis=1))
    assert_same(backend.back(scan((both[:, 0], both[:, 1]), cases.Chain)), oracle.scan(pair, cases.CHAIN.model))


def test_indices_offsets_and_weights_may_be_views(backend, rng):
    edges, weights, x = rng.integers(0, 9, (200, 2)), SUM.draw(rng, (400,)), SUM.draw(rng, (9, 8))
    pairs, factors = backend.to((edges, weights))
    result = ScatterPlan(pairs[:, 0], 9).reduce(backend.to(x), gather=pairs[:, 1], weights=factors[::2])
    expected = oracle.scatter_reduce(x, edges[:, 0], 9, SUM.model, gather=edges[:, 1], weights=weights[::2])
    assert_same(backend.back(result), expected)
    result = segmented_reduce(factors, backend.to(np.arange(401))[::100])
    assert_same(backend.back(result), weights.reshape(4, 100).sum(axis=1))


def test_inputs_are_left_as_they_were(backend, rng):
    arrays = SUM.draw(rng, (5000,)), rng.integers(0, 50, 5000), np.int64([0, 7, 5000])
    x, index, offsets = there = backend.to(arrays)
    reduce(x), scan(x), scale(x, 2), segmented_reduce(x, offsets), spmv((offsets, index, x), x)
    scatter_add(x, index, 50), scatter_add(x, index, 50, deterministic=True)
    assert_same(backend.back(there), arrays)


class OnlyDLPack:
    def __init__(self, values):
        self.__dlpack__, self.__dlpack_device__ = values.__dlpack__, values.__dlpack_device__


def _read_only(x):
    x.flags.writeable = False
    return x


def _field_of_packed_records(x):
    records = np.zeros(len(x), [("tag", "u1"), ("value", x.dtype)])
    records["value"] = x
    return records["value"]


HOLDERS = {
    "read-only": _read_only,
    "byte-swapped": lambda x: x.astype(">f8"),
    "unaligned": lambda x: np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1),
    "field of packed records": _field_of_packed_records,
    "list": np.ndarray.tolist,
    "tuple": lambda x: tuple(x.tolist()),
    "memoryview": memoryview,
    "array.array": lambda x: array.array("d", x),
    "DLPack": OnlyDLPack,
    "pandas column": lambda x: pytest.importorskip("pandas").DataFrame({"a": x, "b": x}, index=x.argsort())["b"],
}


@pytest.mark.parametrize("hold", HOLDERS.values(), ids=HOLDERS)
def test_other_holders_on_the_host(hold, rng):
    x = rng.integers(-9, 9, 101).astype(float)
    assert_same(scan(hold(x.copy())), x.cumsum())


def test_broadcast_and_fortran_order():
    row = np.float32([1, 2, 4])
    assert_same(reduce(np.broadcast_to(row, (1000, 3)), axis=0), 1000 * row)
    fortran = np.asfortranarray(np.float32([[3, 2], [1, 4]]))
    assert_same(reduce(fortran, rings.ArgMin), (np.float32(1), np.int64(2)))


def test_a_memory_map_is_read_and_written_in_place(tmp_path):
    mapped = np.memmap(tmp_path / "items", np.int32, "w+", shape=(100,))
    mapped[:] = 1
    scan(mapped, out=mapped)
    mapped.flush()
    assert np.fromfile(tmp_path / "items", np.int32).tolist() == list(range(1, 101))


def test_plain_lists_everywhere():
    assert scatter_add([1, 2, 4], [1, 0, 1], 2).tolist() == [2, 5]
    assert scatter_add([], [], 2).tolist() == [0, 0]
    assert reduce(np.ones((2, 2), np.float32), axis=0, initial=[0.5, 1]).tolist() == [2.5, 3]
    assert [each.tolist() for each in scan(([2, 3], [1, 1]), rings.Affine)] == [[2, 6], [1, 4]]


def test_any_byte_but_zero_is_true(backend):
    flags = np.uint8([0, 2, 255, 1] * 300).view(bool)
    assert cases.run(backend, reduce, flags) == 900


REFUSED = {
    "text": (lambda: np.array(["a"]), TypeError, "dtype <U1"),
    "objects": (lambda: np.array([1, None]), TypeError, "dtype object"),
    "dates": (lambda: np.array(["2020"], "datetime64[Y]"), TypeError, "dtype datetime64"),
    "records": (lambda: np.zeros(2, "i4,i4"), TypeError, "dtype"),
    "long double": (lambda: np.ones(2, np.longdouble), TypeError, "dtype float128"),
    "ragged": (lambda: [[1], [2, 3]], ValueError, "x is not an array"),
    "None": (lambda: None, TypeError, "not NoneType"),
    "generator": (lambda: iter([1]), TypeError, "must be an array"),
}


@pytest.mark.parametrize(("make", "kind", "message"), REFUSED.values(), ids=REFUSED)
def test_what_cannot_be_read_is_refused(make, kind, message):
    with pytest.raises(kind, match=message):
        coopkit.reduce(make())


def test_a_missing_value_in_pandas_is_never_a_number():
    column = pytest.importorskip("pandas").Series([1, None, 2], dtype="Int64")
    assert reduce(column, rings.Min) == 1
