"""Members that compute with NumPy on arrays of a constant shape, against the same Python run by NumPy."""

import random
from types import SimpleNamespace

import numpy as np
import pytest

import coopkit
from coopkit._compiler.cache import PROCESS_LOCAL
from coopkit._dtypes import float64
from coopkit._ring import bind

from ..support.backends import CPU, EMULATOR

TURN, K = np.array([[0.0, 1, 0], [-1, 0, 0], [0, 0, 2]]), 3
# Each has `u` and `v` of shape (3,), `m` of shape (3, 3) and an integer `i` from -3 to 2, and leaves its answer in `r`.
BODIES = {
    "operators": "r = (u * v - m / 2) ** 2 + -u[:, None] + abs(v) % 3",
    "ufuncs": "r = np.exp(u) + np.maximum(m, v) + np.sin(m) * np.square(u) + np.hypot(u, 2) + np.clip(v, -0.5, u * u)",
    "comparisons": "r = np.where((u > v) | (m < 0), m, 1) + (u != v).sum() + (m > 9).any() + np.all(u < 9)",
    "products": "r = m @ m.T + np.outer(m @ u, v @ m) + u @ v + np.dot(u, v) + m.trace()",
    "a table": "r = TURN @ m @ TURN.T + TURN[i] + TURN[1, i] + TURN[:, 0] * len(TURN)",
    "makers": "r = np.eye(K) + np.zeros((K, K), np.float32) + np.full(K, u[0]) * np.ones_like(m) + np.eye(3, k=1)",
    "lists": "r = np.array([[u[0], 1, 2], [i, 4.5, v[-1]], [0, 0, 0]]) + np.stack([v, v, u], axis=1)",
    "slices": "r = np.concatenate((u[1:], v[::-2], m[i, : K - 1], m[1:, i], u[: len(u) - 2]))",
    "reductions": "r = m.sum(axis=0) + np.min(m, 1) * m.max() + sum(u) + max(v) + np.prod(u) + m.size + m.shape[0]",
    "sort": "r = np.sort(m) + np.sort(m, axis=0) * np.sort(np.concatenate((u, v)))[2:5]",
    "solve": "r = np.linalg.solve(m, u) + np.linalg.inv(m) + np.linalg.solve(m + TURN, m.T)",
    "assignment": "r = m.copy(); r[i, 0] = 7; r[1] = u; r[:2, 2] = 0; r[i] += v; r[0, 0] *= 2; r *= 3",
    "loops": """r = np.zeros((3, 3))
    for row in range(len(m)):
        for k, x in enumerate(u):
            r[row, k] = m[k, row] * x
    for line in m:
        r = r + line""",
    "branches": """r = np.zeros(3, np.float32)
    for k in range(i + 3):
        r = m @ r + u if k % 2 else v
    a, b, c = r
    r = np.array([c, a, b])""",
    "a helper": "p, q = both(u, m); r = p + q.reshape(9)[3:6] + both(v, m.T)[0].astype(np.float32)",
    "wide constants": "n = np.array([44, 255, 0], np.uint8); r = np.where(n == 300, u, v) + (n > -1) + (n < 256)",
    "either": "r = (TURN if i > 0 else m) + (np.ones(3, np.int8) if i else u)",
    "integers": "n = np.array([100, 27, i], np.int8); r = (n + n) * 1.0 + n.sum() + (n // 7 ^ 1) + np.float64(n) / 2",
}


def both(x, y):
    return x + 1, y * x


def function_of(body):
    source = f"""def function(x):
    u, v, i = np.array(x[:3]), np.array(x[3:6]), int(x[6]) % 6 - 3
    m = np.outer(u, v * v) + np.array((v, u, v[::-1])) + np.eye(3)[::-1]
    {body}
    return (r.ravel() * (np.ones(r.size) + np.eye(1, r.size, 1)[0] + 0.5 * np.eye(1, r.size, r.size - 1)[0])).sum()"""
    exec(source, names := {"np": np, "TURN": TURN, "K": K, "both": both})
    return names["function"]


def ring_of(lift):
    """The sum of one item is what `lift` makes of it."""
    return SimpleNamespace(dt=np.float64, zero=0, add=lambda a, b: a + b, lift=lift)


def some_items(rng, count=12):
    return np.column_stack([rng.normal(size=(count, 6)), np.arange(count)])


def lifted(backend, function, items):
    return backend.back(coopkit.reduce(backend.to(tuple(items.T[..., None])), ring_of(function), axis=1))


@pytest.mark.parametrize("name", BODIES)
def test_each_gives_what_numpy_gives(backend, rng, name):
    function, items = function_of(BODIES[name]), some_items(rng)
    np.testing.assert_allclose(lifted(backend, function, items), [function(tuple(each)) for each in items], rtol=1e-9)


def check_gradient(function, items):
    torch = pytest.importorskip("torch")
    fields = [torch.tensor(each[:, None], requires_grad=k < 6) for k, each in enumerate(items.T)]
    found = torch.autograd.grad(coopkit.reduce(tuple(fields), ring_of(function), axis=1).sum(), fields[:6])
    for step, gradient in zip(np.eye(7) * 1e-6, found):
        slopes = [(function(tuple(each + step)) - function(tuple(each - step))) / 2e-6 for each in items]
        np.testing.assert_allclose(gradient[:, 0], slopes, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", ["ufuncs", "products", "slices", "sort", "solve", "assignment", "loops"])
def test_and_has_its_gradient(rng, name):
    check_gradient(function_of(BODIES[name]), some_items(rng, 6))


def random_array(pick, shape, depth):
    """The text of an expression of this shape."""
    vector, matrix = (3,), (3, 3)
    if not depth:
        return pick.choice(["u", "v", "m[i]", "m[:, 1]"] if shape == vector else ["m", "m.T", "TURN"])
    same, one, two = (lambda each=each: random_array(pick, each, depth - 1) for each in (shape, vector, matrix))
    forms = [
        lambda: f"({same()} {pick.choice('+-*')} {one()})",
        lambda: f"np.{pick.choice(['sin', 'tanh', 'sort'])}({same()} + u)",
        lambda: f"np.where({one()} > 0.1, {same()}, {same()}.max())",
        lambda: f"({two()} @ {same()})",
        lambda: f"{same()}[::-1]",
        lambda: f"{two()}.sum(axis={pick.randrange(2)})" if shape == vector else f"np.outer({one()}, {one()})",
    ]
    return pick.choice(forms)()


@pytest.mark.parametrize("seed", range(5))
def test_random_members_in_values_and_gradients(rng, seed):
    pick = random.Random(seed)
    function = function_of(f"r = {random_array(pick, (3, 3), 3)} + m; r[i] = {random_array(pick, (3,), 2)}")
    items = some_items(rng, 6)
    for backend in (CPU, EMULATOR):
        np.testing.assert_allclose(
            lifted(backend, function, items), [function(tuple(each)) for each in items], rtol=1e-9
        )
    check_gradient(function, items)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("r = np.ones(i + 5)", "a shape must be a constant"),
        ("r = m.ravel()[: i + 5]", "a slice must be a constant"),
        ("r = u; u[0] = 1", "an array that r shares"),
        ("r = m[0]; m[0, 1] = 9", "an array that r shares"),
        ("r = m.copy(); r[0][1] = 9", r"write a\[i, j\]"),
        ("r = np.zeros(3); s = r; s += u", "an array that r shares"),
        ("r = u if i else u[:2]", r"unify float64\[[23]\] and float64\[[23]\]"),
        ("r = np.ones(3, np.uint64) + np.int64(i)", "mixes uint64 with a signed"),
        ("r = np.ones(300)", "more than 256 items"),
    ],
)
def test_what_registers_cannot_hold_runs_on_the_cpu_and_is_refused_on_a_gpu(rng, body, words):
    start = "u, i = np.array(x[:3]), int(x[6]) % 6 - 3; m = u * np.ones((3, 3))"
    source = f"def function(x): {start}; {body}; return r.sum()"
    exec(source, names := {"np": np})
    function, items = names["function"], some_items(rng)
    np.testing.assert_allclose(lifted(CPU, function, items), [function(tuple(each)) for each in items])
    with pytest.raises(coopkit.RingError, match=f"lift cannot run on a GPU.*{words}"):
        lifted(EMULATOR, function, items)


def test_a_helper_that_assigns_into_its_argument_is_named(rng):
    def clear(array):
        array[0] = 0

    def function(x):
        u = np.array(x)
        clear(u)
        return u.sum()

    with pytest.raises(coopkit.RingError, match="assigns into its argument array"):
        lifted(EMULATOR, function, some_items(rng))


def test_shapes_that_do_not_broadcast_are_named(rng):
    with pytest.raises(coopkit.RingError, match=r"lift.*\(2,\).*\(3,\)"):
        lifted(EMULATOR, lambda x: (np.array(x[:2]) + np.array(x[:3])).sum(), some_items(rng))


@pytest.mark.parametrize("body", ["r = u * v[i + 1]", "r = m[i - 1]", "r = u.copy(); r[3] = 1"])
def test_an_index_outside_an_array_fails(backend, rng, body):
    with pytest.raises(IndexError, match=r"lift .*out of its array's bounds"):
        lifted(backend, function_of(body), some_items(rng))


def test_a_singular_matrix_gives_no_finite_numbers(backend, rng):
    assert not np.isfinite(lifted(backend, function_of("r = np.linalg.inv(m * 0)"), some_items(rng))).any()


def test_loops_over_constant_ranges_cannot_fail_and_go_to_the_disk_cache():
    def function(x):
        r = np.zeros(7)
        for k in range(len(r)):
            r[k] = x[0] * k
        return r.sum()

    bound = bind(ring_of(function), (float64,) * 7)
    assert not bound.can_fail and PROCESS_LOCAL not in bound.key
