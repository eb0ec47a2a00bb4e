"""A member's graph has the member's values and its slopes, whichever compiler it went through."""

import math
import operator

import numpy as np
import pytest

import rings
from coopkit import RingError
from coopkit._dtypes import float32, float64, int64
from coopkit._gradients.symbolic import number, pull_back, symbol, symbols_in, value_of

from ..support.expressions import evaluate, jacobian, on_both, ring_of, symbolic, symbols, values_and_slopes
from ..support.processes import output_of, start

INF, NAN = math.inf, math.nan
TABLE, TUPLE, GRID, HUGE = np.float64([1, 2, 5, 7]), (1.5, 2.5, 4.0), np.arange(6.0).reshape(2, 3), np.arange(2e5)


def with_break(x, y):
    total = 0.0
    for k in range(6):
        if total > 2:
            break
        if k != 2:
            total += x * y + TABLE[k % 4] / 10
    return total


def horner(x, y):
    total = x
    for each in TUPLE:
        for other in TABLE:
            total = total * y + each / other
    for k, each in enumerate((x, y)):
        total += k * each
    return total


def checked(x, y):
    if x < 0:
        raise ValueError("negative")
    return x + y


def caught(x, y):
    try:
        return checked(x - 0.5, y) * x
    except Exception:
        return y * y


def doubled(x):
    while x < 10:
        x *= 2
    return x


def calls(module, names, arguments):
    return [f"{module}{name}({arguments})" for name in names.split()]


FORMULAS = {
    "math": [
        *calls("math.", "exp expm1 log log2 log10 log1p sqrt sin cos tan asin acos atan sinh cosh tanh", "x"),
        *calls("math.", "asinh atanh erf erfc gamma lgamma fabs degrees radians", "x"),
        *calls("math.", "pow atan2 hypot copysign", "x - 0.05, y"),
        *calls("math.", "atan2 copysign", "x - 0.5, y - 0.5"),
        *["math.acosh(1 + x)", "math.gamma(-x - 1)", "math.lgamma(30 * x)", "math.ldexp(x, int(4 * y))"],
        *["math.frexp(9 * x)[0]", "y * math.frexp(9 * x)[1]"],
    ],
    "numpy": [
        *calls("np.", "exp expm1 log log2 log10 log1p sqrt sin cos tan arcsin arccos arctan sinh cosh tanh", "x"),
        *calls("np.", "arcsinh arctanh fabs abs deg2rad rad2deg square negative sinc", "x"),
        *calls("np.", "hypot arctan2 power fmax fmin maximum minimum logaddexp floor_divide", "x, y"),
        *["np.clip(x, 0.3, y)", "np.where(x > y, x * x, y)"],
    ],
    "operators": [
        *["x / y", "-x - y", "abs(x - y)", "x % y", "-x % y", "x // y + x", "divmod(x, y)[1]", "x ** 2", "x ** -3"],
        *["x ** y", "2 ** x", "x ** 0.5", "(x - 0.5) ** int(y * 7)", "max((x, y, 0.5))", "sum((x, y, x * y))"],
        *calls("x * ", "math.floor math.ceil math.trunc round int math.isnan math.isinf math.isfinite", "y * 5"),
        *["round(x, 1) + y", "x * (int(y * 100) // 7 % 3)", "x * np.uint8(y * 200)", "x * (int(y * 99) >> 2 ^ 5)"],
        *["abs(complex(x, y))", "(complex(x, y) * complex(y, 2)).real", "np.exp(complex(x, y)).imag"],
    ],
    "tables and loops": [
        *["x * TABLE[int(y * 4)]", "x * TABLE[-1 - int(y * 4)]", "x * TUPLE[int(y * 3)]", "(x, y, x * y)[int(y * 3)]"],
        *["x * GRID[int(x * 2), int(y * 3)]", "with_break(x, y)", "horner(x, y)", "checked(x, y)"],
    ],
    "rare": [
        *calls("np.", "exp2 cbrt reciprocal", "x"),
        *calls("x * np.", "floor ceil trunc rint sign signbit isfinite", "y * 5 - 2"),
        *calls("np.", "fmod mod float_power logaddexp2 nextafter", "x, y"),
        *["np.ldexp(x, 3)", "x * HUGE[int(y * 9) * 999]", "caught(x, y)"],
        *["math.fmod(x, y)", "math.remainder(x, y)", "math.modf(9 * x)[0]"],
    ],
}


def finishing(function, dtype):
    """The results of a function of two numbers, and those two."""
    ring = ring_of((dtype, dtype), (0, 0), lambda a, b: a, finish=lambda total: function(total[0], total[1]))
    inputs = symbols("x", dtype, dtype)
    return symbolic(ring, dtype, dtype).finish(inputs), inputs


@on_both
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("group", FORMULAS)
def test_values_and_slopes_are_those_of_plain_python(group, dtype, on_gpu, rng):
    formulas = FORMULAS[group]
    function = eval(f"lambda x, y: ({', '.join(formulas)})")
    columns = rng.uniform(0.1, 0.9, (2, 24)).astype(dtype).astype(float)

    def plain(move):
        return np.array([function(*case) for case in (columns.T + move).tolist()], float).T

    values, slopes = values_and_slopes(*finishing(function, dtype), columns, on_gpu)
    measured = np.stack([(plain(move) - plain(-move)) / 2e-6 for move in 1e-6 * np.eye(2)], axis=1)
    tolerance = 1e-4 if dtype is np.float32 else 1e-6
    for formula, *each in zip(formulas, values, plain(0), slopes, measured):
        np.testing.assert_allclose(each[0], each[1], tolerance, tolerance, err_msg=formula)
        np.testing.assert_allclose(each[2], each[3], tolerance, tolerance, err_msg=formula)


AT_THE_EDGE = [
    ("abs(x) + abs(y)", (0, -0.0), (0, 0)),
    ("math.sqrt(x) if x > 0 else y", (-1, 2), (0, 1)),
    ("math.log(x) * y if x > 0 else x", (0, INF), (1, 0)),
    ("math.sqrt(max(x, 0.0)) + y", (-1, 2), (0, 1)),
    ("x ** y", (0, 2), (0, 0)),
    ("x ** y", (0, 0), (0, 0)),
    ("x ** 3.0 + y ** 1.0", (-2, 0), (12, 1)),
    ("x % y", (6, 3), (1, -2)),
    ("math.hypot(x, y) + math.atan2(x, y)", (0, 0), (0, 0)),
    ("np.logaddexp(x, y)", (3, 3), (0.5, 0.5)),
    ("np.logaddexp(x, y)", (-INF, 3), (0, 1)),
    ("np.logaddexp(x, y)", (-INF, -INF), (1, 0)),
    ("max(y, x)", (1, 1), (0, 1)),
    ("max(x, y) + 2 * min(x, y)", (1, NAN), (0, 3)),
    ("np.fmax(x, y)", (1, NAN), (1, 0)),
    ("x * y if x == 1.5 else y", (1.5, 4), (4, 1.5)),
    ("np.float32(x) * np.float32(y)", (3, 4), (4, 3)),
]


@on_both
@pytest.mark.parametrize(("formula", "point", "expected"), AT_THE_EDGE)
def test_slopes_at_kinks_ties_and_infinities(formula, point, expected, on_gpu):
    outputs, inputs = finishing(eval(f"lambda x, y: {formula}"), np.float64)
    assert tuple(values_and_slopes(outputs, inputs, np.transpose([point]), on_gpu)[1][0, :, 0]) == expected


SMOOTH_WITH_KINKS = [
    "max(x, y) + math.log1p(math.exp(min(x, y) - max(x, y)))",
    "max(x, y) + math.log1p(math.exp(min(y, x) - max(y, x)))",
    "max(x, y) + math.log1p(math.exp(-abs(x - y)))",
    "max(y, x) + math.log1p(math.exp(-math.fabs(x - y)))",
    "np.minimum(x, y) + math.log1p(math.exp(np.abs(y - x)))",
    "(x if x > y else y) + math.log1p(math.exp(-abs(x - y)))",
    "(x if x >= y else y) + math.log1p(math.exp(min(x, y) - (x if x >= y else y)))",
    "np.fmax(x, y) + math.log1p(math.exp(-abs(x - y)))",
    "x + max(y - x, 0.0) + math.log1p(math.exp(-abs(x - y)))",
    "x - min(0, x - y) + math.log1p(math.exp(-abs(y - x)))",
    "(max(x, 1.5) - abs(x - 1.5) / 2) + y / 2",
    "(max(x, y) + min(x, y)) / 2",
]


@on_both
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("formula", SMOOTH_WITH_KINKS)
def test_a_smooth_function_that_is_spelled_with_kinks_has_its_true_slope_at_a_tie(formula, dtype, on_gpu):
    add = eval(f"lambda x, y: {formula}")
    total, a, b = added(ring_of(dtype, -INF, add), dtype)
    values, slopes = values_and_slopes(total, a + b, [[1.5, 0.0, 0.0], [1.5, 0.0, -0.0]], on_gpu)
    np.testing.assert_allclose(values[0], [add(1.5, 1.5), add(0.0, 0.0), add(0.0, -0.0)], 1e-6)
    np.testing.assert_allclose(slopes, 0.5, 1e-6)


@on_both
def test_a_maximum_beside_a_comparison_still_gives_its_tie_to_the_earlier_item(on_gpu):
    ring = ring_of((np.float64,) * 2, (-INF, 0), lambda a, b: (max(a[0], b[0]), a[1] if a[0] > b[0] else b[1]))
    total, a, b = added(ring, np.float64, np.float64)
    slopes = values_and_slopes(total, a + b, [[1], [2], [1], [3]], on_gpu)[1]
    assert slopes[..., 0].tolist() == [[1, 0, 0, 0], [0, 0, 0, 1]]


def added(ring, *dtypes):
    a, b = symbols("a", *dtypes), symbols("b", *dtypes)
    return symbolic(ring, *dtypes).add(a, b), a, b


@on_both
@pytest.mark.parametrize("add", [operator.add, checked, lambda a, b: np.float64(a) + b * 1])
def test_a_sum_has_the_constant_slope_one(add, on_gpu):
    total, a, b = added(ring_of(np.float32, 0, add), np.float32)
    assert jacobian(total, a + b) == [(number(1, float32),) * 2]


@on_both
def test_the_slopes_of_a_matrix_product_are_its_entries(on_gpu):
    total, a, b = added(rings.Matrix(rings.PlusTimes, 2), *[np.float32] * 4)
    o = number(0, float32)
    assert jacobian(total, a) == [(b[0], b[2], o, o), (b[1], b[3], o, o), (o, o, b[0], b[2]), (o, o, b[1], b[3])]


@on_both
@pytest.mark.parametrize("add", [max, lambda a, b: min(b, a), lambda a, b: np.maximum(2 * b, a + a) / 2])
def test_a_tie_goes_to_the_earlier_item(add, on_gpu):
    total, a, b = added(ring_of(np.float64, 0, add), np.float64)
    slopes = values_and_slopes(total, a + b, [[3, -INF, 0.0, NAN, 1], [3, -INF, -0.0, 1, NAN]], on_gpu)[1]
    assert slopes[0].tolist() == [[1, 1, 1, 1, 0], [0, 0, 0, 0, 1]]


@on_both
def test_the_built_in_rings_at_their_edges(on_gpu):
    def slopes(ring, *cases):
        total, a, b = added(ring, *[np.float64] * (len(cases[0]) // 2))
        return values_and_slopes(total, a + b, np.transpose(cases), on_gpu)[1].transpose(2, 0, 1).tolist()

    cases = (2, 2), (-INF, 1), (1, -INF), (-INF, -INF), (INF, 1), (-800, 800)
    assert slopes(rings.LogSumExp, *cases) == [[[0.5, 0.5]], [[0, 1]], [[1, 0]], [[1, 0]], [[1, 0]], [[0, 1]]]
    assert slopes(rings.Affine, (2, 3, 0, 5), (0, 0, 7, 5)) == [
        [[0, 0, 2, 0], [0, 0, 3, 1]],
        [[7, 0, 0, 0], [0, 7, 0, 1]],
    ]
    assert slopes(rings.Product, (0, 3)) == [[[3, 0]]]
    identity = (0, -INF, -INF, 0)
    for base, share in ((rings.MaxPlus, 1), (rings.LogSumExp, 0.5)):
        tied, with_identity = slopes(rings.Matrix(base, 2), (1,) * 8, (1, 2, 3, 4, *identity))
        assert tied[0] == [share, 1 - share, 0, 0, share, 0, 1 - share, 0]
        assert [row[:4] for row in with_identity] == np.eye(4).tolist() and np.isfinite(with_identity).all()


def test_fields_that_are_handed_on_stay_the_same_expressions():
    ring = ring_of((np.uint8, np.bool_, np.float32), (0, 0, 0), lambda a, b: a, finish=lambda t: (t[2], t[0], t[1]))
    state = symbols("s", *ring.dt)
    assert symbolic(ring, *ring.dt).finish(state) == (state[2], state[0], state[1])
    (x,), position = symbols("x", np.float16), symbol("position", int64)
    value, place = symbolic(rings.ArgMax, np.float16).lift((x,), position)
    assert value.dtype is float32 and place is position
    assert pull_back([value, place], [number(1, float32), number(1, int64)], [x]) == (number(1, x.dtype),)


@on_both
def test_beside_a_lift_mul_acts_on_the_items(on_gpu):
    ring = ring_of(np.float64, 0, operator.add, mul=lambda w, x: (w * x, w), lift=lambda p, k: p[0] ** 2 + p[1] * k)
    x, w = symbols("x", np.float32, np.float64)
    state = symbolic(ring, np.float32).lift((x,), 10, (w,))
    values, slopes = values_and_slopes(state, (x, w), [[3], [2]], on_gpu)
    assert values.tolist() == [[56]] and slopes.tolist() == [[[24], [46]]]


class Lookup:
    dt, zero, add = np.float32, 0, operator.add
    runtime = ("table", "gain", "power")

    def __init__(self, table):
        self.table, self.gain, self.power = table, 2.0, 3

    def lift(self, x):
        return self.gain * self.table[int(x)] * x**self.power + TABLE[int(x)]


@on_both
@pytest.mark.parametrize("dtype", [np.float16, np.float64, np.uint8])
def test_runtime_values_and_garbage_indices(dtype, on_gpu):
    table = np.arange(1, 9).astype(dtype)[::-2]
    ring, (x,) = symbolic(Lookup(table), np.float32), symbols("x", np.float32)
    state, (none, gain, power) = ring.lift((x,), 0), ring.runtime
    assert none is None and symbols_in(state) == {x, gain, power}
    exprs, garbage = [*state, *jacobian(state, (x, gain, power))[0]], [4, -5, 1e9, -1e9, 1e18, 1e30, NAN, INF]
    found = evaluate(exprs, {x: [2, -1, *garbage]}, on_gpu, (table, np.float32(2), np.int64(3)))
    assert [each[:2].tolist() for each in found] == [[69, 3], [96, 12], [32, -2], [0, 0]]
    assert evaluate(exprs, {x: [2]}, on_gpu, (table[:0], np.float32(2), np.int64(3)))[0] == TABLE[2]


@on_both
def test_only_what_a_cotangent_passes_through_needs_a_derivative(on_gpu):
    outputs, (x, y) = finishing(lambda x, y: (doubled(x), x * y, y + math.gcd(int(x), 12)), np.float64)
    assert [each.tolist() for each in evaluate(outputs, {x: [3], y: [2]}, on_gpu)] == [[12], [6], [5]]
    assert jacobian(outputs[1:2], (x, y)) == [(y, x)]
    assert value_of(jacobian(outputs[:1], (y,))[0][0]) == 0
    with pytest.raises(RingError, match=r"ring Mine: finish cannot be .* a loop whose .* finish_vjp\(total, g\)"):
        jacobian(outputs[:1], (x, y))


def counted(x, y):
    for _ in range(1000):
        x = x * y
    return x


def buffered(x, y):
    both = np.empty(300)
    both[0], both[1] = x, y
    return both[int(x > y)]


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x, y: float(np.float64(x).view(np.int64)), "computes with the bits of a float"),
        (lambda x, y: np.int64(np.float64(x).view(np.int64) >> 1).view(np.float64), "computes with the bits"),
        (counted, "a loop whose length is not a constant of at most 256"),
        (buffered, "calls NRT_|an array or a list|memory that is not a table"),
        (lambda x, y: complex(x, y), "a complex number"),
    ],
)
def test_code_without_a_derivative_still_runs_and_is_never_a_silent_zero(function, cause):
    outputs, inputs = finishing(function, np.float64)
    assert evaluate(outputs, dict(zip(inputs, [[3], [1]])))[0] == function(3.0, 1.0)
    with pytest.raises(RingError, match=cause):
        pull_back(outputs, [number(1, float64)], inputs)


def test_an_unknown_call_is_named():
    from numba.cuda import libdevice

    outputs, inputs = finishing(lambda x, y: libdevice.j0(x) + y, np.float64)
    with pytest.raises(RingError, match="finish cannot be differentiated, because it calls __nv_j0;"):
        jacobian(outputs, inputs)
    outputs, inputs = finishing(lambda x, y: libdevice.int_as_float(libdevice.float_as_int(x) + 1), np.float32)
    with pytest.raises(RingError, match="because it calls __nv_float_as_int;"):
        jacobian(outputs, inputs)


def test_a_float_that_travels_in_an_integer_field_is_refused():
    def unpacked(total):
        return np.int64(total).view(np.float64), total / 2

    ring = ring_of(np.int64, 0, max, lift=lambda x: np.float64(x).view(np.int64), finish=unpacked)
    ring, (x,) = symbolic(ring, np.float64), symbols("x", np.float64)
    outputs = ring.finish(ring.lift((x,), 0))
    assert evaluate(outputs, {x: [2.5]})[0] == 2.5
    with pytest.raises(RingError, match=r"finish cannot be .* an integer's bits; integers carry no gradient"):
        jacobian(outputs[:1], (x,))


def test_a_complex_state_is_refused():
    with pytest.raises(RingError, match="ring PlusTimes has a complex state"):
        symbolic(rings.PlusTimes, np.complex64)


def test_a_second_process_compiles_no_member(tmp_path):
    script = """
        import numpy as np, rings
        from coopkit._ring import members
        from tests.support.expressions import jacobian, symbolic, symbols
        a, b = symbols("a", "float32", "float32"), symbols("b", "float32", "float32")
        slopes = jacobian(symbolic(rings.Affine, "float32", "float32").add(a, b), a)
        print(slopes, members.work_on.cache_info().currsize > 0)
    """
    runs = [output_of(start(script, COOPKIT_CACHE_DIR=tmp_path)) for _ in range(2)]
    assert runs == ["[(b0, 0.0), (0.0, b0)] True", "[(b0, 0.0), (0.0, b0)] False"]
