"""`spmv` against the oracle and against SciPy."""

import numpy as np
import pytest
import scipy.sparse

import rings
from coopkit import spmv

from ..support import cases
from ..support.cases import CHAIN, SUM, check, check_misaligned, each_case, run, sized
from ..support.groupings import mixed_lengths, offsets_of, segment_lengths
from ..support.oracle import assert_same

COLUMNS = 211


def matrix(case, rng, lengths, dtype=np.int32):
    """Column numbers are unsorted and repeat, as CSR allows."""
    offsets = offsets_of(lengths, dtype)
    return offsets, rng.integers(0, COLUMNS, offsets[-1], dtype), case.draw(rng, (offsets[-1],))


@each_case(SUM, CHAIN)
def test_every_pattern_of_row_lengths(backend, case, rng):
    for lengths in segment_lengths(rng, sized(backend, 30_000, 150_000)).values():
        check(backend, spmv, case, matrix(case, rng, lengths), case.draw(rng, (COLUMNS,)))


@each_case(SUM, CHAIN)
def test_every_width_of_x(backend, case, rng):
    for width in (1, 3, 4, 8, 64, 72, 130, 1030):
        lengths = mixed_lengths(rng, min(4000, 60_000 // width))
        check(backend, spmv, case, matrix(case, rng, lengths), case.draw(rng, (COLUMNS, width)))


@each_case(cases.MIN_PLUS, cases.BOOLEAN, cases.LOG_SUM_EXP, cases.sum_of("float16"), cases.sum_of("complex64"))
def test_other_rings(backend, case, rng):
    check(backend, spmv, case, matrix(case, rng, mixed_lengths(rng, 9000), np.int64), case.draw(rng, (COLUMNS,)))


@each_case(cases.BITSET, cases.ARG_MIN)
def test_pattern_needs_neither_values_nor_mul(backend, case, rng):
    offsets, columns, _ = matrix(case, rng, mixed_lengths(rng, 9000))
    for values in (None, np.ones(len(columns), np.float64)):
        check(backend, spmv, case, (offsets, columns, values), case.draw(rng, (COLUMNS,)), pattern=True)


def test_accumulate_combines_on_the_left(backend, rng):
    lengths = mixed_lengths(rng, 20_000)
    into = CHAIN.draw(rng, (len(lengths),))
    check(backend, spmv, CHAIN, matrix(CHAIN, rng, lengths), CHAIN.draw(rng, (COLUMNS,)), into=into)


def test_misaligned(backend, rng):
    for row in ((), (4,)):
        check_misaligned(backend, spmv, SUM, matrix(SUM, rng, mixed_lengths(rng, 9000)), SUM.draw(rng, (COLUMNS, *row)))


def test_a_stored_zero_is_an_edge(backend):
    graph = np.int64([0, 1, 1]), np.int64([1]), np.int32([0])
    assert_same(run(backend, spmv, graph, np.int32([5, 3]), rings.MinPlus()), np.int32([3, 2**31 - 1]))


def test_matrices_without_entries(backend):
    for rows in (0, 3):
        empty = np.zeros(rows + 1, np.int32), np.int32([]), np.float32([])
        assert_same(run(backend, spmv, empty, np.float32([])), np.zeros(rows, np.float32))


@pytest.mark.parametrize("kind", [scipy.sparse.csr_matrix, scipy.sparse.csr_array])
def test_scipy_matrices(kind, rng):
    dense = SUM.draw(rng, (40, 30)) * (rng.random((40, 30)) < 0.2)
    for x in (SUM.draw(rng, (30,)), SUM.draw(rng, (30, 5)), SUM.draw(rng, (30,)).astype(np.float64)):
        assert_same(spmv(kind(dense), x), dense @ x)
    assert_same(spmv(kind((0, 0), dtype=np.float32), np.float32([])), np.float32([]))


@pytest.mark.parametrize("name", ["csc", "coo", "bsr", "dia", "lil", "dok"])
def test_other_formats_are_refused_by_name(name):
    with pytest.raises(TypeError, match=f"{name.upper()}.*tocsr"):
        spmv(scipy.sparse.csr_array(np.triu(np.ones((3, 3)))).asformat(name), np.ones(3))


def test_a_transpose_is_never_read_as_csr():
    with pytest.raises(TypeError, match="CSC"):
        spmv(scipy.sparse.csr_array(np.triu(np.ones((3, 3)))).T, np.ones(3))
