"""A repeated call reuses the steps of an earlier one, and must notice everything that differs."""

import gc
import sys
from unittest import mock

import numpy as np
import pytest

import coopkit
import rings
from coopkit._arrays import libraries
from coopkit._cuda.ops import atomics
from coopkit._run import perform
from coopkit._run.planning import Described

from ..support import oracle
from ..support.backends import CPU
from ..support.calls import Power
from ..support.cases import CHAIN, SUM, check
from ..support.oracle import assert_same

UNTIL_RECORDED = 1


@pytest.fixture
def long_ways(backend, monkeypatch):
    """Counts the calls that were not replayed."""
    coopkit.reduce(backend.to(np.ones(1)))  # a kind of array is only replayed once it is known
    calls, real = [], perform.plan_and_run
    monkeypatch.setattr(perform, "plan_and_run", lambda *arguments: calls.append(1) or real(*arguments))
    return calls


def record(operation, *arguments, **options):
    for _ in range(UNTIL_RECORDED + 1):  # one more, in case the kind of array is new
        operation(*arguments, **options)


def operations(backend, rng):
    """Pairs of a call and its answer."""
    x, index = rng.integers(0, 9, (2000, 8)).astype(np.float32), rng.integers(0, 50, 2000)
    offsets, column = np.r_[0, np.sort(index[:9] * 40), 2000], x[:, 0].copy()
    on, sums = backend.to, SUM.model
    plan = coopkit.ScatterPlan(on(index), 50)
    return [
        (lambda **more: coopkit.reduce(on(x), **more), x.sum()),
        (lambda **more: coopkit.scan(on(x), axis=0, initial=2, **more), x.cumsum(axis=0) + 2),
        (lambda **more: coopkit.scale(on(x), 3, **more), 3 * x),
        (
            lambda **more: coopkit.scatter_add(on(x), on(index), 50, check=False, **more),
            oracle.scatter_reduce(x, index, 50, sums),
        ),
        (
            lambda **more: coopkit.segmented_reduce(on(x), on(offsets), check=False, **more),
            oracle.segmented_reduce(x, offsets, sums),
        ),
        (
            lambda **more: coopkit.spmv(on((offsets, index, column)), on(column), check=False, **more),
            oracle.segmented_reduce(column * column[index], offsets, sums),
        ),
        (
            lambda **more: plan.reduce(on(x), gather=on(index), weights=on(column), check=False, **more),
            oracle.scatter_reduce(column[:, None] * x[index], index, 50, sums),
        ),
    ]


@pytest.mark.sanitize
@pytest.mark.parametrize("has_out", [False, True])
def test_replays_read_and_write_the_new_arrays(backend, long_ways, has_out):
    for seed in range(UNTIL_RECORDED + 2):
        long_ways.clear()
        pairs = operations(backend, np.random.default_rng(seed))
        for call, answer in pairs:
            out = backend.to(np.full_like(answer, -1)) if has_out else None
            assert_same(backend.back(call(out=out)), np.asarray(answer))
        assert len(long_ways) == (len(pairs) + 1 if seed < UNTIL_RECORDED else 0)  # and the plan


@pytest.mark.parametrize("backend", [CPU], ids=repr)
@pytest.mark.parametrize("case", [SUM, CHAIN], ids=str)
def test_host_replays_get_temporaries_of_their_own(backend, long_ways, case, rng):
    for _ in range(UNTIL_RECORDED + 2):
        long_ways.clear()
        x, index = case.draw(rng, (300_000,)), rng.integers(0, 7, 300_000)
        check(backend, coopkit.reduce, case, x)
        check(backend, coopkit.scan, case, x)
        check(backend, coopkit.scatter_reduce, case, x, index, 7, into=case.draw(rng, (7,)))
    assert not long_ways


def test_a_replay_still_reports_a_bad_index(backend, long_ways):
    x = backend.to(np.ones(3, np.float32))
    record(coopkit.scatter_add, x, backend.to(np.array([0, 1, 1])), 2)
    assert len(long_ways) == UNTIL_RECORDED
    with pytest.raises(IndexError, match=r"index\[2\] = 7"):
        coopkit.scatter_add(x, backend.to(np.array([0, 1, 7])), 2)


def test_a_repeated_call_still_checks_before_it_writes(backend):
    x, out = backend.to(np.ones(3, np.float32)), backend.to(np.zeros(2, np.float32))
    record(coopkit.scatter_add, x, backend.to(np.array([0, 1, 1])), 2, out=out)
    with pytest.raises(IndexError):
        coopkit.scatter_add(x, backend.to(np.array([0, 0, 7])), 2, out=out)
    assert backend.back(out).tolist() == [1, 2]


def test_an_array_passed_twice_is_two_arguments(backend):
    a, b = backend.to(np.array([2, 3], np.int32)), backend.to(np.array([5, 7], np.int32))
    record(coopkit.reduce, (a, a), rings.Affine())
    totals = [backend.back(coopkit.reduce(pair, rings.Affine())) for pair in ((a, a), (a, b), (b, a))]
    assert totals == [(6, 9), (6, 22), (35, 17)]


def test_equal_options_are_not_the_same_options(backend):
    x = backend.to(np.ones((2, 2), np.float32))
    record(coopkit.scale, x, 0.0)
    assert np.signbit(backend.back(coopkit.scale(x, -0.0))).all()
    record(coopkit.reduce, x, axis=1)
    with pytest.raises(TypeError, match="axis must be an integer"):
        coopkit.reduce(x, axis=True)


def test_options_that_print_alike_or_share_their_bits_are_not_the_same_options(backend):
    x = backend.to(np.ones(2))
    with np.printoptions(legacy="1.21"):  # as NumPy 1 does
        for alpha in (0.1, np.float32(0.1), np.float32(0.1).view(np.int32), np.float16(0.1)):
            record(coopkit.scale, x, alpha)
            assert backend.back(coopkit.scale(x, alpha))[0] == float(alpha)


def test_an_overlap_is_still_refused(backend):
    x, other = backend.to(np.ones(64, np.int32)), backend.to(np.ones(32, np.int32))
    record(coopkit.scan, x[:32], out=other)
    with pytest.raises(ValueError, match="out overlaps x"):
        coopkit.scan(x[:32], out=x[28:60])
    assert (backend.back(x) == 1).all()


def test_host_arrays_that_only_look_alike_take_their_own_way():
    x, out = np.arange(8, dtype=np.int32), np.zeros(8, np.int32)
    record(coopkit.scan, x, out=out)
    unaligned = np.frombuffer(b"\0" + x.tobytes(), np.int32, offset=1)
    for other in (np.repeat(x, 2)[::2], x[::-1].copy()[::-1], x.astype(">i4"), unaligned):
        record(coopkit.scan, other, out=out)
        assert out.tolist() == x.cumsum().tolist()
    assert coopkit.scan(np.ma.masked_array(x, x == 7), out=out)[-1] == 21
    with pytest.raises(ValueError, match="stream is for device arrays"):
        coopkit.scan(x, out=out, stream=0)
    out.flags.writeable = False
    with pytest.raises(ValueError, match="writable"):
        coopkit.scan(x, out=out)


def test_a_replayed_total_is_still_a_numpy_scalar():
    assert {type(coopkit.reduce(np.ones(3, np.float32))) for _ in range(UNTIL_RECORDED + 2)} == {np.float32}


def test_tensors_that_only_look_alike_are_not_replayed():
    torch = pytest.importorskip("torch")
    record(coopkit.reduce, torch.ones(4))
    assert coopkit.reduce(torch.ones(4, requires_grad=True)).requires_grad
    for other in (torch.ones(4, device="meta"), torch.ones(4).to_sparse()):
        with pytest.raises(TypeError, match="dense CPU or CUDA tensor"):
            coopkit.reduce(other)


def test_a_view_with_other_strides_is_another_call(backend):
    x = backend.to(np.arange(16, dtype=np.int32).reshape(4, 4))
    record(coopkit.reduce, x, axis=0)
    assert backend.back(coopkit.reduce(x.T, axis=0)).tolist() == [6, 22, 38, 54]


def test_a_pointer_into_a_buffer_follows_the_buffer(backend, long_ways, monkeypatch):
    """A long scatter by atomics takes several launches, and each starts further into the same arrays."""
    monkeypatch.setattr(atomics, "_MOST_ITEMS_PER_LAUNCH", 64)
    kept = []
    for value in (1, 2, 3):
        kept.append(backend.to((np.full(200, value, np.int32), np.full(200, value))))
        assert backend.back(coopkit.scatter_add(*kept[-1], 4))[value] == 200 * value
    assert len(long_ways) == UNTIL_RECORDED


def test_a_call_in_place_is_replayed_only_in_place(backend, long_ways):
    x = backend.to(np.ones(64, np.int32))
    record(coopkit.scale, x[:32], 2, out=x[:32])
    assert len(long_ways) == UNTIL_RECORDED
    with pytest.raises(ValueError, match="out overlaps x"):
        coopkit.scale(x[:32], 2, out=x[4:36])


@pytest.mark.parametrize("has_exchange", [True, False])
def test_strided_tensors_and_mixed_libraries_are_replayed(has_exchange, monkeypatch):
    torch = pytest.importorskip("torch")
    x, index = torch.arange(24.0).reshape(6, 4), np.array([0, 1, 1])
    record(coopkit.scatter_add, x[::2], index, 2)
    if not has_exchange:  # as older releases of torch
        monkeypatch.setattr(libraries.by_type[torch.Tensor], "exchange", 0)
    for view in (x[::2], x[:3], x[:, :3].T, x[:1].expand(3, 4)):
        record(coopkit.scatter_add, view, index, 2)
        with mock.patch.object(perform, "plan_and_run", side_effect=AssertionError):
            result = coopkit.scatter_add(view, index, 2)
        assert result.tolist() == [view[0].tolist(), (view[1] + view[2]).tolist()]
    for other in (torch._neg_view(x)[::2], x.view(torch.int32)[::2]):
        assert coopkit.scatter_add(other, index, 2)[0].tolist() == other[0].tolist()
    strided = x[::2]
    x.untyped_storage().resize_(20 * 4 - 1)
    with pytest.raises(ValueError, match="freed or resized"):
        coopkit.scatter_add(strided, index, 2)


def test_replays_leave_every_reference_count_as_it_was():
    torch = pytest.importorskip("torch")
    x, tensor, alpha, large, unknown = np.ones(3), torch.ones(3), np.float64(2), 2**70, [1.0]
    watched = x, tensor, alpha, large, unknown, tensor.dtype, libraries.by_type

    def calls():
        for _ in range(2000):
            coopkit.scale(x, alpha, out=np.empty(3)), coopkit.scale(tensor, large), coopkit.reduce(unknown)
        gc.collect()
        return [*map(sys.getrefcount, watched)], sys.getallocatedblocks()

    (_, _), (counts, blocks), (later_counts, later_blocks) = calls(), calls(), calls()
    assert later_counts == counts and later_blocks < blocks + 1000  # a leak would take one for each round


def test_arguments_too_many_for_a_signature_take_the_full_way():
    assert [coopkit.reduce((1,) * 2000) for _ in range(3)] == [2000] * 3


def test_a_call_without_a_signature_is_planned_once_for_its_views():
    with mock.patch.object(Described, "_plan", autospec=True, side_effect=Described._plan) as plan:
        assert [coopkit.scale([k, 1.0], 2).tolist() for k in (1.0, 2.0, 3.0)] == [[2, 2], [4, 2], [6, 2]]
        assert plan.call_count == 1
    assert [np.signbit(coopkit.scale([1.0], alpha)[0]) for alpha in (0.0, -0.0)] == [False, True]
    assert [len(coopkit.scatter_add([1], [0], size)) for size in (2, 3, np.array(4), np.array(5))] == [2, 3, 4, 5]
    assert [coopkit.scan([1, 2], reverse=each).tolist() for each in (False, True)] == [[1, 3], [3, 2]]
    assert [coopkit.reduce([1, 2], ring) for ring in (None, rings.Max)] == [3, 2]


def test_a_copy_of_a_ring_is_not_bound_again_unless_it_differs(backend):
    x, first, other = backend.to(np.arange(5.0)), Power(), Power()
    record(coopkit.reduce, x, first)
    with mock.patch("coopkit._run.recordings.bind", side_effect=AssertionError("the ring was bound")):
        assert backend.back(coopkit.reduce(x, Power())) == 30
    other.power = 3
    assert backend.back(coopkit.reduce(x, other)) == 100
    first.power = 1
    assert [backend.back(coopkit.reduce(x, each)) for each in (Power(), first, other)] == [30, 10, 100]
