"""The plain API under `jit`, `grad`, `vmap` and `shard_map`."""

import functools
import re
import subprocess
import sys

import numpy as np
import pytest

import coopkit
import rings

from ..support.calls import CALLS, OPERATIONS, RINGS, RINGS_IN_OPERATIONS, Keys, SoftMean, takes_weights
from ..support.processes import ROOT

jax = pytest.importorskip("jax")
jnp = jax.numpy
check_grads = pytest.importorskip("jax.test_util").check_grads
each_call = pytest.mark.parametrize("name", CALLS)


@pytest.fixture
def keys(device):
    with jax.enable_x64(True):
        yield Keys(jnp.array, jnp.concatenate)


def operands(*batch, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(*batch, 6, 2)), rng.normal(size=(*batch, 6))


def same(found, expected):
    jax.tree.map(functools.partial(np.testing.assert_allclose, rtol=1e-6, atol=1e-9), found, expected)


def raises(kind, message):
    """An error from a compiled program comes as JAX's own."""
    return pytest.raises((jax.errors.JaxRuntimeError, ValueError), match=f"{kind.__name__}: {message}")


@each_call
def test_jit_with_traced_keys(keys, device, name):
    found = jax.jit(lambda x, w: CALLS[name](x, w, Keys(jnp.array, jnp.concatenate)))(*operands())
    same(found, CALLS[name](*operands(), Keys(np.array, np.concatenate)))
    assert found.devices() == {device}


@each_call
def test_first_and_second_derivatives(keys, name):
    call = jax.jit(functools.partial(CALLS[name], k=keys))
    if name in ("runtime", "rolling_segments", "zip"):
        x, w = operands()
        check_grads(lambda x: CALLS[name](jnp.asarray(x), w, keys), (x,), 2, ["rev"])
        check_grads(call, operands(), 1, ["rev"])
    else:
        check_grads(call, operands(), 2, ["rev"])


@each_call
@pytest.mark.parametrize("axes", [(0, 0), (0, None)], ids=str)
def test_vmap_inside_and_outside_a_gradient(keys, name, axes):
    call, (x, w) = functools.partial(CALLS[name], k=keys), operands(3)
    gradient = jax.jit(jax.value_and_grad(lambda x, w: jnp.sin(call(x, w)).sum(), (0, 1)))
    given = x, w[0] if axes[1] is None else w
    samples = [gradient(x[k], w[k * (axes[1] == 0)]) for k in range(3)]
    expected = jax.tree.map(lambda *each: np.stack(each), *samples)
    same(jax.jit(jax.vmap(gradient, axes))(*given), expected)
    of_x, of_w = jax.jit(jax.grad(lambda x, w: jnp.sin(jax.vmap(call, axes)(x, w)).sum(), (0, 1)))(*given)
    same((of_x, of_w), (expected[1][0], expected[1][1].sum(0) if axes[1] is None else expected[1][1]))


@pytest.mark.parametrize(("name", "operation"), RINGS_IN_OPERATIONS)
def test_built_in_rings(keys, name, operation):
    ring, count = RINGS[name]
    weights = [operands(seed=9)[1]] * takes_weights(name, operation)

    def call(*arrays):
        x = arrays[:count] if count > 1 else arrays[0]
        results = OPERATIONS[operation](x, arrays[-1] if weights else None, ring, keys)
        return [each for each in jax.tree.leaves(results) if each.dtype.kind == "f"]

    check_grads(jax.jit(call), (*operands(count)[0], *weights), 1, ["rev"], eps=1e-6)


def test_a_batch_is_one_call(device):
    call = jax.vmap(jax.vmap(jax.grad(lambda x: coopkit.scan(x, rings.LogSumExp).sum())))
    text = jax.jit(call).lower(jnp.ones((2, 3, 4))).as_text()
    assert text.count("@coopkit") == 2 and "while" not in text


def test_inside_loops_and_checkpoints(device):
    def through(scan):
        step = jax.checkpoint(lambda carry, x: (jnp.sin(scan(carry * x)), None))
        return jax.grad(lambda x: jax.lax.scan(step, x[0], x)[0].sum())(jnp.linspace(0, 1, 12).reshape(3, 4))

    np.testing.assert_allclose(through(coopkit.scan), through(jnp.cumsum), 1e-5)


def test_an_input_that_the_backward_pass_does_not_read_is_not_passed_to_it(device):
    gradient = jax.jit(jax.grad(lambda x: coopkit.scatter_add(x, np.int32([0, 1, 0, 1, 1]), 2) @ jnp.float32([3, 4])))
    calls = re.findall(r"@coopkit.* : \((.*)\) -> tensor<5xf32>", gradient.lower(jnp.ones(5)).as_text())
    assert calls == ["tensor<5xi32>, tensor<2xf32>"]
    assert gradient(jnp.ones(5)).tolist() == [3, 4, 3, 4, 4]


def test_a_runtime_value_alone_may_be_traced(device):
    x = np.float32([1, 2, 3])
    ring = type("Soft", (SoftMean,), {"dt": (np.float32, np.float32)})
    for dtype in (jnp.float32, jnp.bfloat16):
        slope = jax.grad(lambda beta: coopkit.reduce(x, ring(beta)))(dtype(0))
        assert slope.dtype == dtype and float(slope) == pytest.approx(x.var(), 0.01)


class Wide:
    dt, zero = (np.int64, np.int32), (0, 0)

    def add(a, b):
        return a[0] + b[0], max(a[1], b[1])


def test_without_x64(device):
    x = jnp.float32([[3, 9, 4], [8, 1, 2]])
    largest = jax.jit(jax.vmap(lambda x: coopkit.reduce(x, rings.ArgMax)))(x)
    assert largest.position.tolist() == [1, 0] and largest.position.dtype == np.int32
    assert jax.grad(lambda x: coopkit.scan(x, rings.ArgMax).value.sum())(x[0]).tolist() == [1, 2, 0]
    variance = jax.grad(lambda x: coopkit.reduce(x, rings.Welford)[2])
    np.testing.assert_allclose(variance(x[0]), jax.grad(jnp.var)(x[0]), 1e-5)
    assert jax.jit(coopkit.reduce)(jnp.int8([100, 100])).item() == 200
    with pytest.raises(TypeError, match="gives float64, which JAX holds only with jax_enable_x64"):
        jax.jit(lambda x: coopkit.reduce(x, rings.PlusTimes("float64")))(x)
    with raises(OverflowError, ".*does not fit the int32"):
        jax.jit(lambda x: coopkit.reduce((x, x), Wide))(jnp.full(4, 2**30))[0].item()
    with pytest.raises(OverflowError, match="index does not fit the int32"):
        jax.jit(lambda x: coopkit.scatter_add(x, np.int64([0, 1, 2**32]), 2))(x[0])


def test_dates_are_read_at_their_full_width(device):
    by = np.array([0, 1, 2], "M8[h]").astype("M8[ns]")
    call = jax.jit(lambda x: coopkit.rolling(x, np.timedelta64(2, "h"), by=by))
    with jax.enable_x64(True):
        assert call(jnp.ones(3)).tolist() == [1, 2, 2]
    with pytest.raises(OverflowError, match="by does not fit"):
        call(jnp.ones(3))


def test_times_have_a_gradient_of_zero(device):
    gradient = jax.grad(lambda x, by: (coopkit.rolling(x, 1.5, by=by) ** 2).sum(), (0, 1))
    assert [each.tolist() for each in gradient(jnp.ones(3), jnp.arange(3.0))] == [[6, 8, 4], [0, 0, 0]]
    again = jax.grad(lambda by, x: sum(gradient(x, by)).sum(), (0, 1))(jnp.arange(3.0), jnp.ones(3))
    assert [each.tolist() for each in again] == [[0, 0, 0], [6, 8, 4]]


def test_other_forms_of_call(device):
    x, index = jnp.float32([0.5, 1.5, 1.25]), jnp.int32([1, 0, 1])
    assert jax.jit(lambda x: x + coopkit.reduce(index))(x).tolist() == [2.5, 3.5, 3.25]
    assert jax.grad(lambda x: coopkit.scatter_add(x, lambda each: int(each), 2)[1])(x).tolist() == [0, 1, 1]
    assert jax.jit(lambda index: coopkit.ScatterPlan(index, 2).counts)(index).tolist() == [1, 2]
    assert jax.jit(lambda x: coopkit.scatter_add(x, [1, 0, 1], 2))(x.astype(jnp.bfloat16)).tolist() == [1.5, 1.75]
    assert jax.jit(lambda x: coopkit.scan(x * 1j, initial=2))(x)[-1] == 2 + 3.25j
    assert jax.jit(coopkit.reduce)(x[:0]) == 0
    stacked = jax.grad(lambda m: coopkit.reduce(m, rings.Matrix(rings.PlusTimes, 2), axis=0).sum())(jnp.ones((2, 2, 2)))
    assert (stacked == 2).all()


def test_a_bad_index_is_reported(device):
    call = jax.jit(lambda x, index: coopkit.scatter_add(x, index, 2))
    with raises(IndexError, r"index\[1\] = 7 is out of range for size 2"):
        call(jnp.ones(3), jnp.int32([0, 7, 1])).block_until_ready()
    assert call(jnp.ones(3), jnp.int32([0, 1, 1])).tolist() == [1, 2]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x, n: coopkit.scan(x, axis=1), ValueError, "axis 1 is out of range"),
        (lambda x, n: coopkit.scatter_add(x, [0, 1], 2), ValueError, "x has length 3, but index has length 2"),
        (lambda x, n: coopkit.scatter_add(x, [0, 1, 1], n), TypeError, "size is traced"),
        (lambda x, n: coopkit.scan(x, out=np.empty(3)), TypeError, "Leave out `out`"),
        (lambda x, n: coopkit.ScatterPlan.from_keys(x), TypeError, "make a plan from keys"),
        (lambda x, n: jax.grad(lambda x: coopkit.reduce(x * 1j).imag)(x), NotImplementedError, "complex"),
    ],
)
def test_bad_calls_are_refused_as_they_are_traced(call, error, message):
    with pytest.raises(error, match=message):
        jax.eval_shape(call, jnp.ones(3), 2)


def run_program(text):
    start = "import jax, jax.numpy as jnp, numpy as np, coopkit, rings\njax.config.update('jax_platforms', 'cpu')\n"
    subprocess.run([sys.executable, "-c", start + text], cwd=ROOT, check=True, timeout=200)


SHARDED = """
jax.config.update("jax_num_cpu_devices", 2)
P, mesh = jax.P, jax.sharding.Mesh(jax.devices(), ("rows",))
x, start = jnp.linspace(0, 1, 24).reshape(4, 6), jnp.float32(0.5)
scan = lambda x, start: coopkit.scan(x, rings.LogSumExp, axis=1, initial=start)
sharded = jax.shard_map(scan, mesh=mesh, in_specs=(P("rows"), P()), out_specs=P("rows"))
ours, whole = (jax.jit(jax.value_and_grad(lambda *a: jnp.sin(f(*a)).sum(), (0, 1)))(x, start) for f in (sharded, scan))
jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-5), ours, whole)
spread = jax.device_put(x, jax.NamedSharding(mesh, P(None, "rows")))
np.testing.assert_allclose(jax.jit(scan)(spread, start), scan(x, start), 1e-6)
"""


def test_shards_on_two_devices():
    run_program(SHARDED)


def test_shard_map(device):
    mesh, rows = jax.sharding.Mesh([device], ("rows",)), jax.P("rows")
    scale = jax.shard_map(coopkit.scale, mesh=mesh, in_specs=(rows, jax.P()), out_specs=rows)
    of_x, of_alpha = jax.grad(lambda *given: scale(*given).sum(), (0, 1))(jnp.arange(4.0), 2.0)
    assert (of_x.tolist(), of_alpha) == ([2] * 4, 6)


def test_python_exits_while_a_program_still_runs():
    run_program("jax.jit(lambda x: coopkit.scan(coopkit.scan(x * 2), rings.Max))(jnp.ones(1 << 24))")
