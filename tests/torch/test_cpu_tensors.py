"""torch tensors on the host run on the CPU back end and come back as tensors."""

import numpy as np
import pytest

import coopkit
import rings


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def test_results_are_tensors(torch):
    x = torch.arange(12.0).reshape(4, 3)
    torch.testing.assert_close(coopkit.reduce(x), x.sum())
    torch.testing.assert_close(coopkit.scan(x.T, axis=1), x.T.cumsum(1))
    torch.testing.assert_close(coopkit.reduce(x, rings.ArgMax, axis=0), tuple(x.max(0)))
    plan = coopkit.ScatterPlan(torch.tensor([1, 1, 0, 1]), 2)
    torch.testing.assert_close(plan.counts, torch.tensor([1, 3]))
    torch.testing.assert_close(plan.reduce(x), torch.stack([x[2], x[0] + x[1] + x[3]]))


def test_out_is_written_in_place_and_numpy_may_join_in(torch):
    out = torch.zeros(2)
    assert coopkit.scatter_add(torch.ones(3), np.array([1, 1, 0]), 2, out=out) is out
    assert out.tolist() == [1, 2]


def test_bfloat16(torch):
    x = torch.ones(1024, dtype=torch.bfloat16)
    torch.testing.assert_close(coopkit.reduce(x), torch.tensor(1024, dtype=torch.bfloat16))
    torch.testing.assert_close(coopkit.scan(x[::2], rings.Max), x[::2])


def test_a_lazy_conjugate_is_applied(torch):
    assert coopkit.reduce(torch.tensor([1 + 2j, 3 + 4j]).conj()).item() == 4 - 6j


def test_a_gradient_is_never_dropped_silently(torch):
    x = torch.ones(3, requires_grad=True)
    with pytest.raises(ValueError, match="requires a gradient"):
        coopkit.reduce(x, out=torch.empty(()))
    assert coopkit.reduce(x).requires_grad
    with torch.no_grad():
        assert coopkit.reduce(x) == 3


@pytest.mark.filterwarnings("ignore:Sparse")
def test_sparse_tensors(torch):
    dense, x = torch.tensor([[0.0, 2], [3, 4], [0, 0]]), torch.tensor([10.0, 1])
    torch.testing.assert_close(coopkit.spmv(dense.to_sparse_csr(), x), dense @ x)
    for matrix, name in ((dense.T.to_sparse_csr().t(), "CSC"), (dense.to_sparse(), "COO")):
        with pytest.raises(TypeError, match=name):
            coopkit.spmv(matrix, x)
    with pytest.raises(TypeError, match="must be a dense"):
        coopkit.reduce(dense.to_sparse())


def test_a_tensor_without_data(torch):
    with pytest.raises(TypeError, match="meta"):
        coopkit.reduce(torch.empty(3, device="meta"))
