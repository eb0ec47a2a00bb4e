"""Faults that can be seen before any work starts: the error names the cause, and `out` is untouched."""

import numpy as np
import pytest
import scipy.sparse

import rings
from coopkit import (
    ScatterPlan,
    reduce,
    scale,
    scan,
    scatter_add,
    scatter_reduce,
    segmented_reduce,
    segmented_scan,
    spmv,
)

from ..support.backends import CPU
from ..support.cases import Chain, plan_reduce, run
from ..support.oracle import assert_same

X, TABLE, INTS = np.ones(4, np.float32), np.ones((4, 6), np.float32), np.ones(4, np.int32)
INDEX, OFFSETS, PAIR = np.int64([0, 1, 1, 0]), np.int64([0, 1, 4]), (np.ones(4, np.uint32),) * 2


def fault(kind, message, operation, *arguments, **options):
    return pytest.param(kind, message, operation, arguments, options, id=f"{operation.__name__}: {message}")


FAULTS = [
    fault(ValueError, "axis 2 is out of range", reduce, TABLE, axis=2),
    fault(ValueError, "axis -3 is out of range", scan, TABLE, axis=-3),
    fault(TypeError, "axis must be an integer", scan, TABLE, axis=(0, 1)),
    fault(TypeError, "axis must be an integer, not True", reduce, TABLE, axis=True),
    fault(ValueError, "needs an axis", scan, TABLE),
    fault(TypeError, "float32.*float64", reduce, np.ones(4), rings.PlusTimes(np.float32)),
    fault(TypeError, "uint64.*int32", reduce, INTS, rings.BitsetRing(np.uint64)),
    fault(TypeError, "BitsetRing.*float32", reduce, X, rings.BitsetRing()),
    fault(TypeError, "Min.*complex64", reduce, X.astype(np.complex64), rings.Min),
    fault(TypeError, "a tuple of 2 arrays", reduce, PAIR[0], Chain),
    fault(TypeError, "must be one array", reduce, (X, X)),
    fault(ValueError, "do not broadcast", scan, (PAIR[0], PAIR[0][:3]), Chain),
    fault(ValueError, "initial = 0.5 does not fit int64", reduce, INTS, initial=0.5),
    fault(ValueError, "initial = 2147483648 does not fit", scan, INTS, rings.PlusTimes(np.int32), initial=2**31),
    fault(TypeError, "initial must be a tuple of 2", reduce, PAIR, Chain, initial=1),
    fault(ValueError, "initial has shape", reduce, TABLE, axis=0, initial=X),
    fault(TypeError, "float64, the dtype of initial", reduce, TABLE, axis=1, initial=np.ones(4)),
    fault(ValueError, "alpha = 2.5 does not fit int32", scale, INTS, 2.5),
    fault(ValueError, "alpha = 1j does not fit float32", scale, X, 1j),
    fault(ValueError, "alpha has shape", scale, X, X),
    fault(TypeError, "alpha", scale, X, None),
    fault(TypeError, "index must hold integers, not float32", scatter_add, X, X, 2),
    fault(TypeError, "index must hold integers, not bool", scatter_add, X, INDEX > 0, 2),
    fault(ValueError, "index must have one dimension", scatter_add, X, INDEX.reshape(4, 1), 2),
    fault(ValueError, "x has length 4, but index has length 3", scatter_add, X, INDEX[:3], 2),
    fault(ValueError, "at least one dimension", scatter_add, np.array(1.0), INDEX[:1], 2),
    fault(ValueError, "size must be from 0 to .*not -1", scatter_add, X, INDEX, -1),
    fault(ValueError, "size must be from 0 to .*not 1099511627776", scatter_add, X, INDEX, 2**40),
    fault(TypeError, "size must be an integer", scatter_add, X, INDEX, 2.0),
    fault(ValueError, "accumulate.*needs one", scatter_add, X, INDEX, 2, accumulate=True),
    fault(ValueError, "has a finish", scatter_reduce, X, INDEX, 4, rings.Welford, accumulate=True, out=(INDEX, X, X)),
    fault(ValueError, "offsets is empty", segmented_reduce, X, OFFSETS[:0]),
    fault(TypeError, "offsets must hold integers", segmented_scan, X, X),
    fault(ValueError, "x has length 3", plan_reduce, X[:3], INDEX, 2, None),
    fault(ValueError, "gather has length 3", plan_reduce, X, INDEX, 2, None, gather=INDEX[:3]),
    fault(ValueError, r"weights has shape \(3,\)", plan_reduce, X, INDEX, 2, None, weights=X[:3]),
    fault(ValueError, r"weights has shape \(4, 3\)", plan_reduce, TABLE, INDEX, 2, None, weights=TABLE[:, :3]),
    fault(TypeError, "the dtype of the weights", plan_reduce, INTS, INDEX, 2, rings.PlusTimes(np.int32), weights=X),
    fault(TypeError, "must be a CSR matrix", spmv, TABLE, X),
    fault(ValueError, "needs pattern=True", spmv, (OFFSETS, INDEX, None), X),
    fault(ValueError, "4 column numbers", spmv, (OFFSETS, INDEX, X[:3]), X),
]


@pytest.mark.parametrize(("kind", "message", "operation", "arguments", "options"), FAULTS)
def test_the_error_names_the_cause(backend, kind, message, operation, arguments, options):
    with pytest.raises(kind, match=message):
        run(backend, operation, *arguments, **options)


# Each gives float32 of shape (4, 6) from `x` of that shape.
OPERATIONS = {
    "reduce": lambda to, x, **options: reduce(x.reshape(1, 4, 6), axis=0, **options),
    "scan": lambda to, x, **options: scan(x, axis=0, **options),
    "scale": lambda to, x, **options: scale(x, 2, **options),
    "segmented_reduce": lambda to, x, **options: segmented_reduce(x, to(np.arange(5)), **options),
    "segmented_scan": lambda to, x, **options: segmented_scan(x, to(OFFSETS), **options),
    "scatter": lambda to, x, **options: scatter_add(x, to(INDEX), 4, **options),
    "plan": lambda to, x, **options: ScatterPlan(to(INDEX), 4).reduce(x, **options),
    "spmv": lambda to, x, **options: spmv(to((np.arange(5), INDEX, X)), x, **options),
}
IN_PLACE = ("scan", "scale", "segmented_scan")
each_operation = pytest.mark.parametrize("operation", OPERATIONS.values(), ids=OPERATIONS)


@each_operation
def test_a_wrong_out_is_refused_and_untouched(backend, operation):
    for kind, message, shape, dtype, view in (
        (TypeError, "out has dtype float64, but the result has float32", (4, 6), np.float64, lambda out: out),
        (TypeError, "out has dtype int32", (4, 6), np.int32, lambda out: out),
        (ValueError, "out has shape", (6, 4), np.float32, lambda out: out),
        (ValueError, "out has shape", (24,), np.float32, lambda out: out),
        (TypeError, "as many arrays", (4, 6), np.float32, lambda out: (out, out)),
    ):
        before = np.full(shape, 99, dtype)
        out = backend.to(before)
        with pytest.raises(kind, match=message):
            operation(backend.to, backend.to(TABLE), out=view(out))
        assert_same(backend.back(out), before)


@pytest.mark.parametrize("name", OPERATIONS)
def test_out_may_overlap_x_only_exactly_and_only_item_for_item(backend, name):
    memory = backend.to(np.ones(48, np.float32))
    for x_start, out_start in ((0, 1), (1, 0), (0, 23), *([] if name in IN_PLACE else [(0, 0)])):
        x, out = (memory[start : start + 24].reshape(4, 6) for start in (x_start, out_start))
        with pytest.raises(ValueError, match="out overlaps x"):
            OPERATIONS[name](backend.to, x, out=out)
    assert (backend.back(memory) == 1).all()


def test_out_may_not_overlap_the_other_arguments(backend):
    x, index = backend.to((INDEX, INDEX))
    with pytest.raises(ValueError, match="out overlaps index"):
        scatter_add(x, index, 4, out=index)
    with pytest.raises(ValueError, match="out overlaps initial"):
        reduce(x.reshape(4, 1), axis=1, initial=index, out=index)
    out = backend.to(PAIR[0])
    with pytest.raises(ValueError, match="overlaps another array of out"):
        scan(backend.to(PAIR), Chain, out=(out, out))


@each_operation
def test_an_out_that_cannot_be_written_where_it_is(operation):
    read_only = np.zeros((4, 6), np.float32)
    read_only.flags.writeable = False
    for out in (read_only, np.zeros((4, 6), ">f4"), np.broadcast_to(np.float32(0), (4, 6))):
        with pytest.raises(ValueError, match="out must be a writable array"):
            operation(CPU.to, TABLE, out=out)


@each_operation
def test_host_and_device_do_not_mix(device_backend, operation):
    there = device_backend.to
    with pytest.raises(TypeError, match="out is on the host"):
        operation(there, there(TABLE), out=TABLE.copy())
    with pytest.raises(TypeError, match="x is on the host"):
        operation(there, TABLE, out=there(TABLE))


def test_a_host_index_does_not_serve_device_data(device_backend):
    x = device_backend.to(X)
    with pytest.raises(TypeError, match="index is on the host"):
        scatter_add(x, INDEX, 2)
    with pytest.raises(TypeError, match="the plan is on the host"):
        ScatterPlan(INDEX, 2).reduce(x)


def test_a_stream_is_only_for_device_arrays():
    with pytest.raises(ValueError, match="stream is for device arrays"):
        reduce(X, stream=0)


def test_a_stream_must_be_one(device_backend):
    with pytest.raises(TypeError, match="stream must be a CUDA stream"):
        reduce(device_backend.to(X), stream="default")


def test_a_matrix_must_fit_x():
    with pytest.raises(ValueError, match="A has 6 columns, but x has 4 rows"):
        spmv(scipy.sparse.csr_array(TABLE), X)


def test_sizes_past_the_limits_are_refused():
    many = np.broadcast_to(np.int8(0), (2**31,))
    with pytest.raises(ValueError, match="the limit is 2147483647"):
        scatter_add(many, many, 1)
    with pytest.raises(ValueError, match="the limit is 2147483647"):
        scatter_add(many[None], [0], 1)
    with pytest.raises(ValueError, match="more than 2147483647"):
        reduce(many[None], axis=0)
