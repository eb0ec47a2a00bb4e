"""The sweep's draw, its inputs, and its answers against the built-in rings run as plain Python."""

import functools
import math
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from benches._check import WrongResult
from benches.workloads.sweep import reference
from benches.workloads.sweep.algebra import ALGEBRAS
from benches.workloads.sweep.cases import ITEM_BYTES, OPERATIONS, Case, Layout, draw
from benches.workloads.sweep.inputs import ALPHA, Inputs

torch = pytest.importorskip("torch")

DRAWN = [draw(seed, number, on_gpu=True) for seed in range(30) for number in range(1, 301)]


def input_bytes(case):
    item, index = ITEM_BYTES[case.dtype], ITEM_BYTES.get(case.index_dtype, 0)
    indices = case.shape[0] if case.has_index else case.groups + 1 + case.entries
    times = 8 * case.shape[case.axis] if case.operation == "rolling(by)" else 0
    matrix = case.rows * case.shape[-1 if case.operation == "chain" else 0]
    return (math.prod(case.shape) * case.algebra.fields + case.entries + matrix) * item + indices * index + times


def test_sizes_are_log_uniform_and_never_a_power_of_two():
    plain = [case for case in DRAWN if not (case.rows or case.trains or case.operation == "rolling(by)")]
    sizes = np.array([input_bytes(case) for case in plain])
    assert 1e4 <= sizes.min() < sizes.max() < 1.01e9
    assert np.quantile(np.log10(sizes), [0.1, 0.5, 0.9]) == pytest.approx([4.5, 6.5, 8.5], abs=0.15)
    assert all(min(case.shape) >= 2 and math.prod(case.shape).bit_count() > 1 for case in DRAWN)
    assert all(case.by_wall_clock for case in plain if input_bytes(case) < 3.9e6)


def test_the_draw_reaches_everything():
    assert Counter(case.operation for case in DRAWN) == dict.fromkeys(OPERATIONS, 600)
    assert {case.ring for case in DRAWN} == set(ALGEBRAS)
    assert {case.dtype for case in DRAWN} == set(ITEM_BYTES)
    assert len({(case.operation, case.layout.name, case.trains) for case in DRAWN}) == len(OPERATIONS) * 4 * 2
    assert len({(case.operation, case.pattern) for case in DRAWN if case.groups}) == 8 * 3
    thin = {(case.shape.index(2), case.axis) for case in DRAWN if len(case.shape) == 2 and 2 in case.shape}
    assert thin == {(short, axis) for short in (0, 1) for axis in (0, 1, None)}


def test_a_seed_keeps_its_cases():
    """Published results name their cases by seed and number."""
    assert [draw(1, number, on_gpu=True).label for number in (2, 5)] == [
        "scan PlusTimes bfloat16 229113175 sliced(1+452959) axis=0",
        "scatter_reduce Stacked3 float32 2516x2 strided(4:1) groups=100 uniform index=int64 +gradient",
    ]


@pytest.mark.parametrize("number", range(1, 49))
def test_inputs_are_what_the_label_says(number):
    whole = draw(2, number, on_gpu=False)
    for case in whole, whole.part(16):
        inputs = Inputs(case, "cpu", seed=0)
        strides, start, _ = case.layout.place(case.shape)
        item, rank = math.prod(case.algebra.item_axes), len(case.shape)
        found = {(x.shape[:rank], x.stride()[:rank], x.storage_offset()) for x in inputs.x}
        assert found == {(case.shape, tuple(each * item for each in strides), start * item)}
        assert inputs.bytes == input_bytes(case)
        assert case is whole or case.work <= max(whole.work / 4, 4096)
        if case.groups:
            assert inputs.offsets[-1] == (case.entries or case.shape[0])
        if case.entries:
            assert 0 <= inputs.columns.min() <= inputs.columns.max() < case.groups
            places = inputs.keys(0, case.entries).long() * case.groups + inputs.columns
            assert (places.diff() > 0).all()


def test_index_patterns():
    case = Case("scatter_reduce", "Max", "int8", (2**16,), groups=2**10 - 1, index_dtype="int32")
    uniform, skewed, ordered = (
        Inputs(replace(case, pattern=pattern), "cpu", 0).index for pattern in ("uniform", "skewed", "sorted")
    )
    assert uniform.bincount().max() < 2 * 64
    assert skewed.bincount().max() == pytest.approx(2**16 / 10, rel=0.1)
    assert ordered.tolist() == sorted(uniform.tolist()) != uniform.tolist()


def plain_total(ring, items):
    """`items` are pairs of a position and a tuple of fields."""
    lift = getattr(ring, "lift", lambda item: item)
    states = [
        lift(*item, position) if type(ring).__name__.startswith("Arg") else lift(item if item[1:] else item[0])
        for position, item in items
    ]
    total = functools.reduce(ring.add, states) if states else ring.zero
    total = getattr(ring, "finish", lambda total: total)(total)
    return total if isinstance(total, tuple) else (total,)


def plain_answer(inputs, at):
    """One item of the result."""
    case, x = inputs.case, [field.numpy() for field in inputs.x]
    ring = case.algebra.ring().for_dtype(x[0].dtype)
    if case.operation == "scale":
        return (ring.mul(ALPHA, x[0][at]),)
    if case.operation == "matmul":
        return plain_total(ring, [(0, (ring.mul(a, b),)) for a, b in zip(inputs.matrix.numpy()[at[0]], x[0][:, at[1]])])
    if case.operation == "spmv":
        entries = range(*inputs.offsets[at[0] : at[0] + 2])
        products = [ring.mul(inputs.values.numpy()[k], x[0][inputs.columns[k], at[1]]) for k in entries]
        return plain_total(ring, [(0, (product,)) for product in products])
    if case.operation == "scatter_reduce":
        places = {row: (row, at[1]) for row in np.flatnonzero(inputs.index.numpy() == at[0])}
    elif case.operation == "segmented_reduce":
        places = {row: (row, at[1]) for row in range(*inputs.offsets[at[0] : at[0] + 2])}
    elif case.is_running and case.groups:
        groups = inputs.index.numpy() if case.has_index else inputs.keys(0, case.shape[0]).numpy()
        places = {row: (row, at[1]) for row in np.flatnonzero(groups[: at[0] + 1] == groups[at[0]])[-case.window :]}
    elif case.operation == "rolling(by)":
        recent = inputs.times > inputs.times[at[1]] - case.window
        places = {k: (at[0], k, at[2]) for k in range(at[1] + 1) if recent[k]}
    elif case.is_running:
        places = {k: (at[0], k, at[2]) for k in range(at[1] + 1)[-case.window :]}
    elif case.axis is None:
        places = dict(enumerate(np.ndindex(case.shape)))
    else:
        places = {k: (at[0], k, at[1]) for k in range(case.shape[1])}
    return plain_total(ring, [(position, tuple(field[place] for field in x)) for position, place in places.items()])


@pytest.mark.parametrize("chunk", [2, 40])
@pytest.mark.parametrize("ring", [name for name, each in ALGEBRAS.items() if not each.result_axes])
def test_answers_are_those_of_plain_loops(ring, chunk, monkeypatch):
    monkeypatch.setattr(reference, "_CHUNK", chunk)
    dtype = "int64" if ("i" in ALGEBRAS[ring].kinds and chunk == 2) or ALGEBRAS[ring].kinds == "i" else "float64"
    dense = {"shape": (2, 11, 3), "layout": Layout("transposed", order=(2, 0, 1))}
    rows = {"layout": Layout("strided", stepped=1), "groups": 13, "pattern": "skewed", "index_dtype": "int32"}
    forms = [("reduce", dense), ("reduce", {**dense, "axis": 1}), ("scan", {**dense, "axis": 1})]
    forms += [(operation, {**dense, "axis": 1, "window": 6}) for operation in ("rolling", "rolling(by)")]
    by_groups = "segmented_reduce", "scatter_reduce", "segmented_scan", "plan.scan", "plan.rolling"
    forms += [(each, {**rows, "shape": (29, 3), "window": 3 * ("rolling" in each)}) for each in by_groups]
    if ALGEBRAS[ring].mul:
        forms += [("scale", dense), ("spmv", {**rows, "shape": (13, 3), "entries": 30})]
        forms += [("matmul", {"shape": (7, 3), "rows": 2})]
    for operation, form in forms:
        inputs = Inputs(Case(operation, ring, dtype, **form), "cpu", seed=3)
        answer = reference.answer(inputs)
        for at in np.ndindex(answer[0].shape):
            found, right = [field[at].item() for field in answer], list(plain_answer(inputs, at))
            assert found == (right if ALGEBRAS[ring].exact else pytest.approx(right, nan_ok=True)), (operation, at)


def test_answers_in_small_arrays():
    inputs = Inputs(Case("reduce", "Stacked3", "int64", (9, 2), axis=0), "cpu", seed=0)
    assert reference.answer(inputs)[0].equal(functools.reduce(torch.matmul, inputs.x[0]))
    inputs = Inputs(Case("reduce", "Top4", "float32", (9, 2), axis=0), "cpu", seed=0)
    assert reference.answer(inputs)[0].equal(inputs.x[0].T.topk(4).values)


def test_a_wrong_gradient_is_noticed():
    inputs = Inputs(Case("scan", "PlusTimes", "float32", (50,), axis=0, trains=True), "cpu", seed=0)
    totals, gradient = answer = reference.answer(inputs)
    assert gradient.equal(inputs.cotangent(totals).flip(0).cumsum(0).flip(0))
    with pytest.raises(WrongResult, match="the gradient in field 1 is off"):
        reference.compare((totals, gradient.roll(5)), answer, True, gradients=1)


def test_long_sums_fit_in_bfloat16():
    (x,) = Inputs(Case("scan", "PlusTimes", "bfloat16", (300_000, 5), axis=0), "cpu", seed=0).x
    assert 16 < x.double().cumsum(0).abs().max() < 256


@pytest.mark.parametrize("exact", [True, False])
@pytest.mark.parametrize("wrong", [math.nan, 1.01])
def test_compare_names_the_first_wrong_item(exact, wrong, monkeypatch):
    monkeypatch.setattr(reference, "_CHUNK", 4)
    right, found = torch.ones(2, 5), torch.ones(2, 5)
    reference.compare((None, found), (right, right), exact)
    found[1, 2] = wrong
    with pytest.raises(WrongResult, match="field 1, item 7 is"):
        reference.compare((None, found), (right, right), exact)
    with pytest.raises(WrongResult, match="has shape"):
        reference.compare((right.T,), (right,), exact)
    with pytest.raises(WrongResult, match="has 1 fields"):
        reference.compare((right,), (right, right), exact)
